//! Checks a step's indices, and makes positions of them.

use tilerun_kernels::pieces;
use tilerun_sdk::{DType, Graph, Operand, Result, Tensor, ensure};

pub(super) fn check_indices(indices: &Operand) -> Result<Tensor> {
    let dtype = indices.dtype();
    ensure!(
        matches!(dtype, DType::Int | DType::Short | DType::Uint | DType::Int64),
        "indices must be int, short, uint or int64, not {dtype}"
    );
    indices.dense()
}

/// Checks the operands of a gradient, whose result has a dimension of `size`.
pub(super) fn check_gradient(grad: &Tensor, size: usize) -> Result<()> {
    ensure!(grad.dtype().is_float(), "grad must be float or half, not {}", grad.dtype());
    ensure!(i32::try_from(size).is_ok(), "size = {size} is above the limit of {}", i32::MAX);
    Ok(())
}

/// A row-major `uint` tensor of the same shape, in which each index has been checked against a dimension of `size`.
pub(super) fn positions(graph: &mut Graph, indices: Tensor, size: usize, wrap_negative: bool) -> Tensor {
    let positions = graph.variable("positions", DType::Uint, indices.shape());
    let (set, vertex) = (graph.compute_set("positions"), format!("gather::Positions<{}>", indices.dtype().c_name()));
    let boxes = pieces::cut(indices.shape(), pieces::count(graph.target(), indices.len()), |_| 1);
    for (tile, ranges) in boxes.iter().enumerate() {
        let (indices, positions) = (indices.window(ranges), positions.window(ranges));
        graph.map(&indices, tile);
        graph.map(&positions, tile);
        let vertex = graph.vertex(set, tile, &vertex).tensor("indices", &indices).tensor("positions", &positions);
        vertex.scalar("size", size).scalar("wrap_negative", wrap_negative).add();
    }
    graph.execute(set);
    positions
}
