//! Operators that combine the elements along some axes.

use super::{
    call::{Call, axes_or_all},
    integers,
};
use crate::{
    Element,
    shorthand::{ADD, Combine, MUL, SELECT, SUB, Shorthand},
};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, ensure};

/// Applies `combine`, which keeps the axes, to those that the node names.
fn over_axes(
    graph: &mut Graph,
    call: &Call,
    combine: impl FnOnce(&mut Graph, Value, Vec<usize>) -> Result<Value>,
) -> Result<Value> {
    let x = call.input(0)?;
    let listed = call.attribute_or_input(graph, "axes", 1)?.unwrap_or_default();
    let is_all = listed.is_empty() && !call.flag("noop_with_empty_axes", false)?;
    let axes = axes_or_all((!is_all).then_some(&listed), graph.rank(x))?;
    let kept = combine(graph, x, axes.clone())?;
    if call.flag("keepdims", true)? { Ok(kept) } else { graph.without_axes(kept, &axes) }
}

pub fn reduce(graph: &mut Graph, call: &Call, with: Combine) -> Result<Value> {
    over_axes(graph, call, |graph, x, axes| {
        let adds = matches!(with, Combine::Sum | Combine::Mean);
        ensure!(!adds || graph.element(x) != Element::Bool, "it takes numbers, not bool");
        if with == Combine::Mean && !graph.element(x).is_float() {
            return integers::mean(graph, x, axes);
        }
        graph.reduce(with, x, axes)
    })
}

/// Works in float, since the squares of halves overflow early.
pub fn reduce_l2(graph: &mut Graph, call: &Call) -> Result<Value> {
    over_axes(graph, call, |graph, x, axes| {
        if !graph.element(x).is_float() {
            return integers::norm(graph, x, &axes);
        }
        let floats = graph.convert(x, Element::Float)?;
        let squares = graph.compute(MUL, [floats, floats])?;
        let sums = graph.reduce(Combine::Sum, squares, axes)?;
        let norms = graph.compute("popops.sqrt", [sums])?;
        graph.convert(norms, graph.element(x))
    })
}

/// What is summed.
#[derive(Clone, Copy)]
pub enum Terms {
    Sizes,
    Squares,
}

pub fn reduce_terms(graph: &mut Graph, call: &Call, terms: Terms) -> Result<Value> {
    over_axes(graph, call, |graph, x, axes| {
        graph.rounded_once(x, |graph, x| {
            let terms = match terms {
                Terms::Sizes => graph.compute("popops.abs", [x])?,
                Terms::Squares => graph.compute(MUL, [x, x])?,
            };
            graph.reduce(Combine::Sum, terms, axes)
        })
    })
}

fn log_of_sum(graph: &mut Graph, x: Value, axes: Vec<usize>) -> Result<Value> {
    let sums = graph.reduce(Combine::Sum, x, axes)?;
    graph.compute("popops.log", [sums])
}

pub fn reduce_log_sum(graph: &mut Graph, call: &Call) -> Result<Value> {
    over_axes(graph, call, |graph, x, axes| graph.rounded_once(x, |graph, x| log_of_sum(graph, x, axes)))
}

/// The greatest element is taken out first, unless it is infinite, so that no exponential overflows.
pub fn reduce_log_sum_exp(graph: &mut Graph, call: &Call) -> Result<Value> {
    over_axes(graph, call, |graph, x, axes| {
        graph.rounded_once(x, |graph, x| {
            let greatest = graph.reduce(Combine::Max, x, axes.clone())?;
            let size = graph.compute("popops.abs", [greatest])?;
            let is_finite = graph.with_number("popops.less", size, f64::INFINITY)?;
            let zero = graph.like(x, 0.0)?;
            let shift = graph.compute(SELECT, [is_finite, greatest, zero])?;
            let shifted = graph.compute(SUB, [x, shift])?;
            let exponentials = graph.compute("popops.exp", [shifted])?;
            let logarithm = log_of_sum(graph, exponentials, axes)?;
            graph.compute(ADD, [logarithm, shift])
        })
    })
}

pub fn global_pool(graph: &mut Graph, call: &Call, with: Combine) -> Result<Value> {
    let x = call.input(0)?;
    graph.reduce(with, x, 2..graph.rank(x))
}

pub fn arg_extreme(graph: &mut Graph, call: &Call, least: bool) -> Result<Value> {
    let x = call.input(0)?;
    let axis = call.axis(graph, x, 0)?;
    let options =
        json!({ "axis": axis, "last": call.flag("select_last_index", false)?, "keepdims": true, "least": least });
    let numbers = graph.widened(x)?;
    let places = graph.add("popops.arg_max", &[numbers], options)?;
    let places = graph.convert(places, Element::Int64)?;
    if call.flag("keepdims", true)? { Ok(places) } else { graph.without_axes(places, &[axis]) }
}

/// `x` with `axis` and all later ones merged.
pub fn merged_from(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let shape = graph.shape(x);
    let (kept, merged) = shape.split_at(axis);
    graph.reshape(x, &[kept, &[merged.iter().product()]].concat())
}

/// Before opset 13, it is over the axis and all later ones.
pub fn softmax(graph: &mut Graph, call: &Call, log: bool) -> Result<Value> {
    let x = call.input(0)?;
    let is_old = call.opset() < 13;
    let axis = call.axis(graph, x, if is_old { 1 } else { -1 })?;
    let shape = graph.shape(x);
    let rows = if is_old { merged_from(graph, x, axis)? } else { x };
    let result = graph.add("popnn.softmax", &[rows], json!({ "axis": axis, "log": log }))?;
    graph.reshape(result, &shape)
}
