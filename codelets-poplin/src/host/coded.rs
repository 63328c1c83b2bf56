//! Plans a product whose weights are packed codes.

use super::{
    tiling::{FETCH_COST, Tiling},
    vertices,
};
use crate::problem::Coded;
use tilerun_kernels::{dense::Strategy, epilogue::Activation};
use tilerun_sdk::{DType, Graph, Result, Tensor};

/// Multiply-adds that take about as long as making a float of a code and storing it.
const DEQUANTISE_COST: f64 = 2.0 * FETCH_COST;

/// Row-major `[rows, depth]` give `[rows, features]`. Each block has a scale of its own.
pub(crate) fn plan_coded(
    graph: &mut Graph,
    a: Tensor,
    weights: &Coded,
    bias: Option<Tensor>,
    activation: Activation,
) -> Result<Tensor> {
    let Coded { format, codes, scales, zeros } = *weights;
    let shape @ [rows, features] = [a.shape()[0], codes.shape()[0]];
    let target = graph.target();
    let strategy = format.strategy(rows);
    let mut tiling = Tiling::of_products(target, Strategy::Panels, a.dtype(), [1, 1, rows, features], format.depth);
    tiling.largest[1] = format.most_features(target, strategy);
    tiling.lay_out_cost = DEQUANTISE_COST;
    if strategy == Strategy::Dots {
        tiling.grains[0] = rows;
    }

    let out = graph.variable("product", a.dtype(), &shape);
    let set = graph.compute_set("multiply");
    let name = vertices::name("HostCodedMatmul", a.dtype());
    for (tile, [_, _, rows, features]) in tiling.tiles(graph, format_args!("{strategy} of {} bits", format.bits))? {
        let own_zeros = if zeros.len() == 1 { zeros } else { zeros.slice(0, features.clone()) };
        let are_bytes = zeros.dtype() == DType::Uint8;
        let window = [rows.clone(), features.clone()];
        (graph.vertex(set, tile, &name))
            .tensor("a", &a.slice(0, rows))
            .tensor("codes", &codes.slice(0, features.clone()))
            .tensor("scales", &scales.slice(0, features))
            .list("zeros", (!are_bytes).then_some(own_zeros))
            .list("byte_zeros", are_bytes.then_some(own_zeros))
            .scalar("bits", format.bits)
            .scalar("block_size", format.block_size)
            .list("bias", bias.map(|bias| bias.broadcast(&shape).window(&window)))
            .scalar("activation", activation.code())
            .tensor("out", &out.window(&window))
            .scalar("strategy", vertices::strategy_code(strategy))
            .add();
    }
    graph.execute(set);
    Ok(out)
}
