//! Searches the ways to cut a problem for the cheapest that fits.

use super::{
    Params,
    cost::{self, Cost},
    plan::{Plan, X, Y, Z},
    vertices::element_wise::is_far,
};
use crate::problem::{is_worth_sharing, misfit};
use tilerun_sdk::{Result, Target};

/// The plan for a product or a layer.
pub(crate) fn search(params: &Params, target: &Target) -> Result<Plan> {
    params.check()?;
    let counts = Plan::grain_counts(params);
    let tiles = target.tiles;
    let parts = part_counts(counts[Z], tiles).flat_map(|z| {
        part_counts(counts[Y], tiles / z)
            .flat_map(move |y| part_counts(counts[X], tiles / z / y).map(move |x| [x, y, z]))
    });
    cheapest(params, target, parts, |plan| (cost::passes(plan, target), is_native(plan, counts[Z])))
}

/// The numbers of parts, up to `most`, into which `grains` grains can be cut with no part empty.
pub(crate) fn part_counts(grains: usize, most: usize) -> impl Iterator<Item = usize> {
    (1..=grains.min(most)).filter(move |&parts| grains.div_ceil(grains.div_ceil(parts)) == parts)
}

/// Whether every part of the batch has some of it.
pub(crate) fn fills_tiles(plan: &Plan) -> bool {
    (plan.parts[Z] - 1) * plan.part[Z] < plan.params.batch.max(1)
}

/// The quickest plan with one of these `cuts`, whose buckets are already on the tiles, if it is not much worse than
/// `best`; or else `best`. `assess` gives a plan's cost, if it can be used.
pub(crate) fn reuse(
    mut best: Plan,
    target: &Target,
    cuts: impl Iterator<Item = [usize; 3]>,
    assess: impl Fn(&mut Plan) -> Option<Cost>,
) -> Plan {
    let Some(best_cost) = assess(&mut best) else { return best };
    let available = (best.params.available_memory * target.tile_bytes as f64) as usize;
    let suits = |(cost, _): &(Cost, Plan)| {
        cost.temporary_bytes <= available.max(best_cost.temporary_bytes)
            && cost.resident_bytes + cost.temporary_bytes <= target.tile_bytes
            && is_worth_sharing(cost.cycles, best_cost.cycles)
    };
    let plans = cuts.map(|parts| Plan::new(&best.params, target, parts));
    let assessed = plans.filter_map(|mut plan| Some((assess(&mut plan)?, plan)));
    assessed.filter(suits).min_by_key(|(cost, _)| cost.cycles).map_or(best, |(_, plan)| plan)
}

/// Whether the IPU's own library could make this plan.
fn is_native(plan: &Plan, batch_grains: usize) -> bool {
    let features = if plan.params.is_layer() { plan.part[X].max(plan.part[Y]) } else { plan.part[Y] };
    let far = plan.params.block == 1 && is_far(plan.params.dtype, features * plan.part[Z].min(plan.params.batch));
    batch_grains.is_multiple_of(plan.parts[Z]) && !far
}

/// The best of the plans with these `parts`. `assess` gives a plan's cost and says whether it is native.
///
/// Plans that fit a tile come first, then native ones, then those whose temporaries need the fewest doublings of
/// `available_memory`, then the fastest. If none fits, the smallest lets the compiler's refusal say what is needed.
pub(crate) fn cheapest(
    params: &Params,
    target: &Target,
    parts: impl Iterator<Item = [usize; 3]>,
    assess: impl Fn(&mut Plan) -> (Cost, bool),
) -> Result<Plan> {
    let available = params.available_memory * target.tile_bytes as f64;
    let rank = |&((cost, native), _): &((Cost, bool), Plan)| {
        let bytes = cost.resident_bytes + cost.temporary_bytes;
        let doublings = (cost.temporary_bytes as f64 / available).log2().ceil() as u32;
        (bytes.max(target.tile_bytes), !native, doublings, cost.cycles)
    };
    let plans = parts.map(|parts| Plan::new(params, target, parts)).filter(Plan::is_encodable);
    match plans.map(|mut plan| (assess(&mut plan), plan)).min_by_key(rank) {
        Some((_, plan)) => Ok(plan),
        None => Err(misfit(format_args!(
            "a {}x{} matrix with max_density = {} needs more than {} tiles: a tile's rows, columns and non-zero blocks \
             are each limited to {}",
            params.shape[0],
            params.shape[1],
            params.max_density,
            target.tiles,
            u16::MAX
        ))),
    }
}
