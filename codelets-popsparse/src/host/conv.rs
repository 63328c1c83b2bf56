//! The graph of a convolution on the host, whose kernel lays out each strip of patches only as it needs it.

use super::{
    product::{choose_plan, describe, pack},
    rearrange::tile_of,
    vertices,
};
use crate::sliding::connect_axes;
use tilerun_kernels::{dense::Axis, epilogue::Activation};
use tilerun_sdk::{Graph, Sparse, Tensor};

/// `out` and each addend are `[batch, filters, positions]`. Returns false, and adds nothing, if these weights and images
/// suit a kernel that needs the patches written out.
pub(crate) fn plan_conv(
    graph: &mut Graph,
    (images, axes): (Tensor, [Axis; 2]),
    weights: Sparse,
    (addends, activation): (&[Tensor], Activation),
    out: Tensor,
) -> bool {
    if images.is_empty() || weights.values().is_some() {
        return false;
    }
    let batch = images.shape()[0];
    let positions = out.shape()[2];
    let (plan, _) = choose_plan(graph, (weights, false), positions, None, false);
    if !plan.is_banded() {
        return false;
    }
    describe(graph, (weights, false), &plan, batch * positions);
    let w = pack(graph, weights, false, &plan.form, None);
    let set = graph.compute_set("convolve");
    let name = vertices::name("Conv", images.dtype());
    for image in 0..batch {
        for (number, tile) in plan.tiles.iter().enumerate() {
            let own = |tensor: &Tensor| tensor.at(0, image).window(&[tile.rows.clone(), tile.columns.clone()]);
            let place = tile_of(graph, image * plan.tiles.len() + number, batch * plan.tiles.len());
            connect_axes(graph.vertex(set, place, &name), &axes)
                .prepared("w", w)
                .scalar("first_chunk", tile.chunks.start)
                .scalar("end_chunk", tile.chunks.end)
                .tensor("image", &images.at(0, image))
                .scalar("first", tile.columns.start)
                .list("bias", addends.iter().map(own))
                .scalar("activation", activation.code())
                .tensor("y", &own(&out))
                .add();
        }
    }
    graph.execute(set);
    true
}
