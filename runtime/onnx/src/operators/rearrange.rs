//! Operators that only move elements about.

use super::{
    call::{Call, axes, is_negative},
    constants::steps_before,
};
use crate::{limits::size, shorthand::Shorthand};
use serde_json::json;
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, bail, broadcast, ensure, limits};

pub fn expand(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let wanted = call.shape(graph, 1)?;
    graph.broadcast(x, &broadcast([&graph.shape(x)[..], &wanted])?)
}

pub fn flatten(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let shape = graph.shape(x);
    let axis = if call.int("axis", 1)? == shape.len() as i64 { shape.len() } else { call.axis(graph, x, 1)? };
    let (rows, columns) = shape.split_at(axis);
    graph.reshape(x, &[rows.iter().product(), columns.iter().product()])
}

/// A size of 0 may copy the old one, and one of -1 takes what is left. Which it is may be known only when the model runs,
/// so each case is a factor of 0 or 1.
pub fn reshape(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let wanted = call.required_sizes(graph, 1)?;
    ensure!(wanted.len() <= limits::RANK, "a tensor has at most {} dimensions, not {}", limits::RANK, wanted.len());
    let old = graph.shape(x);
    let zero_copies = !call.flag("allowzero", false)?;
    let mut shape = Vec::new();
    let mut take_the_rest = Vec::new();
    for (axis, given) in wanted.iter().enumerate() {
        given.value().filter(|&number| number != -1).map(size).transpose()?;
        let is_positive = if graph.sizes().assume_at_least(given, &1.into()) { 1.into() } else { given.max(0).min(1) };
        let takes_the_rest = is_negative(graph, given);
        let is_zero = Size::from(1) - is_positive - &takes_the_rest;
        let copied = old.get(axis).filter(|_| zero_copies).map_or(0.into(), |old| is_zero * old);
        let known = given + copied + &takes_the_rest * 2;
        shape.push(if known.is_late() && known != *given { graph.abbreviation(&known) } else { known });
        take_the_rest.push(takes_the_rest);
    }
    let others: Size = shape.iter().product();
    let sure_takers = take_the_rest.iter().filter(|&takes| *takes == 1).count();
    ensure!(sure_takers == 0 || sure_takers == 1 && others != 0, "shape {old:?} cannot become {wanted:?}");
    let elements = graph.elements(x);
    let exact = elements.div_exact(&others).filter(|_| !others.is_late());
    let rest = exact.unwrap_or_else(|| elements.div_floor(others.max(1)));
    let shape: Vec<_> = shape.iter().zip(take_the_rest).map(|(known, takes)| known + takes * (&rest - 1)).collect();
    ensure!(!elements.differs(&shape.iter().product()), "shape {old:?} cannot become {wanted:?}");
    graph.reshape(x, &shape)
}

pub fn slice(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let given_starts = call.listed_sizes(graph, "starts", 1)?;
    let ends = call.listed_sizes(graph, "ends", 2)?;
    let listed = call.attribute_or_input(graph, "axes", 3)?.unwrap_or_else(|| (0..ends.len() as i64).collect());
    let given_steps = call.fixed_ints(graph, 4)?.unwrap_or_else(|| vec![1; ends.len()]);
    ensure!(
        [given_starts.len(), listed.len(), given_steps.len()] == [ends.len(); 3],
        "its starts, ends, axes and steps must be equally many"
    );
    ensure!(!given_steps.contains(&0), "a step is zero");
    let mut sizes = graph.shape(x);
    let mut starts = vec![Size::from(0); sizes.len()];
    let mut steps = vec![1; sizes.len()];
    for (at, axis) in axes(&listed, sizes.len())?.into_iter().enumerate() {
        let step = given_steps[at].clamp(-FAR, FAR);
        let length = &sizes[axis];
        let highest = if step > 0 { length.clone() } else { length - 1 };
        let start = place(graph, &given_starts[at], length, [&0.into(), &highest]);
        let end = place(graph, &ends[at], length, [&step.signum().min(0).into(), &highest]);
        sizes[axis] = steps_before(graph, &start, &end, &step.into());
        starts[axis] = if sizes[axis] == 0 { 0.into() } else { start };
        steps[axis] = if sizes[axis] == 0 || sizes[axis] == 1 { 1 } else { step };
    }
    let steps = steps.iter().any(|&step| step != 1).then_some(steps);
    graph.add("popops.slice", &[x], json!({ "starts": starts, "sizes": sizes, "steps": steps }))
}

/// Beyond any axis, and far from overflowing.
const FAR: i64 = 1 << 40;

/// A place that counts from the end if it is negative, held between two others. An open one is assumed to lie there.
fn place(graph: &Graph, given: &Size, length: &Size, [lowest, highest]: [&Size; 2]) -> Size {
    let given = match given.value() {
        Some(FAR..) => return highest.clone(),
        Some(number) if number <= -FAR => return lowest.min(highest),
        _ if given.is_late() => given.max(-FAR).min(FAR),
        _ => given.clone(),
    };
    let at = is_negative(graph, &given) * length + &given;
    let sizes = graph.sizes();
    let is_inside =
        given.value().is_none() && sizes.assume_at_least(&at, lowest) && sizes.assume_at_least(highest, &at);
    if is_inside { at } else { at.max(lowest).min(highest) }
}

pub fn split(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let x = call.input(0)?;
    let axis = call.axis(graph, x, 0)?;
    let whole = graph.shape(x).swap_remove(axis);
    let parts = call.results;
    let sizes: Vec<Size> = match call.ints("split")? {
        Some(listed) => listed.iter().map(|&number| size(number).map(Size::from)).collect::<Result<_>>()?,
        None if call.optional(1).is_some() => call.shape(graph, 1)?,
        None => {
            ensure!(
                call.int("num_outputs", parts as i64)? == parts as i64,
                "`num_outputs` is not the number of outputs"
            );
            let each = whole.div_ceil(parts);
            (0..parts).map(|part| (&whole - &each * part).max(0).min(&each)).collect()
        }
    };
    let sum: Size = sizes.iter().sum();
    let covers = graph.sizes().assume_equal(&sum, &whole) || !sum.differs(&whole);
    ensure!(sizes.len() == parts && covers, "sizes {sizes:?} do not cut {whole} into {parts} parts");
    let mut start = Size::from(0);
    let next_part = |size: Size| {
        let part = graph.narrow(x, axis, &start, &size);
        start = &start + size;
        part
    };
    sizes.into_iter().map(next_part).collect()
}

pub fn squeeze(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    // As in ONNX's reference, an empty attribute is as good as none, but an empty input names no axis.
    let has_empty_attribute = call.ints("axes")?.is_some_and(|axes| axes.is_empty());
    if let Some(listed) = call.attribute_or_input(graph, "axes", 1)?.filter(|_| !has_empty_attribute) {
        return graph.without_axes(x, &axes(&listed, graph.rank(x))?);
    }
    let kept: Vec<_> = graph.shape(x).into_iter().filter(|size| *size != 1).collect();
    let are_known = kept.iter().all(|size| graph.sizes().assume_different(size, &1.into()));
    ensure!(are_known, "it needs `axes` for a shape that depends on values");
    graph.reshape(x, &kept)
}

pub fn unsqueeze(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let Some(listed) = call.attribute_or_input(graph, "axes", 1)? else { bail!("it has no axes") };
    let mut shape = graph.shape(x);
    let rank = shape.len() + listed.len();
    ensure!(rank <= limits::RANK, "a tensor has at most {} dimensions, not {rank}", limits::RANK);
    let mut axes = axes(&listed, rank)?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1.into()));
    graph.reshape(x, &shape)
}

pub fn tile(graph: &mut Graph, call: &Call) -> Result<Value> {
    let mut x = call.input(0)?;
    let repeats = call.shape(graph, 1)?;
    let mut shape = graph.shape(x);
    ensure!(repeats.len() == shape.len(), "shape {shape:?} cannot be repeated {repeats:?} times");
    for (axis, times) in repeats.into_iter().enumerate().filter(|(_, times)| *times != 1) {
        let [outer, inner]: [Size; 2] = [shape[..axis].iter().product(), shape[axis..].iter().product()];
        let is_broadcast = shape[axis] == 1;
        shape[axis] = &shape[axis] * &times;
        x = if is_broadcast {
            graph.broadcast(x, &shape)?
        } else {
            let once = graph.reshape(x, &[outer.clone(), 1.into(), inner.clone()])?;
            let repeated = graph.broadcast(once, &[outer, times, inner])?;
            graph.reshape(repeated, &shape)?
        };
    }
    Ok(x)
}

pub fn depth_to_space(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let [batch, channels, height, width] = graph.dimensions(x, "the images")?;
    let side = Size::from(call.count("blocksize")?);
    let depth = channels.div_floor(&side * &side);
    let is_depth_last = call.choice("mode", &[("DCR", true), ("CRD", false)])?;
    let (parts, order) = match is_depth_last {
        true => ([&batch, &side, &side, &depth, &height, &width], [0, 3, 4, 1, 5, 2]),
        false => ([&batch, &depth, &side, &side, &height, &width], [0, 1, 4, 2, 5, 3]),
    };
    regrouped(graph, x, &parts.map(Size::clone), &order, &[batch, depth, height * &side, width * &side])
}

pub fn space_to_depth(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let [batch, channels, height, width] = graph.dimensions(x, "the images")?;
    let side = Size::from(call.count("blocksize")?);
    let [rows, columns] = [height, width].map(|size| size.div_floor(&side));
    let parts = [&batch, &channels, &rows, &side, &columns, &side].map(Size::clone);
    let order = call.choice("mode", &[("DCR", [0, 3, 5, 1, 2, 4]), ("CRD", [0, 1, 3, 5, 2, 4])])?;
    regrouped(graph, x, &parts, &order, &[batch, channels * &side * &side, rows, columns])
}

/// `x` with its axes cut into `parts`, which are put in `order` and joined into `shape`.
pub fn regrouped(graph: &mut Graph, x: Value, parts: &[Size], order: &[usize], shape: &[Size]) -> Result<Value> {
    let cut = graph.reshape(x, parts)?;
    let ordered = graph.permute(cut, order)?;
    graph.reshape(ordered, shape)
}

pub fn transpose(graph: &mut Graph, call: &Call) -> Result<Value> {
    let x = call.input(0)?;
    let order = match call.ints("perm")? {
        Some(listed) => axes(listed, graph.rank(x))?,
        None => (0..graph.rank(x)).rev().collect(),
    };
    graph.permute(x, &order)
}
