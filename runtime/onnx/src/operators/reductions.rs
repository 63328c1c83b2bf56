//! Operators that combine the elements along some axes.

use super::{
    call::{Call, axes_or_all},
    integers,
};
use crate::{
    Element,
    shorthand::{ADD, Combine, DIV, MUL, SUB, Shorthand},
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
    let (x, listed) = (call.input(0)?, call.attribute_or_input(graph, "axes", 1)?.unwrap_or_default());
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

pub fn global_average_pool(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    graph.reduce(Combine::Mean, x, 2..graph.rank(x))
}

pub fn arg_max(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let axis = call.axis(graph, x, 0)?;
    let options = json!({ "axis": axis, "last": call.flag("select_last_index", false)?, "keepdims": true });
    let numbers = graph.widened(x)?;
    let places = graph.add("popops.arg_max", &[numbers], options)?;
    let places = graph.convert(places, Element::Int64)?;
    if call.flag("keepdims", true)? { Ok(places) } else { graph.without_axes(places, &[axis]) }
}

/// `x` with `axis` and all later ones merged.
fn merged_from(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let shape = graph.shape(x);
    let (kept, merged) = shape.split_at(axis);
    graph.reshape(x, &[kept, &[merged.iter().product()]].concat())
}

/// Before opset 13, it is over the axis and all later ones.
pub fn softmax(graph: &mut Graph, call: &Call, log: bool) -> Result<Value> {
    let (x, is_old) = (call.input(0)?, call.expansion.opset < 13);
    let (axis, shape) = (call.axis(graph, x, if is_old { 1 } else { -1 })?, graph.shape(x));
    let rows = if is_old { merged_from(graph, x, axis)? } else { x };
    let result = graph.add("popnn.softmax", &[rows], json!({ "axis": axis, "log": log }))?;
    graph.reshape(result, &shape)
}

/// A layer norm, or an RMS norm. Its op takes a scale and a bias that are vectors. Any others are steps of their own.
pub fn norm(graph: &mut Graph, call: &Call, centred: bool) -> Result<Value> {
    let [x, scale] = call.first()?;
    let (axis, shape) = (call.axis(graph, x, -1)?, graph.shape(x));
    let norm = if centred { "popnn.layer_norm" } else { "popnn.rms_norm" };
    let options = json!({ "axis": axis, "epsilon": call.real("epsilon", 1e-5)? });
    let weights: Vec<_> = [scale].into_iter().chain(call.optional(2)).collect();
    let is_vector = |&weight: &Value| graph.element(weight) == graph.element(x) && graph.lies_along(weight, x, axis);
    if axis + 1 == shape.len() && weights.iter().all(is_vector) {
        let vectors = weights.iter().map(|&weight| graph.flatten(weight)).collect::<Result<Vec<_>>>()?;
        return graph.add(norm, &[vec![x], vectors].concat(), options);
    }
    let floats = graph.unrounded(x)?;
    let rows = merged_from(graph, floats, axis)?;
    let normal = graph.add(norm, &[rows], options)?;
    let mut y = graph.reshape(normal, &shape)?;
    for (op, weight) in [MUL, ADD].into_iter().zip(weights) {
        ensure!(graph.fact(weight).may_stretch_to(&shape), "shape {:?} does not fit {shape:?}", graph.shape(weight));
        let weight = graph.unrounded(weight)?;
        y = graph.compute(op, [y, weight])?;
    }
    graph.convert(y, graph.element(scale))
}

/// The result and, if they are listed, the mean and the inverse of the deviation.
pub fn layer_normalization(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let y = norm(graph, call, true)?;
    if call.results == 1 {
        return Ok(vec![y]);
    }
    let x = graph.convert(call.input(0)?, Element::Float)?;
    let axes = call.axis(graph, x, -1)?..graph.rank(x);
    let mean = graph.reduce(Combine::Mean, x, axes.clone())?;
    let centred = graph.compute(SUB, [x, mean])?;
    let squares = graph.compute(MUL, [centred, centred])?;
    let variance = graph.reduce(Combine::Mean, squares, axes)?;
    let deviation = deviation(graph, call, variance)?;
    Ok(vec![y, mean, graph.compute("popops.reciprocal", [deviation])?])
}

fn deviation(graph: &mut Graph, call: &Call, variance: Value) -> Result<Value> {
    let raised = graph.with_number(ADD, variance, call.float("epsilon", 1e-5)?)?;
    graph.compute("popops.sqrt", [raised])
}

/// `x·gain + shift`, with both worked out for each channel. A pass moves them into a convolution that made `x`.
pub fn batch_normalization(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, statistics @ ..] = call.first::<5>()?;
    let (element, rank) = (graph.element(x), graph.rank(x));
    ensure!(rank >= 2, "it takes a batch of channels, not shape {:?}", graph.shape(x));
    let channels = &graph.shape(x)[1..2];
    let are_vectors = statistics.iter().all(|&vector| graph.fact(vector).may_have_shape(channels));
    ensure!(are_vectors, "it needs vectors of {}", channels[0]);
    let [scale, bias, mean, variance] = statistics.map(|vector| graph.convert(vector, Element::Float));
    let deviation = deviation(graph, call, variance?)?;
    let gain = graph.compute(DIV, [scale?, deviation])?;
    let steps = if element == Element::Half {
        // No convolution takes these in, so the mean can go first, where it cancels exactly.
        vec![(SUB, mean?), (MUL, gain), (ADD, bias?)]
    } else {
        let scaled_mean = graph.compute(MUL, [mean?, gain])?;
        vec![(MUL, gain), (ADD, graph.compute(SUB, [bias?, scaled_mean])?)]
    };
    let mut y = graph.unrounded(x)?;
    for (op, vector) in steps {
        let vector = graph.along(vector, 1, rank)?;
        y = graph.compute(op, [y, vector])?;
    }
    graph.convert(y, element)
}
