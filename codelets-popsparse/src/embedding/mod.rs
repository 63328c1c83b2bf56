//! Sparse embeddings: looking up rows of a sparse table, and adding to them.

mod host;
mod indices;
mod ipu;
mod vertices;

use crate::{
    ops::Room,
    problem::{Headroom, check_sparse},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{DType, Graph, Op, Operand, Result, Sparse, Tensor, ensure};

tilerun_sdk::register!(ops: Slice, UpdateAdd);

/// Looks up rows of a sparse table: n×cols, dense. The pattern may change between runs.
#[derive(Deserialize, JsonSchema)]
struct Slice {
    #[serde(flatten)]
    room: Room,
}

/// Adds `scale`·updates to rows of a sparse table, on its pattern. Repeated indices add up.
#[derive(Deserialize, JsonSchema)]
struct UpdateAdd {
    #[serde(flatten)]
    room: Room,
    /// What the updates are multiplied by.
    #[serde(default = "default_scale")]
    scale: f32,
}

fn default_scale() -> f32 {
    1.0
}

/// What the two ops have in common.
struct Lookup {
    table: Sparse,
    indices: Tensor,
    headroom: Headroom,
}

impl Lookup {
    fn new(graph: &mut Graph, inputs: &[Operand], room: &Room) -> Result<Self> {
        let (table, indices) = (inputs[0].sparse()?, inputs[1].dense()?);
        check_sparse(graph, &table)?;
        let dtype = indices.dtype();
        ensure!(
            matches!(dtype, DType::Int | DType::Short | DType::Uint),
            "indices must be int, short or uint, not {dtype}"
        );
        ensure!(indices.rank() == 1, "indices must be a vector, but their shape is {:?}", indices.shape());
        Ok(Self { table, indices, headroom: room.headroom(graph, &table, None)? })
    }

    /// That of the looked-up rows, and of the updates.
    fn shape(&self, graph: &Graph) -> [usize; 2] {
        [self.indices.len(), graph.pattern(&self.table).shape()[1]]
    }

    /// An update's multiplication and addition for each value of an average row.
    fn update_flops(&self, graph: &Graph) -> f64 {
        let [count, columns] = self.shape(graph);
        2.0 * count as f64 * columns as f64 * graph.pattern(&self.table).density()
    }
}

impl Op for Slice {
    const NAME: &str = "popsparse.embedding_slice";
    const INPUTS: &[&str] = &["table: sparse rows×cols", "indices: n"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let lookup = Lookup::new(graph, inputs, &self.room)?;
        let result = graph.variable("rows", lookup.table.dtype(), &lookup.shape(graph));
        let plan = if graph.target().is_host() { host::plan_slice } else { ipu::plan_slice };
        plan(graph, &lookup, result)?;
        Ok(vec![result.into()])
    }
}

impl Op for UpdateAdd {
    const NAME: &str = "popsparse.embedding_update_add";
    const INPUTS: &[&str] = &["table: sparse rows×cols", "indices: n", "updates: n×cols"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (lookup, updates) = (Lookup::new(graph, inputs, &self.room)?, inputs[2].dense()?);
        let ([count, columns], dtype) = (lookup.shape(graph), lookup.table.dtype());
        ensure!(
            updates.shape() == [count, columns],
            "there are {count} indices and the table has {columns} columns, so updates must be {count}x{columns}, not {:?}",
            updates.shape()
        );
        ensure!(
            updates.dtype() == dtype,
            "the table is {dtype} but the updates are {}; give them one `dtype`",
            updates.dtype()
        );
        ensure!(self.scale.is_finite(), "scale must be a finite float, not {}", self.scale);
        let plan = if graph.target().is_host() { host::plan_update } else { ipu::plan_update };
        Ok(vec![lookup.table.with_values(plan(graph, &lookup, updates, self.scale)?).into()])
    }
}
