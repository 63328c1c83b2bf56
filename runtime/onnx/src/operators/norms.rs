//! Operators that normalise.

use super::{
    call::{self, Call},
    reductions::merged_from,
};
use crate::{
    Element,
    shorthand::{ADD, Combine, DIV, MUL, SELECT, SUB, Shorthand},
};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, ensure};

/// A layer norm, or if it is not `centred` an RMS norm, over `axis` and all later ones.
struct Norm {
    centred: bool,
    axis: usize,
    epsilon: f32,
}

impl Norm {
    /// Its op takes a scale and a bias that are vectors. Any others are steps of their own.
    fn apply(&self, graph: &mut Graph, x: Value, scale: Value, bias: Option<Value>) -> Result<Value> {
        let shape = graph.shape(x);
        let norm = if self.centred { "popnn.layer_norm" } else { "popnn.rms_norm" };
        let options = json!({ "axis": self.axis, "epsilon": self.epsilon });
        let weights: Vec<_> = [scale].into_iter().chain(bias).collect();
        let is_vector =
            |&weight: &Value| graph.dtype(weight) == graph.dtype(x) && graph.lies_along(weight, x, self.axis);
        if self.axis + 1 == shape.len() && weights.iter().all(is_vector) {
            let vectors = weights.iter().map(|&weight| graph.flatten(weight)).collect::<Result<Vec<_>>>()?;
            return graph.add(norm, &[vec![x], vectors].concat(), options);
        }
        let floats = graph.unrounded(x)?;
        let rows = merged_from(graph, floats, self.axis)?;
        let normal = graph.add(norm, &[rows], options)?;
        let mut y = graph.reshape(normal, &shape)?;
        for (op, weight) in [MUL, ADD].into_iter().zip(weights) {
            ensure!(
                graph.fact(weight).may_stretch_to(&shape),
                "shape {:?} does not fit {shape:?}",
                graph.shape(weight)
            );
            let weight = graph.unrounded(weight)?;
            y = graph.compute(op, [y, weight])?;
        }
        graph.convert(y, graph.element(scale))
    }
}

pub fn norm(graph: &mut Graph, call: &Call, centred: bool) -> Result<Value> {
    let [x, scale] = call.first()?;
    let norm = Norm { centred, axis: call.axis(graph, x, -1)?, epsilon: call.real("epsilon", 1e-5)? };
    norm.apply(graph, x, scale, call.optional(2))
}

/// The result and, if they are listed, the mean and the inverse of the deviation.
pub fn layer_normalization(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let mut results = vec![norm(graph, call, true)?];
    if call.results > 1 {
        results.extend(statistics(graph, x, call.axis(graph, x, -1)?, call.float("epsilon", 1e-5)?, true)?);
    }
    Ok(results)
}

/// The mean and the inverse of the deviation, from `axis` on. Unless it is `centred`, that is the deviation from zero.
fn statistics(graph: &mut Graph, x: Value, axis: usize, epsilon: f64, centred: bool) -> Result<[Value; 2]> {
    let x = graph.convert(x, Element::Float)?;
    let axes = axis..graph.rank(x);
    let mean = graph.reduce(Combine::Mean, x, axes.clone())?;
    let distances = if centred { graph.compute(SUB, [x, mean])? } else { x };
    let squares = graph.compute(MUL, [distances, distances])?;
    let variance = graph.reduce(Combine::Mean, squares, axes)?;
    let deviation = deviation(graph, variance, epsilon)?;
    Ok([mean, graph.compute("popops.reciprocal", [deviation])?])
}

fn deviation(graph: &mut Graph, variance: Value, epsilon: f64) -> Result<Value> {
    let raised = graph.with_number(ADD, variance, epsilon)?;
    graph.compute("popops.sqrt", [raised])
}

/// onnxruntime's default.
const FUSED_EPSILON: f64 = 1e-12;

/// A norm of the input plus any bias plus the skipped tensor, then its statistics, and then that sum.
pub fn skip_norm(graph: &mut Graph, call: &Call, centred: bool) -> Result<Vec<Value>> {
    let [x, skipped, scale] = call.first()?;
    let (shift, bias) = if centred { (call.optional(3), call.optional(4)) } else { (None, call.optional(3)) };
    // The bias goes first, so that the product which made x can take it in.
    let sum = bias.into_iter().chain([skipped]).try_fold(x, |sum, term| graph.compute(ADD, [sum, term]))?;
    let axis = call::axis(-1, graph.rank(sum))?;
    let epsilon = call.real("epsilon", FUSED_EPSILON)?;
    let mut results = vec![Norm { centred, axis, epsilon }.apply(graph, sum, scale, shift)?];
    if call.results > 1 {
        results.extend(statistics(graph, sum, axis, epsilon.into(), centred)?);
        results.push(sum);
    }
    Ok(results)
}

/// The norm of the sum of a word's, a position's and a segment's embeddings, then each mask's length, and then that sum.
pub fn embed_norm(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let ids = call.input(0)?;
    let words = call.input(2)?;
    let positions = call.input(3)?;
    let scale = call.input(5)?;
    let [batch, length] = graph.dimensions(ids, "the ids")?;
    let mut terms = vec![graph.rows(words, ids)?];
    terms.push(match call.optional(8) {
        Some(places) => graph.rows(positions, places)?,
        None => graph.narrow(positions, 0, 0, length)?,
    });
    if let Some(segment_ids) = call.optional(1) {
        terms.push(graph.rows(call.input(4)?, segment_ids)?);
    }
    let sum = terms[1..].iter().try_fold(terms[0], |sum, &term| graph.compute(ADD, [sum, term]))?;
    let norm = Norm { centred: true, axis: 2, epsilon: call.real("epsilon", FUSED_EPSILON)? };
    let y = norm.apply(graph, sum, scale, call.optional(6))?;
    let lengths = match call.optional(7) {
        Some(mask) => {
            let is_kept = graph.with_number("popops.equal", mask, 1.0)?;
            graph.add("popops.reduce", &[is_kept], json!({ "axis": 1 }))?
        }
        None => graph.repeated(Element::Int32, &[batch], 0.0)?,
    };
    Ok(vec![y, lengths, sum])
}

pub fn instance_normalization(graph: &mut Graph, call: &Call) -> Result<Value> {
    let channels = channels(graph, call.input(0)?)?;
    group_norm(graph, call, channels.clone(), channels)
}

/// Before opset 21, its scale and its bias have an entry for each group, and not for each channel.
pub fn group_normalization(graph: &mut Graph, call: &Call) -> Result<Value> {
    let channels = channels(graph, call.input(0)?)?;
    let groups = call.count("num_groups")?;
    ensure!(
        !channels.differs(&(channels.div_floor(groups) * groups)),
        "{groups} groups do not divide {channels} channels"
    );
    group_norm(graph, call, groups.into(), if call.opset() < 21 { groups.into() } else { channels })
}

fn channels(graph: &Graph, x: Value) -> Result<Size> {
    ensure!(graph.rank(x) >= 2, "it takes a batch of channels, not shape {:?}", graph.shape(x));
    Ok(graph.shape(x).swap_remove(1))
}

fn group_norm(graph: &mut Graph, call: &Call, groups: Size, entries: Size) -> Result<Value> {
    let [x, scale, bias] = call.first()?;
    let shape = graph.shape(x);
    let pixels: Size = shape[2..].iter().product();
    let in_rows = |rows: Size| [shape[0].clone(), rows.clone(), shape[1].div_floor(rows) * &pixels];
    graph.rounded_once(x, |graph, x| {
        let rows = graph.reshape(x, &in_rows(groups))?;
        let normal = graph.add("popnn.layer_norm", &[rows], json!({ "epsilon": call.real("epsilon", 1e-5)? }))?;
        let mut y = graph.reshape(normal, &in_rows(entries.clone()))?;
        for (op, vector) in [(MUL, scale), (ADD, bias)] {
            let vector = graph.unrounded(vector)?;
            let column = graph.reshape(vector, &[entries.clone(), 1.into()])?;
            y = graph.compute(op, [y, column])?;
        }
        graph.reshape(y, &shape)
    })
}

/// A line whose norm is zero stays zero.
pub fn lp_normalization(graph: &mut Graph, call: &Call) -> Result<Value> {
    let order = call.int("p", 2)?;
    ensure!(matches!(order, 1 | 2), "`p` must be 1 or 2, not {order}");
    graph.rounded_once(call.input(0)?, |graph, x| {
        let terms = if order == 1 { graph.compute("popops.abs", [x])? } else { graph.compute(MUL, [x, x])? };
        let sums = graph.reduce(Combine::Sum, terms, [call.axis(graph, x, -1)?])?;
        let norms = if order == 1 { sums } else { graph.compute("popops.sqrt", [sums])? };
        let is_zero = graph.with_number("popops.equal", norms, 0.0)?;
        let infinity = graph.like(x, f64::INFINITY)?;
        let divisors = graph.compute(SELECT, [is_zero, infinity, norms])?;
        graph.compute(DIV, [x, divisors])
    })
}

/// Divides by a power of the mean square of the nearest channels.
pub fn local_response(graph: &mut Graph, call: &Call) -> Result<Value> {
    let size = call.count("size")?;
    graph.rounded_once(call.input(0)?, |graph, x| {
        let channels = channels(graph, x)?;
        let shape = graph.shape(x);
        let squares = graph.compute(MUL, [x, x])?;
        let planes = graph.reshape(squares, &[shape[0].clone(), 1.into(), channels, shape[2..].iter().product()])?;
        let padding = [(size - 1) / 2, 0, size / 2, 0];
        let window = json!({ "with": "mean", "kernel": [size, 1], "padding": padding, "count_padding": true });
        let means = graph.add("popnn.pool", &[planes], window)?;
        let means = graph.reshape(means, &shape)?;
        let scaled = graph.with_number(MUL, means, call.float("alpha", 1e-4)?)?;
        let base = graph.with_number(ADD, scaled, call.float("bias", 1.0)?)?;
        let divisors = graph.with_number("popops.pow", base, call.float("beta", 0.75)?)?;
        graph.compute(DIV, [x, divisors])
    })
}

/// `x·gain + shift`, with both worked out for each channel. A pass moves them into a convolution that made `x`.
pub fn batch_normalization(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, statistics @ ..] = call.first::<5>()?;
    let element = graph.element(x);
    let rank = graph.rank(x);
    let channels = vec![channels(graph, x)?];
    // Before opset 9, each pixel may have its own.
    let is_spatial = call.flag("spatial", true)?;
    let wanted = if is_spatial { channels } else { graph.shape(x)[1..].to_vec() };
    let all_fit = statistics.iter().all(|&vector| graph.fact(vector).may_have_shape(&wanted));
    ensure!(all_fit, "its statistics must have shape {wanted:?}");
    let [scale, bias, mean, variance] = statistics.map(|vector| graph.convert(vector, Element::Float));
    let deviation = deviation(graph, variance?, call.float("epsilon", 1e-5)?)?;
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
        let vector = if is_spatial { graph.along(vector, 1, rank)? } else { vector };
        y = graph.compute(op, [y, vector])?;
    }
    graph.convert(y, element)
}
