//! Convolution on an IPU. In each serial step the tiles receive input and weights, compute partial sums, and add up
//! those of the tiles that split the input channels or the kernel.

mod arithmetic;
mod method;
mod operands;
mod partition;
mod plan;
mod search;
mod transform;
mod unfold;
mod vertices;
mod walk;
mod whereabouts;

use crate::{cuts::cut, problem::Conv};
use method::{Method, Unit};
use partition::{Part, Share};
use plan::{Plan, SHARE_OUT, round_depths};
use tilerun_sdk::{ComputeSet, Graph, Precision, Result, Target, Tensor};
use whereabouts::Whereabouts;

/// `are_matrices` says that the convolution stands for a matrix product.
pub(crate) fn plan(graph: &mut Graph, conv: &Conv, are_matrices: bool, precision: &Precision) -> Result<()> {
    let partials = precision.partials(conv.input.dtype())?;
    let whereabouts = Whereabouts::of(graph, conv, are_matrices);
    let plan = search::best_plan(graph, conv, whereabouts, partials, precision.available_memory()?)?;
    // A kernel that is larger than its image lies mostly on padding, which a swapped plan never multiplies.
    graph.describe_plan(&plan.to_string(), conv.flops().min(plan.shape.flops()));

    let steps: Vec<_> = (0..plan.steps).map(|step| Part::all(&plan, step)).collect();
    let conv = &operands::prepare(graph, &plan, conv, &steps);
    if !plan.accumulates() {
        let result = |parts: &[Part]| conv.out.slice(2, parts[0].step_channels.clone());
        return steps.iter().try_for_each(|parts| step(graph, &plan, conv, parts, result(parts)));
    }

    // A pair holds the sum so far and the next step's result.
    let new_pair = |graph: &mut Graph| stack(graph, &plan, "running sum", 2, &conv.out);
    let mut pair = new_pair(graph);
    step(graph, &plan, conv, &steps[0], pair.at(0, 0))?;
    for (index, parts) in steps.iter().enumerate().skip(1) {
        step(graph, &plan, conv, parts, pair.at(0, 1))?;
        let next = (index + 1 < plan.steps).then(|| new_pair(graph));
        reduce(graph, &plan, parts, pair, next.map_or(as_stack(conv.out), |next| next.slice(0, 0..1)));
        pair = next.unwrap_or(pair);
    }
    Ok(())
}

/// Computes the outputs of `parts` into `result`.
fn step(graph: &mut Graph, plan: &Plan, conv: &Conv, parts: &[Part], result: Tensor) -> Result<()> {
    let depth = plan.sharers(SHARE_OUT);
    let direct = depth == 1 && result.dtype() == plan.unit.partials;
    let mut partials = if direct { as_stack(result) } else { stack(graph, plan, "partials", depth, &result) };
    let set = graph.compute_set("convolve");
    for part in parts {
        let out = part.out(partials.at(0, part.rank(plan, SHARE_OUT)));
        graph.map(&out, part.tile);
        convolve(graph, set, plan, conv, part, &out)?;
    }
    graph.execute(set);
    for left in round_depths(depth).filter(|_| !direct) {
        let sums = if left == 1 { as_stack(result) } else { stack(graph, plan, "partial sums", left, &result) };
        reduce(graph, plan, parts, partials, sums);
        partials = sums;
    }
    Ok(())
}

fn convolve(graph: &mut Graph, set: ComputeSet, plan: &Plan, conv: &Conv, part: &Part, out: &Tensor) -> Result<()> {
    let unit = &plan.unit;
    let block = part.block();
    let (input, [top, left]) = part.input(conv);
    let walk = plan.walk(&block);
    let name = Unit::vertex_name(unit.method, unit.input, unit.partials);
    let mut vertex = (graph.vertex(set, part.tile, &name))
        .tensor("input", &input)
        .tensor("weights", &conv.weights.window(&part.weight_ranges()))
        .tensor("out", out)
        .scalar("pad_top", top)
        .scalar("pad_left", left);
    if !unit.method.has_packed_strides() {
        vertex = vertex.scalar("column_stride", walk.stride[1]);
    } else {
        let packed = walk.pack(unit, &block)?;
        vertex = vertex.scalar("strides", packed.word).scalar("stride_bits", packed.bits.get());
    }
    match unit.method {
        Method::AmpNx1(height) | Method::AmpBundles(height) => vertex = vertex.scalar("kernel_height", height),
        Method::Slic { channels, .. } => vertex = vertex.scalar("channels", channels),
        _ => {}
    }
    if unit.method != Method::Amp1x1 {
        vertex = (vertex.scalar("row_stride", walk.stride[0]))
            .scalar("row_dilation", walk.dilation[0])
            .scalar("column_dilation", walk.dilation[1])
            .scalar("flip_kernel", walk.flip_kernel);
    }
    vertex.add();
    Ok(())
}

/// Adds runs of the rows of `from` to make each row of `to`. The tiles that computed a block share that work.
fn reduce(graph: &mut Graph, plan: &Plan, parts: &[Part], from: Tensor, to: Tensor) {
    let depth = from.shape()[0];
    let sums = to.shape()[0];
    let tiles = plan.sharers(SHARE_OUT);
    let (family, work) = if depth == 1 { ("Cast", "cast") } else { ("ReduceAdd", "reduce") };
    let name = format!("popops::{family}<{},{}>", from.dtype().c_name(), to.dtype().c_name());
    let set = graph.compute_set(work);
    let teams: Vec<_> = (0..sums).map(|sum| cut(0..tiles, 1, sums, sum)).collect();
    for part in parts {
        let rank = part.rank(plan, SHARE_OUT);
        let sum = teams.partition_point(|team| team.end <= rank);
        let block = part.out(to.at(0, sum));
        let grain = Target::vector_width(from.dtype());
        let Some(share) = Share::new(block.shape(), rank - teams[sum].start, teams[sum].len(), grain) else { continue };
        let rows = share.of(part.out(from.slice(0, cut(0..depth, 1, sums, sum))));
        let out = share.of(block);
        graph.map(&out, part.tile);
        let vertex = graph.vertex(set, part.tile, &name);
        match depth {
            1 => vertex.tensor("from", &rows.at(0, 0)).tensor("to", &out).add(),
            _ => vertex.tensor("partials", &rows).tensor("out", &out).add(),
        }
    }
    graph.execute(set);
}

/// A variable of `depth` partial results.
fn stack(graph: &mut Graph, plan: &Plan, name: &str, depth: usize, result: &Tensor) -> Tensor {
    graph.variable(name, plan.unit.partials, &[&[depth], result.shape()].concat())
}

fn as_stack(result: Tensor) -> Tensor {
    result.broadcast(&[&[1], result.shape()].concat())
}
