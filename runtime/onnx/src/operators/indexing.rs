//! Operators that read or write the places that a tensor of indices names.

use super::{call::Call, constants::counting, rearrange::without_axes};
use crate::{
    Element,
    graph::{Binary, Combine, Cut, Graph, Op, Value, size},
};
use tilerun_model::{Result, ensure};

pub fn gather(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, indices] = call.first()?;
    let axis = call.axis(graph, x, 0)?;
    let Some(start) = run_start(graph, indices, graph[x].shape[axis]) else { return graph.take(x, axis, indices) };
    let shape = [&graph[x].shape[..axis], &graph[indices].shape, &graph[x].shape[axis + 1..]].concat();
    let run = graph.narrow(x, axis, start, graph[indices].len())?;
    graph.reshape(run, &shape)
}

/// The first index, if the indices are known to count up within `size`. They are then a slice, which costs nothing.
fn run_start(graph: &Graph, indices: Value, size: usize) -> Option<usize> {
    let words = &graph[indices].literal().filter(|literal| !literal.element.is_float())?.words;
    let start = match words[..] {
        [only] if only < 0 => only + size as i64,
        _ => *words.first()?,
    };
    let counts_up = words.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]));
    usize::try_from(start).ok().filter(|start| counts_up && start + words.len() <= size)
}

/// The part of `data` that `indices` reach: all of `axis`, and of each other axis as much as they have.
fn reach(graph: &Graph, data: Value, indices: Value, axis: usize) -> Result<Vec<usize>> {
    let (whole, mut part) = (&graph[data].shape, graph[indices].shape.clone());
    let fits = part.len() == whole.len() && (0..part.len()).all(|at| at == axis || part[at] <= whole[at]);
    ensure!(fits, "indices of shape {part:?} do not fit data of shape {whole:?}");
    part[axis] = whole[axis];
    Ok(part)
}

fn corner(graph: &mut Graph, x: Value, shape: &[usize]) -> Result<Value> {
    graph.add(Op::Slice(shape.iter().copied().map(Cut::whole).collect()), [x])
}

/// Applies to `axis` an op that works on the last one.
fn on_axis(graph: &mut Graph, op: Op, inputs: &[Value], axis: usize) -> Result<Value> {
    let last = graph.rank(inputs[0]) - 1;
    let swapped = inputs.iter().map(|&input| graph.swap_axes(input, axis, last)).collect::<Result<Vec<_>>>()?;
    let result = graph.add(op, swapped)?;
    graph.swap_axes(result, axis, last)
}

pub fn gather_elements(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [data, indices] = call.first()?;
    let axis = call.axis(graph, data, 0)?;
    let part = corner(graph, data, &reach(graph, data, indices, axis)?)?;
    on_axis(graph, Op::LastDim, &[part, indices], axis)
}

/// Each tuple of indices becomes the number of one row of the flattened data.
pub fn gather_nd(graph: &mut Graph, call: &Call) -> Result<Value> {
    let ([data, indices], batch) = (call.first()?, size(call.int("batch_dims", 0)?)?);
    let (shape, tuples) = (graph[data].shape.clone(), graph[indices].shape.clone());
    let indexed = batch + tuples.last().copied().unwrap_or(0);
    ensure!(
        batch < tuples.len() && batch < indexed && indexed <= shape.len() && shape[..batch] == tuples[..batch],
        "indices of shape {tuples:?} do not fit data of shape {shape:?} with {batch} batch dimensions"
    );
    let last = tuples.len() - 1;
    let rows_from = |axis: usize| shape[axis..indexed].iter().product::<usize>();
    let table = graph.reshape(data, &[&[rows_from(0)], &shape[indexed..]].concat())?;

    let firsts = counting(graph, 0, rows_from(batch) as i64, shape[..batch].iter().product())?;
    let mut rows = graph.reshape(firsts, &[&shape[..batch], &vec![1; tuples.len() - batch]].concat())?;
    for (axis, &size) in shape.iter().enumerate().take(indexed).skip(batch) {
        // Looking the offset up, rather than multiplying, wraps a negative index and refuses one out of range.
        let offsets = counting(graph, 0, rows_from(axis + 1) as i64, size)?;
        let index = graph.narrow(indices, last, axis - batch, 1)?;
        let offset = graph.add(Op::Rows, [offsets, index])?;
        rows = graph.binary(Binary::Add, rows, offset)?;
    }
    let rows = without_axes(graph, rows, &[last])?;
    graph.add(Op::Rows, [table, rows])
}

const REDUCTIONS: [(&str, Combine); 6] = [
    ("none", Combine::Replace),
    ("add", Combine::Sum),
    ("mul", Combine::Mul),
    ("max", Combine::Max),
    ("min", Combine::Min),
    ("mean", Combine::Mean),
];

pub fn scatter_elements(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [data, indices, mut updates] = call.first()?;
    let (axis, element) = (call.axis(graph, data, 0)?, graph[data].element);
    let (mut shape, update_shape) = (reach(graph, data, indices, axis)?, graph[updates].shape.clone());
    ensure!(update_shape == graph[indices].shape, "updates of shape {update_shape:?} must have that of the indices");
    let mut part = corner(graph, data, &shape)?;
    let reduction = call.choice("reduction", &REDUCTIONS)?;
    if matches!(reduction, Combine::Sum | Combine::Mul | Combine::Mean) {
        part = graph.unrounded(part)?;
        updates = graph.unrounded(updates)?;
    }
    let working = graph[part].element;
    let mut scatter = |with, data, updates| on_axis(graph, Op::Scatter(with), &[data, indices, updates], axis);
    let mut result = match reduction {
        Combine::Sum if element == Element::Bool => scatter(Combine::Max, part, updates)?,
        Combine::Mean => {
            let sums = scatter(Combine::Sum, part, updates)?;
            let [own, each] = [graph.filled(working, &shape, 1.0)?, graph.filled(working, &update_shape, 1.0)?];
            let counts = on_axis(graph, Op::Scatter(Combine::Sum), &[own, indices, each], axis)?;
            mean(graph, sums, counts)?
        }
        with => scatter(with, part, updates)?,
    };
    result = graph.cast(result, element)?;

    // What the indices do not reach is joined on again, an axis at a time.
    for axis in 0..shape.len() {
        let (reached, whole) = (shape[axis], graph[data].shape[axis]);
        if reached < whole {
            shape[axis] = whole;
            let slab = corner(graph, data, &shape)?;
            let rest = graph.narrow(slab, axis, reached, whole - reached)?;
            result = graph.add(Op::Concat { axis }, [result, rest])?;
        }
    }
    Ok(result)
}

/// Integers are rounded down.
fn mean(graph: &mut Graph, mut sums: Value, counts: Value) -> Result<Value> {
    if !graph[sums].element.is_float() {
        let excess = graph.binary(Binary::Mod, sums, counts)?;
        sums = graph.binary(Binary::Sub, sums, excess)?;
    }
    graph.binary(Binary::Div, sums, counts)
}
