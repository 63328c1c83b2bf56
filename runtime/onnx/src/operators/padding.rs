//! `Pad`.

use super::call::{Call, axes_or_all, check_table, is_negative};
use crate::{limits::size, shorthand::Shorthand};
use serde_json::json;
use tilerun_graph::{Fill, Graph, OpGraph, Table, Value};
use tilerun_model::{DType, Fact, Result, Size, ensure};

/// From the entries before an axis, on it and after it: the place on it of each.
type Border = fn(&[i64]) -> Result<Vec<i64>>;

const BORDERS: [(&str, Option<Border>); 4] = [
    ("constant", None),
    ("edge", Some(|counts| places(counts, |at, size| at.clamp(0, size - 1)))),
    ("wrap", Some(|counts| places(counts, i64::rem_euclid))),
    ("reflect", Some(|counts| places(counts, reflected))),
];

/// `inside` gives the place in an axis of some size whose element stands at a place outside it.
fn places(counts: &[i64], inside: fn(i64, i64) -> i64) -> Result<Vec<i64>> {
    let [before, size, after] = [0, 1, 2].map(|place| counts[place]);
    ensure!(size > 0, "the axis is empty, so it has nothing to pad with");
    check_table(before.saturating_add(size).saturating_add(after) as usize)?;
    Ok((-before..size + after).map(|at| inside(at, size)).collect())
}

fn reflected(at: i64, size: i64) -> i64 {
    let period = (2 * size - 2).max(1);
    let phase = at.rem_euclid(period);
    phase.min(period - phase)
}

pub fn pad(graph: &mut Graph, call: &Call) -> Result<Value> {
    let mut x = call.input(0)?;
    let pads = call.listed_sizes(graph, "pads", 1)?;
    let rank = graph.rank(x);
    let axes = axes_or_all(call.fixed_ints(graph, 3)?.as_deref(), rank)?;
    ensure!(pads.len() == 2 * axes.len(), "{} axes need {} pads, not {}", axes.len(), 2 * axes.len(), pads.len());
    pads.iter().filter_map(Size::value).try_for_each(|pad| size(pad.saturating_abs()).map(drop))?;

    // Negative pads crop, before anything is added.
    let mut before = vec![Size::from(0); rank];
    let mut after = before.clone();
    for (at, &axis) in axes.iter().enumerate() {
        let sides = [&pads[at], &pads[axes.len() + at]];
        let [mut first, mut last] =
            sides.map(|pad| if is_negative(graph, pad) == 0 { 0.into() } else { (-pad).max(0) });
        let whole = graph.shape(x).swap_remove(axis);
        let length = &whole + sides[0] + sides[1];
        ensure!(*length.bounds().end() >= 0, "pads {sides:?} crop more than all {whole} entries of axis {axis}");
        before[axis] = sides[0] + &first;
        after[axis] = sides[1] + &last;
        // A crop that goes past the axis takes the rest from the other side's padding.
        if *(&whole - &first - &last).bounds().end() < 0 {
            [first, last] = [whole.clone(), 0.into()];
            [before[axis], after[axis]] = [length, 0.into()];
        }
        x = graph.narrow(x, axis, &first, &whole - &first - &last)?;
    }

    let border = call.choice("mode", &BORDERS)?;
    let fill = call
        .optional(2)
        .filter(|&fill| graph.elements(fill) != 0)
        .map_or_else(|| graph.like(x, call.float("value", 0.0)?), Ok)?;
    // An option crosses to its op as decimal text, which may change a large integer's last digits.
    let is_safe = |number: &f64| number.is_finite() && (graph.dtype(x).is_float() || number.abs() <= i32::MAX.into());
    if let (None, Some(value)) = (border, graph.number(fill).filter(is_safe)) {
        return graph.add("popops.pad", &[x], json!({ "before": before, "after": after, "value": value }));
    }
    for axis in (0..rank).filter(|&axis| before[axis] != 0 || after[axis] != 0) {
        let sides = [&before[axis], &after[axis]];
        x = match border {
            Some(border) => pad_from_within(graph, call, x, axis, sides, border)?,
            None => pad_with(graph, x, axis, sides, fill)?,
        };
    }
    Ok(x)
}

fn pad_from_within(
    graph: &mut Graph,
    call: &Call,
    x: Value,
    axis: usize,
    sides: [&Size; 2],
    border: Border,
) -> Result<Value> {
    let arguments = vec![sides[0].clone(), graph.shape(x).swap_remove(axis), sides[1].clone()];
    let padded: Size = arguments.iter().sum();
    call.check_table(graph, &padded)?;
    let places = graph.table(Fact::new(DType::Int64, [padded]), Table { arguments, fill: Fill::Integers(border) })?;
    graph.take(x, axis, places)
}

pub fn pad_with(graph: &mut Graph, x: Value, axis: usize, sides: [&Size; 2], fill: Value) -> Result<Value> {
    let fill = graph.reshape(fill, &[])?;
    let [before, after] = sides.map(|size| graph.broadcast(fill, &graph.fact(x).with_size(axis, size).shape));
    graph.concat(&[before?, x, after?], axis)
}
