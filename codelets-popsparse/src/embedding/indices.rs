//! Checks an embedding's indices and makes them 32-bit.

use super::lookup::Lookup;
use tilerun_sdk::{
    ComputeSet, Cycles, Element, Fields, Graph, Input, Output, Result, Target, Tensor, Vertex, VertexKind, Worker,
    ensure,
};

tilerun_sdk::register!(vertices: RowIndices<i32>, RowIndices<i16>, RowIndices<u32>, RowIndices<i64>);

/// An index that matches no row.
const PADDING: u32 = u32::MAX;

/// Copies indices, refusing any that is not a row of the table.
#[derive(Fields)]
struct RowIndices<I: Element> {
    /// Rows of the table.
    indices: Input<I>,
    /// The same numbers, then as many that match no row as fill it.
    out: Output<u32>,
    /// The rows of the table.
    rows: u32,
}

impl<I: Element + Into<i64>> Vertex for RowIndices<I> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        format!("popsparse::RowIndices<{}>", I::DTYPE.c_name())
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let rows = self.rows;
        let count = self.indices.len();
        ensure!(count <= self.out.len(), "{count} indices do not fit {} outputs", self.out.len());
        for (out, &index) in self.out.iter_mut().zip(self.indices.iter()) {
            let index: i64 = index.into();
            ensure!((0..rows.into()).contains(&index), "index {index} is out of range for a table of {rows} rows");
            *out = index as u32;
        }
        self.out[count..].fill(PADDING);
        Ok(())
    }

    /// A load, a comparison, a branch and a store for each index.
    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::instructions(target, 12 + 4 * self.out.len().div_ceil(target.workers) as u64)
    }
}

impl Lookup {
    /// Adds a vertex that checks some of the indices and puts them in `out`.
    pub(super) fn check(&self, graph: &mut Graph, set: ComputeSet, tile: usize, indices: Tensor, out: Tensor) {
        let vertex = format!("popsparse::RowIndices<{}>", indices.dtype().c_name());
        let rows = graph.pattern(&self.table).shape()[0];
        graph.vertex(set, tile, &vertex).tensor("indices", &indices).tensor("out", &out).scalar("rows", rows).add();
    }
}
