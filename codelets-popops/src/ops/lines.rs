//! Ops that walk along one axis. A tile takes whole lines.

use super::{
    cast::{promoted, promoted_type},
    common::{ARITHMETIC, INTEGERS, Overflow, check_dtype, cut, describe, place, with_size},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_kernels::{pieces, shapes};
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, Tensor, ensure};

tilerun_sdk::register!(ops: ArgMax, CumSum, IntegerNorm);

/// What an element of a line costs, in additions of vectors' elements.
const WORK_EACH: usize = 4;

/// The axis of the only input, from 0.
fn axis_of(graph: &Graph, inputs: &[Operand], axis: i64) -> Result<usize> {
    graph.facts(inputs)[0].axis(axis)
}

fn last_axis() -> i64 {
    -1
}

/// An int for each line along an axis: the place of its greatest element. NaN counts as the greatest, as in NumPy.
#[derive(Deserialize, JsonSchema)]
struct ArgMax {
    /// The axis; -1 is the last.
    #[serde(default = "last_axis")]
    axis: i64,
    /// Whether the axis stays in the result, with one entry.
    #[serde(default)]
    keepdims: bool,
    /// Whether the last of equal elements is taken, and not the first.
    #[serde(default)]
    last: bool,
    /// Whether the least element is found instead. NaN then counts as the least.
    #[serde(default)]
    least: bool,
}

impl Op for ArgMax {
    const NAME: &str = "popops.arg_max";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        let axis = x.axis(self.axis)?;
        check_dtype("x", promoted_type(x), ARITHMETIC)?;
        let wanted = if self.least { "least" } else { "greatest" };
        ensure!(x.shape[axis] != 0, "axis {axis} of {:?} is empty, so it has no {wanted} element", x.shape);
        let mut places = Fact::new(DType::Int, x.with_size(axis, 1).shape);
        if !self.keepdims {
            places.shape.remove(axis);
        }
        Ok(vec![places])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = promoted(graph, inputs)?[0].dense()?;
        graph.result_of(&self, inputs)?;
        let axis = axis_of(graph, inputs, self.axis)?;
        let kept = graph.variable("arg_max", DType::Int, &with_size(x.shape(), axis, 1));
        let out = kept.at(axis, 0);
        plan_lines(graph, ["arg_max", "ArgMax"], x, axis, out, &[("last", self.last), ("least", self.least)])?;
        Ok(vec![if self.keepdims { kept } else { out }.into()])
    }
}

/// The running sums along an axis, for floats or integers.
#[derive(Deserialize, JsonSchema)]
struct CumSum {
    /// The axis; -1 is the last.
    #[serde(default = "last_axis")]
    axis: i64,
    /// Whether a sum leaves its own element out.
    #[serde(default)]
    exclusive: bool,
    /// Whether sums start from the axis' end.
    #[serde(default)]
    reverse: bool,
    /// Whether an integer that overflows is an error, or keeps its low bits.
    #[serde(default)]
    overflow: Overflow,
}

impl Op for CumSum {
    const NAME: &str = "popops.cumsum";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const ONNX: &[&str] = &["CumSum-11(x, axis)"];

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        x.axis(self.axis)?;
        check_dtype("x", promoted_type(x), ARITHMETIC)?;
        Ok(vec![Fact::new(promoted_type(x), &x.shape)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = promoted(graph, inputs)?[0].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let axis = axis_of(graph, inputs, self.axis)?;
        let out = graph.variable("cumsum", dtype, &shape);
        let flags = [("exclusive", self.exclusive), ("reverse", self.reverse)];
        let family = if self.overflow.wraps(x.dtype()) { "WrappingCumSum" } else { "CumSum" };
        plan_lines(graph, ["cumsum", family], x, axis, out, &flags)?;
        Ok(vec![out.into()])
    }
}

/// The square root of the sum of the squares along an axis of integers, which stays with one entry. It is worked out
/// exactly, and rounded down.
#[derive(Deserialize, JsonSchema)]
struct IntegerNorm {
    /// The axis; -1 is the last.
    #[serde(default = "last_axis")]
    axis: i64,
}

impl Op for IntegerNorm {
    const NAME: &str = "popops.integer_norm";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        check_dtype("x", x.dtype, INTEGERS)?;
        let axis = x.axis(self.axis)?;
        ensure!(x.shape[axis] != 0, "axis {axis} of {:?} is empty", x.shape);
        Ok(vec![Fact::new(x.dtype, x.with_size(axis, 1).shape)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let axis = axis_of(graph, inputs, self.axis)?;
        let out = graph.variable("norm", dtype, &shape);
        plan_lines(graph, ["norm", "IntegerNorm"], x, axis, out.at(axis, 0), &[])?;
        Ok(vec![out.into()])
    }
}

/// `out` has the shape of `x`, with or without the axis.
fn plan_lines(
    graph: &mut Graph,
    [name, family]: [&str; 2],
    x: Tensor,
    axis: usize,
    out: Tensor,
    flags: &[(&str, bool)],
) -> Result<()> {
    let axis_first = shapes::axis_first(axis, x.rank());
    let lines = x.permute(&axis_first);
    let lost = x.rank() - out.rank();
    let out = if lost == 0 { out.permute(&axis_first) } else { out };
    let count = pieces::count(graph.target(), WORK_EACH * x.len());
    let pieces = cut(lines.shape(), count, |place| if place == 0 { x.shape()[axis] } else { 1 });
    place(graph, &lines, &pieces);

    let set = graph.compute_set(name);
    let vertex = format!("popops::{family}<{}>", x.dtype().c_name());
    for piece in &pieces {
        let lines = lines.window(&piece.ranges);
        let out = out.window(&piece.ranges[lost..]);
        graph.map(&out, piece.tile);
        let vertex = graph.vertex(set, piece.tile, &vertex).tensor("x", &lines).tensor("out", &out);
        flags.iter().fold(vertex, |vertex, &(field, value)| vertex.scalar(field, value)).add();
    }
    graph.execute(set);
    describe(graph, &format!("{name} along axis {axis} of {:?}", x.shape()), &pieces, x.len());
    Ok(())
}
