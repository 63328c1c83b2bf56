//! Checks a step's indices, and makes positions of them.

use tilerun_kernels::pieces;
use tilerun_sdk::{DType, Fact, Graph, OpGraph, Pass, Result, Rule, Tensor, Value, ensure, json};

pub(super) const RULES: &[Rule] =
    &[Rule::new(Pass::Identities, &["gather.rows", "gather.last_dim", "gather.scatter_last_dim"], narrow_indices)];

/// Ints serve as they are, so a model need not widen them.
fn narrow_indices(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let mut inputs = graph.inputs(value);
    let ints = graph.argument("popops.cast", inputs[1])?;
    let was_widened = [ints, inputs[1]].map(|x| graph.dtype(x)) == [DType::Int, DType::Int64];
    inputs[1] = ints;
    was_widened.then(|| graph.add_like(value, &inputs, json!({})))
}

pub(super) fn check_indices(indices: &Fact) -> Result<()> {
    let dtype = indices.dtype;
    ensure!(
        matches!(dtype, DType::Int | DType::Short | DType::Uint | DType::Int64),
        "indices must be int, short, uint or int64, not {dtype}"
    );
    Ok(())
}

/// Checks the operands of a gradient, whose result has a dimension of `size`.
pub(super) fn check_gradient(grad: &Fact, size: usize) -> Result<()> {
    ensure!(grad.dtype.is_float(), "grad must be float or half, not {}", grad.dtype);
    ensure!(i32::try_from(size).is_ok(), "size = {size} is above the limit of {}", i32::MAX);
    Ok(())
}

/// A row-major `uint` tensor of the same shape, in which each index has been checked against a dimension of `size`.
pub(super) fn positions(graph: &mut Graph, indices: Tensor, size: usize, wrap_negative: bool) -> Tensor {
    let positions = graph.variable("positions", DType::Uint, indices.shape());
    let set = graph.compute_set("positions");
    let vertex = format!("gather::Positions<{}>", indices.dtype().c_name());
    let boxes = pieces::cut(indices.shape(), pieces::count(graph.target(), indices.len()), |_| 1);
    for (tile, ranges) in boxes.iter().enumerate() {
        let indices = indices.window(ranges);
        let positions = positions.window(ranges);
        graph.map(&indices, tile);
        graph.map(&positions, tile);
        let vertex = graph.vertex(set, tile, &vertex).tensor("indices", &indices).tensor("positions", &positions);
        vertex.scalar("size", size).scalar("wrap_negative", wrap_negative).add();
    }
    graph.execute(set);
    positions
}
