//! What the ops take in from the nodes around them in a model.
#![forbid(unsafe_code)]

pub mod block_quantised;
pub mod epilogues;
pub mod quantised;

use tilerun_sdk::{OpGraph, Result, Value, json};

const MATMUL: &str = "poplin.matmul";
const CONV1D: &str = "poplin.conv1d";
const CONV2D: &str = "poplin.conv2d";
const ADD: &str = "popops.add";
const MUL: &str = "popops.mul";
/// The functions that products can apply as they store their results.
const ACTIVATIONS: &[&str] = &["popops.relu", "popops.relu6", "popops.gelu"];

fn has_activation(graph: &dyn OpGraph, layer: Value) -> bool {
    graph.options(layer).get("activation").is_some()
}

/// `layer` again, with the function that `activated` applies.
fn with_activation(graph: &mut dyn OpGraph, layer: Value, activated: Value) -> Result<Value> {
    let changes = json!({ "activation": graph.op(activated).trim_start_matches("popops.") });
    graph.name_after(layer);
    graph.add_like(layer, &graph.inputs(layer), changes)
}
