//! Puts variables on the tiles of a plan.

use super::plan::{Place, Plan, X, Y, Z};
use std::ops::Range;
use tilerun_sdk::{DType, Graph, Tensor};

/// A variable with a piece of one shape on every tile: `[x, y, z, shape..]`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tiled(pub Tensor);

impl Tiled {
    pub fn new(graph: &mut Graph, plan: &Plan, name: &str, dtype: DType, shape: &[usize]) -> Self {
        let variable = graph.variable(name, dtype, &[&plan.parts, shape].concat());
        Self::mapped(graph, plan, variable)
    }

    /// Another variable of this type and shape.
    pub fn like(self, graph: &mut Graph, plan: &Plan, name: &str) -> Self {
        Self::new(graph, plan, name, self.0.dtype(), &self.0.shape()[3..])
    }

    /// A constant with one number on each tile.
    pub fn numbers(graph: &mut Graph, plan: &Plan, name: &str, number: impl Fn(Place) -> usize) -> Self {
        let numbers: Vec<u32> = plan.places().map(|place| number(place) as u32).collect();
        let constant = graph.constant(name, &numbers).reshape(&[&plan.parts[..], &[1]].concat());
        Self::mapped(graph, plan, constant)
    }

    fn mapped(graph: &mut Graph, plan: &Plan, variable: Tensor) -> Self {
        plan.places().for_each(|place| graph.map(&Self(variable).at(place), plan.tile(place)));
        Self(variable)
    }

    /// One tile's piece.
    pub fn at(self, [x, y, z]: Place) -> Tensor {
        self.0.at(0, x).at(0, y).at(0, z)
    }

    /// The pieces of all tiles that differ from `place` only along `axis`.
    pub fn along(self, axis: usize, place: Place) -> Tensor {
        [Z, Y, X]
            .into_iter()
            .filter(|&other| other != axis)
            .fold(self.0, |tensor, other| tensor.at(other, place[other]))
    }

    /// The same with each element converted.
    pub fn cast(self, graph: &mut Graph, plan: &Plan, name: &str, dtype: DType) -> Self {
        let result = Self::new(graph, plan, name, dtype, &self.0.shape()[3..]);
        let set = graph.compute_set(name);
        let vertex = format!("popops::Cast<{},{dtype}>", self.0.dtype());
        for place in plan.places() {
            graph
                .vertex(set, plan.tile(place), &vertex)
                .tensor("from", &self.at(place))
                .tensor("to", &result.at(place))
                .add();
        }
        graph.execute(set);
        result
    }
}

/// Zeroes tensors on their tiles, in one superstep.
pub(crate) fn zero(graph: &mut Graph, name: &str, tensors: impl Iterator<Item = (usize, Tensor)>) {
    let set = graph.compute_set(name);
    for (tile, tensor) in tensors.filter(|(_, tensor)| !tensor.is_empty()) {
        graph.vertex(set, tile, &format!("popops::Zero<{}>", tensor.dtype())).list("out", [tensor]).add();
    }
    graph.execute(set);
}

/// The window of a `[features, batch]` matrix that a tile uses, with the features along `axis`.
pub(super) fn part(plan: &Plan, matrix: Tensor, axis: usize, place: Place) -> Tensor {
    matrix.window(&[plan.range(axis, place), plan.range(Z, place)])
}

/// Cuts each [`part`] among the tiles that have it in common.
pub(super) struct Shares {
    axis: usize,
    /// The pieces along the features and along the batch.
    pieces: [usize; 2],
}

impl Shares {
    pub fn new(plan: &Plan, axis: usize) -> Self {
        let tiles = plan.parts[1 - axis];
        let rows = plan.part[axis];
        let columns = plan.part[Z];
        let cuts = (1..=tiles).rev().map(|down| [down, tiles / down]);
        // Whole rows are fewer and longer runs, which is worth a share that is a tenth larger.
        let largest = |&[down, across]: &[usize; 2]| {
            rows.div_ceil(down) * columns.div_ceil(2 * across) * if across == 1 { 10 } else { 11 }
        };
        Self { axis, pieces: cuts.min_by_key(largest).unwrap_or([1, 1]) }
    }

    /// A tile's share of its part, which has this shape. Columns go in pairs, so that no word of halves is split.
    pub fn of(&self, place: Place, shape: &[usize]) -> [Range<usize>; 2] {
        let index = place[1 - self.axis];
        let [down, across] = self.pieces;
        let cut = |len: usize, grain: usize, piece: usize, pieces: usize| {
            let end = |piece: usize| (len.div_ceil(grain) * piece / pieces * grain).min(len);
            end(piece)..end(piece + 1)
        };
        [cut(shape[0], 1, index / across, down), cut(shape[1], 2, index % across, across)]
    }
}

/// Spreads a dense operand that is not yet placed over the tiles that use it, one copy in all.
pub(super) fn spread(graph: &mut Graph, plan: &Plan, matrix: Tensor, axis: usize) {
    if graph.is_mapped(&matrix) {
        return;
    }
    let shares = Shares::new(plan, axis);
    for place in plan.places() {
        let part = part(plan, matrix, axis, place);
        graph.map(&part.window(&shares.of(place, part.shape())), plan.tile(place));
    }
}
