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
        x = with_only_finite_numbers(graph, x)?;
    }
    graph.cast(x, element)
}

/// ONNX leaves the integer of an infinity or a NaN open, and models compute such integers only to discard them: T5 takes
/// the logarithm of a distance of zero. They become the least int32. A finite number that does not fit is still an error.
fn with_only_finite_numbers(graph: &mut Graph, x: Value) -> Result<Value> {
    let x = graph.cast(x, Element::Float)?;
    let size = graph.unary(Unary::Abs, x)?;
    let (is_finite, least) =
        (graph.with_number(Binary::LessEqual, size, f32::MAX.into())?, graph.number(x, i32::MIN.into()));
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
    let (element, exponent_element) = (graph[base].element, graph[exponent].element);
    let is_whole = graph.scalar(exponent).is_some_and(|number| number.fract() == 0.0 && (0.0..64.0).contains(&number));
    let needs_float = if element.is_float() { exponent_element != element } else { exponent_element.is_float() };
    let working = if needs_float && !is_whole { Element::Float } else { element };
    let operands = [graph.cast(base, working)?, graph.cast(exponent, working)?];
    let power = graph.add(Op::Binary(Binary::Pow), operands)?;
    graph.cast(power, element)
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
