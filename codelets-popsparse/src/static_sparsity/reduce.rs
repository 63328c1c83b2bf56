//! The last supersteps: sum the partial rows of each slice on that slice's tiles, and put the sums in their places.

use super::partition::{Partition, even_part};
use crate::lay_out::Subject;
use std::ops::Range;
use tilerun_sdk::{Graph, Selection, Target, Tensor};

/// Block rows are cut, across and then along Z, until each tile has about this many pieces. That evens out the shares.
const PIECES_PER_TILE: usize = 4;
/// Starting and storing a sum costs about as much as adding this many partials to it.
const SUM_OVERHEAD: usize = 4;

/// Which pieces of partial rows add up to each piece of the result. It is the same for every batch.
pub(super) struct Terms {
    /// The pieces that each block row is cut into, across.
    cuts: usize,
    counts: Vec<u16>,
    counts_on_tiles: Tensor,
    pieces: Selection,
}

impl Terms {
    pub fn new(graph: &mut Graph, partition: &Partition, block_rows: usize, block: usize) -> Self {
        let cuts = (PIECES_PER_TILE * partition.runs.len()).div_ceil(block_rows).next_power_of_two().min(block);
        let (counts, terms) = terms_of_pieces(&partition.partial_rows, block_rows, cuts);
        Self {
            cuts,
            counts_on_tiles: graph.constant("partial counts", &counts),
            counts,
            pieces: graph.selection(&terms),
        }
    }
}

/// Maps `result`, and sets each of its rows to the sum of its partial rows, or to zeros if it has none.
pub(super) fn reduce(graph: &mut Graph, partition: &Partition, terms: &Terms, partials: &[Tensor], result: &Tensor) {
    let block = partials[0].shape()[1];
    let width = partition.width(result.shape()[1]);
    let tiles = partition.runs.len();
    let height = block / terms.cuts;
    let vector = Target::vector_width(result.dtype());
    let strips = (PIECES_PER_TILE * tiles).div_ceil(terms.counts.len()).next_power_of_two();
    let strips = strips.min(width / vector).min(tiles);
    let shares = share_out(&terms.counts, tiles / strips);
    let Terms { cuts, counts_on_tiles: counts, pieces: terms, .. } = *terms;

    let set = graph.compute_set("reduce");
    let mut placings = Vec::new();
    let sums = graph.variable("sums", result.dtype(), result.shape());
    let name = format!("popops::ReduceRows<{},{}>", partials[0].dtype(), result.dtype());
    let pieces = |tensor: Tensor, count: usize| {
        let width = tensor.shape()[tensor.rank() - 1];
        if height == 1 { tensor.reshape(&[count, width]) } else { tensor.reshape(&[count, height, width]) }
    };
    for ((slice, z), partials) in partition.slice_ranges(result.shape()[1]).enumerate().zip(partials) {
        for strip in 0..strips {
            let vectors = even_part(0..width / vector, strip, strips);
            let columns = z.len().min(vectors.start * vector)..z.len().min(vectors.end * vector);
            if columns.is_empty() {
                continue;
            }
            let partials = pieces(partials.slice(2, columns.clone()), partials.shape()[0] * cuts).select(terms);
            let strip_of = [sums, *result].map(|all| all.slice(1, z.clone()).slice(1, columns.clone()));
            let owners = shares.iter().zip(slice * tiles + strip * shares.len()..);
            for (share, tile) in owners.filter(|(share, _)| !share.pieces.is_empty()) {
                let [out, placed] =
                    strip_of.map(|all| all.slice(0, share.pieces.start * height..share.pieces.end * height));
                graph.map(&out, tile);
                graph.map(&placed, tile);
                placings.push((tile, [out, placed]));
                graph
                    .vertex(set, tile, &name)
                    .tensor("partials", &partials.slice(0, share.terms.clone()))
                    .tensor("counts", &counts.slice(0, share.pieces.clone()))
                    .tensor("out", &pieces(out, share.pieces.len()))
                    .add();
            }
        }
    }
    graph.execute(set);
    Subject::Result.lay_out(graph, placings);
}

/// With every block row cut in `cuts` pieces: how many pieces of partials add up to each piece of the result, and which.
fn terms_of_pieces(partial_rows: &[u32], block_rows: usize, cuts: usize) -> (Vec<u16>, Vec<u32>) {
    let mut counts = vec![0u16; block_rows * cuts];
    let pieces = || partial_rows.iter().flat_map(|&row| row as usize * cuts..(row as usize + 1) * cuts);
    pieces().for_each(|piece| counts[piece] += 1);
    let mut next: Vec<usize> =
        counts.iter().scan(0, |start, &count| Some(std::mem::replace(start, *start + usize::from(count)))).collect();
    let mut terms = vec![0; partial_rows.len() * cuts];
    for (piece, term) in pieces().zip(0..) {
        terms[next[piece]] = term;
        next[piece] += 1;
    }
    (counts, terms)
}

struct Share {
    pieces: Range<usize>,
    terms: Range<usize>,
}

/// Runs of pieces with about equal work, one for each tile.
fn share_out(counts: &[u16], tiles: usize) -> Vec<Share> {
    let total = counts.iter().map(|&count| usize::from(count) + SUM_OVERHEAD).sum::<usize>();
    let mut piece = 0;
    let mut term = 0;
    let share = |tile: usize| {
        let first = (piece, term);
        while piece < counts.len() && (term + piece * SUM_OVERHEAD) * tiles < total * (tile + 1) {
            term += usize::from(counts[piece]);
            piece += 1;
        }
        Share { pieces: first.0..piece, terms: first.1..term }
    };
    (0..tiles).map(share).collect()
}
