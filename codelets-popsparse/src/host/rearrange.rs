//! Supersteps that put an operand in the order that a host kernel reads it.

use super::vertices;
use std::ops::Range;
use tilerun_kernels::sparse::{Packed, tiles_worth_making};
use tilerun_sdk::{DType, Encoded, Graph, Tensor};

/// Puts an earlier step's values in the kernel's order.
pub(super) fn arrange(graph: &mut Graph, w: Encoded<Packed>, values: &Tensor, words: usize) -> Tensor {
    let arranged = graph.variable("arranged", DType::Float, &[words]);
    let set = graph.compute_set("arrange");
    let vertex = vertices::name("Arrange", values.dtype());
    for (tile, range) in split(graph, words, 2) {
        let vertex = graph.vertex(set, tile, &vertex).prepared("w", w).tensor("from", values);
        vertex.scalar("first", range.start).tensor("to", &arranged.slice(0, range)).add();
    }
    graph.execute(set);
    arranged
}

/// Transposes whole matrices into new ones, whose rows are padded with zeros to `pitch`.
pub(super) fn transpose(graph: &mut Graph, matrices: &[Tensor], pitch: usize) -> Vec<Tensor> {
    let set = graph.compute_set("transpose");
    let add = |from: &Tensor| {
        let to = graph.variable("transposed", from.dtype(), &[from.shape()[1], pitch]);
        let vertex = vertices::name("Transpose", from.dtype());
        for (tile, rows) in split(graph, from.shape()[1], pitch) {
            let vertex = graph.vertex(set, tile, &vertex).tensor("from", from);
            vertex.scalar("first", rows.start).tensor("to", &to.slice(0, rows)).add();
        }
        to
    };
    let transposed = matrices.iter().map(add).collect();
    graph.execute(set);
    transposed
}

/// Copies a whole matrix of a few columns, or the transpose of one, to rows of `pitch` floats.
pub(super) fn pad_rows(graph: &mut Graph, from: &Tensor, transposed: bool, pitch: usize) -> Tensor {
    let rows = from.shape()[usize::from(transposed)];
    let padded = graph.variable("padded", DType::Float, &[rows, pitch]);
    let set = graph.compute_set("pad rows");
    let vertex = vertices::name("PadRows", from.dtype());
    for (tile, rows) in split(graph, rows, pitch) {
        let vertex = graph.vertex(set, tile, &vertex).tensor("from", from).scalar("transposed", transposed);
        vertex.scalar("first", rows.start).tensor("to", &padded.slice(0, rows)).add();
    }
    graph.execute(set);
    padded
}

/// Spreads `count` items of about `cycles` each over tiles.
pub(super) fn split(graph: &Graph, count: usize, cycles: usize) -> Vec<(usize, Range<usize>)> {
    let tiles = tiles_worth_making(count as f64 * cycles as f64, graph.target());
    let size = count.div_ceil(tiles).max(1).next_multiple_of(16);
    let pieces = count.div_ceil(size);
    (0..pieces).map(|piece| (tile_of(graph, piece, pieces), piece * size..count.min((piece + 1) * size))).collect()
}

/// A tile for each piece, or for each run of pieces if there are too few tiles.
pub(super) fn tile_of(graph: &Graph, piece: usize, pieces: usize) -> usize {
    piece / pieces.div_ceil(graph.target().tiles)
}
