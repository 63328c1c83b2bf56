//! Plans a batch of products.

use super::{
    constants::{LeftOperand, can_be_packed, has_contiguous_rows},
    pixels::Pixels,
    tiling::Tiling,
    vertices,
};
use crate::problem::Products;
use tilerun_kernels::{
    dense::{Axis, Strategy},
    epilogue::Activation,
    pixels::Method,
};
use tilerun_sdk::{Graph, Result, Tensor};

/// A constant right operand is packed if it has at most this many matrices, each of which then takes a superstep.
const MOST_PACKED: usize = 8;

/// The products have two batch axes. `residual` is shaped as their result, and is added after the bias.
pub(crate) fn plan_products(
    graph: &mut Graph,
    products: Products,
    residual: Option<Tensor>,
    activation: Activation,
) -> Result<()> {
    let products = if residual.is_some() { products } else { along_memory(graph, products) };
    let Products { a, b, bias, out } = products;
    let sizes @ [rows, depth, columns] = products.sizes();
    let count: usize = products.batch().iter().product();
    if count <= MOST_PACKED && columns > Strategy::DOT_COLUMNS && can_be_packed(graph, &b) {
        plan_with_packed_constants(graph, &products, residual, activation);
        return Ok(());
    }
    let target = graph.target();
    let left = LeftOperand::new(graph, a);
    let strategy = if left.has_contiguous_rows() && Strategy::Dots.beats_panels(target, sizes) {
        Strategy::Dots
    } else if has_contiguous_rows(&b) && Strategy::Streams.beats_panels(target, sizes) {
        Strategy::Streams
    } else {
        Strategy::Panels
    };
    let result = [products.batch()[0], products.batch()[1], rows, columns];
    let tiling = Tiling::of_products(target, strategy, out.dtype(), result, depth);

    let set = graph.compute_set("multiply");
    let name = vertices::name("HostMatmul", out.dtype());
    for (tile, ranges) in tiling.tiles(graph, strategy)? {
        let [ref batch @ .., rows, columns] = ranges.clone();
        (graph.vertex(set, tile, &name))
            .tensor("a", &left.window(batch, rows))
            .scalar("block_depth", left.block_depth)
            .tensor("b", &b.window(batch).slice(3, columns))
            .list("bias", bias.iter().chain(&residual).map(|addend| addend.window(&ranges)))
            .scalar("activation", activation.code())
            .tensor("out", &out.window(&ranges))
            .scalar("strategy", vertices::strategy_code(strategy))
            .add();
    }
    graph.execute(set);
    Ok(())
}

/// Each product is a 1×1 convolution, with a pixel for each row.
fn plan_with_packed_constants(
    graph: &mut Graph,
    products: &Products,
    residual: Option<Tensor>,
    activation: Activation,
) {
    let Products { a, b, bias, out } = *products;
    let [rows, depth, _] = products.sizes();
    let inner = products.batch()[1];
    let count = products.batch()[0] * inner;
    for index in 0..count {
        let own = |batch: &Tensor| batch.at(0, index / inner).slice(0, index % inner..index % inner + 1);
        let pixels = Pixels {
            method: if rows == 1 { Method::Streamed } else { Method::Direct },
            image: own(&a).reshape(&[1, 1, rows, depth]),
            weights: own(&b).at(0, 0).transpose(),
            axes: [1, rows].map(Axis::pointwise),
            addends: bias.iter().chain(&residual).map(own).collect(),
            activation,
            out: own(&out),
        };
        pixels.plan(graph);
    }
    if count > 1 {
        graph.describe_plan(&format!("{} of {count} matrices", Method::Direct), 2.0 * out.len() as f64 * depth as f64);
    }
}

/// A vector's product with a transposed matrix is turned round, so that its kernel reads the matrix as it is stored.
fn along_memory(graph: &Graph, products: Products) -> Products {
    let [rows, _, columns] = products.sizes();
    let is_read_across = |operand: &Tensor| !has_contiguous_rows(operand) && !can_be_packed(graph, operand);
    if rows == 1 && is_read_across(&products.b) || columns == 1 && is_read_across(&products.a) {
        products.transposed()
    } else {
        products
    }
}
