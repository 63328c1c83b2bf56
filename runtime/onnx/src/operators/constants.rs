//! Operators that make a tensor from attributes and shapes.

use super::{
    attribute::Attribute,
    call::{self, Call, check_table},
};
use crate::{
    Element,
    shorthand::{ADD, DIV, MUL, SELECT, SUB, Shorthand},
};
use tilerun_graph::{Fill, Graph, OpGraph, Table, Value};
use tilerun_model::{DType, Fact, Result, Size, bail, ensure};

pub fn constant(graph: &mut Graph, call: &Call) -> Result<Value> {
    match &call.attributes.0[..] {
        [(_, Attribute::Tensor(weight))] => Ok(graph.weight(weight)),
        [(_, Attribute::Int(int))] => graph.integers(&[], [*int]),
        [(_, Attribute::Ints(ints))] => graph.integers(&[ints.len()], ints.iter().copied()),
        [(_, Attribute::Float(float))] => graph.numbers(Element::Float, &[], [(*float).into()]),
        [(_, Attribute::Floats(floats))] => {
            graph.numbers(Element::Float, &[floats.len()], floats.iter().map(|&float| float.into()))
        }
        _ => bail!("it needs one attribute, with its value"),
    }
}

pub fn constant_of_shape(graph: &mut Graph, call: &Call) -> Result<Value> {
    let shape = call.shape(graph, 0)?;
    let value = match call.get("value") {
        None => return graph.repeated(Element::Float, &shape, 0.0),
        Some(Attribute::Tensor(weight)) => graph.weight(weight),
        Some(_) => bail!("attribute `value` must be a tensor"),
    };
    let scalar = graph.reshape(value, &[])?;
    graph.broadcast(scalar, &shape)
}

pub fn range(graph: &mut Graph, call: &Call) -> Result<Value> {
    let bounds = call.first::<3>()?;
    let element = graph.element(bounds[0]);
    for (number, &bound) in bounds.iter().enumerate() {
        ensure!(graph.elements(bound) == 1, "input {number} must be one number");
        ensure!(graph.element(bound) == element, "its inputs must have one type");
    }
    ensure!(element != Element::Bool, "it takes numbers, not bool");
    ensure!(graph.number(bounds[2]) != Some(0.0), "its step is zero");
    if element.is_float() && graph.context().target().is_host() && bounds.iter().any(|&x| graph.needs_values(x)) {
        return computed_range(graph, call, bounds);
    }
    if element.is_float() {
        let number = |input| call.fixed_numbers(graph, input).map(|numbers| numbers.map_or(0.0, |numbers| numbers[0]));
        let [start, limit, step] = [0, 1, 2].map(number);
        let start = start?;
        let limit = limit?;
        let step = step?;
        let count = ((limit - start) / step).ceil() as usize;
        call.check_table(graph, count)?;
        return graph.numbers(element, &[count], (0..count).map(|at| start + at as f64 * step));
    }
    let [start, limit, step] = [0, 1, 2].map(|input| call.size(graph, input).map(Option::unwrap_or_default));
    let start = start?;
    let limit = limit?;
    let step = step?;
    let count = steps_before(graph, &start, &limit, &step);
    counting_in(graph, call, element.dtype(), [start, step, count])
}

/// A range of floats whose length is known only when the model runs.
fn computed_range(graph: &mut Graph, call: &Call, bounds: [Value; 3]) -> Result<Value> {
    let [start, limit, step] = bounds.map(|bound| graph.convert(bound, Element::Float));
    let start = start?;
    let limit = limit?;
    let step = step?;
    let distance = graph.compute(SUB, [limit, start])?;
    let steps = graph.compute(DIV, [distance, step])?;
    let steps = graph.compute("popops.ceil", [steps])?;
    let count = graph.convert(steps, Element::Int64)?;
    let count = graph.to_sizes(count)?.swap_remove(0).max(0);
    let places = counting(graph, call, 0.into(), 1.into(), count.clone())?;
    let places = graph.convert(places, Element::Float)?;
    let offsets = graph.compute(MUL, [places, step])?;
    let numbers = graph.compute(ADD, [offsets, start])?;
    let numbers = graph.reshape(numbers, &[count])?;
    graph.convert(numbers, graph.element(bounds[0]))
}

/// How many of `start`, `start + step` and so on come before `limit`.
pub fn steps_before(graph: &Graph, start: &Size, limit: &Size, step: &Size) -> Size {
    if let [Some(start), Some(limit), Some(step)] = [start, limit, step].map(Size::value) {
        // The distance may not fit 64 bits.
        let distance = ((i128::from(limit) - i128::from(start)) * i128::from(step.signum())).max(0);
        return usize::try_from(distance.unsigned_abs().div_ceil(step.unsigned_abs().into()))
            .unwrap_or(usize::MAX)
            .into();
    }
    let count = if *step.bounds().end() < 0 { (start - limit).div_ceil(-step) } else { (limit - start).div_ceil(step) };
    if graph.sizes().assume_at_least(&count, &1.into()) { count } else { count.max(0) }
}

pub fn shape(graph: &mut Graph, call: &Call) -> Result<Value> {
    let shape = graph.shape(call.input(0)?);
    let rank = shape.len() as i64;
    let place = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let start = place(call.int("start", 0)?);
    let end = place(call.int("end", rank)?).max(start);
    graph.integers(&[end - start], &shape[start..end])
}

pub fn size(graph: &mut Graph, call: &Call) -> Result<Value> {
    graph.integers(&[], [graph.elements(call.input(0)?)])
}

pub fn one_hot(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [indices, depth, values] = call.first()?;
    let depth = match graph.dtype(depth).is_real() {
        true => call.fixed_numbers(graph, 1)?.and_then(|numbers| Some(Size::from(*numbers.first()? as i64))),
        false => call.size(graph, 1)?,
    };
    let Some(depth) = depth.filter(|depth| *depth.bounds().end() > 0) else { bail!("its depth must be at least 1") };
    ensure!(graph.elements(values) == 2, "it needs two values, for off and for on");
    let rank = graph.rank(indices) + 1;
    let axis = call::axis(call.int("axis", -1)?, rank)?;
    let indices = graph.convert(indices, Element::Int64)?;
    let indices = graph.with_axis(indices, axis)?;
    // A negative index counts from the end.
    let mut matches = |first: Size| {
        let places = counting(graph, call, first, 1.into(), depth.clone())?;
        let places = graph.along(places, axis, rank)?;
        graph.compute("popops.equal", [indices, places])
    };
    let either = [matches(0.into())?, matches(-&depth)?];
    let is_on = graph.compute("popops.or", either)?;
    let values = graph.flatten(values)?;
    graph.rows(values, is_on)
}

/// `first`, `first + step` and so on, as int64.
pub fn counting(graph: &mut Graph, call: &Call, first: Size, step: Size, count: Size) -> Result<Value> {
    counting_in(graph, call, DType::Int64, [first, step, count])
}

fn counting_in(graph: &mut Graph, call: &Call, dtype: DType, arguments: [Size; 3]) -> Result<Value> {
    fn make(arguments: &[i64]) -> Result<Vec<i64>> {
        let [first, step, count] = [0, 1, 2].map(|place| arguments[place]);
        check_table(count as usize)?;
        Ok((0..count).map(|at| first.wrapping_add(at.wrapping_mul(step))).collect())
    }
    call.check_table(graph, &arguments[2])?;
    graph.table(Fact::new(dtype, [&arguments[2]]), Table { arguments: arguments.into(), fill: Fill::Integers(make) })
}

pub fn trilu(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let shape = graph.shape(x);
    let [.., rows, columns] = &shape[..] else { bail!("it takes matrices, not shape {shape:?}") };
    let shift = call.size(graph, 1)?.unwrap_or_default().max(-rows).min(columns);
    let diagonal = counting(graph, call, shift, 1.into(), rows.clone())?;
    let diagonal = graph.along(diagonal, 0, 2)?;
    let column = counting(graph, call, 0.into(), 1.into(), columns.clone())?;
    let side = if call.flag("upper", true)? { "popops.greater_equal" } else { "popops.less_equal" };
    let is_kept = graph.compute(side, [column, diagonal])?;
    let zero = graph.like(x, 0.0)?;
    graph.compute(SELECT, [is_kept, x, zero])
}
