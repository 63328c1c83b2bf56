//! The sparse forms of a model's products and convolutions, and how long they take.

use tilerun_kernels::sparse;
use tilerun_sdk::{Layer, OpGraph, Pass, Result, Rule, Size, Value, ensure, json};

pub const OF_PRODUCTS: &[Rule] = &[Rule::new(Pass::Sparsity, &["poplin.matmul"], product)];
pub const OF_CONVOLUTIONS: &[Rule] = &[Rule::new(Pass::Sparsity, &["poplin.conv1d", "poplin.conv2d"], convolution)];

/// That of a layer whose weight, or with `is_flipped` its transpose, has a row for each feature of the result.
pub fn host_seconds(layer: &Layer, is_flipped: bool) -> Option<f64> {
    let given = layer.pattern?;
    let flipped = is_flipped.then(|| given.transposed().0);
    let pattern = flipped.as_ref().map_or(given, |flipped| flipped.view());
    Some(sparse::seconds(&layer.target, pattern, layer.width(pattern.shape()[0])))
}

fn product(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let inputs = graph.inputs(value);
    if let Some(side) = inputs[..2].iter().position(|&factor| graph.fact(factor).is_sparse) {
        return Some(with_matrix(graph, value, side, inputs[side], false));
    }
    [1, 0].into_iter().find_map(|side| {
        let (weight, is_transposed) = graph.without_transpose(inputs[side]);
        let matrix = (graph.rank(weight) == 2).then(|| graph.sparse(weight))??;
        Some(with_matrix(graph, value, side, matrix, is_transposed))
    })
}

/// `product` with a sparse matrix on one side. A batch on the other side becomes one matrix.
fn with_matrix(
    graph: &mut dyn OpGraph,
    product: Value,
    side: usize,
    matrix: Value,
    is_transposed: bool,
) -> Result<Value> {
    let mut inputs = graph.inputs(product);
    inputs[side] = matrix;
    let other = inputs[1 - side];
    ensure!(!graph.fact(other).is_sparse, "only one factor can be sparse");
    let mut options = graph.options(product);
    options["transpose_sparse"] = json!(is_transposed);
    // An activation is usually followed by another product.
    if side == 1 && options.get("activation").is_some() {
        options["any_order"] = json!(true);
    }
    let multiply = |graph: &mut dyn OpGraph, inputs: &[Value]| graph.add("popsparse.static_matmul", inputs, options);

    let mut shape = graph.shape(product);
    let rank = shape.len();
    let batch: Size = shape[..rank - 2].iter().product();
    let other_shape = graph.shape(other);
    if side == 1 {
        inputs[0] = graph.reshape(other, &[batch * &shape[rank - 2], other_shape[rank - 1].clone()])?;
        let rows = multiply(graph, &inputs)?;
        return graph.reshape(rows, &shape);
    }
    // On the right, a batch's matrices are set side by side, and the bias is repeated for each.
    let width = shape[rank - 1].clone();
    let depth_first = graph.swap_axes(other, 0, rank - 2)?;
    inputs[1] = graph.reshape(depth_first, &[other_shape[rank - 2].clone(), &batch * &width])?;
    if let Some(bias) = inputs.get_mut(2) {
        let repeated = graph.broadcast(*bias, &[batch, width])?;
        *bias = graph.flatten(repeated)?;
    }
    let columns = multiply(graph, &inputs)?;
    shape.swap(0, rank - 2);
    let rows_first = graph.reshape(columns, &shape)?;
    graph.swap_axes(rows_first, 0, rank - 2)
}

fn convolution(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let mut options = graph.options(value);
    if options.get("groups").is_some() || options.get("flip_kernel").is_some() {
        return None;
    }
    let mut inputs = graph.inputs(value);
    options["kernel"] = match &graph.shape(inputs[1])[2..] {
        [length] => json!(length),
        sizes => json!(sizes),
    };
    inputs[1] = graph.sparse(inputs[1])?;
    Some(graph.convolve_as_images("popsparse.conv2d", &inputs, options))
}
