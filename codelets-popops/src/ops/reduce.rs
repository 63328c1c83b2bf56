//! Reduces each piece on one tile, where it lies if that suits. Where pieces cut the axis, further compute sets combine
//! their results. Axes that cannot be viewed as one are reduced one after another.

use super::{
    cast::{promoted, promoted_type},
    common::{ARITHMETIC, Overflow, check_dtype, describe, place, repeats, with_size},
};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeSet;
use tilerun_kernels::shapes;
use tilerun_sdk::{DType, Evidence, Fact, Graph, Op, Operand, Piece, Result, Tensor, ensure};

tilerun_sdk::register!(ops: Reduce);

/// On the host the axis is not cut shorter than this, so that the partials are far fewer than the elements.
const LEAST_HOST_DEPTH: usize = 64;
/// On a chip a tile that holds fewer entries than this sends them on as they are.
const LEAST_LOCAL_DEPTH: usize = 4;
/// On a chip, more partials than this for each result are combined in two stages, as in PopLibs.
const MOST_LAST_DEPTH: usize = 64;
/// The results that a tile's accumulators hold at once.
const LEAST_RESULTS: usize = 8;

/// Combines the entries of some axes of a tensor of floats or integers. Sums of floating-point numbers are kept in
/// float and rounded once. A mean of integers is cut toward zero.
#[derive(Deserialize, JsonSchema)]
struct Reduce {
    /// An axis or a list of them; -1 is the last. Without it, all elements are combined into one.
    axis: Option<Axes>,
    /// How entries are combined.
    #[serde(default)]
    with: With,
    /// Whether the axes stay in the result, each with one entry.
    #[serde(default)]
    keepdims: bool,
    /// Whether a `sum` or a `product` of integers that overflows is an error, or keeps its low bits.
    #[serde(default)]
    overflow: Overflow,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a whole number or a list of them")]
enum Axes {
    One(i64),
    Several(Vec<i64>),
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum With {
    #[default]
    Sum,
    Max,
    Min,
    Mean,
    Product,
}

impl With {
    /// Its name as an option, and what follows `Reduce` in its vertices' names.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Sum => ("sum", ""),
            Self::Max => ("max", "Max"),
            Self::Min => ("min", "Min"),
            Self::Mean => ("mean", "Mean"),
            Self::Product => ("product", "Product"),
        }
    }
}

impl Op for Reduce {
    const NAME: &str = "popops.reduce";
    const COMPARED_WITH: Evidence = Evidence::VendorModel;
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let x = &inputs[0];
        let dtype = promoted_type(x);
        check_dtype("x", dtype, ARITHMETIC)?;
        let mut result = Fact::new(dtype, &x.shape);
        result.is_flag = x.is_flag && matches!(self.with, With::Max | With::Min);
        // As in NumPy, a floating-point mean of nothing is NaN.
        let takes_nothing =
            matches!(self.with, With::Sum | With::Product) || self.with == With::Mean && dtype.is_float();
        for axis in self.axes(x)?.into_iter().rev() {
            let name = self.with.names().0;
            ensure!(takes_nothing || x.shape[axis] != 0, "axis {axis} of {:?} is empty, so it has no {name}", x.shape);
            result.shape.splice(axis..=axis, self.keepdims.then(|| 1.into()));
        }
        Ok(vec![result])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = promoted(graph, inputs)?[0].dense()?;
        let name = self.with.names().0;
        let wraps = matches!(self.with, With::Sum | With::Product) && self.overflow.wraps(x.dtype());
        let (_, result_shape) = graph.result_of(&self, inputs)?;
        let shape = x.shape();
        let axes = self.axes(&graph.facts(inputs)[0])?;
        let Some(&first) = axes.first() else { return Ok(vec![x.into()]) };

        let count = axes.iter().map(|&axis| shape[axis]).product();
        let (mut partials, rounds) = join_axes(x, &axes);
        let mut first_pieces = None;
        for left in (0..rounds).rev() {
            let whole = Reduction { with: self.with, result: x.dtype(), count, wraps };
            let reduction = if left == 0 { whole } else { whole.partial() };
            let (reduced, pieces) = reduction.of_axis(graph, &partials, first + left);
            partials = reduced;
            first_pieces.get_or_insert(pieces);
        }
        let over = if let [axis] = axes[..] { format!("axis {axis}") } else { format!("axes {axes:?}") };
        describe(graph, &format!("{name} over {over} of {shape:?}"), &first_pieces.unwrap_or_default(), x.len());
        Ok(vec![partials.reshape(&result_shape).into()])
    }
}

impl Reduce {
    /// In ascending order.
    fn axes(&self, x: &Fact) -> Result<Vec<usize>> {
        let given = match &self.axis {
            None => return Ok((0..x.rank()).collect()),
            Some(Axes::One(axis)) => std::slice::from_ref(axis),
            Some(Axes::Several(axes)) => axes,
        };
        let axes = given.iter().map(|&axis| x.axis(axis)).collect::<Result<BTreeSet<_>>>()?;
        ensure!(axes.len() == given.len(), "axis = {given:?} names an axis twice");
        Ok(axes.into_iter().collect())
    }
}

/// Puts `axes` side by side where the first of them is, as the fewest axes that strides allow, and says how many.
fn join_axes(x: Tensor, axes: &[usize]) -> (Tensor, usize) {
    let first = axes[0];
    let end = axes[0] + axes.len();
    let reduced = shapes::memory_order(x.shape(), x.strides()).into_iter().filter(|axis| axes.contains(axis));
    let later = (first..x.rank()).filter(|axis| !axes.contains(axis));
    let x = x.permute(&(0..first).chain(reduced).chain(later).collect::<Vec<_>>());
    let shape = x.shape();
    let mut joined = shapes::joined_shape(&x.shape()[first..end], &[&x.strides()[first..end]]);
    if joined.is_empty() || x.is_empty() {
        joined = vec![shape[first..end].iter().product()];
    }
    (x.reshape(&[&shape[..first], &joined, &shape[end..]].concat()), joined.len())
}

#[derive(Clone, Copy)]
struct Reduction {
    with: With,
    result: DType,
    /// What a mean divides by.
    count: usize,
    wraps: bool,
}

impl Reduction {
    /// The one that makes this one's partials.
    fn partial(self) -> Self {
        let with = if self.with == With::Mean { With::Sum } else { self.with };
        match with {
            With::Sum | With::Product if self.result.is_float() => Self { with, result: DType::Float, ..self },
            _ => Self { with, ..self },
        }
    }

    /// The result, which lacks the axis, and the pieces that `x` was read in.
    fn of_axis(self, graph: &mut Graph, x: &Tensor, axis: usize) -> (Tensor, Vec<Piece>) {
        let shape = x.shape();
        let out = graph.variable(self.with.names().0, self.result, &[&shape[..axis], &shape[axis + 1..]].concat());
        let first_pieces = first_pieces(graph, x, axis);
        place(graph, x, &first_pieces);
        let mut from = *x;
        let mut pieces = first_pieces.clone();
        while let depth @ 2.. = slots(&pieces, axis).len() {
            let partials = graph.variable("partials", self.partial().result, &with_size(shape, axis, depth));
            self.partial().execute(graph, &from, axis, &pieces, &partials);
            from = partials;
            pieces = next_stage(graph, partials.shape(), axis);
        }
        self.execute(graph, &from, axis, &pieces, &out.reshape(&with_size(shape, axis, 1)));
        (out, first_pieces)
    }

    /// Reduces each piece of `from` to its slot of `to`'s axis, which stays on the piece's tile.
    fn execute(self, graph: &mut Graph, from: &Tensor, axis: usize, pieces: &[Piece], to: &Tensor) {
        let (name, suffix) = self.with.names();
        let family = if self.wraps { "ReduceWrapping" } else { "Reduce" };
        let vertex = format!("popops::{family}{suffix}<{},{}>", from.dtype().c_name(), to.dtype().c_name());
        let axis_first = shapes::axis_first(axis, from.rank());
        let set = graph.compute_set(name);
        let slots = slots(pieces, axis);
        for piece in pieces {
            let mut ranges = piece.ranges.clone();
            let slot = slots.partition_point(|&(start, _)| start < ranges[axis].start);
            ranges[axis] = slot..slot + 1;
            let partials = from.window(&piece.ranges).permute(&axis_first);
            let out = to.window(&ranges).at(axis, 0);
            graph.map(&out, piece.tile);
            let vertex = graph.vertex(set, piece.tile, &vertex).tensor("partials", &partials).tensor("out", &out);
            if self.with == With::Mean { vertex.scalar("count", self.count) } else { vertex }.add();
        }
        graph.execute(set);
    }
}

/// The distinct ranges that pieces take of the axis, in order. Each gives one partial of every result.
fn slots(pieces: &[Piece], axis: usize) -> Vec<(usize, usize)> {
    let ranges = pieces.iter().map(|piece| (piece.ranges[axis].start, piece.ranges[axis].end));
    ranges.collect::<BTreeSet<_>>().into_iter().collect()
}

/// The pieces that `x` is read in: where it lies, if there is enough to combine there.
fn first_pieces(graph: &mut Graph, x: &Tensor, axis: usize) -> Vec<Piece> {
    let shape = x.shape();
    let depth = x.shape()[axis];
    if graph.target().is_host() {
        return cut(graph, shape, axis, depth / LEAST_HOST_DEPTH);
    }
    if x.is_empty() || repeats(x) || !graph.is_mapped(x) {
        return cut(graph, shape, axis, parts_to_fill_the_tiles(graph, shape, axis).min(depth / LEAST_LOCAL_DEPTH));
    }
    let pieces = graph.pieces(x);
    let slots = slots(&pieces, axis);
    let are_few = slots.len() <= (depth / LEAST_LOCAL_DEPTH).max(1);
    let are_aligned = slots.windows(2).all(|pair| pair[0].1 == pair[1].0);
    if are_few && are_aligned { pieces } else { next_stage(graph, shape, axis) }
}

/// The pieces of a stage whose tiles receive what they combine.
fn next_stage(graph: &Graph, shape: &[usize], axis: usize) -> Vec<Piece> {
    let is_last = graph.target().is_host() || shape[axis] <= MOST_LAST_DEPTH;
    // With √n parts, this stage and the next are equally deep.
    let parts = if is_last { 1 } else { parts_to_fill_the_tiles(graph, shape, axis).min(shape[axis].isqrt()) };
    cut(graph, shape, axis, parts)
}

/// The parts that the axis needs if the tiles share the results first, a few to each.
fn parts_to_fill_the_tiles(graph: &Graph, shape: &[usize], axis: usize) -> usize {
    let results: usize = with_size(shape, axis, 1).iter().product();
    graph.tiles_for(shape.iter().product()) / results.div_ceil(LEAST_RESULTS).max(1)
}

/// Even pieces, outer axes first, with `axis` in at most `most` parts. They cover the results even if it is empty.
fn cut(graph: &Graph, shape: &[usize], axis: usize, most: usize) -> Vec<Piece> {
    let mut tiles = graph.tiles_for(shape.iter().product());
    let mut parts = with_size(shape, axis, most.max(1));
    for parts in &mut parts {
        *parts = tiles.min(*parts).max(1);
        tiles /= *parts;
    }
    let mut pieces = Piece::grid(&with_size(shape, axis, shape[axis].max(1)), &parts);
    if shape[axis] == 0 {
        pieces.iter_mut().for_each(|piece| piece.ranges[axis] = 0..0);
    }
    pieces
}
