//! Operators that combine the elements along some axes.

use super::{
    call::{self, Call, axes_or_all},
    rearrange::without_axes,
};
use crate::{
    Element,
    graph::{Binary, Combine, Graph, Op, Unary, Value, stretches},
};
use tilerun_model::{Result, bail, ensure};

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
    if call.flag("keepdims", true)? { Ok(kept) } else { without_axes(graph, kept, &axes) }
}

pub fn reduce(graph: &mut Graph, call: &Call, with: Combine) -> Result<Value> {
    over_axes(graph, call, |graph, x, axes| {
        let adds = matches!(with, Combine::Sum | Combine::Mean);
        ensure!(!adds || graph[x].element != Element::Bool, "it takes numbers, not bool");
        if with == Combine::Mean && !graph[x].element.is_float() {
            return graph.integer_mean(x, axes);
        }
        graph.reduce(with, x, axes)
    })
}

/// Works in float, since the squares of halves overflow early.
pub fn reduce_l2(graph: &mut Graph, call: &Call) -> Result<Value> {
    over_axes(graph, call, |graph, x, axes| {
        if !graph[x].element.is_float() {
            return graph.integer_norm(x, &axes);
        }
        let floats = graph.cast(x, Element::Float)?;
        let squares = graph.binary(Binary::Mul, floats, floats)?;
        let sums = graph.reduce(Combine::Sum, squares, axes)?;
        let norms = graph.unary(Unary::Sqrt, sums)?;
        graph.cast(norms, graph[x].element)
    })
}

pub fn global_average_pool(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    graph.reduce(Combine::Mean, x, 2..graph.rank(x))
}

pub fn arg_max(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let axis = call.axis(graph, x, 0)?;
    let places = graph.add(Op::ArgMax { axis, last: call.flag("select_last_index", false)? }, [x])?;
    let places = graph.cast(places, Element::Int64)?;
    if call.flag("keepdims", true)? { Ok(places) } else { without_axes(graph, places, &[axis]) }
}

pub fn cum_sum(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let Some(axis) = call.fixed_int(graph, 1)? else { bail!("it has no axis") };
    let (exclusive, reverse) = (call.flag("exclusive", false)?, call.flag("reverse", false)?);
    graph.add(Op::CumSum { axis: call::axis(axis, graph.rank(x))?, exclusive, reverse }, [x])
}

/// `x` with `axis` and all later ones merged.
fn merged_from(graph: &mut Graph, x: Value, axis: usize) -> Result<Value> {
    let (kept, merged) = graph[x].shape.split_at(axis);
    graph.reshape(x, &[kept, &[merged.iter().product()]].concat())
}

/// Before opset 13, it is over the axis and all later ones.
pub fn softmax(graph: &mut Graph, call: &Call, log: bool) -> Result<Value> {
    let (x, is_old) = (call.input(0)?, call.opset < 13);
    let (axis, shape) = (call.axis(graph, x, if is_old { 1 } else { -1 })?, graph[x].shape.clone());
    let rows = if is_old { merged_from(graph, x, axis)? } else { x };
    let result = graph.add(Op::Softmax { axis, log }, [rows])?;
    graph.reshape(result, &shape)
}

/// A layer norm, or an RMS norm. Its op takes a scale and a bias that are vectors. Any others are steps of their own.
pub fn norm(graph: &mut Graph, call: &Call, centred: bool) -> Result<Value> {
    let [x, scale] = call.first()?;
    let (axis, shape) = (call.axis(graph, x, -1)?, graph[x].shape.clone());
    let op = Op::Norm { centred, axis, epsilon: call.real("epsilon", 1e-5)? };
    let weights: Vec<_> = [scale].into_iter().chain(call.optional(2)).collect();
    let is_vector = |&weight: &Value| graph[weight].element == graph[x].element && graph.lies_along(weight, x, axis);
    if axis + 1 == shape.len() && weights.iter().all(is_vector) {
        let vectors = weights.iter().map(|&weight| graph.flatten(weight)).collect::<Result<Vec<_>>>()?;
        return graph.add(op, [vec![x], vectors].concat());
    }
    let floats = graph.unrounded(x)?;
    let rows = merged_from(graph, floats, axis)?;
    let normal = graph.add(op, [rows])?;
    let mut y = graph.reshape(normal, &shape)?;
    for (function, weight) in [Binary::Mul, Binary::Add].into_iter().zip(weights) {
        ensure!(stretches(&graph[weight].shape, &shape), "shape {:?} does not fit {shape:?}", graph[weight].shape);
        let weight = graph.unrounded(weight)?;
        y = graph.binary(function, y, weight)?;
    }
    graph.cast(y, graph[scale].element)
}

/// The result and, if they are listed, the mean and the inverse of the deviation.
pub fn layer_normalization(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let y = norm(graph, call, true)?;
    if call.results == 1 {
        return Ok(vec![y]);
    }
    let x = graph.cast(call.input(0)?, Element::Float)?;
    let axes = call.axis(graph, x, -1)?..graph.rank(x);
    let mean = graph.reduce(Combine::Mean, x, axes.clone())?;
    let centred = graph.binary(Binary::Sub, x, mean)?;
    let squares = graph.binary(Binary::Mul, centred, centred)?;
    let variance = graph.reduce(Combine::Mean, squares, axes)?;
    let deviation = deviation(graph, call, variance)?;
    Ok(vec![y, mean, graph.unary(Unary::Reciprocal, deviation)?])
}

fn deviation(graph: &mut Graph, call: &Call, variance: Value) -> Result<Value> {
    let raised = graph.with_number(Binary::Add, variance, call.float("epsilon", 1e-5)?)?;
    graph.unary(Unary::Sqrt, raised)
}

/// `x·gain + shift`, with both worked out for each channel. A pass moves them into a convolution that made `x`.
pub fn batch_normalization(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, statistics @ ..] = call.first::<5>()?;
    let (element, rank) = (graph[x].element, graph.rank(x));
    ensure!(rank >= 2, "it takes a batch of channels, not shape {:?}", graph[x].shape);
    let channels = graph[x].shape[1];
    ensure!(statistics.iter().all(|&vector| graph[vector].shape == [channels]), "it needs vectors of {channels}");
    let [scale, bias, mean, variance] = statistics.map(|vector| graph.cast(vector, Element::Float));
    let deviation = deviation(graph, call, variance?)?;
    let gain = graph.binary(Binary::Div, scale?, deviation)?;
    let steps = if element == Element::Half {
        // No convolution takes these in, so the mean can go first, where it cancels exactly.
        vec![(Binary::Sub, mean?), (Binary::Mul, gain), (Binary::Add, bias?)]
    } else {
        let scaled_mean = graph.binary(Binary::Mul, mean?, gain)?;
        vec![(Binary::Mul, gain), (Binary::Add, graph.binary(Binary::Sub, bias?, scaled_mean)?)]
    };
    let mut y = graph.unrounded(x)?;
    for (function, vector) in steps {
        let vector = graph.along(vector, 1, rank)?;
        y = graph.binary(function, y, vector)?;
    }
    graph.cast(y, element)
}
