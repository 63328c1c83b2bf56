//! What products and convolutions can do to their results as they store them.

use super::{ACTIVATIONS, ADD, CONV1D, CONV2D, MATMUL, MUL, has_activation, with_activation};
use tilerun_sdk::{DType, OpGraph, Pass, Result, Rule, Value, json};

/// They serve the convolutions too. One op has them all, since their order matters.
pub const RULES: &[Rule] = &[
    Rule::new(Pass::Epilogues, &[MUL], gain),
    Rule::new(Pass::Epilogues, &[ADD], bias),
    Rule::new(Pass::Epilogues, &[ADD], residual),
    Rule::new(Pass::Epilogues, ACTIVATIONS, activation),
];

/// The axis of features, if `value` is a product or a convolution that is read once and has no activation yet.
fn features(graph: &dyn OpGraph, value: Value) -> Option<usize> {
    let axis = match graph.op(graph.read_once(value)?) {
        MATMUL => graph.rank(value) - 1,
        CONV1D | CONV2D => 1,
        _ => return None,
    };
    (!has_activation(graph, value)).then_some(axis)
}

fn has_residual(graph: &dyn OpGraph, product: Value) -> bool {
    graph.inputs(product).len() > 3
}

/// The product and the vector of `op(product, vector)`, where the vector has a constant for each feature.
fn with_vector(graph: &dyn OpGraph, op: &str, value: Value) -> Option<(Value, Value)> {
    graph.either(op, value, |product, vector| {
        let axis = features(graph, product)?;
        let fits =
            !has_residual(graph, product) && graph.is_constant(vector) && graph.lies_along(vector, product, axis);
        fits.then_some((product, vector))
    })
}

/// `conv(x, w, bias)·gain` is `conv(x, w·gain, bias·gain)`. With the next rule, this takes in a batch norm.
///
/// Halves would be rounded again, so they stay as they are.
fn gain(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let (conv, gain) = with_vector(graph, MUL, value)?;
    let mut inputs = graph.inputs(conv);
    let is_float_conv = graph.op(conv) != MATMUL && graph.dtype(conv) == DType::Float;
    let are_constant = inputs[1..].iter().all(|&input| graph.is_constant(input));
    if !is_float_conv || !are_constant || !stay_in_range(graph, inputs[1], gain)? {
        return None;
    }
    graph.name_after(conv);
    let scale = |input: &mut Value| {
        let gain = graph.along(gain, 0, graph.rank(*input))?;
        graph.apply(MUL, &[*input, gain]).map(|scaled| *input = scaled)
    };
    Some(inputs[1..].iter_mut().try_for_each(scale).and_then(|()| graph.add_like(conv, &inputs, json!({}))))
}

/// Whether weights times a gain neither overflow nor vanish. A sum of infinite terms is NaN where an infinite sum is not.
fn stay_in_range(graph: &dyn OpGraph, weights: Value, gain: Value) -> Option<bool> {
    let weight = graph.spread(weights)?.greatest_magnitude;
    let gain = graph.spread(gain)?;
    let vanishes = weight * gain.least_magnitude < f32::MIN_POSITIVE.into();
    let overflows = weight * gain.greatest_magnitude > f32::MAX.into();
    Some(gain.is_finite() && !overflows && !vanishes)
}

/// `product + bias`
fn bias(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let (product, bias) = with_vector(graph, ADD, value)?;
    let inputs = graph.inputs(product);
    // The sum of two half biases would be rounded, and could overflow.
    if graph.dtype(product) == DType::Half && inputs.len() > 2 {
        return None;
    }
    graph.name_after(product);
    let sum = graph.flatten(bias).and_then(|bias| match inputs.get(2) {
        Some(&earlier) => graph.apply(ADD, &[earlier, bias]),
        None => Ok(bias),
    });
    Some(sum.and_then(|bias| graph.add_like(product, &[inputs[0], inputs[1], bias], json!({}))))
}

/// `conv + other`, for a 2-D convolution.
fn residual(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let (conv, other) = graph.either(ADD, value, |conv, other| {
        let is_open = graph.op(conv) == CONV2D && features(graph, conv).is_some() && !has_residual(graph, conv);
        (is_open && graph.is_same_shape(&graph.shape(other), &graph.shape(conv))).then_some((conv, other))
    })?;
    let inputs = graph.inputs(conv);
    let filters = graph.shape(conv)[1].fixed().ok()?;
    graph.name_after(conv);
    let bias = inputs.get(2).map_or_else(|| graph.filled(graph.dtype(conv), &[filters], 0.0), |&bias| Ok(bias));
    Some(bias.and_then(|bias| graph.add_like(conv, &[inputs[0], inputs[1], bias, other], json!({}))))
}

/// `relu(product)`, `relu6(product)` or `gelu(product)`
fn activation(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let product = graph.inputs(value)[0];
    features(graph, product).map(|_| with_activation(graph, product, value))
}
