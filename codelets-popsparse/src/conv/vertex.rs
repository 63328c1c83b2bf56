//! The vertex that writes out patches, on any target.

use tilerun_kernels::{
    dense::{Axis, Patches, unfold},
    matrix::MatrixMut,
    sliding_vertex,
};
use tilerun_sdk::{
    Cycles, DType, Fields, Float, Input, List, Output, Result, Strided, Target, Vertex, VertexKind, Worker, bail,
    ensure, f16,
};

tilerun_sdk::register!(vertices: Unfold<f32>, Unfold<f16>);

pub(super) fn name(dtype: DType) -> String {
    format!("popsparse::Unfold<{}>", dtype.c_name())
}

sliding_vertex! {
    /// Writes out what a convolution's outputs read: a row for each channel, kernel row and kernel column.
    #[derive(Fields)]
    struct Unfold<T: Float> {
        /// Each is `[channels, height, width]`, without the padding.
        images: List<Input<T>>,
        /// `[images, rows, positions]`, with the positions contiguous.
        out: Strided<Output<T>>,
        /// The first of the rows.
        top: usize,
        /// The first of the positions, counted along the rows of the output image.
        first: usize,
    }
}

impl<T: Float> Unfold<T> {
    /// The axes of one image, checked to have the rows and the positions of `out`.
    fn axes(&self, image: usize) -> Result<[Axis; 2]> {
        let Self { top, first, .. } = *self;
        let input = self.images.shape(image);
        let out = self.out.shape();
        let (&[channels, height, width], &[_, rows, positions]) = (input, out) else {
            bail!("cannot unfold an image of {input:?} to {out:?}");
        };
        let axes = self.sliding().axes([height, width], first, positions)?;
        let depth = channels.saturating_mul(axes[0].kernel * axes[1].kernel);
        ensure!(
            top.saturating_add(rows) <= depth,
            "{rows} rows from {top} on are not among the {depth} of the patches"
        );
        Ok(axes)
    }
}

impl<T: Float> Vertex for Unfold<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        name(T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let count = self.images.len();
        let shape = self.out.shape();
        let (&[images, rows, positions], &[_, stride, step]) = (shape, self.out.strides()) else {
            bail!("out must be [images, rows, positions], not {shape:?}");
        };
        ensure!(images == count && (step == 1 || positions == 1), "out must have contiguous rows for {count} images");
        for index in 0..count {
            let axes = &self.axes(index)?;
            let image = self.images.get(index);
            let mut all = self.out.view_mut();
            let mut out = all.at(index);
            if image.is_empty() {
                out.fill(T::default());
                continue;
            }
            // SAFETY: these are the view's own elements, as just checked, and it has them to itself.
            let out = unsafe { MatrixMut::from_raw_parts(out.as_mut_ptr(), [rows, positions], [stride, 1]) };
            unfold::unfold(worker.isa(), Patches { image, axes, first: self.first }, self.top, out, worker.scratch());
        }
        Ok(())
    }

    /// Workers share runs, each of which is part of one output row. They copy whole vectors unless there is a stride.
    fn cycles(&self, target: &Target) -> Cycles {
        const SETUP: u64 = 20;
        const RUN: u64 = 10;
        let Some(Ok([_, across])) = (!self.images.is_empty()).then(|| self.axes(0)) else { return Cycles::default() };
        let positions = self.out.shape()[2];
        let width = across.outputs();
        let runs = self.out.shape()[0] * self.out.shape()[1] * (self.first % width + positions).div_ceil(width);
        let moves = self.out.len().div_ceil(if across.stride == 1 { Target::vector_width(T::DTYPE) } else { 1 });
        let [runs, moves] = [runs, moves].map(|count| count.div_ceil(target.workers) as u64);
        Cycles::instructions(target, SETUP + RUN * runs + 2 * moves)
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        unfold::SCRATCH_LEN * size_of::<f32>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_kernels::dense::Sliding;
    use tilerun_sdk::testing::Harness;

    #[test]
    fn it_unfolds_and_costs_what_was_worked_by_hand() {
        let mut vertex = (Harness::new::<Unfold<f32>>())
            .shaped("images", &[1, 2, 2], &[1f32, 2.0, 3.0, 4.0])
            .shaped("out", &[1, 2, 3], &[f32::NAN; 6])
            .scalar("top", 0)
            .scalar("first", 1)
            .scalar("kernel", Sliding::pair([1, 2]))
            .scalar("stride", Sliding::pair([1, 1]))
            .scalar("padding_before", Sliding::pair([0, 1]))
            .scalar("padding_after", 0)
            .scalar("dilation", Sliding::pair([1, 1]));
        vertex.run().unwrap();
        assert_eq!(vertex.read::<f32>("out"), [1.0, 0.0, 3.0, 2.0, 3.0, 4.0]);
        assert_eq!(vertex.cycles(), Ok(6 * (20 + 10 + 2)));
    }
}
