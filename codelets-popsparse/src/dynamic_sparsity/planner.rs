//! Searches the ways to cut a problem for the cheapest that fits.

use super::{
    Params,
    cost::{self, Cost},
    plan::{Plan, X, Y, Z},
    vertices::element_wise::is_far,
};
use tilerun_sdk::{Result, Target, bail};

/// The plan for a product or a layer.
pub(crate) fn search(params: &Params, target: &Target) -> Result<Plan> {
    params.check()?;
    let (counts, tiles) = (Plan::grain_counts(params), target.tiles);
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
        None => bail!(
            "a {}x{} matrix with max_density = {} needs more than {} tiles: a tile's rows, columns and non-zero blocks \
             are each limited to {}",
            params.shape[0],
            params.shape[1],
            params.max_density,
            target.tiles,
            u16::MAX
        ),
    }
}
