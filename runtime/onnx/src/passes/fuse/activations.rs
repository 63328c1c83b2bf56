//! Activations that are written as formulas.

use crate::graph::{Binary, Graph, Op, Unary, Value};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};
use tilerun_model::Result;

/// The weight of the cube in the approximate gelu.
const CUBIC: f64 = 0.044715;

/// `x·(1 + erf(x/√2))/2`, or `x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))/2`.
pub fn gelu(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    if !matches!(graph[value].op, Op::Binary(Binary::Mul | Binary::Div)) || !graph[value].element.is_float() {
        return None;
    }
    let factors = graph.factors(value);
    let (&[a, b], 0.5) = (&factors.tensors[..], factors.number) else { return None };
    let (x, function) = [(a, b), (b, a)].into_iter().find_map(|(x, gate)| Some((x, gelu_gate(graph, x, gate)?)))?;
    (graph[x].shape == graph[value].shape).then(|| graph.unary(function, x))
}

/// Which gelu has `gate` as its `1 + …`.
fn gelu_gate(graph: &Graph, x: Value, gate: Value) -> Option<Unary> {
    let (curve, 1.0) = graph.shifted(graph.read_once(gate)?)? else { return None };
    if let Some(argument) = graph.argument(Unary::Erf, graph.read_once(curve)?) {
        return is_monomial(graph, argument, FRAC_1_SQRT_2, &[x]).then_some(Unary::Gelu);
    }
    let argument = graph.factors(graph.read_once(graph.argument(Unary::Tanh, curve)?)?);
    let is_cubic = match argument.tensors[..] {
        [sum] => {
            let is_sum = |linear, cube| (linear == x && is_monomial(graph, cube, CUBIC, &[x, x, x])).then_some(());
            graph.either(Binary::Add, graph.read_once(sum)?, is_sum).is_some()
        }
        // With x taken out of the sum.
        [a, b] if a == x || b == x => {
            let (square, one) = graph.shifted(graph.read_once(if a == x { b } else { a })?)?;
            one == 1.0 && is_monomial(graph, square, CUBIC, &[x, x])
        }
        _ => false,
    };
    (is_cubic && graph.is_near(x, argument.number, FRAC_2_PI.sqrt())).then_some(Unary::GeluTanh)
}

fn is_monomial(graph: &Graph, value: Value, number: f64, tensors: &[Value]) -> bool {
    let factors = graph.factors(value);
    graph.reads(value) == 1 && factors.tensors == tensors && graph.is_near(value, factors.number, number)
}

/// `x·sigmoid(x)`, or `x·hard_sigmoid(x)` with a slope of 1/6.
pub fn gated(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let (function, x) = graph.either(Binary::Mul, value, |x, gate| {
        let function = match graph[graph.read_once(gate)?].op {
            Op::Unary(Unary::Sigmoid) => Unary::Silu,
            Op::HardSigmoid { alpha, beta } if graph.is_near(x, alpha.get(), 1.0 / 6.0) && beta.get() == 0.5 => {
                Unary::HardSwish
            }
            _ => return None,
        };
        (graph[gate].inputs == [x]).then_some((function, x))
    })?;
    Some(graph.unary(function, x))
}
