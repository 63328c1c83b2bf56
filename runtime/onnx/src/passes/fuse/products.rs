//! What products and convolutions can do to their results as they store them.

use crate::{
    Element,
    evaluator::Evaluator,
    graph::{Binary, Graph, Literal, Op, Value},
};
use tilerun_model::Result;

/// The axis of features, if `value` is a product or a convolution that is read once and has no activation yet.
fn features(graph: &Graph, value: Value) -> Option<usize> {
    match graph[graph.read_once(value)?].op {
        Op::MatMul { activation: None } => Some(graph.rank(value) - 1),
        Op::Conv { activation: None, .. } => Some(1),
        _ => None,
    }
}

fn has_residual(graph: &Graph, product: Value) -> bool {
    graph[product].inputs.len() > 3
}

/// The product and the vector of `function(product, vector)`, where the vector has a constant for each feature.
fn with_vector(graph: &Graph, function: Binary, value: Value) -> Option<(Value, Value)> {
    graph.either(function, value, |product, vector| {
        if has_residual(graph, product) {
            return None;
        }
        let fits = graph[vector].is_constant && graph.lies_along(vector, product, features(graph, product)?);
        fits.then_some((product, vector))
    })
}

/// `conv(x, w, bias)·gain` is `conv(x, w·gain, bias·gain)`. With the next rule, this takes in a batch norm.
///
/// Halves would be rounded again, so they stay as they are.
pub fn gain(graph: &mut Graph, value: Value, evaluator: &Evaluator) -> Option<Result<Value>> {
    let (conv, gain) = with_vector(graph, Binary::Mul, value)?;
    let mut node = graph[conv].clone();
    let is_float_conv = matches!(node.op, Op::Conv { .. }) && node.element == Element::Float;
    if !is_float_conv || !node.inputs[1..].iter().all(|&input| graph[input].is_constant) {
        return None;
    }
    match stay_in_range(graph, node.inputs[1], gain, evaluator) {
        Ok(true) => {}
        Ok(false) => return None,
        Err(error) => return Some(Err(error)),
    }
    graph.extend_layer(conv);
    let scale = |input: &mut Value| {
        let gain = graph.along(gain, 0, graph.rank(*input))?;
        graph.binary(Binary::Mul, *input, gain).map(|scaled| *input = scaled)
    };
    Some(node.inputs[1..].iter_mut().try_for_each(scale).and_then(|()| graph.add(node.op, node.inputs)))
}

/// Whether weights times a gain neither overflow nor vanish. A sum of infinite terms is NaN where an infinite sum is not.
fn stay_in_range(graph: &Graph, weights: Value, gain: Value, evaluator: &Evaluator) -> Result<bool> {
    let weight = evaluator.magnitudes(graph, weights)?.greatest;
    let gain = evaluator.magnitudes(graph, gain)?;
    let vanishes = weight * gain.least < f32::MIN_POSITIVE;
    Ok(gain.are_all_finite && (weight * gain.greatest).is_finite() && !vanishes)
}

/// `product + bias`
pub fn bias(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let (product, bias) = with_vector(graph, Binary::Add, value)?;
    let node = graph[product].clone();
    // The sum of two half biases would be rounded, and could overflow.
    if node.element == Element::Half && node.inputs.len() > 2 {
        return None;
    }
    graph.extend_layer(product);
    let sum = graph.flatten(bias).and_then(|bias| match node.inputs.get(2) {
        Some(&earlier) => graph.binary(Binary::Add, earlier, bias),
        None => Ok(bias),
    });
    Some(sum.and_then(|bias| graph.add(node.op, [node.inputs[0], node.inputs[1], bias])))
}

/// `conv + other`, for a 2-D convolution.
pub fn residual(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let (conv, other) = graph.either(Binary::Add, value, |conv, other| {
        let is_open = features(graph, conv) == Some(1) && graph.rank(conv) == 4 && !has_residual(graph, conv);
        (is_open && graph[other].shape == graph[conv].shape).then_some((conv, other))
    })?;
    let mut node = graph[conv].clone();
    graph.extend_layer(conv);
    if node.inputs.len() == 2 {
        node.inputs.push(graph.literal(Literal::numbers(node.element, &node.shape[1..2], vec![0.0; node.shape[1]])));
    }
    node.inputs.push(other);
    Some(graph.add(node.op, node.inputs))
}

/// `relu(product)`, `relu6(product)` or `gelu(product)`
pub fn activation(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let (function, product) = graph.activated(value)?;
    features(graph, product)?;
    let mut node = graph[product].clone();
    if let Op::MatMul { activation } | Op::Conv { activation, .. } = &mut node.op {
        *activation = Some(function);
    }
    graph.extend_layer(product);
    Some(graph.add(node.op, node.inputs))
}
