//! onnxruntime's operators on 8-bit integers. Each is spelled as the standard operators that it stands for.

use super::{
    call::Call,
    products::as_matrices,
    quantised::{dynamic_quantize_linear, integer_sums, outer_axes, parameter, quantise, scaled},
    reductions::merged_from,
    windows,
};
use crate::{
    Element,
    shorthand::{ADD, Combine, MUL, SELECT, Shorthand},
};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, bail, ensure};

/// The one scale that is input `first`, and the zero point that may follow it.
fn coding(graph: &mut Graph, call: &Call, first: usize, x: Value) -> Result<[Value; 2]> {
    let given = [Some(call.input(first)?), call.optional(first + 1)];
    let are_single = given.iter().flatten().all(|&number| graph.elements(number) == 1 && graph.rank(number) <= 1);
    ensure!(are_single, "input {first} must be one scale, with one zero point");
    Ok([parameter(graph, given[0], x, Ok(0))?, parameter(graph, given[1], x, Ok(0))?])
}

/// What input `first` stands for, by the scale and the zero point that follow it.
fn real(graph: &mut Graph, call: &Call, first: usize) -> Result<Value> {
    let x = call.input(first)?;
    let [scale, zero] = coding(graph, call, first + 1, x)?;
    graph.apply("popops.dequantise", &[x, scale, zero])
}

/// `y` by the scale that is input `first`, in the type of `like`.
fn result(graph: &mut Graph, call: &Call, y: Value, first: usize, like: Value) -> Result<Value> {
    let coding = coding(graph, call, first, y)?;
    quantise(graph, y, coding, graph.element(like))
}

fn unary(graph: &mut Graph, call: &Call, apply: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Result<Value> {
    let x = real(graph, call, 0)?;
    let y = apply(graph, x)?;
    result(graph, call, y, 3, call.input(0)?)
}

fn binary(graph: &mut Graph, call: &Call, op: &str) -> Result<Value> {
    let operands = [real(graph, call, 0)?, real(graph, call, 3)?];
    let y = graph.compute(op, operands)?;
    result(graph, call, y, 6, call.input(0)?)
}

pub fn add(graph: &mut Graph, call: &Call) -> Result<Value> {
    binary(graph, call, ADD)
}

pub fn mul(graph: &mut Graph, call: &Call) -> Result<Value> {
    binary(graph, call, MUL)
}

pub fn sigmoid(graph: &mut Graph, call: &Call) -> Result<Value> {
    unary(graph, call, |graph, x| graph.apply("popops.sigmoid", &[x]))
}

pub fn leaky_relu(graph: &mut Graph, call: &Call) -> Result<Value> {
    unary(graph, call, |graph, x| graph.add("popops.leaky_relu", &[x], json!({ "alpha": call.real("alpha", 0.01)? })))
}

/// Before `opset` 13, it is over the axis and all later ones.
pub fn softmax(graph: &mut Graph, call: &Call) -> Result<Value> {
    unary(graph, call, |graph, x| {
        let axis = call.axis(graph, x, -1)?;
        let rows = if call.required_int("opset")? < 13 { merged_from(graph, x, axis)? } else { x };
        let y = graph.add("popnn.softmax", &[rows], json!({ "axis": axis }))?;
        graph.reshape(y, &graph.shape(x))
    })
}

/// Gives `pool` images whose channels come first.
fn pooled(graph: &mut Graph, call: &Call, pool: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Result<Value> {
    unary(graph, call, |graph, x| {
        let rank = graph.rank(x);
        ensure!(rank >= 3, "it takes images, not shape {:?}", graph.shape(x));
        if !call.flag("channels_last", false)? {
            return pool(graph, x);
        }
        let images = graph.permute(x, &[0, rank - 1].into_iter().chain(1..rank - 1).collect::<Vec<_>>())?;
        let y = pool(graph, images)?;
        graph.permute(y, &[0].into_iter().chain(2..rank).chain([1]).collect::<Vec<_>>())
    })
}

pub fn average_pool(graph: &mut Graph, call: &Call) -> Result<Value> {
    pooled(graph, call, |graph, x| {
        windows::pool(graph, &Call { inputs: vec![Some(x)], captures: Vec::new(), ..*call }, Combine::Mean)
    })
}

pub fn global_average_pool(graph: &mut Graph, call: &Call) -> Result<Value> {
    pooled(graph, call, |graph, x| graph.reduce(Combine::Mean, x, 2..graph.rank(x)))
}

pub fn concat(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [_, _, first] = call.first()?;
    let parts = (2..call.inputs.len()).step_by(3).map(|part| real(graph, call, part)).collect::<Result<Vec<_>>>()?;
    let axis = call.axis(graph, first, call.required_int("axis")?)?;
    let y = graph.concat(&parts, axis)?;
    result(graph, call, y, 0, first)
}

pub fn select(graph: &mut Graph, call: &Call) -> Result<Value> {
    let inputs = [call.input(0)?, real(graph, call, 1)?, real(graph, call, 4)?];
    let y = graph.compute(SELECT, inputs)?;
    result(graph, call, y, 7, call.input(1)?)
}

pub fn gemm(graph: &mut Graph, call: &Call) -> Result<Value> {
    let mut factors = [call.input(0)?, call.input(3)?];
    for (factor, flag) in factors.iter_mut().zip(["transA", "transB"]) {
        ensure!(graph.rank(*factor) == 2, "it takes matrices, not shape {:?}", graph.shape(*factor));
        if call.flag(flag, false)? {
            *factor = graph.transpose(*factor)?;
        }
    }
    let sums = integer_sums(graph, factors, [call.optional(2), call.optional(5)], [0, 1], None)?;
    let b_scale = graph.with_number(MUL, call.input(4)?, call.float("alpha", 1.0)?)?;
    let y = scaled(graph, sums, [call.input(1)?, b_scale], call.optional(6), [0, 1])?;
    match [call.optional(7), call.optional(8)] {
        [None, None] => Ok(y),
        [Some(_), Some(zero)] => result(graph, call, y, 7, zero),
        _ => bail!("the result needs both a scale and a zero point, or neither"),
    }
}

/// The product of two factors, each with its scale and its zero point. A vector of scales lies along the columns.
fn real_product(
    graph: &mut Graph,
    factors: [Value; 2],
    scales: [Value; 2],
    zeros: [Option<Value>; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let y = as_matrices(graph, factors, |graph, factors| {
        let sums = integer_sums(graph, factors, zeros, outer_axes(graph, factors)?, None)?;
        let columns = graph.rank(sums) - 1;
        let y = scaled(graph, sums, scales, None, [columns; 2])?;
        let Some(bias) = bias else { return Ok(y) };
        let bias = graph.convert(bias, Element::Float)?;
        graph.compute(ADD, [y, bias])
    })?;
    graph.convert(y, graph.element(scales[1]))
}

pub fn mat_mul_integer_to_float(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [a, b, a_scale, b_scale] = call.first()?;
    real_product(graph, [a, b], [a_scale, b_scale], [call.optional(4), call.optional(5)], call.optional(6))
}

pub fn dynamic_quantize_mat_mul(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [_, b, b_scale] = call.first()?;
    let [a, a_scale, a_zero] = dynamic_quantize_linear(graph, call)?[..] else { unreachable!("it has three results") };
    real_product(graph, [a, b], [a_scale, b_scale], [Some(a_zero), call.optional(3)], call.optional(4))
}
