//! Operators that work on each element, and need more than one op.

use super::{call::Call, integers};
use crate::{
    Element,
    shorthand::{ADD, DIV, MAX, MIN, MUL, SELECT, SUB, Shorthand},
};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Error, Result, ensure};

pub fn cast(graph: &mut Graph, call: &Call) -> Result<Value> {
    cast_to(graph, call.input(0)?, Element::from_onnx(call.required_int("to")?).map_err(Error::new)?)
}

pub fn cast_like(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, like] = call.first()?;
    cast_to(graph, x, graph.element(like))
}

fn cast_to(graph: &mut Graph, mut x: Value, element: Element) -> Result<Value> {
    if graph.element(x).is_float() && matches!(element, Element::Int32 | Element::Int64) {
        x = with_only_finite_numbers(graph, x, element)?;
    }
    graph.convert(x, element)
}

/// ONNX leaves the integer of an infinity or a NaN open, and models compute such integers only to discard them: T5 takes
/// the logarithm of a distance of zero. They become the least `integer`. A finite number that does not fit is an error.
fn with_only_finite_numbers(graph: &mut Graph, x: Value, integer: Element) -> Result<Value> {
    let x = graph.convert(x, Element::Float)?;
    let size = graph.compute("popops.abs", [x])?;
    let is_finite = graph.with_number("popops.less_equal", size, f32::MAX.into())?;
    let least = graph.like(x, if integer == Element::Int64 { i64::MIN as f64 } else { i32::MIN.into() })?;
    graph.compute(SELECT, [is_finite, x, least])
}

pub fn clip(graph: &mut Graph, call: &Call) -> Result<Value> {
    let mut x = call.input(0)?;
    let mut bounds = [call.optional(1), call.optional(2)];
    for (bound, name) in bounds.iter_mut().zip(["min", "max"]).filter(|(_, name)| call.get(name).is_some()) {
        *bound = Some(graph.like(x, call.float(name, 0.0)?)?);
    }
    let [min, max] = bounds.map(|bound| graph.number(bound?).filter(|number| number.is_finite()));
    let are_options = [min.is_some(), max.is_some()] == bounds.map(|bound| bound.is_some());
    let make_a_range = min.zip(max).map_or(min.or(max).is_some(), |(min, max)| min <= max);
    if graph.element(x).is_float() && are_options && make_a_range {
        return graph.add("popops.clip", &[x], json!({ "min": min, "max": max }));
    }
    for (op, bound) in [MAX, MIN].into_iter().zip(bounds) {
        if let Some(bound) = bound {
            let bound = graph.reshape(bound, &[])?;
            x = extreme(graph, op, x, bound)?;
        }
    }
    Ok(x)
}

/// Exporters write the extremes of int64 for no bound.
fn extreme(graph: &mut Graph, op: &str, x: Value, bound: Value) -> Result<Value> {
    let no_bound = if op == MIN { i64::MAX } else { i64::MIN };
    let is_unbounded = graph.rank(bound) == 0 && graph.known_sizes(bound) == Some(vec![no_bound.into()]);
    if is_unbounded { Ok(x) } else { graph.compute(op, [x, bound]) }
}

/// The least or the greatest of any number of inputs.
pub fn of_all(graph: &mut Graph, call: &Call, op: &str) -> Result<Value> {
    let inputs = call.all()?;
    inputs[1..].iter().try_fold(inputs[0], |so_far, &next| extreme(graph, op, so_far, next))
}

pub fn sum(graph: &mut Graph, call: &Call, is_mean: bool) -> Result<Value> {
    let terms = call.all()?;
    graph.rounded_once(terms[0], |graph, mut sum| {
        for &term in &terms[1..] {
            let term = graph.unrounded(term)?;
            sum = graph.compute(ADD, [sum, term])?;
        }
        if is_mean { graph.with_number(DIV, sum, terms.len() as f64) } else { Ok(sum) }
    })
}

pub fn xor(graph: &mut Graph, call: &Call) -> Result<Value> {
    let are_equal = graph.compute("popops.equal", call.first::<2>()?)?;
    graph.compute("popops.not", [are_equal])
}

pub fn is_inf(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let (tested, infinity) = match [call.flag("detect_negative", true)?, call.flag("detect_positive", true)?] {
        [true, true] => (graph.compute("popops.abs", [x])?, f64::INFINITY),
        [false, true] => (x, f64::INFINITY),
        [true, false] => (x, f64::NEG_INFINITY),
        [false, false] => return graph.repeated(Element::Bool, &graph.shape(x), 0.0),
    };
    graph.with_number("popops.equal", tested, infinity)
}

/// Outside training, it drops nothing.
pub fn dropout(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let is_training = call.fixed_numbers(graph, 2)?.is_some_and(|mode| mode != [0.0]);
    ensure!(!is_training || call.fixed_numbers(graph, 1)? == Some(vec![0.0]), "training mode is not supported");
    let mask = if call.opset() < 10 { graph.element(x) } else { Element::Bool };
    Ok(vec![x, graph.repeated(mask, &graph.shape(x), 1.0)?])
}

pub fn gelu(graph: &mut Graph, call: &Call) -> Result<Value> {
    graph.compute(
        call.choice("approximate", &[("none", "popops.gelu"), ("tanh", "popops.gelu_tanh")])?,
        call.first::<1>()?,
    )
}

/// The exponent may have another type than the base, and the result has the base's.
pub fn pow(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [base, exponent] = call.first()?;
    match [base, exponent].map(|operand| graph.element(operand).is_float()) {
        [false, _] => integers::power(graph, base, exponent),
        [true, false] => whole_power(graph, base, exponent),
        [true, true] => float_power(graph, base, exponent),
    }
}

/// Whether an exponent is one number that every type holds.
pub fn is_small_whole(graph: &Graph, exponent: Value) -> bool {
    graph.number(exponent).is_some_and(|number| number.fract() == 0.0 && (0.0..64.0).contains(&number))
}

fn float_power(graph: &mut Graph, base: Value, exponent: Value) -> Result<Value> {
    let element = graph.element(base);
    let keeps_type = graph.element(exponent) == element || is_small_whole(graph, exponent);
    let working = if keeps_type { element } else { Element::Float };
    let operands = [graph.convert(base, working)?, graph.convert(exponent, working)?];
    let power = graph.compute("popops.pow", operands)?;
    graph.convert(power, element)
}

/// A float would round a large exponent to an even one, and lose the power's sign. So its low bits are applied apart.
fn whole_power(graph: &mut Graph, base: Value, exponent: Value) -> Result<Value> {
    const EXACT: u32 = 1 << f32::MANTISSA_DIGITS;
    let are_small = graph.spread(exponent).is_some_and(|spread| spread.greatest_magnitude < EXACT.into());
    if are_small || !matches!(graph.element(exponent), Element::Int32 | Element::Int64) {
        return float_power(graph, base, exponent);
    }
    let exact = graph.like(exponent, EXACT.into())?;
    let low = graph.remainder(exponent, exact)?;
    let high = graph.compute(SUB, [exponent, low])?;
    let floats = graph.convert(base, Element::Float)?;
    let factors = [float_power(graph, floats, low)?, float_power(graph, floats, high)?];
    let power = graph.compute(MUL, factors)?;
    graph.convert(power, graph.element(base))
}
