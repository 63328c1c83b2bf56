//! Operators that work on each element, and need more than one op or an attribute.

use super::call::Call;
use crate::{
    Element,
    graph::{Binary, Graph, Op, Real, Unary, Value},
};
use tilerun_model::{Error, Result};

pub fn cast(graph: &mut Graph, call: &Call) -> Result<Value> {
    let element = Element::from_onnx(call.required_int("to")?).map_err(Error::new)?;
    let mut x = call.input(0)?;
    if graph[x].element.is_float() && matches!(element, Element::Int32 | Element::Int64) {
        x = with_only_finite_numbers(graph, x, element)?;
    }
    graph.cast(x, element)
}

/// ONNX leaves the integer of an infinity or a NaN open, and models compute such integers only to discard them: T5 takes
/// the logarithm of a distance of zero. They become the least `integer`. A finite number that does not fit is an error.
fn with_only_finite_numbers(graph: &mut Graph, x: Value, integer: Element) -> Result<Value> {
    let x = graph.cast(x, Element::Float)?;
    let size = graph.unary(Unary::Abs, x)?;
    let is_finite = graph.with_number(Binary::LessEqual, size, f32::MAX.into())?;
    let least = graph.number(x, if integer == Element::Int64 { i64::MIN as f64 } else { i32::MIN.into() });
    graph.add(Op::Select, [is_finite, x, least])
}

pub fn clip(graph: &mut Graph, call: &Call) -> Result<Value> {
    let (mut x, bounds) = (call.input(0)?, [call.optional(1), call.optional(2)]);
    let [min, max] = bounds.map(|bound| bound.and_then(|bound| graph.scalar(bound)).and_then(Real::new));
    let are_options = [min.is_some(), max.is_some()] == bounds.map(|bound| bound.is_some());
    let make_a_range = match (min, max) {
        (Some(min), Some(max)) => min.get() <= max.get(),
        _ => min.or(max).is_some(),
    };
    if graph[x].element.is_float() && are_options && make_a_range {
        return graph.add(Op::Clip { min, max }, [x]);
    }
    for (function, bound) in [Binary::Max, Binary::Min].into_iter().zip(bounds) {
        if let Some(bound) = bound {
            let bound = graph.reshape(bound, &[])?;
            x = graph.binary(function, x, bound)?;
        }
    }
    Ok(x)
}

pub fn gelu(graph: &mut Graph, call: &Call) -> Result<Value> {
    graph.unary(call.choice("approximate", &[("none", Unary::Gelu), ("tanh", Unary::GeluTanh)])?, call.input(0)?)
}

pub fn hard_sigmoid(graph: &mut Graph, call: &Call) -> Result<Value> {
    graph.add(Op::HardSigmoid { alpha: call.real("alpha", 0.2)?, beta: call.real("beta", 0.5)? }, call.first::<1>()?)
}

pub fn leaky_relu(graph: &mut Graph, call: &Call) -> Result<Value> {
    graph.add(Op::LeakyRelu { alpha: call.real("alpha", 0.01)? }, call.first::<1>()?)
}

pub fn modulo(graph: &mut Graph, call: &Call) -> Result<Value> {
    graph.add(Op::Binary(if call.flag("fmod", false)? { Binary::Fmod } else { Binary::Mod }), call.first::<2>()?)
}

/// The exponent may have another type than the base, and the result has the base's.
pub fn pow(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [base, exponent] = call.first()?;
    match (graph[base].element.is_float(), graph[exponent].element.is_float()) {
        (false, _) => graph.integer_power(base, exponent),
        (true, false) => whole_power(graph, base, exponent),
        (true, true) => float_power(graph, base, exponent),
    }
}

fn float_power(graph: &mut Graph, base: Value, exponent: Value) -> Result<Value> {
    let element = graph[base].element;
    let is_whole = graph.scalar(exponent).is_some_and(|number| number.fract() == 0.0 && (0.0..64.0).contains(&number));
    let working = if graph[exponent].element != element && !is_whole { Element::Float } else { element };
    let operands = [graph.cast(base, working)?, graph.cast(exponent, working)?];
    let power = graph.add(Op::Binary(Binary::Pow), operands)?;
    graph.cast(power, element)
}

/// A float would round a large exponent to an even one, and lose the power's sign. So its low bits are applied apart.
fn whole_power(graph: &mut Graph, base: Value, exponent: Value) -> Result<Value> {
    const EXACT: u32 = 1 << f32::MANTISSA_DIGITS;
    let is_small = |word: &i64| word.unsigned_abs() <= EXACT.into();
    let are_small = graph[exponent].literal().is_some_and(|literal| literal.words.iter().all(is_small));
    if are_small || !matches!(graph[exponent].element, Element::Int32 | Element::Int64) {
        return float_power(graph, base, exponent);
    }
    let low = graph.with_number(Binary::Fmod, exponent, EXACT.into())?;
    let high = graph.binary(Binary::Sub, exponent, low)?;
    let floats = graph.cast(base, Element::Float)?;
    let factors = [float_power(graph, floats, low)?, float_power(graph, floats, high)?];
    let power = graph.add(Op::Binary(Binary::Mul), factors)?;
    graph.cast(power, graph[base].element)
}

pub fn relu(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    if graph[x].element.is_float() { graph.unary(Unary::Relu, x) } else { graph.with_number(Binary::Max, x, 0.0) }
}

/// `function` of any number of inputs.
pub fn of_all(graph: &mut Graph, call: &Call, function: Binary) -> Result<Value> {
    let inputs = call.all()?;
    inputs[1..].iter().try_fold(inputs[0], |so_far, &next| graph.binary(function, so_far, next))
}
