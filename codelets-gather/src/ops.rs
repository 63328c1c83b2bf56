//! The ops. A tile takes whole rows of the data, and its workers share them.

use schemars::JsonSchema;
use serde::Deserialize;
use std::ops::Range;
use tilerun_sdk::{DType, Graph, Op, Operand, Piece, Result, Tensor, bail, divide_work, ensure};

tilerun_sdk::register!(ops: LastDim, LastDimGrad);

/// Picks from the last dimension, as PyTorch's `gather`: `result[..., j] = data[..., indices[..., j]]`.
#[derive(Deserialize, JsonSchema)]
struct LastDim {}

impl Op for LastDim {
    const NAME: &str = "gather.last_dim";
    const INPUTS: &[&str] = &["data", "indices"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (data, indices) = check_operands("data", inputs)?;
        let result = graph.variable("gathered", data.dtype(), indices.shape());
        plan_rows(graph, Pass::Forward, [data, indices, result]);
        Ok(vec![result.into()])
    }
}

/// The gradient of `gather.last_dim`: adds `grad[..., j]` to `result[..., indices[..., j]]`, which starts as zeros.
#[derive(Deserialize, JsonSchema)]
struct LastDimGrad {
    /// The last dimension of the result, which is that of the data that was gathered from.
    size: usize,
}

impl Op for LastDimGrad {
    const NAME: &str = "gather.last_dim_grad";
    const INPUTS: &[&str] = &["grad", "indices"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (grad, indices) = check_operands("grad", inputs)?;
        let shape = grad.shape();
        ensure!(
            shape == indices.shape(),
            "grad is {shape:?} but indices is {:?}; they need one shape",
            indices.shape()
        );
        ensure!(i32::try_from(self.size).is_ok(), "size = {} is above the limit of {}", self.size, i32::MAX);
        let result = graph.variable("gradient", grad.dtype(), &[&shape[..shape.len() - 1], &[self.size]].concat());
        plan_rows(graph, Pass::Gradient, [grad, indices, result]);
        Ok(vec![result.into()])
    }
}

fn check_operands(name: &str, inputs: &[Operand]) -> Result<(Tensor, Tensor)> {
    let (values, indices) = (inputs[0].dense()?, inputs[1].dense()?);
    ensure!(values.dtype().is_float(), "{name} must be float or half, not {}", values.dtype());
    let index = indices.dtype();
    ensure!(
        matches!(index, DType::Int | DType::Short | DType::Uint),
        "indices must be int, short or uint, not {index}"
    );
    match (values.shape(), indices.shape()) {
        ([leading @ .., _], [same @ .., _]) if leading == same => Ok((values, indices)),
        (values, indices) => bail!(
            "{name} is {values:?} but indices is {indices:?}; each needs a last dimension, and the others must be equal"
        ),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    /// Its rows cannot be shared, since any two indices may be equal.
    Gradient,
}

/// Adds the vertices for the values, the indices and the result.
fn plan_rows(graph: &mut Graph, pass: Pass, tensors: [Tensor; 3]) {
    let matrices = tensors.map(as_rows);
    let ([values, indices, result], workers) = (matrices, graph.target().workers);
    let (family, field) = match pass {
        Pass::Forward => ("FastGatherVertex", "data"),
        Pass::Gradient => ("FastGatherGradVertex", "grad"),
    };
    let vertex = format!("gather::{family}<{},{}>", values.dtype().c_name(), indices.dtype().c_name());
    let (rows, count) = (indices.shape()[0], indices.shape()[1]);
    let pieces = placed_rows(graph, &values).unwrap_or_else(|| {
        let tiles = graph.tiles_for(indices.len().max(result.len()));
        Piece::grid(&[rows, count.max(1)], &[tiles, if pass == Pass::Forward { tiles / rows.max(1) } else { 1 }])
    });
    let shares_rows = pieces.iter().any(|piece| piece.ranges[1].start > 0);

    let set = graph.compute_set("gather");
    for piece in &pieces {
        let rows = piece.ranges[0].clone();
        let columns = if shares_rows { piece.ranges[1].clone() } else { 0..count };
        let windows = |rows: &Range<usize>, columns: &Range<usize>| {
            let [values, indices, result] = matrices.map(|matrix| matrix.slice(0, rows.clone()));
            let result = if pass == Pass::Forward { result.slice(1, columns.clone()) } else { result };
            [values, indices.slice(1, columns.clone()), result]
        };
        let on_tile = windows(&rows, &columns);
        // Values that several tiles read are left to be spread evenly.
        on_tile[usize::from(shares_rows)..].iter().for_each(|window| graph.map(window, piece.tile));

        let by_columns = pass == Pass::Forward && rows.len() == 1;
        let (whole, stride) = if by_columns { (&columns, 1) } else { (&rows, on_tile[2].shape()[1]) };
        // A store is atomic in 4 bytes, so no two workers may end and start in one word.
        let grain = if (stride * result.dtype().size()).is_multiple_of(4) { 1 } else { 2 };
        for share in (0..workers).map(|worker| divide_work(whole.len(), grain, worker, workers)) {
            let share = whole.start + share.start..whole.start + share.end;
            if !share.is_empty() {
                let [values, indices, result] =
                    if by_columns { windows(&rows, &share) } else { windows(&share, &columns) };
                let vertex = graph.vertex(set, piece.tile, &vertex).tensor(field, &values);
                vertex.tensor("indices", &indices).tensor("result", &result).add();
            }
        }
    }
    graph.execute(set);
    let flops = if pass == Pass::Gradient { indices.len() as f64 } else { 0.0 };
    graph.describe_plan(&format!("{rows} rows of {count} indices, pieces: {}", pieces.len()), flops);
}

/// A tensor as a matrix whose rows are its last dimension.
fn as_rows(tensor: Tensor) -> Tensor {
    let (leading, last) = tensor.shape().split_at(tensor.rank() - 1);
    tensor.reshape(&[leading.iter().product(), last[0]])
}

/// Where an earlier step left the values, if no row straddles tiles.
fn placed_rows(graph: &mut Graph, values: &Tensor) -> Option<Vec<Piece>> {
    if graph.target().is_host() || values.is_empty() || !graph.is_mapped(values) {
        return None;
    }
    let pieces = graph.pieces(values);
    pieces.iter().all(|piece| piece.ranges[1].len() == values.shape()[1]).then_some(pieces)
}
