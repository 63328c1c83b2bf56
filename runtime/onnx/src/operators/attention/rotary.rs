//! Rotary embeddings, which turn pairs of a head's features by angles that depend on their position.

use super::{join_heads, split_heads};
use crate::{
    operators::{call::Call, constants::counting},
    shorthand::{ADD, MUL, Shorthand},
};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, ensure};

/// A pair `[a, b]` becomes `[a, b]·cos + [b, a]·[-sin, sin]`.
pub struct Rotation {
    /// In float, and shaped to broadcast to the pairs.
    cosines: Value,
    signed_sines: Value,
    pairs: Size,
    /// Whether the members of a pair are neighbours, and not half of the turned features apart.
    is_interleaved: bool,
}

impl Rotation {
    /// From cosines and sines of the shape [batch, length, pairs].
    fn new(graph: &mut Graph, tables: [Value; 2], is_interleaved: bool) -> Result<Self> {
        let [_, _, pairs] = graph.dimensions(tables[0], "the cosines")?;
        let axis = if is_interleaved { 4 } else { 3 };
        let [cosines, sines] = tables.map(|table| {
            graph.dimensions::<3>(table, "the sines")?;
            let floats = graph.unrounded(table)?;
            let for_all_heads = graph.with_axis(floats, 1)?;
            graph.with_axis(for_all_heads, axis)
        });
        let sines = sines?;
        let negated = graph.compute("popops.neg", [sines])?;
        Ok(Self { cosines: cosines?, signed_sines: graph.concat(&[negated, sines], axis)?, pairs, is_interleaved })
    }

    /// From tables with a row for each position.
    pub fn at(graph: &mut Graph, tables: [Value; 2], positions: Value, is_interleaved: bool) -> Result<Self> {
        let rows = [graph.rows(tables[0], positions)?, graph.rows(tables[1], positions)?];
        Self::new(graph, rows, is_interleaved)
    }

    /// Features past the last pair stay as they are.
    pub fn apply(&self, graph: &mut Graph, heads: Value) -> Result<Value> {
        let [batch, count, length, depth] = graph.dimensions(heads, "the heads")?;
        let width = &self.pairs * 2;
        let (axis, pair) =
            if self.is_interleaved { (4, [self.pairs.clone(), 2.into()]) } else { (3, [2.into(), self.pairs.clone()]) };
        let first = graph.narrow(heads, 3, 0, &width)?;
        let turned = graph.rounded_once(first, |graph, x| {
            let pairs = graph.reshape(x, &[&[batch, count, length][..], &pair].concat())?;
            let halves = [graph.narrow(pairs, axis, 1, 1)?, graph.narrow(pairs, axis, 0, 1)?];
            let swapped = graph.concat(&halves, axis)?;
            let terms = [graph.compute(MUL, [pairs, self.cosines])?, graph.compute(MUL, [swapped, self.signed_sines])?];
            let sums = graph.compute(ADD, terms)?;
            graph.reshape(sums, &graph.shape(x))
        })?;
        if graph.sizes().assume_equal(&depth, &width) {
            return Ok(turned);
        }
        let rest = graph.narrow(heads, 3, &width, depth - &width)?;
        graph.concat(&[turned, rest], 3)
    }

    /// Of the node's first input, which may have no heads yet.
    fn of_input(&self, graph: &mut Graph, call: &Call) -> Result<Value> {
        let x = call.input(0)?;
        let width = &self.pairs * 2;
        let given = call.int("rotary_embedding_dim", 0)?;
        ensure!(given == 0 || !width.differs(&given.into()), "its tables turn {width} features, not {given}");
        let features = graph.shape(x).pop().unwrap_or_default();
        let count = || {
            if call.int("num_heads", 0)? > 0 {
                call.count("num_heads")
            } else {
                features.div_floor(&width).max(1).fixed()
            }
        };
        let heads = split_heads(graph, x, count)?;
        let turned = self.apply(graph, heads)?;
        if graph.rank(x) == 3 { join_heads(graph, turned) } else { Ok(turned) }
    }
}

pub fn standard(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [_, tables @ ..] = call.first::<3>()?;
    let is_interleaved = call.flag("interleaved", false)?;
    let rotation = match call.optional(3) {
        Some(positions) => Rotation::at(graph, tables, positions, is_interleaved)?,
        None => Rotation::new(graph, tables, is_interleaved)?,
    };
    rotation.of_input(graph, call)
}

/// onnxruntime's, which may be given only the first position.
pub fn fused(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, mut positions, tables @ ..] = call.first::<4>()?;
    ensure!(graph.rank(x) >= 3, "its input must have 3 or 4 dimensions, not the shape {:?}", graph.shape(x));
    if graph.rank(positions) < 2 {
        let length = graph.shape(x).swap_remove(graph.rank(x) - 2);
        let numbers = counting(graph, call, 0.into(), 1.into(), length)?;
        let first = graph.reshape(positions, &[1.into(), 1.into()])?;
        positions = graph.compute(ADD, [first, numbers])?;
    }
    Rotation::at(graph, tables, positions, call.flag("interleaved", false)?)?.of_input(graph, call)
}
