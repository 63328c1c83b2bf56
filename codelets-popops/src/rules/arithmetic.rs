//! Operands that change nothing, and the simplest forms of quotients and powers.

use tilerun_sdk::{OpGraph, Pass, Result, Rule, Value};

pub const OF_PRODUCTS: &[Rule] =
    &[Rule::new(Pass::Identities, &["popops.mul", "popops.div", "popops.pow", "popops.min", "popops.max"], neutral)];
pub const OF_QUOTIENTS: &[Rule] = &[Rule::new(Pass::Identities, &["popops.div"], reciprocal)];
pub const OF_POWERS: &[Rule] = &[Rule::new(Pass::Identities, &["popops.pow"], square)];

fn operands(graph: &dyn OpGraph, value: Value) -> Option<[Value; 2]> {
    graph.inputs(value).try_into().ok()
}

fn neutral(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let [a, b] = operands(graph, value)?;
    let (neutral, commutes) = match graph.op(value) {
        "popops.min" => (f64::INFINITY, true),
        "popops.max" => (f64::NEG_INFINITY, true),
        op => (1.0, op == "popops.mul"),
    };
    let kept = match () {
        () if graph.number(b) == Some(neutral) => a,
        () if commutes && graph.number(a) == Some(neutral) => b,
        () => return None,
    };
    Some(graph.broadcast(kept, &graph.shape(value)))
}

fn reciprocal(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let [one, divisor] = operands(graph, value)?;
    if !graph.dtype(value).is_float() || graph.number(one) != Some(1.0) {
        return None;
    }
    let reciprocal = graph.apply("popops.reciprocal", &[divisor]);
    Some(reciprocal.and_then(|reciprocal| graph.broadcast(reciprocal, &graph.shape(value))))
}

fn square(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let [base, exponent] = operands(graph, value)?;
    if graph.number(exponent) != Some(2.0) {
        return None;
    }
    let square = graph.add("popops.mul", &[base, base], graph.options(value));
    Some(square.and_then(|square| graph.broadcast(square, &graph.shape(value))))
}
