//! Ops that walk along one axis. A tile takes whole lines.

use super::{
    cast::promoted,
    common::{ARITHMETIC, INTEGERS, Overflow, check_dtype, cut, describe, place, with_size},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_kernels::{
    pieces,
    shapes::{self, resolve_axis},
};
use tilerun_sdk::{DType, Graph, Op, Operand, Result, Tensor, ensure};

tilerun_sdk::register!(ops: ArgMax, CumSum, IntegerNorm);

/// What an element of a line costs, in additions of vectors' elements.
const WORK_EACH: usize = 4;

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
}

impl Op for ArgMax {
    const NAME: &str = "popops.arg_max";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = promoted(graph, inputs)?[0].dense()?;
        let (shape, axis) = (x.shape(), resolve_axis(self.axis, x.shape())?);
        ensure!(shape[axis] > 0, "axis {axis} of {shape:?} is empty, so it has no greatest element");
        let kept = graph.variable("arg_max", DType::Int, &with_size(shape, axis, 1));
        let out = kept.at(axis, 0);
        plan_lines(graph, ["arg_max", "ArgMax"], x, axis, out, &[("last", self.last)])?;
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

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = promoted(graph, inputs)?[0].dense()?;
        let axis = resolve_axis(self.axis, x.shape())?;
        let out = graph.variable("cumsum", x.dtype(), x.shape());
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

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        check_dtype("x", x.dtype(), INTEGERS)?;
        let axis = resolve_axis(self.axis, x.shape())?;
        ensure!(x.shape()[axis] > 0, "axis {axis} of {:?} is empty", x.shape());
        let out = graph.variable("norm", x.dtype(), &with_size(x.shape(), axis, 1));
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
    check_dtype("x", x.dtype(), ARITHMETIC)?;
    let axis_first = shapes::axis_first(axis, x.rank());
    let (lines, lost) = (x.permute(&axis_first), x.rank() - out.rank());
    let out = if lost == 0 { out.permute(&axis_first) } else { out };
    let count = pieces::count(graph.target(), WORK_EACH * x.len());
    let pieces = cut(lines.shape(), count, |place| if place == 0 { x.shape()[axis] } else { 1 });
    place(graph, &lines, &pieces);

    let (set, vertex) = (graph.compute_set(name), format!("popops::{family}<{}>", x.dtype().c_name()));
    for piece in &pieces {
        let (lines, out) = (lines.window(&piece.ranges), out.window(&piece.ranges[lost..]));
        graph.map(&out, piece.tile);
        let vertex = graph.vertex(set, piece.tile, &vertex).tensor("x", &lines).tensor("out", &out);
        flags.iter().fold(vertex, |vertex, &(field, value)| vertex.scalar(field, value)).add();
    }
    graph.execute(set);
    describe(graph, &format!("{name} along axis {axis} of {:?}", x.shape()), &pieces, x.len());
    Ok(())
}
