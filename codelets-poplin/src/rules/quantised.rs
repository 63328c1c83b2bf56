//! Gives each quantised layer, however it is spelled, one op that multiplies integers and scales their sums.

use super::{ACTIVATIONS, ADD, CONV1D, CONV2D, MATMUL, MUL, has_activation, with_activation};
use crate::ops::long_sums::MOST_TERMS;
use tilerun_sdk::{DType, OpGraph, Pass, Result, Rule, Size, Value, json};

pub const RULES: &[Rule] = &[
    Rule::new(Pass::Identities, &[CAST], long_sums_as_floats),
    Rule::new(Pass::Integers, &[MATMUL, CONV1D, CONV2D], between_conversions),
    Rule::new(Pass::Integers, &[MUL], scaled_sums),
    Rule::new(Pass::Epilogues, &[ADD], bias),
    Rule::new(Pass::Epilogues, ACTIVATIONS, activation),
    Rule::new(Pass::Epilogues, &[QUANTISE], requantise),
];

const QUANTISED_MATMUL: &str = "poplin.quantised_matmul";
const QUANTISED_CONV: &str = "poplin.quantised_conv2d";
const CAST: &str = "popops.cast";
const QUANTISE: &str = "popops.quantise";
const DEQUANTISE: &str = "popops.dequantise";
/// The inputs of a quantised layer up to its scales.
const SCALED_INPUTS: usize = 5;

/// The input, the scale and the zero point of a conversion by `op`.
fn conversion(graph: &dyn OpGraph, op: &str, value: Value) -> Option<[Value; 3]> {
    (graph.op(value) == op).then(|| graph.inputs(value))?.try_into().ok()
}

/// Likewise, if the last two are scalars.
fn per_tensor(graph: &dyn OpGraph, op: &str, value: Value) -> Option<[Value; 3]> {
    conversion(graph, op, value).filter(|&[_, scale, zero]| graph.rank(scale) == 0 && graph.rank(zero) == 0)
}

fn is_layer(graph: &dyn OpGraph, value: Value, result: DType) -> bool {
    matches!(graph.op(value), QUANTISED_MATMUL | QUANTISED_CONV) && graph.dtype(value) == result
}

/// Whether `value` is a quantised layer that is read once, and gives `result` with no activation yet.
fn is_open_layer(graph: &dyn OpGraph, value: Value, result: DType) -> bool {
    is_layer(graph, value, result) && graph.reads(value) == 1 && !has_activation(graph, value)
}

/// Whether `numbers` is one number, or has one for each entry of an axis of `x`.
fn suits_axis(graph: &dyn OpGraph, numbers: Value, x: Value, axis: usize) -> bool {
    graph.fact(numbers).elements() == 1 && graph.rank(numbers) <= graph.rank(x) || graph.lies_along(numbers, x, axis)
}

fn suits_features(graph: &dyn OpGraph, numbers: Value, layer: Value) -> bool {
    suits_axis(graph, numbers, layer, if graph.op(layer) == QUANTISED_CONV { 1 } else { graph.rank(layer) - 1 })
}

/// `layer` again, with more inputs.
fn extended(graph: &mut dyn OpGraph, layer: Value, more: &[Value]) -> Result<Value> {
    graph.add_like(layer, &[&graph.inputs(layer), more].concat(), json!({}))
}

/// Has a layer whose sums could overflow an int give them as floats, if that is what they are cast to.
fn long_sums_as_floats(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let sums = graph.inputs(value)[0];
    let layer = graph.argument("popops.reshape", sums).unwrap_or(sums);
    if !is_layer(graph, layer, DType::Int) || !graph.dtype(value).is_float() {
        return None;
    }
    let weights = graph.shape(graph.inputs(layer)[1]);
    let is_conv = graph.op(layer) == QUANTISED_CONV;
    let terms: Size = if is_conv { weights[1..].iter().product() } else { weights[weights.len() - 2].clone() };
    let mut as_floats = || {
        let scale = graph.filled(DType::Float, &[1], 1.0)?;
        let floats = extended(graph, layer, &[scale, scale])?;
        let floats = graph.reshape(floats, &graph.shape(value))?;
        graph.cast(floats, graph.dtype(value))
    };
    (*terms.bounds().end() > MOST_TERMS as i64).then(&mut as_floats)
}

/// `product(dequantise(x), dequantise(w))`, where w is a constant with at most a scale for each feature.
fn between_conversions(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let inputs = graph.inputs(value);
    let [x, x_scale, x_zero] = per_tensor(graph, DEQUANTISE, inputs[0])?;
    let (real, is_transposed) = graph.without_transpose(inputs[1]);
    let [mut w, w_scale, w_zero] = conversion(graph, DEQUANTISE, real)?;
    let is_conv = graph.op(value) != MATMUL;
    let feature_axis = if is_conv || is_transposed { 0 } else { graph.rank(w) - 1 };
    let mut options = graph.options(value);
    let is_plain = inputs.len() <= 3
        && ["flip_kernel", "partials", "available_memory"].iter().all(|name| options.get(name).is_none());
    if !is_plain || !graph.is_constant(w) || !suits_axis(graph, w_scale, w, feature_axis) {
        return None;
    }
    let build = || {
        // The op takes just one zero point for all its weights.
        match graph.number(w_zero) {
            Some(zero) => options["weight_zero"] = json!(zero as i16),
            None => {
                let ints = [graph.cast(w, DType::Int)?, graph.cast(w_zero, DType::Int)?];
                w = graph.apply("popops.sub", &ints)?;
            }
        }
        if is_transposed {
            w = graph.transpose(w)?;
        }
        let inputs = [&[x, w, x_zero, x_scale, graph.flatten(w_scale)?], &inputs[2..]].concat();
        if is_conv {
            graph.convolve_as_images(QUANTISED_CONV, &inputs, options)
        } else {
            graph.add(QUANTISED_MATMUL, &inputs, options)
        }
    };
    Some(build())
}

/// `float(sums)·scale`, where the scale is often that of the inputs times those of the weights.
fn scaled_sums(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let (sums, scale) = graph.either(MUL, value, |floats, scale| {
        let sums = graph.argument(CAST, graph.read_once(floats)?)?;
        let fits = graph.dtype(floats) == DType::Float && is_open_layer(graph, sums, DType::Int);
        (fits && suits_features(graph, scale, sums)).then_some((sums, scale))
    })?;
    graph.name_after(sums);
    let factors =
        graph.either(MUL, scale, |a, b| (graph.fact(a).elements() == 1 && graph.is_constant(b)).then_some([a, b]));
    let scales = factors.map_or_else(|| graph.scalar(scale, 1.0).map(|one| [one, scale]), Ok);
    Some(scales.and_then(|scales| with_scales(graph, sums, scales)))
}

/// A product that alone reads its bytes quantises them itself.
fn with_scales(graph: &mut dyn OpGraph, sums: Value, [x_scale, w_scale]: [Value; 2]) -> Result<Value> {
    let mut inputs = graph.inputs(sums);
    let x = inputs[0];
    let x_zero = inputs[2];
    let is_only_reader = graph.op(sums) == QUANTISED_MATMUL && graph.reads(x) == 1 && graph.dtype(x) == DType::Uint8;
    if is_only_reader
        && let Some([floats, scale, zero]) = per_tensor(graph, QUANTISE, x)
        && [scale, zero] == [x_scale, x_zero]
    {
        inputs[0] = floats;
    }
    inputs.extend([x_scale, graph.flatten(w_scale)?]);
    graph.add_like(sums, &inputs, json!({}))
}

/// `layer + bias`
fn bias(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let (layer, bias) = graph.either(ADD, value, |layer, bias| {
        let has_room = is_open_layer(graph, layer, DType::Float) && graph.inputs(layer).len() == SCALED_INPUTS;
        (has_room && suits_features(graph, bias, layer)).then_some((layer, bias))
    })?;
    graph.name_after(layer);
    Some(graph.flatten(bias).and_then(|bias| extended(graph, layer, &[bias])))
}

/// `relu(layer)`, `relu6(layer)` or `gelu(layer)`
fn activation(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let layer = graph.inputs(value)[0];
    is_open_layer(graph, layer, DType::Float).then(|| with_activation(graph, layer, value))
}

/// `quantise(layer)`
fn requantise(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let [layer, scale, zero] = per_tensor(graph, QUANTISE, value)?;
    if !is_layer(graph, graph.read_once(layer)?, DType::Float) {
        return None;
    }
    graph.name_after(layer);
    let inputs = graph.inputs(layer);
    let bias = inputs.get(SCALED_INPUTS).map_or_else(|| graph.scalar(layer, 0.0), |&bias| Ok(bias));
    let inputs = bias.map(|bias| [&inputs[..SCALED_INPUTS], &[bias, scale, zero]].concat());
    Some(inputs.and_then(|inputs| graph.add_like(layer, &inputs, json!({ "dtype": graph.dtype(value) }))))
}
