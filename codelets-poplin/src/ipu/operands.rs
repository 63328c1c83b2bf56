//! Brings the input and the weights to the tiles from which a plan broadcasts them.

use super::{
    method::dim::IN,
    partition::{Part, Share},
    plan::{Plan, SHARE_INPUT, SHARE_WEIGHTS},
    transform::{Read, Unfolding},
    whereabouts::Preparation,
};
use crate::problem::Conv;
use std::ops::Range;
use tilerun_sdk::{Graph, Tensor};

/// Smaller shares would cost more in messages than they save.
const LEAST_SHARE_BYTES: usize = 128;

/// A box of an operand, and the tile that keeps it.
type Home = (usize, Vec<Range<usize>>);

/// Restates the convolution as the plan says, and prepares its operands. `steps` has the parts of each serial step.
pub(super) fn prepare(graph: &mut Graph, plan: &Plan, conv: &Conv, steps: &[Vec<Part>]) -> Conv {
    let (mut conv, unfolding) = plan.transform.apply(graph, conv);
    let input_parts = steps.iter().take(if plan.serial == IN { plan.steps } else { 1 }).flatten();
    let input_homes = homes(plan, input_parts, |part| part.home_input(plan), SHARE_INPUT);
    let weight_homes = homes(plan, steps.iter().flatten(), Part::weight_ranges, SHARE_WEIGHTS);
    let [for_input, for_weights] = plan.preparations();

    let set = graph.compute_set("lay out the operands");
    let mut copies = Vec::new();
    let operands =
        [(&mut conv.weights, weight_homes, for_weights, None), (&mut conv.input, input_homes, for_input, unfolding)];
    for (operand, homes, preparation, unfolding) in operands {
        let source = *operand;
        let changes_form = unfolding.is_some() || plan.regroups();
        match preparation {
            Preparation::Nothing => continue,
            // The input may be the weights' own variable.
            Preparation::Map if graph.is_mapped(&source) => continue,
            Preparation::Map => {}
            Preparation::Copy | Preparation::Unfold if !changes_form && is_at_home(graph, &source, &homes) => {
                continue;
            }
            Preparation::Copy => {
                *operand = graph.variable("laid-out operand", source.dtype(), source.shape());
                copies.push((source, *operand));
            }
            Preparation::Unfold => {
                let unfolding = unfolding.unwrap_or_else(|| {
                    *operand = graph.variable("transposed operand", source.dtype(), source.shape());
                    Unfolding { source, reads: [Read::AS_IT_IS; 2] }
                });
                homes.iter().for_each(|(tile, ranges)| unfolding.add_vertex(graph, set, *tile, *operand, ranges));
            }
        }
        homes.iter().for_each(|(tile, ranges)| graph.map(&operand.window(ranges), *tile));
    }
    graph.copy("lay out the operands", &copies);
    graph.execute(set);
    conv
}

/// Each part's share of the box that it and the tiles along `sharers` use.
fn homes<'a>(
    plan: &Plan,
    parts: impl Iterator<Item = &'a Part>,
    used: impl Fn(&Part) -> [Range<usize>; 5],
    sharers: [usize; 3],
) -> Vec<Home> {
    let grain = LEAST_SHARE_BYTES / plan.unit.input.size();
    let home = |part: &Part| {
        let used = used(part);
        let share =
            Share::new(&used.each_ref().map(Range::len), part.rank(plan, sharers), plan.sharers(sharers), grain)?;
        Some((part.tile, share.within(&used)))
    };
    parts.filter_map(home).collect()
}

/// Whether an earlier step with the same plan has put the operand just where this one wants it.
fn is_at_home(graph: &mut Graph, operand: &Tensor, homes: &[Home]) -> bool {
    homes.iter().all(|(tile, ranges)| graph.pieces(&operand.window(ranges)).iter().all(|piece| piece.tile == *tile))
}
