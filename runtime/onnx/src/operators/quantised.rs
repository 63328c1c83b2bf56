//! Operators on 8-bit integers. Each product is spelled as its exact sums and then their scaling, which a pass fuses.

use super::{
    blocks::{self, Coding},
    call::Call,
    convolutions::conv_options,
    products::as_matrices,
};
use crate::{
    Element,
    file::FourBit,
    limits,
    shorthand::{ADD, DIV, MAX, MIN, MUL, SUB, Shorthand},
};
use serde_json::{Value as Json, json};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Error, Result, ensure};

/// A scale or a zero point as floats that broadcast to `x`. A vector lies along `axis`, and a missing one is zero.
pub fn parameter(graph: &mut Graph, given: Option<Value>, x: Value, axis: Result<usize>) -> Result<Value> {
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
    let own = graph.shape(given);
    let whole = graph.shape(x);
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

/// The axis and the size of the blocks of `QuantizeLinear` or `DequantizeLinear`, and their coding, if it has any.
fn blocked(graph: &Graph, call: &Call) -> Result<Option<(usize, usize, Coding)>> {
    let [x, scales] = call.first()?;
    let block_size = limits::size(call.int("block_size", 0)?)?;
    if block_size == 0 || graph.rank(scales) <= 1 && graph.elements(scales) == 1 {
        ensure!(graph.rank(scales) <= 1, "scales of shape {:?} need a `block_size`", graph.shape(scales));
        return Ok(None);
    }
    let axis = call.axis(graph, x, 1)?;
    let coding = Coding { scales, zeros: call.optional(2) };
    coding.check(graph, x, axis, block_size)?;
    Ok(Some((axis, block_size, coding)))
}

/// The scale and the zero point of `QuantizeLinear` or `DequantizeLinear`.
fn coding(graph: &mut Graph, call: &Call) -> Result<[Value; 2]> {
    let [x, scale] = call.first()?;
    let mut given = [Some(scale), call.optional(2)];
    if let Some((axis, block_size, _)) = blocked(graph, call)? {
        for numbers in given.iter_mut().flatten() {
            *numbers = blocks::for_each_element(graph, *numbers, x, axis, block_size)?;
        }
        // They have the rank of x, so a vector of them lies along its only axis.
        return Ok([parameter(graph, given[0], x, Ok(0))?, parameter(graph, given[1], x, Ok(0))?]);
    }
    Ok([parameter(graph, given[0], x, call.axis(graph, x, 1))?, parameter(graph, given[1], x, call.axis(graph, x, 1))?])
}

/// The type that an attribute names, or else `default`.
fn element_attribute(call: &Call, attribute: &str, default: Element) -> Result<Element> {
    match call.int(attribute, 0)? {
        0 => Ok(default),
        number => Element::from_onnx(number).map_err(|name| Error::new(format_args!("`{attribute}` cannot be {name}"))),
    }
}

pub fn quantise(graph: &mut Graph, x: Value, [scale, zero]: [Value; 2], element: Element) -> Result<Value> {
    ensure!(element.is_byte(), "it gives int8 or uint8, not {element}");
    let floats = graph.convert(x, Element::Float)?;
    graph.add("popops.quantise", &[floats, scale, zero], json!({ "dtype": element.dtype() }))
}

/// A result of 4 bits is held in a byte.
pub fn quantize_linear(graph: &mut Graph, call: &Call) -> Result<Value> {
    let zero = call.optional(2);
    let (element, is_four_bit) = match call.int("output_dtype", 0)? {
        number if number == i64::from(FourBit::UNSIGNED) => (Element::Uint8, true),
        number if number == i64::from(FourBit::SIGNED) => (Element::Int8, true),
        _ => {
            let of_zero = zero.map_or(Element::Uint8, |zero| graph.element(zero));
            (
                element_attribute(call, "output_dtype", of_zero)?,
                zero.is_some_and(|zero| blocks::is_four_bit(graph, zero)),
            )
        }
    };
    let bytes = quantise_to_bytes(graph, call, element)?;
    if !is_four_bit {
        return Ok(bytes);
    }
    let least = if element == Element::Int8 { -8.0 } else { 0.0 };
    let raised = graph.with_number(MAX, bytes, least)?;
    graph.with_number(MIN, raised, least + 15.0)
}

fn quantise_to_bytes(graph: &mut Graph, call: &Call, element: Element) -> Result<Value> {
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
    let [x, scale] = call.first()?;
    let element = element_attribute(call, "output_dtype", graph.element(scale))?;
    if let Some((axis, block_size, coding)) = blocked(graph, call)?
        && element == graph.element(scale)
        && let Some(real) = blocks::dequantise(graph, x, axis, block_size, coding)?
    {
        return Ok(real);
    }
    let [scale, zero] = coding(graph, call)?;
    let real = if graph.element(x).is_byte() {
        graph.apply("popops.dequantise", &[x, scale, zero])?
    } else {
        ensure!(graph.element(x) == Element::Int32, "it takes int8, uint8 or int32, not {}", graph.element(x));
        let floats = graph.convert(x, Element::Float)?;
        let centred = if graph.number(zero) == Some(0.0) { floats } else { graph.compute(SUB, [floats, zero])? };
        graph.compute(MUL, [centred, scale])?
    };
    graph.convert(real, element)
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
pub fn integer_sums(
    graph: &mut Graph,
    factors: [Value; 2],
    zeros: [Option<Value>; 2],
    axes: [usize; 2],
    conv: Option<Json>,
) -> Result<Value> {
    let [mut a, mut b] = factors;
    let elements = factors.map(|factor| graph.element(factor));
    ensure!(
        elements.iter().all(|element| element.is_byte()),
        "it takes int8 or uint8, not {} and {}",
        elements[0],
        elements[1]
    );
    let mut a_zero = parameter(graph, zeros[0], a, Ok(axes[0]))?;
    let b_zero = parameter(graph, zeros[1], b, Ok(axes[1]))?;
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
pub fn outer_axes(graph: &Graph, [a, b]: [Value; 2]) -> Result<[usize; 2]> {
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

/// What `sums` stand for, with a bias in the same steps. `axes` are those along which the two factors' scales may vary.
pub fn scaled(
    graph: &mut Graph,
    sums: Value,
    scales: [Value; 2],
    bias: Option<Value>,
    axes: [usize; 2],
) -> Result<Value> {
    let mut along = |side: usize| parameter(graph, Some(scales[side]), sums, Ok(axes[side]));
    let scales = [along(0)?, along(1)?];
    let floats = graph.convert(sums, Element::Float)?;
    let step = graph.compute(MUL, scales)?;
    let real = graph.compute(MUL, [floats, step])?;
    if bias.is_none() {
        return Ok(real);
    }
    let steps = parameter(graph, bias, sums, Ok(axes[1]))?;
    let bias = graph.compute(MUL, [steps, step])?;
    graph.compute(ADD, [real, bias])
}

/// The end of a `QLinear` operator.
fn requantise(graph: &mut Graph, call: &Call, sums: Value, axes: [usize; 2]) -> Result<Value> {
    let [_, a_scale, _, _, b_scale, _, scale, zero] = call.first()?;
    let real = scaled(graph, sums, [a_scale, b_scale], call.optional(8), axes)?;
    let mut along = |given| parameter(graph, Some(given), sums, Ok(axes[0]));
    let coding = [along(scale)?, along(zero)?];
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
