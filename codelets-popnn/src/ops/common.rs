//! What the planners share.

use tilerun_kernels::shapes;
use tilerun_sdk::{DType, Fact, Graph, Operand, Result, Tensor, ensure, json};

/// Checks that the inputs are of one floating-point type.
pub(super) fn check_floats(names: &[&str], inputs: &[Fact]) -> Result<()> {
    let dtype = inputs[0].dtype;
    ensure!(dtype.is_float(), "{} must be float or half, not {dtype}; popops.cast converts it", names[0]);
    for (name, other) in names.iter().zip(inputs.iter().map(|input| input.dtype)) {
        ensure!(other == dtype, "{} is {dtype} but {name} is {other}; popops.cast converts one", names[0]);
    }
    Ok(())
}

pub(super) fn check_indices(name: &str, input: &Fact) -> Result<()> {
    ensure!(!input.dtype.is_real(), "{name} must hold integers, not {}", input.dtype);
    Ok(())
}

/// For the ops whose vertices take one type alone.
pub(super) fn as_type(graph: &mut Graph, x: Operand, dtype: DType) -> Result<Tensor> {
    x.dense()?;
    let options = [("dtype", json!(dtype))];
    if x.dtype() == dtype { x } else { graph.call("popops.cast", &[x], &options)?[0] }.dense()
}

pub(super) fn dense(inputs: &[Operand]) -> Result<Vec<Tensor>> {
    inputs.iter().map(Operand::dense).collect()
}

/// A new tensor whose axes are in memory in the order that those of `model` are. So a layer that is given a transposed
/// view hands one on, and nothing is transposed.
pub(super) fn ordered_like(graph: &mut Graph, name: &str, model: &Tensor, shape: &[usize]) -> Tensor {
    let order = shapes::memory_order(model.shape(), model.strides());
    let in_memory: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
    graph.variable(name, model.dtype(), &in_memory).permute(&shapes::inverse_order(&order))
}

pub(super) fn describe(graph: &mut Graph, work: &str, tiles: usize, flops: usize) {
    let tiles = graph.target().tiles_in_words(tiles);
    graph.describe_plan(&format!("{work}, on {tiles}"), flops as f64);
}
