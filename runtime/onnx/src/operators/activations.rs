//! Activations that no one op computes.

use super::call::Call;
use crate::shorthand::{ADD, DIV, MUL, SELECT, Shorthand};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::Result;

/// `negative` where `x` is below zero, and else `x`.
fn below_zero(graph: &mut Graph, x: Value, negative: Value) -> Result<Value> {
    let is_negative = graph.with_number("popops.less", x, 0.0)?;
    graph.compute(SELECT, [is_negative, negative, x])
}

/// `gain·alpha·(exp(x/width) - 1)` below zero, and else `gain·x`.
fn exponential(graph: &mut Graph, call: &Call, [gain, alpha, width]: [f64; 3]) -> Result<Value> {
    graph.rounded_once(call.input(0)?, |graph, x| {
        let exponent = graph.with_number(DIV, x, width)?;
        let curve = graph.compute("popops.expm1", [exponent])?;
        let negative = graph.with_number(MUL, curve, alpha)?;
        let unit = below_zero(graph, x, negative)?;
        graph.with_number(MUL, unit, gain)
    })
}

pub fn elu(graph: &mut Graph, call: &Call) -> Result<Value> {
    exponential(graph, call, [1.0, call.float("alpha", 1.0)?, 1.0])
}

pub fn celu(graph: &mut Graph, call: &Call) -> Result<Value> {
    let alpha = call.float("alpha", 1.0)?;
    exponential(graph, call, [1.0, alpha, alpha])
}

pub fn selu(graph: &mut Graph, call: &Call) -> Result<Value> {
    exponential(
        graph,
        call,
        [call.float("gamma", 1.050_701_022_148_132_3)?, call.float("alpha", 1.673_263_192_176_818_8)?, 1.0],
    )
}

pub fn p_relu(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, slope] = call.first()?;
    let is_plain = |alpha: &f64| alpha.is_finite() && graph.dtype(x).is_float() && graph.rank(slope) <= graph.rank(x);
    if let Some(alpha) = graph.number(slope).filter(is_plain) {
        return graph.add("popops.leaky_relu", &[x], json!({ "alpha": alpha }));
    }
    let negative = graph.compute(MUL, [x, slope])?;
    below_zero(graph, x, negative)
}

pub fn thresholded_relu(graph: &mut Graph, call: &Call) -> Result<Value> {
    graph.rounded_once(call.input(0)?, |graph, x| {
        let is_above = graph.with_number("popops.greater", x, call.float("alpha", 1.0)?)?;
        let zero = graph.like(x, 0.0)?;
        graph.compute(SELECT, [is_above, x, zero])
    })
}

pub fn softsign(graph: &mut Graph, call: &Call) -> Result<Value> {
    graph.rounded_once(call.input(0)?, |graph, x| {
        let size = graph.compute("popops.abs", [x])?;
        let divisor = graph.with_number(ADD, size, 1.0)?;
        graph.compute(DIV, [x, divisor])
    })
}

pub fn mish(graph: &mut Graph, call: &Call) -> Result<Value> {
    graph.rounded_once(call.input(0)?, |graph, x| {
        let soft = graph.compute("popops.softplus", [x])?;
        let gate = graph.compute("popops.tanh", [soft])?;
        graph.compute(MUL, [x, gate])
    })
}

/// `x·sigmoid(alpha·x)`
pub fn swish(graph: &mut Graph, call: &Call, default_alpha: f64) -> Result<Value> {
    graph.rounded_once(call.input(0)?, |graph, x| {
        let scaled = graph.with_number(MUL, x, call.float("alpha", default_alpha)?)?;
        let gate = graph.compute("popops.sigmoid", [scaled])?;
        graph.compute(MUL, [x, gate])
    })
}

/// A gelu of the input plus any bias.
pub fn biased(graph: &mut Graph, call: &Call, gelu: &str) -> Result<Value> {
    let x = call.input(0)?;
    let sum = call.optional(1).map_or(Ok(x), |bias| graph.compute(ADD, [x, bias]))?;
    graph.compute(gelu, [sum])
}

/// The `activation` that onnxruntime has moved into a product, with its parameters.
pub fn named(graph: &mut Graph, call: &Call, x: Value, parameters: &[f64]) -> Result<Value> {
    let activations: [(_, (_, &[&str])); 6] = [
        ("Relu", ("popops.relu", &[])),
        ("Sigmoid", ("popops.sigmoid", &[])),
        ("Tanh", ("popops.tanh", &[])),
        ("LeakyRelu", ("popops.leaky_relu", &["alpha"])),
        ("HardSigmoid", ("popops.hard_sigmoid", &["alpha", "beta"])),
        ("Clip", ("popops.clip", &["min", "max"])),
    ];
    if call.get("activation").is_none() {
        return Ok(x);
    }
    let (op, names) = call.choice("activation", &activations)?;
    graph.add(op, &[x], names.iter().copied().zip(parameters.iter().copied()).collect())
}
