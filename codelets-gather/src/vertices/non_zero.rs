//! Lists the elements that are not zero.

use tilerun_sdk::{
    Bool, Cycles, Element, Fields, Input, Output, Result, Target, Vertex, VertexKind, Worker, ensure, f16,
};

tilerun_sdk::register!(vertices: NonZero<f32>, NonZero<f16>, NonZero<i32>, NonZero<i64>, NonZero<Bool>);

/// Gives the indices of the elements that are not zero, and counts them.
#[derive(Fields)]
struct NonZero<T: Element> {
    /// In row-major order.
    x: Input<T>,
    /// The dimensions of x.
    sizes: Input<u32>,
    /// For each dimension, as many as x has elements.
    indices: Output<i64>,
    /// One.
    count: Output<i32>,
}

impl<T: Element> Vertex for NonZero<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("gather::NonZero<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let length = self.x.len();
        let elements = self.sizes.iter().fold(1, |product: usize, &size| product.saturating_mul(size as usize));
        ensure!(elements == length, "the sizes make {elements} elements, but x has {length}");
        ensure!(self.indices.len() == self.sizes.len() * length, "indices needs {length} entries for each size");
        ensure!(self.count.len() == 1, "count must be one number");

        self.indices.fill(0);
        let mut found = 0;
        for (mut place, _) in self.x.iter().enumerate().filter(|(_, element)| element.widen() != 0.0) {
            for (axis, &size) in self.sizes.iter().enumerate().rev() {
                self.indices[axis * length + found] = (place % size as usize) as i64;
                place /= size as usize;
            }
            found += 1;
        }
        self.count[0] = found as i32;
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        // One worker loads, tests and branches, and for each axis steps a counter and stores two words.
        Cycles::instructions(target, 20 + (self.x.len() * (3 + 4 * self.sizes.len())) as u64)
    }
}
