//! Operators that only move elements about.

use super::{
    call::{self, Call, axes, axes_or_all, check_table},
    constants::steps_before,
};
use crate::graph::{Cut, Graph, Literal, Op, Real, Value, size};
use tilerun_kernels::shapes::broadcast;
use tilerun_model::{Result, bail, ensure, limits};

pub fn concat(graph: &mut Graph, call: &Call) -> Result<Value> {
    let parts = call.all()?;
    graph.add(Op::Concat { axis: call::axis(call.required_int("axis")?, graph.rank(parts[0]))? }, parts)
}

pub fn expand(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let shape = broadcast(&graph[x].shape, &call::shape(&call.required_ints(graph, 1)?)?)?;
    graph.broadcast(x, &shape)
}

pub fn flatten(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let rank = graph.rank(x);
    let axis = if call.int("axis", 1)? == rank as i64 { rank } else { call.axis(graph, x, 1)? };
    let (rows, columns) = graph[x].shape.split_at(axis);
    graph.reshape(x, &[rows.iter().product(), columns.iter().product()])
}

pub fn reshape(graph: &mut Graph, call: &Call) -> Result<Value> {
    let (x, wanted) = (call.input(0)?, call.required_ints(graph, 1)?);
    ensure!(wanted.len() <= limits::RANK, "a tensor has at most {} dimensions, not {}", limits::RANK, wanted.len());
    let (old, zero_copies) = (&graph[x].shape, !call.flag("allowzero", false)?);
    let open = wanted.iter().position(|&size| size == -1);
    let resolve = |(axis, &size): (usize, &i64)| match size {
        _ if open == Some(axis) => 1,
        0 if zero_copies && axis < old.len() => old[axis] as i64,
        _ => size,
    };
    let mut shape = call::shape(&wanted.iter().enumerate().map(resolve).collect::<Vec<_>>())?;
    if let Some(open) = open {
        let others: usize = shape.iter().product();
        ensure!(others > 0 && graph[x].len().is_multiple_of(others), "shape {old:?} cannot become {wanted:?}");
        shape[open] = graph[x].len() / others;
    }
    graph.reshape(x, &shape)
}

pub fn slice(graph: &mut Graph, call: &Call) -> Result<Value> {
    let (x, starts, ends) = (call.input(0)?, call.required_ints(graph, 1)?, call.required_ints(graph, 2)?);
    let listed = call.fixed_ints(graph, 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = call.fixed_ints(graph, 4)?.unwrap_or_else(|| vec![1; starts.len()]);
    ensure!(
        [&ends, &listed, &steps].iter().all(|list| list.len() == starts.len()),
        "its starts, ends, axes and steps must be equally many"
    );
    ensure!(!steps.contains(&0), "a step is zero");
    let mut cuts: Vec<_> = graph[x].shape.iter().copied().map(Cut::whole).collect();
    for (at, axis) in axes(&listed, cuts.len())?.into_iter().enumerate() {
        cuts[axis] = cut(cuts[axis].size as i64, starts[at], ends[at], steps[at]);
    }
    graph.add(Op::Slice(cuts), [x])
}

fn cut(size: i64, start: i64, end: i64, step: i64) -> Cut {
    let [start, end] = [start, end].map(|at| if at < 0 { at + size } else { at });
    let (start, end) = if step > 0 {
        (start.clamp(0, size), end.clamp(0, size))
    } else {
        (start.max(0).min(size - 1), end.clamp(-1, size - 1))
    };
    match steps_before(start.into(), end.into(), step.into()) {
        0 => Cut::run(0, 0),
        1 => Cut::run(start as usize, 1),
        count => Cut { start: start as usize, size: count, step },
    }
}

pub fn split(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let axis = call.axis(graph, x, 0)?;
    let (whole, parts) = (graph[x].shape[axis], call.results);
    let sizes: Vec<_> = match call.attribute_or_input(graph, "split", 1)? {
        Some(sizes) => sizes.into_iter().map(size).collect::<Result<_>>()?,
        None => {
            ensure!(
                call.int("num_outputs", parts as i64)? == parts as i64,
                "`num_outputs` is not the number of outputs"
            );
            let each = whole.div_ceil(parts);
            (0..parts).map(|part| each.min(whole.saturating_sub(part * each))).collect()
        }
    };
    ensure!(
        sizes.len() == parts && sizes.iter().sum::<usize>() == whole,
        "sizes {sizes:?} do not cut {whole} into {parts} parts"
    );
    let mut end = 0;
    let next_part = |size| {
        end += size;
        graph.narrow(x, axis, end - size, size)
    };
    sizes.into_iter().map(next_part).collect()
}

/// `x` without some axes of size 1.
pub fn without_axes(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let old = &graph[x].shape;
    ensure!(axes.iter().all(|&axis| old[axis] == 1), "axes {axes:?} of shape {old:?} must have size 1");
    let shape: Vec<_> = (0..old.len()).filter(|axis| !axes.contains(axis)).map(|axis| old[axis]).collect();
    graph.reshape(x, &shape)
}

pub fn squeeze(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    // As in ONNX's reference, an empty attribute is as good as none, but an empty input names no axis.
    let has_empty_attribute = call.ints("axes")?.is_some_and(|axes| axes.is_empty());
    let axes = match call.attribute_or_input(graph, "axes", 1)?.filter(|_| !has_empty_attribute) {
        Some(listed) => axes(&listed, graph.rank(x))?,
        None => (0..graph.rank(x)).filter(|&axis| graph[x].shape[axis] == 1).collect(),
    };
    without_axes(graph, x, &axes)
}

pub fn unsqueeze(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let Some(listed) = call.attribute_or_input(graph, "axes", 1)? else { bail!("it has no axes") };
    let (mut shape, rank) = (graph[x].shape.clone(), graph.rank(x) + listed.len());
    ensure!(rank <= limits::RANK, "a tensor has at most {} dimensions, not {rank}", limits::RANK);
    let mut axes = axes(&listed, rank)?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    graph.reshape(x, &shape)
}

pub fn tile(graph: &mut Graph, call: &Call) -> Result<Value> {
    let (mut x, repeats) = (call.input(0)?, call::shape(&call.required_ints(graph, 1)?)?);
    let mut shape = graph[x].shape.clone();
    ensure!(repeats.len() == shape.len(), "shape {shape:?} cannot be repeated {repeats:?} times");
    for (axis, &times) in repeats.iter().enumerate().filter(|&(_, &times)| times != 1) {
        let (outer, inner) = (shape[..axis].iter().product(), shape[axis..].iter().product());
        let is_broadcast = shape[axis] == 1;
        shape[axis] *= times;
        x = if is_broadcast {
            graph.broadcast(x, &shape)?
        } else {
            let once = graph.reshape(x, &[outer, 1, inner])?;
            let repeated = graph.broadcast(once, &[outer, times, inner])?;
            graph.reshape(repeated, &shape)?
        };
    }
    Ok(x)
}

pub fn transpose(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let order = match call.ints("perm")? {
        Some(listed) => axes(listed, graph.rank(x))?,
        None => (0..graph.rank(x)).rev().collect(),
    };
    graph.add(Op::Permute(order), [x])
}

/// The place in an axis of some size whose element stands at a place outside it.
type Border = fn(i64, i64) -> i64;

const BORDERS: [(&str, Option<Border>); 4] = [
    ("constant", None),
    ("edge", Some(|at, size| at.clamp(0, size - 1))),
    ("wrap", Some(|at, size| at.rem_euclid(size))),
    ("reflect", Some(reflected)),
];

fn reflected(at: i64, size: i64) -> i64 {
    let period = (2 * size - 2).max(1);
    let phase = at.rem_euclid(period);
    phase.min(period - phase)
}

pub fn pad(graph: &mut Graph, call: &Call) -> Result<Value> {
    let (mut x, pads) = (call.input(0)?, call.required_ints(graph, 1)?);
    let rank = graph.rank(x);
    let axes = axes_or_all(call.fixed_ints(graph, 3)?.as_deref(), rank)?;
    ensure!(pads.len() == 2 * axes.len(), "{} axes need {} pads, not {}", axes.len(), 2 * axes.len(), pads.len());

    // Negative pads crop, before anything is added.
    let (mut before, mut after) = (vec![0; rank], vec![0; rank]);
    for (at, &axis) in axes.iter().enumerate() {
        let sides = [pads[at], pads[axes.len() + at]];
        let [first, last] = sides.map(|pad| size(pad.min(0).saturating_neg()));
        let (first, last, whole) = (first?, last?, graph[x].shape[axis]);
        ensure!(first + last <= whole, "pads {sides:?} crop more than all {whole} entries of axis {axis}");
        x = graph.narrow(x, axis, first, whole - first - last)?;
        (before[axis], after[axis]) = (size(sides[0].max(0))?, size(sides[1].max(0))?);
    }

    let border = call.choice("mode", &BORDERS)?;
    let fill = call.optional(2).filter(|&fill| graph[fill].len() > 0).unwrap_or_else(|| graph.number(x, 0.0));
    // An option crosses to its op as decimal text, which may change a large integer's last digits.
    let is_safe = |number: f64| graph[x].element.is_float() || number.abs() <= i32::MAX.into();
    let exact = |number| Real::new(number).filter(|real| real.get() == number && is_safe(number));
    if let (None, Some(value)) = (border, graph.scalar(fill).and_then(exact)) {
        return graph.add(Op::Pad { before, after, value }, [x]);
    }
    for axis in (0..rank).filter(|&axis| before[axis] + after[axis] > 0) {
        let sides = [before[axis], after[axis]];
        x = match border {
            Some(border) => pad_from_within(graph, x, axis, sides, border)?,
            None => pad_with(graph, x, axis, sides, fill)?,
        };
    }
    Ok(x)
}

fn pad_from_within(graph: &mut Graph, x: Value, axis: usize, sides: [usize; 2], border: Border) -> Result<Value> {
    let size = graph[x].shape[axis];
    ensure!(size > 0, "axis {axis} is empty, so it has nothing to pad with");
    let padded = sides[0] + size + sides[1];
    check_table(padded)?;
    let places = (0..padded as i64).map(|at| border(at - sides[0] as i64, size as i64)).collect();
    let places = graph.literal(Literal::ints(&[padded], places));
    graph.take(x, axis, places)
}

fn pad_with(graph: &mut Graph, x: Value, axis: usize, sides: [usize; 2], fill: Value) -> Result<Value> {
    let fill = graph.reshape(fill, &[])?;
    let [before, after] = sides.map(|size| {
        let mut shape = graph[x].shape.clone();
        shape[axis] = size;
        graph.broadcast(fill, &shape)
    });
    graph.add(Op::Concat { axis }, [before?, x, after?])
}
