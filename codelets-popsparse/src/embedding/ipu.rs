//! Embeddings on an IPU. The columns are cut by y, and the indices over the ring of tiles that share a y.

use super::{lookup::Lookup, vertices::Access};
use crate::dynamic_sparsity::{
    Params, Usage,
    buckets::Buckets,
    cost::{Cost, expected_load, ring_step},
    layout::{Tiled, zero},
    plan::{Place, Plan, X, Y, Z},
    planner::{cheapest, part_counts},
    ring::{Direction, Ring},
    vertices::search::Search,
};
use std::ops::Range;
use tilerun_sdk::{DType, Graph, Result, Target, Tensor, cycles};

/// The result stays put while the buckets go round.
pub(super) fn plan_slice(graph: &mut Graph, lookup: &Lookup, result: Tensor) -> Result<()> {
    let buckets = buckets(graph, lookup)?;
    buckets.describe(graph, ", buckets travel", 0.0);
    let plan = &buckets.plan;
    let values = buckets.values(graph)?;
    let indices = local_indices(graph, plan, lookup);
    plan.places().for_each(|place| graph.map(&window(plan, result, place), plan.tile(place)));
    zero(graph, "zero rows", plan.places().map(|place| (plan.tile(place), window(plan, result, place))));

    let vertex = Access::widest(plan.params.block)[0].vertex(plan.params.dtype);
    let first = [buckets.meta, values].map(|home| home.like(graph, plan, "first buffer"));
    let ring = Ring::new(graph, plan, "slice", Direction::Forward, first, |graph, set, place, [meta, values]| {
        let out = window(plan, result, place);
        if !out.is_empty() {
            (graph.vertex(set, plan.tile(place), &vertex))
                .tensor("meta", &meta)
                .tensor("values", &values)
                .tensor("indices", &indices.at(place).slice(0, 0..out.shape()[0]))
                .tensor("out", &out)
                .scalar("y", place[Y])
                .scalar("rows_per_x", plan.part[X])
                .scalar("block", plan.params.block)
                .add();
        }
    });
    ring.start_and_work(graph, &[(buckets.meta.0, first[0].0), (values.0, first[1].0)]);
    tour(graph, &ring, &buckets)
}

/// The buckets stay put while the updates go round with their indices and their y.
pub(super) fn plan_update(graph: &mut Graph, lookup: &Lookup, updates: Tensor, scale: f32) -> Result<Tensor> {
    let buckets = buckets(graph, lookup)?;
    buckets.describe(graph, ", updates travel", lookup.update_flops(graph));
    let plan = &buckets.plan;
    let sums = buckets.values(graph)?.cast(graph, plan, "float values", DType::Float);
    if !graph.is_mapped(&updates) {
        plan.places().for_each(|place| graph.map(&window(plan, updates, place), plan.tile(place)));
    }
    let ys = Tiled::numbers(graph, plan, "column partitions", |place| place[Y]);
    let travelling = Tiled::new(graph, plan, "first buffer", updates.dtype(), &[indices_per_tile(plan), plan.part[Y]]);
    let first = [travelling, local_indices(graph, plan, lookup), ys.like(graph, plan, "first buffer")];

    let vertex = Access::widest(plan.params.block)[1].vertex(plan.params.dtype);
    let ring =
        Ring::new(graph, plan, "update", Direction::Backward, first, |graph, set, place, [updates, indices, y]| {
            (graph.vertex(set, plan.tile(place), &vertex))
                .tensor("meta", &buckets.meta.at(place))
                .tensor("values", &sums.at(place))
                .tensor("indices", &indices)
                .tensor("updates", &updates)
                .tensor("y", &y)
                .scalar("scale", scale)
                .scalar("rows_per_x", plan.part[X])
                .scalar("block", plan.params.block)
                .add();
        });
    let to_buffer = |place| {
        let from = window(plan, updates, place);
        (from, travelling.at(place).window(&[0..from.shape()[0], 0..from.shape()[1]]))
    };
    ring.start_and_work(graph, &plan.places().map(to_buffer).chain([(ys.0, first[2].0)]).collect::<Vec<_>>());
    tour(graph, &ring, &buckets)?;
    Ok(buckets.result(graph, "updated table", sums))
}

/// Visits the rest of the ring, and all of it again for each shift along y that spills need.
fn tour<const N: usize>(graph: &mut Graph, ring: &Ring<N>, buckets: &Buckets) -> Result<()> {
    let rest = |graph: &mut Graph| {
        ring.finish_round(graph)?;
        ring.repeat(graph, buckets.plan.parts[X] - 1, |graph| {
            ring.step(graph, &[X])?;
            ring.finish_round(graph)
        })
    };
    rest(graph)?;
    if buckets.plan.parts[Y] == 1 {
        return Ok(());
    }
    graph.repeat_by(&buckets.overflow.y_steps(), |graph| {
        ring.step(graph, &[Y])?;
        rest(graph)
    })
}

fn indices_per_tile(plan: &Plan) -> usize {
    plan.params.batch.div_ceil(plan.parts[X] * plan.parts[Z])
}

fn index_range(plan: &Plan, [x, _, z]: Place) -> Range<usize> {
    let end = |position: usize| (position * indices_per_tile(plan)).min(plan.params.batch);
    end(x * plan.parts[Z] + z)..end(x * plan.parts[Z] + z + 1)
}

/// A tile's part of the result or of the updates.
fn window(plan: &Plan, dense: Tensor, place: Place) -> Tensor {
    dense.window(&[index_range(plan, place), plan.range(Y, place)])
}

fn local_indices(graph: &mut Graph, plan: &Plan, lookup: &Lookup) -> Tiled {
    let local = Tiled::new(graph, plan, "indices", DType::Uint, &[indices_per_tile(plan)]);
    let set = graph.compute_set("check indices");
    let placed = graph.is_mapped(&lookup.indices);
    for place in plan.places() {
        let indices = lookup.indices.slice(0, index_range(plan, place));
        if !placed && place[Y] == 0 {
            graph.map(&indices, plan.tile(place));
        }
        lookup.check(graph, set, plan.tile(place), indices, local.at(place));
    }
    graph.execute(set);
    local
}

/// Slicing and updating share a plan, so that they can share a table's buckets.
fn buckets(graph: &mut Graph, lookup: &Lookup) -> Result<Buckets> {
    let params = Params::of(graph, &lookup.table, Usage::SparseDense, lookup.indices.len(), &lookup.headroom);
    let plan = graph.memo(&("embedding", params.key()), |graph| search(&params, graph.target()))?;
    // The indices are shared out over any number of tiles, so any cut of the table serves.
    let target = graph.target();
    Buckets::shared(graph, &lookup.table, "embedding", plan, |plan| Some(cost(plan, target)))
}

fn search(params: &Params, target: &Target) -> Result<Plan> {
    let [rows, columns, _] = Plan::grain_counts(params);
    // Buckets along z take equal shares of any pattern, so the rows are cut only as their 16-bit indices demand.
    let x = rows.div_ceil(u16::MAX.into());
    let parts = part_counts(columns, target.tiles / x).flat_map(|y| (1..=target.tiles / x / y).map(move |z| [x, y, z]));
    cheapest(params, target, parts, |plan| (cost(plan, target), true))
}

/// Of a slice and an update, for a uniform pattern and uniform indices.
fn cost(plan: &Plan, target: &Target) -> Cost {
    let params = &plan.params;
    let steps = plan.parts[X] * plan.parts[Z];
    let indices = indices_per_tile(plan);
    let dense = indices * plan.part[Y] * params.dtype.size();
    let bucket = plan.bucket_bytes();
    let rows = expected_load(plan, X).1.rows;
    let updates = dense + 4 * indices;
    let values = ((indices * plan.part[Y]) as f64 * params.max_density / steps as f64).ceil() as usize;
    let pass = |(access, travelling): (Access, usize)| {
        let work = Search::FORWARD.uniform(1)
            + access.cycles(target, params.dtype, rows, [indices, indices.div_ceil(steps)], values);
        work.saturating_mul(steps as u64).saturating_add(ring_step(target, travelling) * (steps as u64 - 1))
    };
    let passes = Access::widest(params.block).into_iter().zip([bucket, updates]).map(pass);
    Cost {
        cycles: passes.fold(cycles::zero(target, dense), u64::saturating_add),
        temporary_bytes: (2 * bucket + 4 * indices).max(2 * updates + plan.bucket_values() * size_of::<f32>()),
        resident_bytes: bucket + updates + plan.bucket_values() * params.dtype.size(),
    }
}
