//! Puts rows together again, after tiles have made them a few columns each.

use super::blocks::copy_row;
use tilerun_sdk::{
    Bool, Cycles, Element, Fields, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, ensure, f16,
    fits,
};

tilerun_sdk::register!(vertices:
    JoinRows<f32>, JoinRows<f16>, JoinRows<i32>, JoinRows<i16>, JoinRows<u32>, JoinRows<u16>, JoinRows<i8>, JoinRows<u8>,
    JoinRows<i64>, JoinRows<f64>, JoinRows<Bool>,
);

/// Copies rows that arrive as runs of columns, each from another tile.
#[derive(Fields)]
struct JoinRows<T: Element> {
    /// `[rows, columns]`
    from: Strided<Input<T>>,
    /// The same shape.
    to: Strided<Output<T>>,
    /// The columns in a run.
    run: u32,
}

impl<T: Element> Vertex for JoinRows<T> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("gather::JoinRows<{}>", T::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let from = self.from.view();
        let mut to = self.to.view_mut();
        let fits = from.shape().len() == 2 && from.shape() == to.shape();
        ensure!(fits, "cannot copy the rows of {:?} to {:?}", from.shape(), to.shape());
        (0..from.shape()[0]).for_each(|row| copy_row(from.at(row), to.at(row)));
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let [rows, columns] = self.to.shape().try_into().unwrap_or_default();
        let runs: usize = rows * columns.div_ceil(self.run.max(1) as usize);
        let starting = Cycles::instructions(target, fits::JOIN_INSTRUCTIONS * runs.div_ceil(target.workers) as u64);
        starting + Cycles::new(target.copy_cycles((self.to.len() * size_of::<T>()) as u64))
    }
}
