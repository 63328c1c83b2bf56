//! Plans a convolution.

use super::{
    constants::LeftOperand,
    matmul::plan_products,
    tiling::{FETCH_COST, Tiling},
    vertices,
};
use crate::problem::{Conv, Products};
use tilerun_kernels::{
    dense::{Strategy, planes},
    epilogue::Activation,
};
use tilerun_sdk::{Graph, Result, Target, Tensor};

/// Whether the kernel that suits a convolution can add a residual.
pub(crate) fn adds_residual(target: &Target, conv: &Conv) -> bool {
    strategy(target, conv).is_some()
}

/// How the convolution is done as products, or `None` if it is done as shifted planes.
fn strategy(target: &Target, conv: &Conv) -> Option<Strategy> {
    if Strategy::Dots.beats_panels(target, [conv.out_channels(), conv.depth(), conv.positions()]) {
        return Some(Strategy::Dots);
    }
    (!planes::suits(&conv.axes, conv.out_channels())).then_some(Strategy::Panels)
}

/// `bias` has a number for each filter of each group. `residual` has one for each output, and is given only if
/// [`adds_residual`] allows it.
pub(crate) fn plan_conv(
    graph: &mut Graph,
    conv: &Conv,
    [bias, residual]: [Option<Tensor>; 2],
    activation: Activation,
) -> Result<()> {
    let sizes @ [batch, groups, filters, positions] =
        [conv.batch(), conv.groups(), conv.out_channels(), conv.positions()];
    let target = graph.target();
    let depth = conv.depth();
    let Some(strategy) = strategy(target, conv) else { return plan_planes(graph, conv, bias, activation) };
    let residual = residual.map(|residual| residual.reshape(&sizes));

    let weights = conv.weights.reshape(&[groups, filters, depth]);
    let out = conv.out.reshape(&sizes);
    let bias = bias.map(|bias| bias.reshape(&[groups, filters, 1]).broadcast(&sizes));
    if conv.is_pointwise() {
        let a = weights.broadcast(&[batch, groups, filters, depth]);
        let b = conv.input.reshape(&[batch, groups, depth, positions]);
        return plan_products(graph, Products { a, b, bias, out }, residual, activation);
    }

    let weights = LeftOperand::new(graph, weights);
    let set = graph.compute_set("convolve");
    let name = vertices::name("HostConvPatches", out.dtype());
    for (tile, ranges) in Tiling::of_products(target, strategy, out.dtype(), sizes, depth).tiles(graph, strategy)? {
        vertices::connect_axes(graph.vertex(set, tile, &name), &conv.axes)
            .tensor("input", &conv.input.window(&ranges[..2]))
            .tensor("weights", &weights.window(&ranges[1..2], ranges[2].clone()))
            .scalar("block_depth", weights.block_depth)
            .list("bias", bias.iter().chain(&residual).map(|addend| addend.window(&ranges)))
            .scalar("activation", activation.code())
            .tensor("out", &out.window(&ranges))
            .scalar("first", ranges[3].start)
            .scalar("strategy", vertices::strategy_code(strategy))
            .add();
    }
    graph.execute(set);
    Ok(())
}

/// A tile takes whole output rows of all the filters of some groups.
fn plan_planes(graph: &mut Graph, conv: &Conv, bias: Option<Tensor>, activation: Activation) -> Result<()> {
    let sizes @ [batch, groups, filters, positions] =
        [conv.batch(), conv.groups(), conv.out_channels(), conv.positions()];
    let width = conv.axes[1].outputs();
    let most_rows = planes::most_rows(graph.target(), &conv.axes, conv.in_channels());
    let tiling = Tiling {
        sizes,
        depth: conv.depth(),
        grains: [filters, width],
        largest: [filters, most_rows * width],
        lay_out_cost: FETCH_COST,
    };
    let out = conv.out.reshape(&[batch, groups * filters, positions]);
    let set = graph.compute_set("convolve");
    let name = vertices::name("HostConvDepthwise", out.dtype());
    for (tile, [images, groups, _, positions]) in tiling.tiles(graph, "shifted planes")? {
        let own_filters = groups.start * filters..groups.end * filters;
        vertices::connect_axes(graph.vertex(set, tile, &name), &conv.axes)
            .tensor("input", &conv.input.window(&[images.clone(), groups.clone()]))
            .tensor("weights", &conv.weights.slice(0, groups))
            .list("bias", bias.map(|bias| bias.slice(0, own_filters.clone())))
            .scalar("activation", activation.code())
            .scalar("top", positions.start / width)
            .tensor("out", &out.window(&[images, own_filters, positions]))
            .add();
    }
    graph.execute(set);
    Ok(())
}
