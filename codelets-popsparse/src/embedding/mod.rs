//! Sparse embeddings: looking up rows of a sparse table, and adding to them.

mod host;
mod indices;
mod ipu;
mod lookup;
mod vertices;

use crate::ops::Room;
use lookup::Lookup;
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{Graph, Op, Operand, Result, ensure};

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

impl Op for Slice {
    const NAME: &str = "popsparse.embedding_slice";
    const INPUTS: &[&str] = &["table: sparse rows×cols", "indices: n"];
    const SHARES_PLANS: bool = true;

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
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let lookup = Lookup::new(graph, inputs, &self.room)?;
        let updates = inputs[2].dense()?;
        let [count, columns] = lookup.shape(graph);
        let dtype = lookup.table.dtype();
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
