//! Ops along the last dimension. A tile takes whole rows of the data and its workers share them, unless the rows are
//! so few and so long that each is better spread over a chip's tiles.

use super::{
    lookups::Lookups,
    positions::{check_gradient, check_indices, positions},
    split::Pass,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use tilerun_kernels::pieces;
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Piece, Result, Target, Tensor, divide_work, ensure};

tilerun_sdk::register!(ops: LastDim, LastDimGrad, ScatterLastDim);

/// From this many elements on, a row takes a tile longer to receive than two more compute sets take.
const LONG_ROW: usize = 2048;

/// Picks from the last dimension of data of any type, as PyTorch's `gather`:
/// `result[..., j] = data[..., indices[..., j]]`.
#[derive(Deserialize, JsonSchema)]
struct LastDim {
    /// Whether a negative index counts from the end, as in NumPy. If not, it is an error.
    #[serde(default)]
    wrap_negative: bool,
}

impl Op for LastDim {
    const NAME: &str = "gather.last_dim";
    const INPUTS: &[&str] = &["data", "indices"];
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let data = &inputs[0];
        let indices = &inputs[1];
        check_operands("data", data, indices)?;
        Ok(vec![data.with_shape(&indices.shape)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let data = inputs[0].dense()?;
        let mut indices = inputs[1].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let result = graph.variable("gathered", dtype, &shape);
        let [rows, size] = row_shape(&data);
        let spreads = is_worth_spreading(graph.target(), rows, size);
        if spreads || self.wrap_negative || indices.dtype() == DType::Int64 || !data.dtype().is_float() {
            indices = positions(graph, indices, size, self.wrap_negative);
        }
        if spreads {
            as_lookups(data, indices, result).gather(graph);
        } else {
            plan_rows(graph, Pass::Gather, [data, indices, result]);
        }
        Ok(vec![result.into()])
    }
}

/// The gradient of `gather.last_dim`: adds `grad[..., j]` to `result[..., indices[..., j]]`, which starts as zeros.
#[derive(Deserialize, JsonSchema)]
struct LastDimGrad {
    /// The last dimension of the result, which is that of the data that was gathered from.
    size: usize,
    /// Whether a negative index counts from the end, as in NumPy. If not, it is an error.
    #[serde(default)]
    wrap_negative: bool,
}

impl Op for LastDimGrad {
    const NAME: &str = "gather.last_dim_grad";
    const INPUTS: &[&str] = &["grad", "indices"];
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let grad = &inputs[0];
        let indices = &inputs[1];
        check_operands("grad", grad, indices)?;
        check_same_shape("grad", grad, indices)?;
        check_gradient(grad, self.size)?;
        Ok(vec![grad.with_size(grad.rank() - 1, self.size)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let grad = inputs[0].dense()?;
        let mut indices = inputs[1].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let result = graph.variable("gradient", dtype, &shape);
        let [rows, count] = row_shape(&grad);
        let spreads = is_worth_spreading(graph.target(), rows, count.max(self.size));
        if spreads || self.wrap_negative || indices.dtype() == DType::Int64 {
            indices = positions(graph, indices, self.size, self.wrap_negative);
        }
        if spreads {
            as_lookups(result, indices, grad).gradient(graph);
        } else {
            plan_rows(graph, Pass::Gradient, [grad, indices, result]);
        }
        Ok(vec![result.into()])
    }
}

/// A copy of data of any type, in which `updates[..., j]` is combined with `result[..., indices[..., j]]`, for each j
/// in order.
#[derive(Deserialize, JsonSchema)]
struct ScatterLastDim {
    /// How an update is combined with the element that is there.
    #[serde(default)]
    with: With,
    /// Whether an integer that overflows is an error, or keeps its low bits.
    #[serde(default)]
    overflow: Overflow,
    /// Whether a negative index counts from the end, as in NumPy. If not, it is an error.
    #[serde(default)]
    wrap_negative: bool,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Overflow {
    #[default]
    Error,
    Wrap,
}

/// Numbered as the vertex's field is.
#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum With {
    #[default]
    Replace,
    Add,
    Mul,
    Max,
    Min,
}

const WRAPPING_ADD: u32 = 5;
const WRAPPING_MUL: u32 = 6;

impl Op for ScatterLastDim {
    const NAME: &str = "gather.scatter_last_dim";
    const INPUTS: &[&str] = &["data", "indices", "updates"];
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let data = &inputs[0];
        let indices = &inputs[1];
        let updates = &inputs[2];
        check_operands("data", data, indices)?;
        check_same_shape("updates", updates, indices)?;
        ensure!(updates.dtype == data.dtype, "data is {} but updates is {}", data.dtype, updates.dtype);
        let mut result = data.with_shape(&data.shape);
        result.is_flag &= updates.is_flag && !matches!(self.with, With::Add);
        Ok(vec![result])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let data = inputs[0].dense()?;
        let indices = inputs[1].dense()?;
        let updates = inputs[2].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let result = graph.variable("scattered", dtype, &shape);
        let positions = positions(graph, indices, row_shape(&data)[1], self.wrap_negative);
        let lookups = as_lookups(data, positions, updates);
        let with = match (self.with, self.overflow) {
            (With::Add, Overflow::Wrap) => WRAPPING_ADD,
            (With::Mul, Overflow::Wrap) => WRAPPING_MUL,
            (with, _) => with as u32,
        };
        lookups.scatter(graph, with, result.reshape(lookups.tables.shape()));
        Ok(vec![result.into()])
    }
}

fn check_operands(name: &str, values: &Fact, indices: &Fact) -> Result<()> {
    check_indices(indices)?;
    let fits = |(last, size)| indices.rank() == last + 1 && indices.with_size(last, size).may_have_shape(&values.shape);
    ensure!(
        values.shape.iter().enumerate().next_back().is_some_and(fits),
        "{name} is {:?} but indices is {:?}; each needs a last dimension, and the others must be equal",
        values.shape,
        indices.shape
    );
    Ok(())
}

fn check_same_shape(name: &str, values: &Fact, indices: &Fact) -> Result<()> {
    let fits = values.may_have_shape(&indices.shape);
    ensure!(fits, "{name} is {:?} but indices is {:?}; they need one shape", values.shape, indices.shape);
    Ok(())
}

/// Whether each row, of which a tile would need `length` elements, should have several tiles.
fn is_worth_spreading(target: &Target, rows: usize, length: usize) -> bool {
    !target.is_host() && 2 * rows <= target.tiles && length >= LONG_ROW
}

/// Each row as a table of one column.
fn as_lookups(tables: Tensor, positions: Tensor, picked: Tensor) -> Lookups {
    let [tables, picked] = [tables, picked].map(|tensor| tensor.reshape(&[&row_shape(&tensor)[..], &[1]].concat()));
    Lookups { tables, positions: as_rows(positions), picked }
}

/// Adds the vertices for the values, the indices and the result. A gradient's rows are never shared, since any two
/// indices may be equal.
fn plan_rows(graph: &mut Graph, pass: Pass, tensors: [Tensor; 3]) {
    let matrices = tensors.map(as_rows);
    let [values, indices, result] = matrices;
    let workers = graph.target().workers;
    let (family, field) = match pass {
        Pass::Gather => ("FastGatherVertex", "data"),
        _ => ("FastGatherGradVertex", "grad"),
    };
    let vertex = format!("gather::{family}<{},{}>", values.dtype().c_name(), indices.dtype().c_name());
    let rows = indices.shape()[0];
    let count = indices.shape()[1];
    let pieces = placed_rows(graph, &values).unwrap_or_else(|| {
        let target = graph.target();
        let tiles = pieces::count(target, indices.len().max(result.len()));
        // A tile must hold its rows of the values, however few of those it picks.
        let row_parts = if target.is_host() { tiles } else { tiles.max(pieces::count(target, values.len())) };
        Piece::grid(&[rows, count.max(1)], &[row_parts, if pass == Pass::Gather { tiles / rows.max(1) } else { 1 }])
    });
    let shares_rows = pieces.iter().any(|piece| piece.ranges[1].start > 0);
    // Values that several tiles read are left to be spread evenly.
    let are_placed_here = [!shares_rows && !graph.is_mapped(&values), !graph.is_mapped(&indices), true];

    let set = graph.compute_set("gather");
    for piece in &pieces {
        let rows = piece.ranges[0].clone();
        let columns = if shares_rows { piece.ranges[1].clone() } else { 0..count };
        let windows = |rows: &Range<usize>, columns: &Range<usize>| {
            let [values, indices, result] = matrices.map(|matrix| matrix.slice(0, rows.clone()));
            let result = if pass == Pass::Gather { result.slice(1, columns.clone()) } else { result };
            [values, indices.slice(1, columns.clone()), result]
        };
        let on_tile = windows(&rows, &columns);
        for (window, _) in on_tile.iter().zip(are_placed_here).filter(|&(_, is_placed_here)| is_placed_here) {
            graph.map(window, piece.tile);
        }

        let by_columns = pass == Pass::Gather && rows.len() == 1;
        let (whole, stride) = if by_columns { (&columns, 1) } else { (&rows, on_tile[2].shape()[1]) };
        // A store is atomic in 4 bytes, so no two workers may end and start in one word.
        let grain = (1..4).find(|count| (count * stride * result.dtype().size()).is_multiple_of(4)).unwrap_or(4);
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
    tensor.reshape(&row_shape(&tensor))
}

fn row_shape(tensor: &Tensor) -> [usize; 2] {
    let (leading, last) = tensor.shape().split_at(tensor.rank() - 1);
    [leading.iter().product(), last[0]]
}

/// Where an earlier step left the values, if no row straddles tiles.
fn placed_rows(graph: &mut Graph, values: &Tensor) -> Option<Vec<Piece>> {
    if graph.target().is_host() || values.is_empty() || !graph.is_mapped(values) {
        return None;
    }
    let pieces = graph.pieces(values);
    pieces.iter().all(|piece| piece.ranges[1].len() == values.shape()[1]).then_some(pieces)
}
