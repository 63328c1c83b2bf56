//! Ops that rearrange the elements of a tensor of any type. Where strides can describe the result, it is a view of the
//! input and costs nothing.

use super::{
    cast::promoted,
    common::{Given, cut, scalar, with_size},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_kernels::{
    pieces,
    shapes::{self, resolve_axis},
};
use tilerun_sdk::{Graph, Op, Operand, Result, Tensor, ensure};

tilerun_sdk::register!(ops: Reshape, Permute, Broadcast, Slice, Concat, Pad);

/// Gives the elements, in row-major order, another shape. It copies them only if x is a view whose strides forbid that.
#[derive(Deserialize, JsonSchema)]
struct Reshape {
    /// The result's shape.
    shape: Vec<usize>,
}

impl Op for Reshape {
    const NAME: &str = "popops.reshape";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (x, shape) = (inputs[0].dense()?, &self.shape);
        check_rank(shape)?;
        let len = shape.iter().fold(1, |len: usize, &size| len.saturating_mul(size));
        ensure!(len == x.len(), "x is {:?}, whose {} elements cannot have the shape {shape:?}", x.shape(), x.len());
        if let Some(reshaped) = x.try_reshape(shape) {
            return view(graph, reshaped);
        }
        let out = graph.variable("reshape", x.dtype(), x.shape());
        fill(graph, "reshape", &out, &[(x, out)]);
        Ok(vec![out.reshape(shape).into()])
    }
}

/// Puts the axes in another order, as NumPy's `transpose`. It copies nothing.
#[derive(Deserialize, JsonSchema)]
struct Permute {
    /// For each axis of the result, the axis of x that it is.
    axes: Vec<usize>,
}

impl Op for Permute {
    const NAME: &str = "popops.permute";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (x, axes) = (inputs[0].dense()?, &self.axes);
        let is_order = axes.len() == x.rank() && (0..x.rank()).all(|axis| axes.contains(&axis));
        ensure!(is_order, "axes = {axes:?} must name each axis of the shape {:?} once, from 0", x.shape());
        view(graph, x.permute(axes))
    }
}

/// Repeats x to fill a shape, by NumPy's rules. It copies nothing.
#[derive(Deserialize, JsonSchema)]
struct Broadcast {
    /// The result's shape.
    shape: Vec<usize>,
}

impl Op for Broadcast {
    const NAME: &str = "popops.broadcast";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (x, shape) = (inputs[0].dense()?, &self.shape);
        check_rank(shape)?;
        ensure!(
            shapes::broadcast(x.shape(), shape)? == *shape,
            "x is {:?}, which does not broadcast to {shape:?}",
            x.shape()
        );
        view(graph, x.broadcast(shape))
    }
}

/// Takes evenly spaced entries of each axis. It copies them only if a step is negative.
#[derive(Deserialize, JsonSchema)]
struct Slice {
    /// For each axis, the first entry taken.
    starts: Vec<usize>,
    /// For each axis, how many entries are taken.
    sizes: Vec<usize>,
    /// For each axis, how far an entry is from the one before: 1 by default, and negative to go backwards.
    steps: Option<Vec<i64>>,
}

impl Op for Slice {
    const NAME: &str = "popops.slice";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let steps = self.steps.unwrap_or_else(|| vec![1; x.rank()]);
        check_entries(&x, [("starts", self.starts.len()), ("sizes", self.sizes.len()), ("steps", steps.len())])?;
        let mut out = x;
        for (axis, &step) in steps.iter().enumerate() {
            out = ascending_entries(out, axis, self.starts[axis], self.sizes[axis], step)?;
        }
        graph.describe_plan("a view", 0.0);
        for axis in (0..x.rank()).filter(|&axis| steps[axis] < 0 && self.sizes[axis] > 1) {
            out = reversed(graph, out, axis);
        }
        Ok(vec![out.into()])
    }
}

/// The entries that a slice takes of an axis, in the order that they have in `x`.
fn ascending_entries(x: Tensor, axis: usize, start: usize, size: usize, step: i64) -> Result<Tensor> {
    ensure!(step != 0, "the step of axis {axis} is 0");
    if size == 0 {
        return Ok(x.slice(axis, 0..0));
    }
    let (first, length) = (start as i128, x.shape()[axis]);
    let last = (size as i128 - 1).saturating_mul(step.into()).saturating_add(first);
    let (lowest, highest) = (first.min(last), first.max(last));
    ensure!(
        lowest >= 0 && highest < length as i128,
        "entries {first} to {last} are outside axis {axis}, which has {length}"
    );
    Ok(x.slice(axis, lowest as usize..highest as usize + 1).step_by(axis, step.unsigned_abs() as usize))
}

/// A copy with one axis backwards. No stride is negative, so the axis is put first and its entries are selected.
fn reversed(graph: &mut Graph, x: Tensor, axis: usize) -> Tensor {
    let out = graph.variable("reversed", x.dtype(), x.shape());
    if !x.is_empty() {
        let backwards = graph.selection(&(0..x.shape()[axis] as u32).rev().collect::<Vec<_>>());
        let axis_first = shapes::axis_first(axis, x.rank());
        fill(graph, "reverse", &out, &[(x.permute(&axis_first).select(backwards), out.permute(&axis_first))]);
    }
    out
}

/// Joins tensors of one type along an axis. Their other axes must be equal.
#[derive(Deserialize, JsonSchema)]
struct Concat {
    /// The axis; -1 is the last.
    #[serde(default)]
    axis: i64,
}

impl Op for Concat {
    const NAME: &str = "popops.concat";
    const INPUTS: &[&str] = &["tensors"];
    const VARIADIC: bool = true;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let have_one_type = inputs.iter().all(|input| input.dtype() == inputs[0].dtype());
        let inputs = if have_one_type { inputs.to_vec() } else { promoted(graph, inputs)? };
        let parts = inputs.iter().map(Operand::dense).collect::<Result<Vec<_>>>()?;
        let (dtype, shape) = (parts[0].dtype(), parts[0].shape());
        let axis = resolve_axis(self.axis, shape)?;
        for (number, part) in parts.iter().enumerate() {
            ensure!(part.dtype() == dtype, "input 0 is {dtype} but input {number} is {}", part.dtype());
            ensure!(
                part.rank() == shape.len() && with_size(part.shape(), axis, shape[axis]) == shape,
                "input 0 is {shape:?} but input {number} is {:?}; they may differ only in axis {axis}",
                part.shape()
            );
        }
        let length = parts.iter().map(|part| part.shape()[axis]).sum();
        if let Some(&only) = parts.iter().find(|part| part.shape()[axis] == length) {
            return view(graph, only);
        }
        let (out, mut end) = (graph.variable("concat", dtype, &with_size(shape, axis, length)), 0);
        let pair = |&part: &Tensor| {
            let start = end;
            end += part.shape()[axis];
            (part, out.slice(axis, start..end))
        };
        fill(graph, "concat", &out, &parts.iter().map(pair).collect::<Vec<_>>());
        Ok(vec![out.into()])
    }
}

/// Surrounds x with a value.
#[derive(Deserialize, JsonSchema)]
struct Pad {
    /// For each axis, the entries added at its start.
    before: Vec<u32>,
    /// For each axis, the entries added at its end.
    after: Vec<u32>,
    /// What the new entries hold.
    #[serde(default)]
    #[schemars(with = "f64")]
    value: Given,
}

impl Op for Pad {
    const NAME: &str = "popops.pad";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        check_entries(&x, [("before", self.before.len()), ("after", self.after.len())])?;
        let inside = |axis: usize| self.before[axis] as usize..self.before[axis] as usize + x.shape()[axis];
        let shape: Vec<_> = (0..x.rank()).map(|axis| inside(axis).end + self.after[axis] as usize).collect();
        if shape == x.shape() {
            return view(graph, x);
        }
        let value = scalar(graph, "value", x.dtype(), self.value)?;
        let out = graph.variable("pad", x.dtype(), &shape);
        // Each axis in turn gives up its two borders, and what is left at the end is the place of x.
        let (mut pairs, mut rest) = (Vec::new(), out);
        for (axis, &size) in shape.iter().enumerate() {
            for border in [0..inside(axis).start, inside(axis).end..size].map(|range| rest.slice(axis, range)) {
                pairs.push((value.broadcast(border.shape()), border));
            }
            rest = rest.slice(axis, inside(axis));
        }
        pairs.push((x, rest));
        fill(graph, "pad", &out, &pairs);
        Ok(vec![out.into()])
    }
}

fn check_rank(shape: &[usize]) -> Result<()> {
    ensure!(shape.len() <= Tensor::MAX_RANK, "a tensor has at most {} axes, not {}", Tensor::MAX_RANK, shape.len());
    Ok(())
}

/// Checks that options, given by name and length, have an entry for each axis.
fn check_entries<const N: usize>(x: &Tensor, options: [(&str, usize); N]) -> Result<()> {
    for (name, len) in options {
        ensure!(len == x.rank(), "{name} needs an entry for each axis of {:?}, but has {len}", x.shape());
    }
    Ok(())
}

fn view(graph: &mut Graph, view: Tensor) -> Result<Vec<Operand>> {
    graph.describe_plan("a view", 0.0);
    Ok(vec![view.into()])
}

/// Sets the new variable `out` by copying the first of each pair to the second. On a chip the exchange does that.
fn fill(graph: &mut Graph, name: &str, out: &Tensor, pairs: &[(Tensor, Tensor)]) {
    graph.describe_plan(&format!("a copy to {:?}", out.shape()), 0.0);
    if !graph.target().is_host() {
        return graph.copy(name, pairs);
    }
    let (set, vertex) = (graph.compute_set(name), format!("popops::Rearrange<{}>", out.dtype().c_name()));
    let (tiles, mut dealt) = (pieces::count(graph.target(), out.len()), 0);
    let share = out.len().div_ceil(tiles).max(1);
    for (from, to) in pairs {
        // An axis along which either side is contiguous is cut between cache lines, so that transposes use vectors.
        let line = 64 / out.dtype().size();
        let grain = |axis: usize| if from.strides()[axis] == 1 || to.strides()[axis] == 1 { line } else { 1 };
        for piece in cut(to.shape(), to.len().div_ceil(share), grain) {
            let [from, to] = [from, to].map(|tensor| tensor.window(&piece.ranges));
            graph.vertex(set, (dealt + to.len() / 2) / share, &vertex).tensor("from", &from).tensor("to", &to).add();
            dealt += to.len();
        }
    }
    graph.execute(set);
}
