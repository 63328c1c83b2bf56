//! Plans one vertex type over every element of a result. The result lies where an operand does and has its order in
//! memory, so a chain of such steps exchanges and transposes nothing.

use super::common::{cut, describe, place, repeats};
use tilerun_kernels::{pieces, shapes};
use tilerun_sdk::{DType, Graph, PatternRef, Piece, Result, Scalar, Sparse, Target, Tensor, bail, ensure};

/// An operand that lies in more pieces than this for each tile is quicker to move than to work on where it is.
const MOST_PIECES_PER_TILE: usize = 16;

pub(super) struct Map<'a> {
    pub name: &'a str,
    pub vertex: String,
    /// The fields that take the operands, and then the result's.
    pub fields: &'a [&'a str],
    pub scalars: &'a [(&'a str, Scalar)],
    pub result: DType,
    pub flops_each: usize,
    /// What an element costs the host, in additions.
    pub work_each: usize,
}

impl<'a> Map<'a> {
    /// For a vertex with no scalars, whose function costs about what an addition does.
    pub fn new(name: &'a str, vertex: String, fields: &'a [&'a str], result: DType) -> Self {
        Self { name, vertex, fields, scalars: &[], result, flops_each: result.is_float().into(), work_each: 1 }
    }

    pub fn plan(&self, graph: &mut Graph, operands: &[Tensor]) -> Result<Tensor> {
        let shape =
            operands.iter().try_fold(Vec::new(), |shape, operand| shapes::broadcast(&shape, operand.shape()))?;
        let operands: Vec<_> = operands.iter().map(|operand| operand.broadcast(&shape)).collect();
        let leader = choose_leader(graph, &operands);
        let order = match leader {
            Some(leader) => shapes::memory_order(&shape, operands[leader].strides()),
            None => (0..shape.len()).collect(),
        };
        let mut tensors: Vec<_> = operands.iter().map(|operand| operand.permute(&order)).collect();
        let out = graph.variable(self.name, self.result, tensors[0].shape());
        tensors.push(out);

        let pieces = if out.is_empty() { Vec::new() } else { self.share_out(graph, &mut tensors, leader) };
        tensors.iter().for_each(|tensor| place(graph, tensor, &pieces));
        let set = graph.compute_set(self.name);
        for piece in &pieces {
            let mut vertex = graph.vertex(set, piece.tile, &self.vertex);
            for (field, tensor) in self.fields.iter().zip(&tensors) {
                vertex = vertex.tensor(field, &tensor.window(&piece.ranges));
            }
            self.scalars.iter().fold(vertex, |vertex, &(field, value)| vertex.scalar(field, value)).add();
        }
        graph.execute(set);
        describe(graph, &format!("{} of {shape:?}", self.name), &pieces, self.flops_each * out.len());
        Ok(out.permute(&shapes::inverse_order(&order)))
    }

    /// Gives each tile its pieces. It may change the shape that all of `tensors` have to one with fewer axes.
    fn share_out(&self, graph: &mut Graph, tensors: &mut [Tensor], leader: Option<usize>) -> Vec<Piece> {
        let target = graph.target();
        let first = tensors[0];
        let are_flat = tensors.iter().all(Tensor::is_contiguous);
        let leader = leader.map(|leader| tensors[leader]);
        if let Some(leader) = leader.filter(|leader| !target.is_host() && (are_flat || graph.is_mapped(leader))) {
            let homes = graph.pieces(&leader);
            if let Some(runs) = are_flat.then(|| join_runs(&leader, &homes)).flatten() {
                tensors.iter_mut().for_each(|tensor| *tensor = tensor.flatten());
                return runs;
            }
            if homes.len() <= MOST_PIECES_PER_TILE * target.tiles {
                return homes;
            }
        }
        let shape = if target.is_host() {
            shapes::joined_shape(first.shape(), &tensors.iter().map(Tensor::strides).collect::<Vec<_>>())
        } else {
            first.shape().to_vec()
        };
        tensors.iter_mut().for_each(|tensor| *tensor = tensor.reshape(&shape));
        // Rows are cut between the host's cache lines, and between a chip's vectors.
        let grain = if target.is_host() { 64 / self.result.size() } else { Target::vector_width(self.result) };
        let count = pieces::count(target, first.len() * if target.is_host() { self.work_each } else { 1 });
        cut(&shape, count, |axis| if axis + 1 == shape.len() { grain } else { 1 })
    }

    /// Maps the values of matrices that have one pattern. The result has it too.
    pub fn plan_sparse(&self, graph: &mut Graph, operands: &[Sparse]) -> Result<Sparse> {
        let first = operands[0];
        let pattern = graph.pattern(&operands[0]);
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

/// The operand that the result follows: one that is not broadcast, and if possible is already on the chip's tiles or
/// is row-major on the host.
fn choose_leader(graph: &Graph, operands: &[Tensor]) -> Option<usize> {
    let mut whole = (0..operands.len()).filter(|&index| !repeats(&operands[index]));
    let suits = |operand| {
        if graph.target().is_host() { Tensor::is_contiguous(operand) } else { graph.is_mapped(operand) }
    };
    whole.clone().find(|&index| suits(&operands[index])).or(whole.next())
}

/// The pieces as ranges of the flattened tensor, if they follow one another there. A tile's share of an even spread
/// starts and ends inside rows, so it is several boxes but one run, which needs only one vertex.
fn join_runs(tensor: &Tensor, pieces: &[Piece]) -> Option<Vec<Piece>> {
    let mut runs = Vec::<Piece>::new();
    let mut end = 0;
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

fn check_same_pattern(a: PatternRef, b: PatternRef) -> Result<()> {
    let outline = |pattern: PatternRef| {
        let [rows, columns] = pattern.shape();
        let side = pattern.block();
        format!("{rows}×{columns} with {} blocks of {side}×{side}", pattern.block_count())
    };
    ensure!(outline(a) == outline(b), "a and b need one pattern, but a is {} and b is {}", outline(a), outline(b));
    match (0..a.grid()[0]).find(|&row| a.row(row) != b.row(row)) {
        Some(row) => bail!("a and b need one pattern, but theirs differ in row {}", row * a.block()),
        None => Ok(()),
    }
}
