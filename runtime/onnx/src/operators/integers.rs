//! Powers, means and norms of integers, none of which passes through a float.

use super::elementwise::is_small_whole;
use crate::{
    Element,
    shorthand::{ADD, Combine, DIV, MAX, MIN, MUL, SELECT, SUB, Shorthand},
};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, ensure};

/// The power has the base's type, whatever the exponent's.
pub fn power(graph: &mut Graph, base: Value, exponent: Value) -> Result<Value> {
    let element = graph.element(base);
    ensure!(element != Element::Bool, "it takes numbers, not bool");
    let is_whole = !graph.element(exponent).is_float() || is_small_whole(graph, exponent);
    let is_wide = element == Element::Int64 || graph.element(exponent) == Element::Int64;
    let working = if is_wide { Element::Int64 } else { Element::Int32 };
    let base = graph.convert(base, working)?;
    let exponent = graph.convert(exponent, if is_whole { working } else { Element::Float })?;
    let power = graph.compute("popops.pow", [base, exponent])?;
    graph.convert(power, element)
}

/// Cut toward zero. A mean always fits its type, so no sum on the way may overflow.
pub fn mean(graph: &mut Graph, x: Value, axes: Vec<usize>) -> Result<Value> {
    let element = graph.element(x);
    let shape = graph.shape(x);
    let count: Size = axes.iter().map(|&axis| &shape[axis]).product();
    if element != Element::Int64 || count == 0 || count == 1 {
        let wide = graph.convert(x, Element::Int64)?;
        let mean = graph.reduce(Combine::Mean, wide, axes)?;
        return graph.convert(mean, element);
    }
    // Each element is divided first, and then the sum of the remainders.
    let count = graph.integers(&[], [count.max(1)])?;
    let quotients = graph.compute(DIV, [x, count])?;
    let remainders = graph.remainder(x, count)?;
    let whole = graph.reduce(Combine::Sum, quotients, axes.clone())?;
    let rest = graph.reduce(Combine::Sum, remainders, axes)?;
    let carry = graph.compute(DIV, [rest, count])?;
    let whole = graph.compute(ADD, [whole, carry])?;
    let rest = graph.remainder(rest, count)?;
    // A remainder of the other sign takes the mean one step toward zero.
    let signs @ [whole_sign, _] = [sign(graph, whole)?, sign(graph, rest)?];
    let signs = graph.compute(MUL, signs)?;
    let are_opposed = graph.with_number("popops.less", signs, 0.0)?;
    let nearer = graph.compute(SUB, [whole, whole_sign])?;
    graph.compute(SELECT, [are_opposed, nearer, whole])
}

fn sign(graph: &mut Graph, x: Value) -> Result<Value> {
    let raised = graph.with_number(MAX, x, -1.0)?;
    graph.with_number(MIN, raised, 1.0)
}

/// The Euclidean norm over `axes`, which stay with size 1.
pub fn norm(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let fact = graph.fact(x);
    let kept = axes.iter().fold(fact.clone(), |fact, &axis| fact.with_size(axis, 1));
    if fact.elements() == 0 {
        return graph.repeated(graph.element(x), &kept.shape, 0.0);
    }
    let others = (0..fact.rank()).filter(|axis| !axes.contains(axis));
    let permuted = graph.permute(x, &others.chain(axes.iter().copied()).collect::<Vec<_>>())?;
    let length = axes.iter().map(|&axis| &fact.shape[axis]).product();
    let lines = graph.reshape(permuted, &[kept.elements(), length])?;
    let norms = graph.compute("popops.integer_norm", [lines])?;
    graph.reshape(norms, &kept.shape)
}
