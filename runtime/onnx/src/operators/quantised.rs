//! Operators on 8-bit integers. Each product is spelled as its exact sums and then their scaling, which a pass fuses.

use super::{call::Call, convolutions::conv_options, products::as_matrices};
use crate::{
    Element,
    shorthand::{ADD, DIV, MUL, SUB, Shorthand},
};
use serde_json::{Value as Json, json};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Error, Result, ensure};

/// A scale or a zero point as floats that broadcast to `x`. A vector lies along `axis`, and a missing one is zero.
fn parameter(graph: &mut Graph, given: Option<Value>, x: Value, axis: Result<usize>) -> Result<Value> {
    let Some(given) = given else { return graph.numbers(Element::Float, &[], [0.0]) };
    if let Some(uniform) = graph.spread(given).filter(|spread| spread.min == spread.max) {
        return graph.numbers(Element::Float, &[], [uniform.min]);
    }
    let chosen = graph.argument("popops.cast", given).filter(|&floats| is_chosen(graph, floats));
    let floats = chosen.map_or_else(|| graph.convert(given, Element::Float), Ok)?;
    let shaped = match graph.rank(floats) {
        0 | 1 if graph.elements(floats) == 1 => graph.reshape(floats, &[])?,
        1 => graph.along(floats, axis?, graph.rank(x))?,
        _ => floats,
    };
    let [own, whole] = [graph.shape(given), graph.shape(x)];
    let fits = graph.fact(shaped).may_stretch_to(&whole);
    ensure!(fits, "a scale or a zero point of shape {own:?} does not fit shape {whole:?}");
    Ok(shaped)
}

/// Whether it is the scale or the zero point that [`dynamic_quantize_linear`] chose.
fn is_chosen(graph: &Graph, value: Value) -> bool {
    match graph.op(value) {
        "popops.reshape" | "popops.slice" => is_chosen(graph, graph.inputs(value)[0]),
        op => op == "popops.choose_coding",
    }
}

/// The scale and the zero point of `QuantizeLinear` or `DequantizeLinear`.
fn coding(graph: &mut Graph, call: &Call) -> Result<[Value; 2]> {
    let [x, scale] = call.first()?;
    ensure!(
        call.int("block_size", 0)? == 0 && graph.rank(scale) <= 1,
        "it takes one scale, or a vector, but no blocks"
    );
    Ok([
        parameter(graph, Some(scale), x, call.axis(graph, x, 1))?,
        parameter(graph, call.optional(2), x, call.axis(graph, x, 1))?,
    ])
}

/// The type that an attribute names, or else `default`.
fn element_attribute(call: &Call, attribute: &str, default: Element) -> Result<Element> {
    match call.int(attribute, 0)? {
        0 => Ok(default),
        number => Element::from_onnx(number).map_err(|name| Error::new(format_args!("`{attribute}` cannot be {name}"))),
    }
}

fn quantise(graph: &mut Graph, x: Value, [scale, zero]: [Value; 2], element: Element) -> Result<Value> {
    ensure!(element.is_byte(), "it gives int8 or uint8, not {element}");
    let floats = graph.convert(x, Element::Float)?;
    graph.add("popops.quantise", &[floats, scale, zero], json!({ "dtype": element.dtype() }))
}

pub fn quantize_linear(graph: &mut Graph, call: &Call) -> Result<Value> {
    let element =
        element_attribute(call, "output_dtype", call.optional(2).map_or(Element::Uint8, |zero| graph.element(zero)))?;
    let [scale, zero] = coding(graph, call)?;
    let x = call.input(0)?;
    if element_attribute(call, "precision", graph.element(call.input(1)?))? != Element::Half {
        return quantise(graph, x, [scale, zero], element);
    }
    // The quotient is rounded to half before it is rounded to a whole number.
    let halves = [graph.convert(x, Element::Half)?, graph.convert(scale, Element::Half)?];
    let steps = graph.compute(DIV, halves)?;
    let one = graph.like(scale, 1.0)?;
    quantise(graph, steps, [one, zero], element)
}

pub fn dequantize_linear(graph: &mut Graph, call: &Call) -> Result<Value> {
    let (x, [scale, zero]) = (call.input(0)?, coding(graph, call)?);
    let real = if graph.element(x).is_byte() {
        graph.apply("popops.dequantise", &[x, scale, zero])?
    } else {
        ensure!(graph.element(x) == Element::Int32, "it takes int8, uint8 or int32, not {}", graph.element(x));
        let floats = graph.convert(x, Element::Float)?;
        let centred = if graph.number(zero) == Some(0.0) { floats } else { graph.compute(SUB, [floats, zero])? };
        graph.compute(MUL, [centred, scale])?
    };
    graph.convert(real, element_attribute(call, "output_dtype", graph.element(call.input(1)?))?)
}

pub fn dynamic_quantize_linear(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    ensure!(graph.element(x) == Element::Float, "it takes float, not {}", graph.element(x));
    let both = graph.apply("popops.choose_coding", &[x])?;
    let mut number = |place| graph.narrow(both, 0, place, 1).and_then(|one| graph.reshape(one, &[]));
    let coding @ [scale, zero] = [number(0)?, number(1)?];
    Ok(vec![quantise(graph, x, coding, Element::Uint8)?, scale, graph.convert(zero, Element::Uint8)?])
}

/// The sums of products of two factors, each less its zero point. A vector of those lies along the factor's axis.
fn integer_sums(
    graph: &mut Graph,
    factors: [Value; 2],
    zeros: [Option<Value>; 2],
    axes: [usize; 2],
    conv: Option<Json>,
) -> Result<Value> {
    let ([mut a, mut b], elements) = (factors, factors.map(|factor| graph.element(factor)));
    ensure!(
        elements.iter().all(|element| element.is_byte()),
        "it takes int8 or uint8, not {} and {}",
        elements[0],
        elements[1]
    );
    let (mut a_zero, b_zero) =
        (parameter(graph, zeros[0], a, Ok(axes[0]))?, parameter(graph, zeros[1], b, Ok(axes[1]))?);
    // The op takes just one zero point for each factor.
    if graph.elements(a_zero) != 1 {
        a = centred(graph, a, a_zero)?;
        a_zero = graph.like(a_zero, 0.0)?;
    }
    let weight_zero = graph.number(b_zero).map(|zero| zero as i16);
    if weight_zero.is_none() {
        b = centred(graph, b, b_zero)?;
    }
    let Some(mut options) = conv else {
        return graph.add("poplin.quantised_matmul", &[a, b, a_zero], json!({ "weight_zero": weight_zero }));
    };
    options["weight_zero"] = json!(weight_zero);
    graph.convolve_as_images("poplin.quantised_conv2d", &[a, b, a_zero], options)
}

/// Bytes less their zero points, as int32.
fn centred(graph: &mut Graph, bytes: Value, zero: Value) -> Result<Value> {
    let ints = [graph.convert(bytes, Element::Int32)?, graph.convert(zero, Element::Int32)?];
    graph.compute(SUB, ints)
}

/// The axes along which a vector of scales or zero points lies: the rows of a, and the columns of b.
fn outer_axes(graph: &Graph, [a, b]: [Value; 2]) -> Result<[usize; 2]> {
    ensure!(graph.rank(a) >= 2 && graph.rank(b) >= 2, "a scalar cannot be multiplied");
    Ok([graph.rank(a) - 2, graph.rank(b) - 1])
}

pub fn mat_mul_integer(graph: &mut Graph, call: &Call) -> Result<Value> {
    as_matrices(graph, call.first()?, |graph, factors| {
        integer_sums(graph, factors, [call.optional(2), call.optional(3)], outer_axes(graph, factors)?, None)
    })
}

pub fn conv_integer(graph: &mut Graph, call: &Call) -> Result<Value> {
    let factors = call.first()?;
    let options = conv_options(graph, call, factors)?;
    integer_sums(graph, factors, [call.optional(2), call.optional(3)], [1, 0], Some(options))
}

/// The end of a `QLinear` operator. `axes` are those of `sums` along which the two factors' scales may vary.
fn requantise(graph: &mut Graph, call: &Call, sums: Value, axes: [usize; 2]) -> Result<Value> {
    let [_, a_scale, _, _, b_scale, _, scale, zero] = call.first()?;
    let mut along = |given, axis| parameter(graph, Some(given), sums, Ok(axis));
    let (scales, coding) =
        ([along(a_scale, axes[0])?, along(b_scale, axes[1])?], [along(scale, axes[0])?, along(zero, axes[0])?]);
    let (floats, step) = (graph.convert(sums, Element::Float)?, graph.compute(MUL, [scales[0], scales[1]])?);
    let mut real = graph.compute(MUL, [floats, step])?;
    if let Some(bias) = call.optional(8) {
        let steps = parameter(graph, Some(bias), sums, Ok(axes[1]))?;
        let bias = graph.compute(MUL, [steps, step])?;
        real = graph.compute(ADD, [real, bias])?;
    }
    quantise(graph, real, coding, graph.element(zero))
}

pub fn q_linear_mat_mul(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [a, _, a_zero, b, _, b_zero] = call.first()?;
    as_matrices(graph, [a, b], |graph, factors| {
        let sums = integer_sums(graph, factors, [Some(a_zero), Some(b_zero)], outer_axes(graph, factors)?, None)?;
        requantise(graph, call, sums, outer_axes(graph, [sums; 2])?)
    })
}

pub fn q_linear_conv(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, x_scale, x_zero, w, _, w_zero] = call.first()?;
    ensure!(graph.elements(x_scale) == 1, "the images take one scale, not {}", graph.elements(x_scale));
    let options = conv_options(graph, call, [x, w])?;
    let sums = integer_sums(graph, [x, w], [Some(x_zero), Some(w_zero)], [1, 0], Some(options))?;
    requantise(graph, call, sums, [1, 1])
}
