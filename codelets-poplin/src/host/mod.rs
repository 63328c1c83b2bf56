//! Convolution on this machine: one superstep of pieces that threads claim.
//!
//! How the products of one output are ordered depends on the shapes, the caches and the instruction set, but not on the
//! pieces. So results are the same for any number of threads.

mod dots;
mod pack;
mod panels;
mod planes;
mod streams;
mod tile;
mod vertex;

use crate::problem::{Conv, cut, part_counts};
use tilerun_sdk::{DType, Graph, Target, simd::Registers};
use vertex::{Strategy, pair};

/// Multiply-adds that take about as long as handing a piece to a thread.
const PIECE_COST: f64 = 30_000.0;
/// Multiply-adds that take about as long as fetching an element from beyond the L2 cache and laying it out.
const FETCH_COST: f64 = 6.0;
/// Elements that could be fetched in the wait for the start of a row.
const ROW_START: f64 = 16.0;
/// Columns that take about as long as a piece loses on the last vector of an odd number.
const UNPAIRED_COST: f64 = 2.0;

/// The batch, the groups, the output channels and the positions.
type Sizes = [usize; 4];

pub(crate) fn plan(graph: &mut Graph, conv: &Conv) {
    let (target, dtype) = (graph.target(), conv.input.dtype());
    let registers = Registers::of(target.simd);
    let strategy = choose(conv, registers);
    let sizes = [conv.batch(), conv.groups(), conv.out_channels(), conv.positions()];
    let grains = match strategy {
        Strategy::Panels => [1, 1, tile::ROWS, registers.lanes],
        Strategy::Streams => [1, 1, sizes[2], registers.lanes],
        Strategy::Dots => [1, 1, dots::ROWS, sizes[3]],
        Strategy::Planes => [1, 1, sizes[2], conv.axes[1].outputs()],
    };
    let largest = match strategy {
        Strategy::Panels => {
            let [_, columns] = panels::block_shape(target, conv.depth());
            // Sums that end as halves wait in scratch memory.
            [if dtype == DType::Half { target.l3_bytes / 16 / (4 * columns) } else { sizes[2] }, columns]
        }
        Strategy::Streams => [sizes[2], streams::columns(target, sizes[2])],
        Strategy::Dots => [sizes[2], sizes[3]],
        Strategy::Planes => [sizes[2], planes::band(target, &conv.axes, conv.in_channels()) * grains[3]],
    };
    let split = split(target, sizes, grains, [sizes[0], sizes[1], largest[0], largest[1]], conv.depth());

    let (set, name, out) = (graph.compute_set("convolve"), vertex::name(dtype), conv.out.reshape(&sizes));
    let pieces = split.iter().product();
    for piece in 0..pieces {
        let ranges: [_; 4] = std::array::from_fn(|axis| {
            let index = piece / split[axis + 1..].iter().product::<usize>() % split[axis];
            cut(0..sizes[axis], grains[axis], split[axis], index)
        });
        (graph.vertex(set, piece % target.tiles, &name))
            .tensor("input", &conv.input.window(&ranges[..2]))
            .tensor("weights", &conv.weights.window(&ranges[1..3]))
            .tensor("out", &out.window(&ranges))
            .scalar("strategy", strategy as u32)
            .scalar("stride", pair(conv.axes.map(|axis| axis.stride)))
            .scalar("padding", pair(conv.axes.map(|axis| axis.padding)))
            .scalar("dilation", pair(conv.axes.map(|axis| axis.dilation)))
            .scalar("flip_kernel", conv.axes[0].flip)
            .scalar("first", ranges[3].start)
            .add();
    }
    graph.execute(set);
    let [batch, groups, channels, positions] = split;
    let cuts = format!("batch {batch} × groups {groups} × out channels {channels} × positions {positions}");
    graph.describe_plan(&format!("{strategy} in {pieces} pieces: {cuts}"), conv.flops());
}

fn choose(conv: &Conv, registers: Registers) -> Strategy {
    if conv.positions() <= dots::COLUMNS && conv.depth() >= registers.lanes {
        Strategy::Dots
    } else if streams::suits(conv, registers.lanes) {
        Strategy::Streams
    } else if planes::suits(&conv.axes, conv.out_channels()) {
        Strategy::Planes
    } else {
        Strategy::Panels
    }
}

/// The cuts that finish soonest among those whose pieces are at most `largest`.
fn split(target: &Target, sizes: Sizes, grains: Sizes, largest: Sizes, depth: usize) -> Sizes {
    let counts = |axis: usize| {
        let grains_in_all = sizes[axis].div_ceil(grains[axis]);
        let least = grains_in_all.div_ceil(largest[axis].div_ceil(grains[axis]).max(1));
        let more = part_counts(grains_in_all.div_ceil(least), 8 * target.threads);
        let near = (least..least + target.threads).filter(move |&parts| parts <= grains_in_all);
        near.chain(more.map(move |factor| grains_in_all.min(least * factor)))
    };
    let time = |split: &Sizes| {
        let [batch, groups, rows, columns] =
            std::array::from_fn(|axis| (sizes[axis].div_ceil(grains[axis] * split[axis]) * grains[axis]) as f64);
        let unpaired = if sizes[3].div_ceil(grains[3]).is_multiple_of(2 * split[3]) { 0.0 } else { UNPAIRED_COST };
        let columns = columns + unpaired;
        let piece = batch * groups * depth as f64 * (rows * columns + FETCH_COST * (columns + ROW_START + rows / 4.0))
            + PIECE_COST;
        let rounds = split.iter().product::<usize>().div_ceil(target.threads) as f64;
        // Threads never keep step, so some wait for the end of the last piece.
        piece * (rounds + if target.threads > 1 { 0.05 } else { 0.0 })
    };
    let mut best = ([1; 4], f64::INFINITY);
    for batch in counts(0) {
        for groups in counts(1).filter(|groups| batch * groups <= 8 * target.threads) {
            for channels in counts(2) {
                for positions in counts(3) {
                    let split = [batch, groups, channels, positions];
                    if time(&split) < best.1 {
                        best = (split, time(&split));
                    }
                }
            }
        }
    }
    best.0
}
