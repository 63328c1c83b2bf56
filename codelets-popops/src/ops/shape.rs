//! Ops that rearrange the elements of a tensor of any type. Where strides can describe the result, it is a view of the
//! input and costs nothing.

use super::{
    cast::{promoted, promoted_types},
    common::{Given, cut, scalar},
};
use crate::rules::views;
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_kernels::{pieces, shapes};
use tilerun_sdk::{Fact, Graph, Op, Operand, Result, Rule, Size, Tensor, ViewKind, broadcast, ensure};

tilerun_sdk::register!(ops: Reshape, Permute, Broadcast, Slice, Concat, Pad);

/// Gives the elements, in row-major order, another shape. It copies them only if x is a view whose strides forbid that.
#[derive(Deserialize, JsonSchema)]
struct Reshape {
    /// The result's shape.
    #[schemars(with = "Vec<usize>")]
    shape: Vec<Size>,
}

impl Op for Reshape {
    const NAME: &str = "popops.reshape";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = views::OF_RESHAPES;
    const VIEW: Option<ViewKind> = Some(ViewKind::Regroups);

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        let result = with_checked_shape(x, &self.shape)?;
        let count = x.elements();
        ensure!(
            !count.differs(&result.elements()),
            "x is {:?}, whose {count} elements cannot have the shape {:?}",
            x.shape,
            self.shape
        );
        Ok(vec![result])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (_, shape) = &graph.result_of(&self, inputs)?;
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
    const RULES: &[Rule] = views::OF_PERMUTATIONS;
    const VIEW: Option<ViewKind> = Some(ViewKind::Reorders);

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        let axes = &self.axes;
        let is_order = axes.len() == x.rank() && (0..x.rank()).all(|axis| axes.contains(&axis));
        ensure!(is_order, "axes = {axes:?} must name each axis of the shape {:?} once, from 0", x.shape);
        Ok(vec![x.with_shape(axes.iter().map(|&axis| &x.shape[axis]))])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        graph.result_of(&self, inputs)?;
        view(graph, x.permute(&self.axes))
    }
}

/// Repeats x to fill a shape, by NumPy's rules. It copies nothing.
#[derive(Deserialize, JsonSchema)]
struct Broadcast {
    /// The result's shape.
    #[schemars(with = "Vec<usize>")]
    shape: Vec<Size>,
}

impl Op for Broadcast {
    const NAME: &str = "popops.broadcast";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = views::OF_BROADCASTS;
    const VIEW: Option<ViewKind> = Some(ViewKind::Repeats);

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        let result = with_checked_shape(x, &self.shape)?;
        broadcast([&x.shape[..], &self.shape])?;
        ensure!(x.may_stretch_to(&self.shape), "x is {:?}, which does not broadcast to {:?}", x.shape, self.shape);
        Ok(vec![result])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (_, shape) = graph.result_of(&self, inputs)?;
        view(graph, x.broadcast(&shape))
    }
}

/// Takes evenly spaced entries of each axis. It copies them only if a step is negative.
#[derive(Deserialize, JsonSchema)]
struct Slice {
    /// For each axis, the first entry taken.
    #[schemars(with = "Vec<usize>")]
    starts: Vec<Size>,
    /// For each axis, how many entries are taken.
    #[schemars(with = "Vec<usize>")]
    sizes: Vec<Size>,
    /// For each axis, how far an entry is from the one before: 1 by default, and negative to go backwards.
    steps: Option<Vec<i64>>,
}

impl Op for Slice {
    const NAME: &str = "popops.slice";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = views::OF_SLICES;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        let steps = self.steps.as_ref().map_or(x.rank(), Vec::len);
        check_entries(x, [("starts", self.starts.len()), ("sizes", self.sizes.len()), ("steps", steps)])?;
        for (axis, length) in x.shape.iter().enumerate() {
            ensure!(self.step(axis) != 0, "the step of axis {axis} is 0");
            let [lowest, highest] = self.ends(axis);
            let may_be_inside = *lowest.bounds().end() >= 0 && *(length - highest).bounds().end() > 0;
            ensure!(
                may_be_inside || !self.sizes[axis].differs(&0.into()),
                "entries {} to {} are outside axis {axis}, which has {length}",
                self.starts[axis],
                self.last(axis)
            );
        }
        Ok(vec![with_checked_shape(x, &self.sizes)?])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (_, sizes) = graph.result_of(&self, inputs)?;
        let mut out = x;
        for (axis, &size) in sizes.iter().enumerate() {
            let [lowest, highest] = self.ends(axis);
            let entries = if size == 0 { 0..0 } else { lowest.fixed()?..highest.fixed()? + 1 };
            out = out.slice(axis, entries).step_by(axis, self.step(axis).unsigned_abs() as usize);
        }
        graph.describe_plan("a view", 0.0);
        for axis in (0..x.rank()).filter(|&axis| self.step(axis) < 0 && sizes[axis] > 1) {
            out = reversed(graph, out, axis);
        }
        Ok(vec![out.into()])
    }
}

impl Slice {
    fn step(&self, axis: usize) -> i64 {
        self.steps.as_ref().map_or(1, |steps| steps[axis])
    }

    fn last(&self, axis: usize) -> Size {
        (&self.sizes[axis] - 1) * self.step(axis) + &self.starts[axis]
    }

    /// The lowest and the highest entry that it takes of an axis, if it takes any.
    fn ends(&self, axis: usize) -> [Size; 2] {
        let first = self.starts[axis].clone();
        if self.step(axis) > 0 { [first, self.last(axis)] } else { [self.last(axis), first] }
    }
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
    const ONNX: &[&str] = &["Concat-4"];
    const RULES: &[Rule] = views::OF_CONCATENATIONS;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let first = &inputs[0];
        let axis = first.axis(self.axis)?;
        let given = inputs.iter().map(|part| part.dtype);
        let have_one_type = given.clone().all(|dtype| dtype == first.dtype);
        let dtypes = if have_one_type { given.collect() } else { promoted_types(given) };
        for (number, (part, &dtype)) in inputs.iter().zip(&dtypes).enumerate() {
            ensure!(dtype == dtypes[0], "input 0 is {} but input {number} is {}", first.dtype, part.dtype);
            ensure!(
                part.rank() == first.rank() && part.with_size(axis, &first.shape[axis]).may_have_shape(&first.shape),
                "input 0 is {:?} but input {number} is {:?}; they may differ only in axis {axis}",
                first.shape,
                part.shape
            );
        }
        let length: Size = inputs.iter().map(|part| &part.shape[axis]).sum();
        // Broadcasting them tells a model that the other sizes are equal.
        let others: Vec<_> = inputs.iter().map(|part| part.with_size(axis, 1).shape).collect();
        let mut result = Fact::new(dtypes[0], broadcast(others.iter().map(Vec::as_slice))?).with_size(axis, length);
        result.is_flag = inputs.iter().all(|part| part.is_flag);
        Ok(vec![result])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        inputs.iter().try_for_each(|input| input.dense().map(drop))?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let axis = graph.facts(&inputs[..1])[0].axis(self.axis)?;
        let have_that_type = inputs.iter().all(|input| input.dtype() == dtype);
        let inputs = if have_that_type { inputs.to_vec() } else { promoted(graph, inputs)? };
        let parts = inputs.iter().map(Operand::dense).collect::<Result<Vec<_>>>()?;
        if let Some(&only) = parts.iter().find(|part| part.shape() == shape) {
            return view(graph, only);
        }
        let largest = parts.iter().max_by_key(|part| part.len()).expect("there is an input");
        let out = images_like(graph, "concat", largest, &shape);
        let mut end = 0;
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
    #[schemars(with = "Vec<u32>")]
    before: Vec<Size>,
    /// For each axis, the entries added at its end.
    #[schemars(with = "Vec<u32>")]
    after: Vec<Size>,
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
    const RULES: &[Rule] = views::OF_PADDINGS;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        check_entries(x, [("before", self.before.len()), ("after", self.after.len())])?;
        check_not_negative(self.before.iter().chain(&self.after))?;
        let mut result =
            x.with_shape((0..x.rank()).map(|axis| &self.before[axis] + &x.shape[axis] + &self.after[axis]));
        result.is_flag &= [0.0, 1.0].contains(&self.value.to_real());
        Ok(vec![result])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (_, shape) = graph.result_of(&self, inputs)?;
        let before = self.before.iter().map(Size::fixed).collect::<Result<Vec<_>>>()?;
        let inside = |axis: usize| before[axis]..before[axis] + x.shape()[axis];
        if shape == x.shape() {
            return view(graph, x);
        }
        let value = scalar(graph, "value", x.dtype(), self.value)?;
        let out = images_like(graph, "pad", &x, &shape);
        // Each axis in turn gives up its two borders, and what is left at the end is the place of x.
        let mut pairs = Vec::new();
        let mut rest = out;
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

/// A new variable. On the host, it has its channels last if `model` is a batch of images that have.
fn images_like(graph: &mut Graph, name: &str, model: &Tensor, shape: &[usize]) -> Tensor {
    let is_channels_last = graph.target().is_host()
        && matches!((model.shape(), model.strides()), ([_, (2..), _, ..], [_, 1, .., (2..)]))
        && shape.len() <= 4;
    if !is_channels_last {
        return graph.variable(name, model.dtype(), shape);
    }
    let order: Vec<_> = [0].into_iter().chain(2..shape.len()).chain([1]).collect();
    let in_memory: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
    graph.variable(name, model.dtype(), &in_memory).permute(&shapes::inverse_order(&order))
}

fn check_not_negative<'a>(sizes: impl IntoIterator<Item = &'a Size>) -> Result<()> {
    sizes.into_iter().filter(|size| size.value().is_some()).try_for_each(|size| size.fixed().map(drop))
}

fn with_checked_shape(x: &Fact, shape: &[Size]) -> Result<Fact> {
    ensure!(shape.len() <= Tensor::MAX_RANK, "a tensor has at most {} axes, not {}", Tensor::MAX_RANK, shape.len());
    check_not_negative(shape)?;
    Ok(x.with_shape(shape))
}

/// Checks that options, given by name and length, have an entry for each axis.
fn check_entries<const N: usize>(x: &Fact, options: [(&str, usize); N]) -> Result<()> {
    for (name, len) in options {
        ensure!(len == x.rank(), "{name} needs an entry for each axis of {:?}, but has {len}", x.shape);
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
    let set = graph.compute_set(name);
    let vertex = format!("popops::Rearrange<{}>", out.dtype().c_name());
    let tiles = pieces::count(graph.target(), out.len());
    let mut dealt = 0;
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
