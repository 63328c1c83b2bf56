//! Element-wise ops. The result lies where an operand does, so a chain of them exchanges nothing.

use super::{check_float, describe};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{DType, Graph, Op, Operand, PatternRef, Piece, Result, Sparse, Tensor, bail, ensure};

tilerun_sdk::register!(ops: ScaledAdd, Cast);

/// One vertex type, applied to each element of a result.
struct Map<'a> {
    name: &'a str,
    vertex: String,
    /// The fields that take the operands.
    fields: &'a [&'a str],
    scale: Option<f32>,
    result: DType,
    flops_each: usize,
}

impl Map<'_> {
    fn plan(&self, graph: &mut Graph, operands: &[Tensor]) -> Result<Tensor> {
        let shape = operands.iter().try_fold(Vec::new(), |shape, operand| broadcast(&shape, operand.shape()))?;
        let out = graph.variable(self.name, self.result, &shape);
        let whole = || operands.iter().filter(|operand| operand.len() == out.len());
        let leader = whole().find(|operand| graph.is_mapped(operand)).or(whole().next()).unwrap_or(&out);
        let pieces = if out.is_empty() { Vec::new() } else { graph.pieces(&leader.reshape(&shape)) };
        let followers: Vec<_> = whole().chain([&out]).filter(|tensor| !graph.is_mapped(tensor)).collect();
        let runs = if whole().count() == operands.len() { join_runs(&out, &pieces) } else { None };

        let set = graph.compute_set(self.name);
        for piece in runs.as_ref().unwrap_or(&pieces) {
            let window = |tensor: &Tensor| {
                if runs.is_some() { tensor.flatten() } else { tensor.broadcast(&shape) }.window(&piece.ranges)
            };
            followers.iter().for_each(|follower| graph.map(&window(follower), piece.tile));
            let mut vertex = graph.vertex(set, piece.tile, &self.vertex).tensor("out", &window(&out));
            for (field, operand) in self.fields.iter().zip(operands) {
                vertex = vertex.tensor(field, &window(operand));
            }
            if let Some(scale) = self.scale {
                vertex = vertex.scalar("scale", scale);
            }
            vertex.add();
        }
        graph.execute(set);
        describe(graph, &format!("{} of {shape:?}", self.name), &pieces, self.flops_each * out.len());
        Ok(out)
    }

    /// Maps the values of matrices that have one pattern. The result has it too.
    fn plan_sparse(&self, graph: &mut Graph, operands: &[Sparse]) -> Result<Sparse> {
        let (first, pattern) = (operands[0], graph.pattern(&operands[0]));
        if operands.iter().all(|operand| operand.shares_pattern(&first)) {
            graph.allow_new_patterns(&first);
        } else {
            operands[1..].iter().try_for_each(|operand| check_same_pattern(pattern, graph.pattern(operand)))?;
        }
        // A result with spare rows has them for denser patterns to come, and so must this one.
        let room = operands.iter().filter_map(|operand| Some(operand.values()?.shape()[0])).min();
        let room = room.unwrap_or(pattern.block_count());
        let values: Vec<_> = operands.iter().map(|operand| graph.values_of(operand, room).slice(0, 0..room)).collect();
        Ok(first.with_values(self.plan(graph, &values)?))
    }
}

/// The pieces as ranges of the flattened tensor, if they follow one another there. A tile's share of an even spread
/// starts and ends inside rows, so it is several boxes but one run, which needs only one vertex.
fn join_runs(tensor: &Tensor, pieces: &[Piece]) -> Option<Vec<Piece>> {
    let (mut runs, mut end) = (Vec::<Piece>::new(), 0);
    for piece in pieces {
        let window = tensor.window(&piece.ranges);
        let start: usize = piece.ranges.iter().zip(tensor.strides()).map(|(range, stride)| range.start * stride).sum();
        if start != end || !window.is_contiguous() {
            return None;
        }
        end += window.len();
        match runs.last_mut() {
            Some(run) if run.tile == piece.tile => run.ranges[0].end = end,
            _ => runs.push_mut(piece.clone()).ranges = std::iter::once(start..end).collect(),
        }
    }
    Some(runs)
}

/// The shape that NumPy gives to a result.
fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (longer, shorter) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = longer.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        ensure!(
            *size == other || *size == 1 || other == 1,
            "the shapes {a:?} and {b:?} do not broadcast: {size} and {other} differ, and neither is 1"
        );
        if *size == 1 {
            *size = other;
        }
    }
    Ok(shape)
}

fn check_same_pattern(a: PatternRef, b: PatternRef) -> Result<()> {
    let outline = |pattern: PatternRef| {
        let ([rows, columns], side) = (pattern.shape(), pattern.block());
        format!("{rows}×{columns} with {} blocks of {side}×{side}", pattern.block_count())
    };
    ensure!(outline(a) == outline(b), "a and b need one pattern, but a is {} and b is {}", outline(a), outline(b));
    match (0..a.grid()[0]).find(|&row| a.row(row) != b.row(row)) {
        Some(row) => bail!("a and b need one pattern, but theirs differ in row {}", row * a.block()),
        None => Ok(()),
    }
}

/// The floating-point type that all operands have.
fn common_dtype(names: &[&str], inputs: &[Operand]) -> Result<DType> {
    let dtype = inputs[0].dtype();
    for (name, other) in names.iter().zip(inputs.iter().map(Operand::dtype)) {
        check_float(name, other)?;
        ensure!(other == dtype, "{} is {dtype} but {name} is {other}; popops.cast converts one", names[0]);
    }
    Ok(dtype)
}

/// Plans the function `name` on the vertex `popops::family<name,T>`, whose `fields` take the inputs.
pub(crate) fn plan_function(
    graph: &mut Graph,
    family: &str,
    name: &str,
    fields: &[&str],
    inputs: &[Operand],
) -> Result<Vec<Operand>> {
    let operands = inputs.iter().map(Operand::dense).collect::<Result<Vec<_>>>()?;
    let result = common_dtype(fields, inputs)?;
    let vertex = format!("popops::{family}<{name},{}>", result.c_name());
    Ok(vec![Map { name, vertex, fields, scale: None, result, flops_each: 1 }.plan(graph, &operands)?.into()])
}

/// a + scale·b. Both are dense, with NumPy's broadcasting, or both are sparse on one pattern.
#[derive(Deserialize, JsonSchema)]
struct ScaledAdd {
    /// What b is multiplied by.
    #[serde(default = "default_scale")]
    scale: f64,
}

fn default_scale() -> f64 {
    1.0
}

impl Op for ScaledAdd {
    const NAME: &str = "popops.scaled_add";
    const INPUTS: &[&str] = &["a", "b"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (result, scale) = (common_dtype(Self::INPUTS, inputs)?, self.scale as f32);
        ensure!(scale.is_finite(), "scale = {:e} is too large for float", self.scale);
        let vertex = format!("popops::ScaledAdd<{}>", result.c_name());
        let map = Map { name: "scaled_add", vertex, fields: Self::INPUTS, scale: Some(scale), result, flops_each: 2 };
        Ok(vec![match *inputs {
            [Operand::Dense(a), Operand::Dense(b)] => map.plan(graph, &[a, b])?.into(),
            [Operand::Sparse(a), Operand::Sparse(b)] => map.plan_sparse(graph, &[a, b])?.into(),
            _ => bail!("a and b must be both dense or both sparse, but only one is sparse"),
        }])
    }
}

/// Converts a dense tensor or a sparse matrix to another type. A finite value that would become infinite is an error,
/// and so is one outside an integer type's range. Fractions are cut toward zero, as in NumPy.
#[derive(Deserialize, JsonSchema)]
struct Cast {
    /// The result's type.
    dtype: DType,
}

impl Op for Cast {
    const NAME: &str = "popops.cast";
    const INPUTS: &[&str] = &["x"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let vertex = format!("popops::Convert<{},{}>", inputs[0].dtype().c_name(), self.dtype.c_name());
        let map = Map { name: "cast", vertex, fields: Self::INPUTS, scale: None, result: self.dtype, flops_each: 0 };
        Ok(vec![match inputs[0] {
            Operand::Sparse(x) => map.plan_sparse(graph, &[x])?.into(),
            x => map.plan(graph, &[x.dense()?])?.into(),
        }])
    }
}
