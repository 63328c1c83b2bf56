//! Products of 8-bit integers, and the conversions around them.

use crate::{
    Element,
    graph::{Binary, Graph, Literal, Op, Quantised, Value},
};
use tilerun_model::Result;

/// The inputs of a [`Quantised`] op up to its scales.
const SCALED_INPUTS: usize = 5;

/// The input, the scale and the zero point of a conversion, if the last two are scalars.
fn per_tensor(graph: &Graph, value: Value) -> Option<[Value; 3]> {
    let inputs @ [_, scale, zero] = graph[value].inputs[..].try_into().ok()?;
    (graph.rank(scale) == 0 && graph.rank(zero) == 0).then_some(inputs)
}

fn dequantised(graph: &Graph, value: Value) -> Option<[Value; 3]> {
    per_tensor(graph, value).filter(|_| graph[value].op == Op::Dequantise)
}

/// The op of a quantised layer that is read once, and gives `result` with no activation yet.
fn open_layer(graph: &Graph, value: Value, result: Element) -> Option<&Quantised> {
    let Op::Quantised(op) = &graph[graph.read_once(value)?].op else { return None };
    (op.result == result && op.activation.is_none()).then_some(op)
}

/// Whether `numbers` is one number, or has one for each entry of an axis of `x`.
fn suits_axis(graph: &Graph, numbers: Value, x: Value, axis: usize) -> bool {
    graph[numbers].len() == 1 && graph.rank(numbers) <= graph.rank(x) || graph.lies_along(numbers, x, axis)
}

fn suits_features(graph: &Graph, numbers: Value, layer: Value, op: &Quantised) -> bool {
    suits_axis(graph, numbers, layer, if op.conv.is_some() { 1 } else { graph.rank(layer) - 1 })
}

fn float(graph: &mut Graph, number: f64) -> Value {
    graph.literal(Literal::numbers(Element::Float, &[], [number]))
}

/// Adds the op of the integer `sums` again, with scales. A product that alone reads its bytes quantises them itself.
fn add_scaled(graph: &mut Graph, op: Quantised, sums: Value, [x_scale, w_scale]: [Value; 2]) -> Result<Value> {
    let [mut x, w, x_zero] = graph[sums].inputs[..] else { unreachable!("integer sums have no scales") };
    let is_only_reader = op.conv.is_none() && graph.reads(x) == 1 && graph[x].op == Op::Quantise(Element::Uint8);
    if is_only_reader
        && let Some([floats, scale, zero]) = per_tensor(graph, x)
        && [scale, zero] == [x_scale, x_zero]
    {
        x = floats;
    }
    let inputs = vec![x, w, x_zero, x_scale, graph.flatten(w_scale)?];
    graph.quantised(Quantised { result: Element::Float, ..op }, inputs)
}

/// `product(dequantise(x), dequantise(w))`, where w is a constant with at most a scale for each feature.
pub fn between_conversions(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let node = graph[value].clone();
    let conv = match &node.op {
        Op::MatMul { activation: None } => None,
        Op::Conv { window, groups, activation: None } => Some((window.clone(), *groups)),
        _ => return None,
    };
    let [x, x_scale, x_zero] = dequantised(graph, node.inputs[0])?;
    let (real, is_transposed) = graph.without_transpose(node.inputs[1]);
    let (Op::Dequantise, &[w, w_scale, w_zero]) = (&graph[real].op, &graph[real].inputs[..]) else { return None };
    let feature_axis = if conv.is_some() || is_transposed { 0 } else { graph.rank(w) - 1 };
    if !graph[w].is_constant || !suits_axis(graph, w_scale, w, feature_axis) {
        return None;
    }
    let build = |graph: &mut Graph| {
        let (mut w, weight_zero) = graph.with_weight_zero(w, w_zero)?;
        if is_transposed {
            w = graph.transpose(w)?;
        }
        let inputs = [&[x, w, x_zero, x_scale, graph.flatten(w_scale)?], &node.inputs[2..]].concat();
        graph.quantised(Quantised { conv, weight_zero, activation: None, result: Element::Float }, inputs)
    };
    Some(build(graph))
}

/// `float(sums)·scale`, where the scale is often that of the inputs times those of the weights.
pub fn scaled_sums(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let (sums, op, scale) = graph.either(Binary::Mul, value, |floats, scale| {
        let (Op::Cast(Element::Float), &[sums]) = (&graph[graph.read_once(floats)?].op, &graph[floats].inputs[..])
        else {
            return None;
        };
        let op = open_layer(graph, sums, Element::Int32)?;
        suits_features(graph, scale, sums, op).then(|| (sums, op.clone(), scale))
    })?;
    graph.extend_layer(sums);
    let factors =
        graph.either(Binary::Mul, scale, |a, b| (graph[a].len() == 1 && graph[b].is_constant).then_some([a, b]));
    let scales = factors.unwrap_or_else(|| [float(graph, 1.0), scale]);
    Some(add_scaled(graph, op, sums, scales))
}

/// `layer + bias`
pub fn bias(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let (layer, bias) = graph.either(Binary::Add, value, |layer, bias| {
        let fits = suits_features(graph, bias, layer, open_layer(graph, layer, Element::Float)?);
        (fits && graph[layer].inputs.len() == SCALED_INPUTS).then_some((layer, bias))
    })?;
    let node = graph[layer].clone();
    graph.extend_layer(layer);
    Some(graph.flatten(bias).and_then(|bias| graph.add(node.op, [node.inputs, vec![bias]].concat())))
}

/// `relu(layer)`, `relu6(layer)` or `gelu(layer)`
pub fn activation(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let (function, layer) = graph.activated(value)?;
    let op = Quantised { activation: Some(function), ..open_layer(graph, layer, Element::Float)?.clone() };
    graph.extend_layer(layer);
    Some(graph.add(Op::Quantised(op), graph[layer].inputs.clone()))
}

/// `quantise(layer)`
pub fn requantise(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let Op::Quantise(result) = graph[value].op else { return None };
    let [layer, scale, zero] = per_tensor(graph, value)?;
    let Op::Quantised(op) = graph[graph.read_once(layer)?].op.clone() else { return None };
    let mut inputs = graph[layer].inputs.clone();
    graph.extend_layer(layer);
    if inputs.len() == SCALED_INPUTS {
        inputs.push(float(graph, 0.0));
    }
    inputs.extend([scale, zero]);
    Some(graph.add(Op::Quantised(Quantised { result, ..op }), inputs))
}

/// `quantise(dequantise(a) + dequantise(b))`
pub fn add(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let Op::Quantise(element) = graph[value].op else { return None };
    let [sum, scale, zero] = per_tensor(graph, value)?;
    let (a, b) = graph.operands(Binary::Add, graph.read_once(sum)?)?;
    let terms = [dequantised(graph, a)?, dequantised(graph, b)?];
    if terms.iter().any(|&[bytes, ..]| graph[bytes].element != element) {
        return None;
    }
    graph.extend_layer(sum);
    Some(graph.add(Op::QuantisedAdd, [terms.as_flattened(), &[scale, zero]].concat()))
}
