//! The checked operands of an embedding's ops.

use crate::{
    ops::Room,
    problem::{Headroom, check_sparse},
};
use tilerun_sdk::{DType, Graph, Operand, Result, Sparse, Tensor, ensure};

/// What the two ops have in common.
pub(super) struct Lookup {
    pub table: Sparse,
    pub indices: Tensor,
    pub headroom: Headroom,
}

impl Lookup {
    pub fn new(graph: &mut Graph, inputs: &[Operand], room: &Room) -> Result<Self> {
        let table = inputs[0].sparse()?;
        let indices = inputs[1].dense()?;
        check_sparse(graph, &table)?;
        let dtype = indices.dtype();
        ensure!(
            matches!(dtype, DType::Int | DType::Short | DType::Uint | DType::Int64),
            "indices must be int, short, uint or int64, not {dtype}"
        );
        ensure!(indices.rank() == 1, "indices must be a vector, but their shape is {:?}", indices.shape());
        Ok(Self { table, indices, headroom: room.headroom(graph, &table, None)? })
    }

    /// That of the looked-up rows, and of the updates.
    pub fn shape(&self, graph: &Graph) -> [usize; 2] {
        [self.indices.len(), graph.pattern(&self.table).shape()[1]]
    }

    /// An update's multiplication and addition for each value of an average row.
    pub fn update_flops(&self, graph: &Graph) -> f64 {
        let [count, columns] = self.shape(graph);
        2.0 * count as f64 * columns as f64 * graph.pattern(&self.table).density()
    }
}
