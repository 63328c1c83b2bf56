//! Operators that make a tensor from attributes and shapes.

use super::{
    attribute::Attribute,
    call::{self, Call, check_table},
};
use crate::{
    Element,
    graph::{Binary, Graph, Literal, Op, Value},
};
use tilerun_model::{Result, bail, ensure};

pub fn constant(graph: &mut Graph, call: &Call) -> Result<Value> {
    let literal = match &call.attributes.0[..] {
        [(_, Attribute::Tensor(known))] => return Ok(graph.known(known)),
        [(_, Attribute::Int(int))] => Literal::ints(&[], vec![*int]),
        [(_, Attribute::Ints(ints))] => Literal::ints(&[ints.len()], ints.clone()),
        [(_, Attribute::Float(float))] => Literal::numbers(Element::Float, &[], [(*float).into()]),
        [(_, Attribute::Floats(floats))] => {
            Literal::numbers(Element::Float, &[floats.len()], floats.iter().map(|&float| float.into()))
        }
        _ => bail!("it needs one attribute, with its value"),
    };
    Ok(graph.literal(literal))
}

pub fn constant_of_shape(graph: &mut Graph, call: &Call) -> Result<Value> {
    let shape = call::shape(&call.required_ints(graph, 0)?)?;
    let value = match call.get("value") {
        None => return graph.filled(Element::Float, &shape, 0.0),
        Some(Attribute::Tensor(known)) => graph.known(known),
        Some(_) => bail!("attribute `value` must be a tensor"),
    };
    let scalar = graph.reshape(value, &[])?;
    graph.broadcast(scalar, &shape)
}

pub fn range(graph: &mut Graph, call: &Call) -> Result<Value> {
    let bound = |number| match call.fixed(graph, number)? {
        Some(literal) if literal.len() == 1 => Ok(literal),
        _ => bail!("input {number} must be one number"),
    };
    let bounds = [bound(0)?, bound(1)?, bound(2)?];
    let element = bounds[0].element;
    ensure!(bounds.iter().all(|bound| bound.element == element), "its inputs must have one type");
    ensure!(element != Element::Bool, "it takes numbers, not bool");
    ensure!(bounds[2].to_numbers() != [0.0], "its step is zero");
    let literal = if element.is_float() {
        let [start, limit, step] = bounds.map(|bound| bound.to_numbers()[0]);
        let count = ((limit - start) / step).ceil() as usize;
        check_table(count)?;
        Literal::numbers(element, &[count], (0..count).map(|at| start + at as f64 * step))
    } else {
        let [start, limit, step] = bounds.map(|bound| i128::from(bound.words[0]));
        let count = steps_before(start, limit, step);
        check_table(count)?;
        Literal {
            element,
            shape: vec![count],
            words: (0..count as i128).map(|at| (start + at * step) as i64).collect(),
        }
    };
    Ok(graph.literal(literal))
}

/// How many of `start`, `start + step` and so on come before `limit`.
pub fn steps_before(start: i128, limit: i128, step: i128) -> usize {
    let distance = ((limit - start) * step.signum()).max(0);
    distance.unsigned_abs().div_ceil(step.unsigned_abs()).try_into().unwrap_or(usize::MAX)
}

pub fn shape(graph: &mut Graph, call: &Call) -> Result<Value> {
    let shape = &graph[call.input(0)?].shape;
    let rank = shape.len() as i64;
    let place = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let (start, end) = (place(call.int("start", 0)?), place(call.int("end", rank)?));
    let sizes: Vec<_> = shape[start..end.max(start)].iter().map(|&size| size as i64).collect();
    Ok(graph.literal(Literal::ints(&[sizes.len()], sizes)))
}

/// `first`, `first + step` and so on.
pub fn counting(graph: &mut Graph, first: i64, step: i64, count: usize) -> Result<Value> {
    check_table(count)?;
    Ok(graph.literal(Literal::ints(&[count], (0..count as i64).map(|at| first + at * step).collect())))
}

pub fn trilu(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let [.., rows, columns] = graph[x].shape[..] else { bail!("it takes matrices, not shape {:?}", graph[x].shape) };
    let shift = call.fixed_int(graph, 1)?.unwrap_or(0).clamp(-(rows as i64), columns as i64);
    let (diagonal, column) = (counting(graph, shift, 1, rows)?, counting(graph, 0, 1, columns)?);
    let diagonal = graph.along(diagonal, 0, 2)?;
    let side = if call.flag("upper", true)? { Binary::GreaterEqual } else { Binary::LessEqual };
    let (is_kept, zero) = (graph.binary(side, column, diagonal)?, graph.number(x, 0.0));
    graph.add(Op::Select, [is_kept, x, zero])
}
