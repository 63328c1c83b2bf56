//! Operators that read or write the places that a tensor of indices names.

use super::{call::Call, constants::counting, served::filled_part};
use crate::{
    Element,
    limits::size,
    shorthand::{ADD, DIV, SUB, Shorthand},
};
use serde_json::{Value as Json, json};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, ensure};

pub fn gather(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [x, indices] = call.first()?;
    let axis = call.axis(graph, x, 0)?;
    let old = graph.shape(x);
    let Some(start) = run_start(graph, indices, &old[axis]) else { return graph.take(x, axis, indices) };
    let run = graph.narrow(x, axis, start, graph.elements(indices))?;
    graph.reshape(run, &[&old[..axis], &graph.shape(indices), &old[axis + 1..]].concat())
}

/// The first index, if the indices are known to count up within `size`. They are then a slice, which costs nothing.
fn run_start(graph: &Graph, indices: Value, size: &Size) -> Option<Size> {
    let indices = graph.known_sizes(indices).filter(|indices| indices.iter().all(Size::is_modest))?;
    let start = match &indices[..] {
        [only] if *only.bounds().end() < 0 => only + size,
        _ => indices.first()?.clone(),
    };
    let counts_up = indices.windows(2).all(|pair| &pair[0] + 1 == pair[1]);
    let is_at_least = |a: &Size, b: Size| graph.sizes().assume_at_least(a, &b);
    (counts_up && is_at_least(&start, 0.into()) && is_at_least(size, &start + indices.len())).then_some(start)
}

/// The part of `data` that `indices` reach: all of `axis`, and of each other axis as much as they have.
fn reach(graph: &Graph, data: Value, indices: Value, axis: usize) -> Result<Vec<Size>> {
    let whole = graph.shape(data);
    let mut part = graph.shape(indices);
    let may_fit = |at: usize| at == axis || *(&whole[at] - &part[at]).bounds().end() >= 0;
    let fits = part.len() == whole.len() && (0..part.len()).all(may_fit);
    ensure!(fits, "indices of shape {part:?} do not fit data of shape {whole:?}");
    part[axis] = whole[axis].clone();
    Ok(part)
}

fn corner(graph: &mut Graph, x: Value, shape: &[Size]) -> Result<Value> {
    graph.add("popops.slice", &[x], json!({ "starts": vec![0; shape.len()], "sizes": shape }))
}

/// Applies to `axis` an op that works on the last one, and whose negative indices count from the end.
fn on_axis(graph: &mut Graph, op: &str, inputs: &[Value], axis: usize, mut options: Json) -> Result<Value> {
    let last = graph.rank(inputs[0]) - 1;
    let swapped = inputs.iter().map(|&input| graph.swap_axes(input, axis, last)).collect::<Result<Vec<_>>>()?;
    options["wrap_negative"] = json!(true);
    let result = graph.wrapping(op, &swapped, options, 1)?[0];
    graph.swap_axes(result, axis, last)
}

pub fn gather_elements(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [data, indices] = call.first()?;
    let axis = call.axis(graph, data, 0)?;
    let part = corner(graph, data, &reach(graph, data, indices, axis)?)?;
    on_axis(graph, "gather.last_dim", &[part, indices], axis, json!({}))
}

pub fn compress(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [mut x, condition] = call.first()?;
    if call.get("axis").is_none() {
        x = graph.flatten(x)?;
    }
    let axis = call.axis(graph, x, 0)?;
    let flags = graph.flatten(condition)?;
    let found = graph.add_all("gather.non_zero", &[flags], json!({}), 2)?;
    let places = filled_part(graph, found[0], &found)?;
    let places = graph.flatten(places)?;
    graph.take(x, axis, places)
}

pub fn gather_nd(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [table, rows] = as_rows(graph, call)?;
    graph.rows(table, rows)
}

pub fn scatter_nd(graph: &mut Graph, call: &Call) -> Result<Value> {
    let [data, _, updates] = call.first()?;
    let [table, rows] = as_rows(graph, call)?;
    let table_shape = graph.shape(table);
    let wanted = [&graph.shape(rows), &table_shape[1..]].concat();
    ensure!(
        graph.fact(updates).may_have_shape(&wanted),
        "updates must have shape {wanted:?}, not {:?}",
        graph.shape(updates)
    );
    let width: Size = table_shape[1..].iter().product();
    let matrix = graph.reshape(table, &[table_shape[0].clone(), width.clone()])?;
    let shape = [graph.elements(rows), width];
    let rows = graph.along(rows, 0, 2)?;
    let inputs = [matrix, graph.broadcast(rows, &shape)?, graph.reshape(updates, &shape)?];
    let scattered = scatter(graph, call, inputs, 0)?;
    graph.reshape(scattered, &graph.shape(data))
}

/// The data with its indexed axes flattened, and for each tuple of indices the number of its row in that.
fn as_rows(graph: &mut Graph, call: &Call) -> Result<[Value; 2]> {
    let [data, indices] = call.first()?;
    let batch = size(call.int("batch_dims", 0)?)?;
    let [shape, tuples] = [data, indices].map(|tensor| graph.shape(tensor));
    let indexed = batch + tuples.last().map_or(Ok(0), Size::fixed)?;
    let may_be_equal = |axis: usize| !shape[axis].differs(&tuples[axis]);
    ensure!(
        batch < tuples.len() && batch < indexed && indexed <= shape.len() && (0..batch).all(may_be_equal),
        "indices of shape {tuples:?} do not fit data of shape {shape:?} with {batch} batch dimensions"
    );
    let last = tuples.len() - 1;
    let rows_from = |axis: usize| shape[axis..indexed].iter().product::<Size>();
    let table = graph.reshape(data, &[&[rows_from(0)], &shape[indexed..]].concat())?;

    let firsts = counting(graph, call, 0.into(), rows_from(batch), shape[..batch].iter().product())?;
    let mut rows = graph.reshape(firsts, &[&tuples[..batch], &vec![1.into(); tuples.len() - batch]].concat())?;
    for (axis, size) in shape.iter().enumerate().take(indexed).skip(batch) {
        // Looking the offset up, rather than multiplying, wraps a negative index and refuses one out of range.
        let offsets = counting(graph, call, 0.into(), rows_from(axis + 1), size.clone())?;
        let index = graph.narrow(indices, last, axis - batch, 1)?;
        let offset = graph.rows(offsets, index)?;
        rows = graph.compute(ADD, [rows, offset])?;
    }
    Ok([table, graph.without_axes(rows, &[last])?])
}

/// Each with the op's word for it, but for the last.
const REDUCTIONS: [(&str, &str); 6] =
    [("none", "replace"), ("add", "add"), ("mul", "mul"), ("max", "max"), ("min", "min"), ("mean", "mean")];

pub fn scatter_elements(graph: &mut Graph, call: &Call) -> Result<Value> {
    let inputs @ [data, ..] = call.first::<3>()?;
    scatter(graph, call, inputs, call.axis(graph, data, 0)?)
}

fn scatter(graph: &mut Graph, call: &Call, [data, indices, mut updates]: [Value; 3], axis: usize) -> Result<Value> {
    let element = graph.element(data);
    let mut shape = reach(graph, data, indices, axis)?;
    let update_shape = graph.shape(updates);
    let fits = graph.fact(indices).may_have_shape(&update_shape);
    ensure!(fits, "updates of shape {update_shape:?} must have that of the indices");
    let whole = graph.shape(data);
    let unreached: Vec<_> =
        (0..shape.len()).filter(|&at| !graph.sizes().assume_equal(&shape[at], &whole[at])).collect();

    let mut part = corner(graph, data, &shape)?;
    let reduction = call.choice("reduction", &REDUCTIONS)?;
    if matches!(reduction, "add" | "mul" | "mean") {
        part = graph.unrounded(part)?;
        updates = graph.unrounded(updates)?;
    }
    let scatter = |graph: &mut Graph, with: &str, data, updates| {
        on_axis(graph, "gather.scatter_last_dim", &[data, indices, updates], axis, json!({ "with": with }))
    };
    let mut result = match reduction {
        "add" if element == Element::Bool => scatter(graph, "max", part, updates)?,
        "mean" => {
            let sums = scatter(graph, "add", part, updates)?;
            let working = graph.element(part);
            let own = graph.repeated(working, &shape, 1.0)?;
            let each = graph.repeated(working, &update_shape, 1.0)?;
            let counts = scatter(graph, "add", own, each)?;
            mean(graph, sums, counts)?
        }
        with => scatter(graph, with, part, updates)?,
    };
    result = graph.convert(result, element)?;

    // What the indices do not reach is joined on again, an axis at a time.
    for axis in unreached {
        let reached = std::mem::replace(&mut shape[axis], whole[axis].clone());
        let slab = corner(graph, data, &shape)?;
        let rest = graph.narrow(slab, axis, &reached, &whole[axis] - &reached)?;
        result = graph.concat(&[result, rest], axis)?;
    }
    Ok(result)
}

/// Integers are rounded down.
fn mean(graph: &mut Graph, mut sums: Value, counts: Value) -> Result<Value> {
    if !graph.element(sums).is_float() {
        let excess = graph.compute("popops.mod", [sums, counts])?;
        sums = graph.compute(SUB, [sums, excess])?;
    }
    graph.compute(DIV, [sums, counts])
}
