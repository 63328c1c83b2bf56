//! Reduces each piece on one tile, where it lies if that suits. Where pieces cut the axis, a second stage combines
//! their results.

use super::{check_float, describe};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeSet;
use tilerun_sdk::{DType, Graph, Op, Operand, Piece, Result, Tensor, ensure};

tilerun_sdk::register!(ops: Reduce);

/// The axis is not cut shorter than this, so that the partials are far fewer than the elements.
const LEAST_DEPTH: usize = 64;

/// Combines the entries of one axis, which the result lacks. Sums are kept in float and rounded once.
#[derive(Deserialize, JsonSchema)]
struct Reduce {
    /// The axis; -1 is the last. Without it, all elements are combined into one.
    axis: Option<i64>,
    /// How entries are combined.
    #[serde(default)]
    with: With,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum With {
    #[default]
    Sum,
    Max,
    Min,
}

impl With {
    /// Its name as an option, and its vertex family.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Sum => ("sum", "Reduce"),
            Self::Max => ("max", "ReduceMax"),
            Self::Min => ("min", "ReduceMin"),
        }
    }
}

impl Op for Reduce {
    const NAME: &str = "popops.reduce";
    const INPUTS: &[&str] = &["x"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (x, name) = (inputs[0].dense()?, self.with.names().0);
        check_float("x", x.dtype())?;
        let (x, axis) = match self.axis {
            Some(axis) => (x, resolve(axis, x.shape())?),
            None => (x.flatten(), 0),
        };
        let shape = x.shape();
        ensure!(shape[axis] > 0 || self.with == With::Sum, "axis {axis} of {shape:?} is empty, so it has no {name}");
        let out = graph.variable(name, x.dtype(), &[&shape[..axis], &shape[axis + 1..]].concat());

        let pieces =
            placed_pieces(graph, &x, axis).unwrap_or_else(|| cut(graph, shape, axis, shape[axis] / LEAST_DEPTH));
        pieces.iter().for_each(|piece| graph.map(&x.window(&piece.ranges), piece.tile));
        let stage = |graph: &mut Graph, from: &Tensor, pieces: &[Piece], to: &Tensor| {
            let to = to.reshape(&with_size(shape, axis, slots(pieces, axis).len().max(1)));
            add_stage(graph, self.with, from, axis, pieces, &to);
        };
        match slots(&pieces, axis).len() {
            0 | 1 => stage(graph, &x, &pieces, &out),
            depth => {
                let dtype = if self.with == With::Sum { DType::Float } else { x.dtype() };
                let partials = graph.variable("partials", dtype, &with_size(shape, axis, depth));
                stage(graph, &x, &pieces, &partials);
                let pieces = cut(graph, partials.shape(), axis, 1);
                stage(graph, &partials, &pieces, &out);
            }
        }
        describe(graph, &format!("{name} over axis {axis} of {shape:?}"), &pieces, x.len());
        Ok(vec![out.into()])
    }
}

fn resolve(axis: i64, shape: &[usize]) -> Result<usize> {
    let rank = shape.len() as i64;
    ensure!((-rank..rank).contains(&axis), "axis = {axis} is outside the shape {shape:?}, which has {rank} axes");
    Ok(axis.rem_euclid(rank) as usize)
}

fn with_size(shape: &[usize], axis: usize, size: usize) -> Vec<usize> {
    [&shape[..axis], &[size], &shape[axis + 1..]].concat()
}

/// The distinct ranges that pieces take of the axis, in order. Each gives one partial of every result.
fn slots(pieces: &[Piece], axis: usize) -> Vec<(usize, usize)> {
    let ranges = pieces.iter().map(|piece| (piece.ranges[axis].start, piece.ranges[axis].end));
    ranges.collect::<BTreeSet<_>>().into_iter().collect()
}

/// Where an earlier step left `x`, if those pieces all cut the axis at the same few places.
fn placed_pieces(graph: &mut Graph, x: &Tensor, axis: usize) -> Option<Vec<Piece>> {
    if graph.target().is_host() || x.is_empty() || !graph.is_mapped(x) {
        return None;
    }
    let pieces = graph.pieces(x);
    let slots = slots(&pieces, axis);
    let few = slots.len() <= (x.shape()[axis] / LEAST_DEPTH).max(1);
    (few && slots.windows(2).all(|pair| pair[0].1 == pair[1].0)).then_some(pieces)
}

/// Even pieces, outer axes first, with `axis` in at most `most` parts. They cover the results even if it is empty.
fn cut(graph: &Graph, shape: &[usize], axis: usize, most: usize) -> Vec<Piece> {
    let (mut tiles, mut parts) = (graph.tiles_for(shape.iter().product()), with_size(shape, axis, most.max(1)));
    for parts in &mut parts {
        *parts = tiles.min(*parts).max(1);
        tiles /= *parts;
    }
    let mut pieces = Piece::grid(&with_size(shape, axis, shape[axis].max(1)), &parts);
    if shape[axis] == 0 {
        pieces.iter_mut().for_each(|piece| piece.ranges[axis] = 0..0);
    }
    pieces
}

/// Reduces each piece of `from` to its slot of `to`'s axis, which stays on the piece's tile.
fn add_stage(graph: &mut Graph, with: With, from: &Tensor, axis: usize, pieces: &[Piece], to: &Tensor) {
    let (name, family) = with.names();
    let vertex = format!("popops::{family}<{},{}>", from.dtype().c_name(), to.dtype().c_name());
    let axis_first: Vec<_> = [axis].into_iter().chain((0..from.rank()).filter(|&other| other != axis)).collect();
    let (set, slots) = (graph.compute_set(name), slots(pieces, axis));
    for piece in pieces {
        let mut ranges = piece.ranges.clone();
        let slot = slots.partition_point(|&(start, _)| start < ranges[axis].start);
        ranges[axis] = slot..slot + 1;
        let (partials, out) = (from.window(&piece.ranges).permute(&axis_first), to.window(&ranges).at(axis, 0));
        graph.map(&out, piece.tile);
        graph.vertex(set, piece.tile, &vertex).tensor("partials", &partials).tensor("out", &out).add();
    }
    graph.execute(set);
}
