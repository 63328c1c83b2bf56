//! The graph of a weight gradient. Every bucket must meet every part of the batch, so one or the other travels.

use super::{
    Params, Usage,
    buckets::Buckets,
    layout::{Tiled, part, spread, zero},
    plan::{GradientMethod, Place, Plan, X, Y, Z},
    ring::{Direction, Ring},
    vertices::{block::BlockType, rearrange},
};
use crate::problem::{Headroom, WeightGradient};
use tilerun_sdk::{ComputeSet, Graph, Result, Tensor};

/// Returns the gradient's values: a variable with a row for each block that the headroom allows.
pub(crate) fn plan_weight_gradient(graph: &mut Graph, problem: &WeightGradient, headroom: &Headroom) -> Result<Tensor> {
    let WeightGradient { sparse, dense, gradient, partials, available_memory } = *problem;
    let params = Params::of(graph, &sparse, Usage::SparseDense, dense.shape()[1], headroom);
    let buckets = Buckets::planned(graph, &sparse, &Params { partials, available_memory, ..params })?;
    let plan = &buckets.plan;
    let overflow = buckets.overflow;
    let GradientMethod { buckets_travel, amp } = plan.gradient;
    let how =
        format!(", {} travel{}", if buckets_travel { "buckets" } else { "operands" }, if amp { ", AMP" } else { "" });
    buckets.describe(graph, &how, buckets.product_flops(graph));

    let [gradient, dense] = distribute(graph, plan, [gradient, dense]);
    let ids = Tiled::numbers(graph, plan, "sub-group ids", |place| plan.id(place));
    let sums = Tiled::new(graph, plan, "partials", plan.params.sums(), &[plan.bucket_values()]);
    zero(graph, "zero partials", plan.places().map(|place| (plan.tile(place), sums.at(place))));

    let vertex = BlockType::of_problem(&plan.params).gradient_vertex(amp);
    let correlate =
        |graph: &mut Graph, set: ComputeSet, place: Place, [sums, meta]: [Tensor; 2], operands: [Tensor; 3]| {
            let orient = |matrix: Tensor| if params.block == 1 || amp { matrix } else { matrix.transpose() };
            (graph.vertex(set, plan.tile(place), &vertex))
                .tensor("meta", &meta)
                .tensor("gradient", &orient(operands[0]))
                .tensor("dense", &orient(operands[1]))
                .tensor("id", &operands[2])
                .tensor("out", &sums)
                .scalar("zero", 0)
                .add();
        };
    let sums = if buckets_travel {
        let meta = buckets.meta.like(graph, plan, "first buffer");
        let ring = Ring::new(graph, plan, "gradient", Direction::Forward, [sums, meta], |graph, set, place, bucket| {
            correlate(graph, set, place, bucket, [gradient, dense, ids].map(|operand| operand.at(place)));
        });
        ring.start_and_work(graph, &[(buckets.meta.0, meta.0)]);
        ring.finish_round(graph)?;
        if_spilled(graph, &buckets, |graph| {
            ring.propagate(graph, overflow)?;
            ring.retrace(graph, overflow)
        })?;
        let home = sums.like(graph, plan, "gradient");
        ring.return_home(graph, home)?;
        home
    } else {
        let first = [gradient, dense, ids.like(graph, plan, "first buffer")];
        let ring = Ring::new(graph, plan, "gradient", Direction::Backward, first, |graph, set, place, operands| {
            correlate(graph, set, place, [sums.at(place), buckets.meta.at(place)], operands);
        });
        ring.start_and_work(graph, &[(ids.0, first[2].0)]);
        ring.finish_round(graph)?;
        if_spilled(graph, &buckets, |graph| ring.propagate(graph, overflow))?;
        sums
    };
    Ok(buckets.result(graph, "weight gradient", sums))
}

fn if_spilled(graph: &mut Graph, buckets: &Buckets, body: impl FnOnce(&mut Graph) -> Result<()>) -> Result<()> {
    if buckets.plan.partitions() == 1 { Ok(()) } else { graph.branch(&buckets.overflow.spilled(), body, |_| Ok(())) }
}

/// Gives each tile its parts of the two dense operands, in the vertex's layout and padded to one shape on all tiles.
fn distribute(graph: &mut Graph, plan: &Plan, operands: [Tensor; 2]) -> [Tiled; 2] {
    let Params { dtype, block, .. } = plan.params;
    let batch = plan.part[Z];
    let group = rearrange::amp_group(dtype);
    let amp = plan.gradient.amp;
    let set = graph.compute_set("rearrange");
    let vertex = rearrange::vertex(dtype);
    let mut copies = Vec::new();
    let mut padding = Vec::new();
    let parts = [X, Y].map(|axis| {
        let features = plan.part[axis];
        let shape: &[usize] = if amp { &[features / block, batch / group, block, group] } else { &[features, batch] };
        let parts = Tiled::new(graph, plan, "dense operand", dtype, shape);
        spread(graph, plan, operands[axis], axis);
        for place in plan.places() {
            let tile = plan.tile(place);
            let from = part(plan, operands[axis], axis, place);
            let to = parts.at(place);
            let rows = from.shape()[0];
            let columns = from.shape()[1];
            if amp {
                let to = to.slice(0, 0..rows / block);
                graph.vertex(set, tile, &vertex).tensor("from", &from.transpose()).tensor("to", &to).add();
            } else {
                copies.push((from, to.window(&[0..rows, 0..columns])));
                padding.push((tile, to.slice(1, columns..batch)));
            }
        }
        parts
    });
    if amp {
        graph.execute(set);
    } else {
        graph.copy("broadcast", &copies);
        zero(graph, "pad the batch", padding.into_iter());
    }
    parts
}
