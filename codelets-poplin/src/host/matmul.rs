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
    if products.batch() == [1, 1] && columns > Strategy::DOT_COLUMNS && can_be_packed(graph, &b) {
        let pixels = Pixels {
            method: Method::Direct,
            image: a,
            weights: b.at(0, 0).at(0, 0).transpose(),
            axes: [1, rows].map(Axis::pointwise),
            addends: bias.iter().chain(&residual).map(|addend| addend.at(0, 0)).collect(),
            activation,
            out: out.at(0, 0),
        };
        pixels.plan(graph);
        return Ok(());
    }
    let (target, left) = (graph.target(), LeftOperand::new(graph, a));
    let strategy = if left.has_contiguous_rows() && Strategy::Dots.beats_panels(target, sizes) {
        Strategy::Dots
    } else if has_contiguous_rows(&b) && Strategy::Streams.beats_panels(target, sizes) {
        Strategy::Streams
    } else {
        Strategy::Panels
    };
    let result = [products.batch()[0], products.batch()[1], rows, columns];
    let tiling = Tiling::of_products(target, strategy, out.dtype(), result, depth);

    let (set, name) = (graph.compute_set("multiply"), vertices::name("HostMatmul", out.dtype()));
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
