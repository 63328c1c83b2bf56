//! Operators on 8-bit integers. Each product is spelled as its exact sums and then their scaling, which a pass fuses.

use super::{call::Call, products::as_matrices, windows::conv_geometry};
use crate::{
    Element,
    graph::{Binary, Graph, Literal, Op, Quantised, Slide, Value, stretches},
};
use tilerun_model::{Error, Result, ensure};

/// A scale or a zero point as floats that broadcast to `x`. A vector lies along `axis`, and a missing one is zero.
fn parameter(graph: &mut Graph, given: Option<Value>, x: Value, axis: Result<usize>) -> Result<Value> {
    let Some(given) = given.filter(|&given| graph.uniform(given).is_none()) else {
        let number = given.and_then(|given| graph.uniform(given)).unwrap_or(0.0);
        return Ok(graph.literal(Literal::numbers(Element::Float, &[], [number])));
    };
    let floats = match (&graph[given].op, &graph[given].inputs[..]) {
        (Op::Cast(_), &[chosen]) if is_chosen(graph, chosen) => chosen,
        _ => graph.cast(given, Element::Float)?,
    };
    let shaped = match graph[floats].shape[..] {
        [] | [1] => graph.reshape(floats, &[])?,
        [_] => graph.along(floats, axis?, graph.rank(x))?,
        _ => floats,
    };
    let (own, whole) = (&graph[given].shape, &graph[x].shape);
    ensure!(
        stretches(&graph[shaped].shape, whole),
        "a scale or a zero point of shape {own:?} does not fit shape {whole:?}"
    );
    Ok(shaped)
}

/// Whether it is the scale or the zero point that [`dynamic_quantize_linear`] chose.
fn is_chosen(graph: &Graph, value: Value) -> bool {
    match graph[value].op {
        Op::Reshape(_) | Op::Slice(_) => is_chosen(graph, graph[value].inputs[0]),
        ref op => *op == Op::ChooseCoding,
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
    let floats = graph.cast(x, Element::Float)?;
    graph.add(Op::Quantise(element), [floats, scale, zero])
}

pub fn quantize_linear(graph: &mut Graph, call: &Call) -> Result<Value> {
    let element =
        element_attribute(call, "output_dtype", call.optional(2).map_or(Element::Uint8, |zero| graph[zero].element))?;
    let [scale, zero] = coding(graph, call)?;
    let x = call.input(0)?;
    if element_attribute(call, "precision", graph[call.input(1)?].element)? != Element::Half {
        return quantise(graph, x, [scale, zero], element);
    }
    // The quotient is rounded to half before it is rounded to a whole number.
    let halves = [graph.cast(x, Element::Half)?, graph.cast(scale, Element::Half)?];
    let steps = graph.add(Op::Binary(Binary::Div), halves)?;
    let one = graph.number(scale, 1.0);
    quantise(graph, steps, [one, zero], element)
}

pub fn dequantize_linear(graph: &mut Graph, call: &Call) -> Result<Value> {
    let (x, [scale, zero]) = (call.input(0)?, coding(graph, call)?);
    let real = if graph[x].element.is_byte() {
        graph.add(Op::Dequantise, [x, scale, zero])?
    } else {
        ensure!(graph[x].element == Element::Int32, "it takes int8, uint8 or int32, not {}", graph[x].element);
        let floats = graph.cast(x, Element::Float)?;
        let centred = if graph.scalar(zero) == Some(0.0) { floats } else { graph.binary(Binary::Sub, floats, zero)? };
        graph.binary(Binary::Mul, centred, scale)?
    };
    graph.cast(real, element_attribute(call, "output_dtype", graph[call.input(1)?].element)?)
}

pub fn dynamic_quantize_linear(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    ensure!(graph[x].element == Element::Float, "it takes float, not {}", graph[x].element);
    let both = graph.add(Op::ChooseCoding, [x])?;
    let mut number = |place| graph.narrow(both, 0, place, 1).and_then(|one| graph.reshape(one, &[]));
    let coding @ [scale, zero] = [number(0)?, number(1)?];
    Ok(vec![quantise(graph, x, coding, Element::Uint8)?, scale, graph.cast(zero, Element::Uint8)?])
}

/// The sums of products of two factors, each less its zero point. A vector of those lies along the factor's axis.
fn integer_sums(
    graph: &mut Graph,
    factors: [Value; 2],
    zeros: [Option<Value>; 2],
    axes: [usize; 2],
    conv: Option<(Vec<Slide>, usize)>,
) -> Result<Value> {
    let ([mut a, mut b], elements) = (factors, factors.map(|factor| graph[factor].element));
    ensure!(
        elements.iter().all(|element| element.is_byte()),
        "it takes int8 or uint8, not {} and {}",
        elements[0],
        elements[1]
    );
    let (mut a_zero, b_zero) =
        (parameter(graph, zeros[0], a, Ok(axes[0]))?, parameter(graph, zeros[1], b, Ok(axes[1]))?);
    if graph[a_zero].len() > 1 {
        (a, a_zero) = (graph.centred(a, a_zero)?, graph.number(a_zero, 0.0));
    }
    let weight_zero;
    (b, weight_zero) = graph.with_weight_zero(b, b_zero)?;
    graph.quantised(Quantised { conv, weight_zero, activation: None, result: Element::Int32 }, vec![a, b, a_zero])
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
    let geometry = conv_geometry(graph, call, factors)?;
    integer_sums(graph, factors, [call.optional(2), call.optional(3)], [1, 0], Some(geometry))
}

/// The end of a `QLinear` operator. `axes` are those of `sums` along which the two factors' scales may vary.
fn requantise(graph: &mut Graph, call: &Call, sums: Value, axes: [usize; 2]) -> Result<Value> {
    let [_, a_scale, _, _, b_scale, _, scale, zero] = call.first()?;
    let mut along = |given, axis| parameter(graph, Some(given), sums, Ok(axis));
    let (scales, coding) =
        ([along(a_scale, axes[0])?, along(b_scale, axes[1])?], [along(scale, axes[0])?, along(zero, axes[0])?]);
    let (floats, step) = (graph.cast(sums, Element::Float)?, graph.binary(Binary::Mul, scales[0], scales[1])?);
    let mut real = graph.binary(Binary::Mul, floats, step)?;
    if let Some(bias) = call.optional(8) {
        let steps = parameter(graph, Some(bias), sums, Ok(axes[1]))?;
        let bias = graph.binary(Binary::Mul, steps, step)?;
        real = graph.binary(Binary::Add, real, bias)?;
    }
    quantise(graph, real, coding, graph[zero].element)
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
    ensure!(graph[x_scale].len() == 1, "the images take one scale, not {}", graph[x_scale].len());
    let geometry = conv_geometry(graph, call, [x, w])?;
    let sums = integer_sums(graph, [x, w], [Some(x_zero), Some(w_zero)], [1, 0], Some(geometry))?;
    requantise(graph, call, sums, [1, 1])
}
