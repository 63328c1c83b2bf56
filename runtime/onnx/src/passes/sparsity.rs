//! Gives each product and convolution the form of its weight, dense or sparse in blocks of some size, that costs least.

use crate::{
    Weights,
    evaluator::Evaluator,
    graph::{Graph, Node, Op, Value, Weight, in_blocks},
    lower::Lowering,
    memo::Memo,
};
use tilerun_kernels::{dense, sparse};
use tilerun_model::{Array, DType, ErrorKind, Outline, PatternRef, Result, Target, bail, ensure};

/// The sizes that sparse ops take, besides 1. Each divides the next.
const BLOCKS: [usize; 3] = [4, 8, 16];
/// Larger blocks are costed only while at least this share of what they store is not zero.
const LEAST_FILL: f64 = 0.5;
/// On the host a weight has one form for all input shapes. If those are open, it is chosen for this many columns.
const USUAL_WIDTH: usize = 128;

/// Makes one model's choices, and remembers them.
pub struct Chooser {
    weights: Weights,
    has_fixed_shapes: bool,
    /// On the host, the block for each weight, by whether it is transposed and by the width.
    blocks: Memo<(Weight, bool, usize), Option<usize>>,
    /// On a chip, the cycles of each kind of layer. None if it does not fit.
    cycles: Memo<Trial, Option<u64>>,
}

/// A layer as far as its cycles go. Layers that differ only in where their zeros are share one trial.
#[derive(PartialEq, Eq, Hash)]
struct Trial {
    op: Op,
    dtype: DType,
    shapes: Vec<Vec<usize>>,
    /// The block, and the density in per cent.
    sparsity: Option<(usize, u32)>,
}

/// A factor of a product or a convolution that is a weight.
struct Candidate {
    /// Which of the node's inputs it is.
    side: usize,
    /// The weight's own node.
    source: Value,
    weight: Weight,
    is_transposed: bool,
}

pub fn choose_sparsity(graph: Graph, chooser: &Chooser, evaluator: &Evaluator, lowering: Lowering) -> Result<Graph> {
    graph.rewrite(|graph, value| {
        let node = graph[value].clone();
        if let (Op::MatMul { .. }, &[a, b, ..]) = (&node.op, &node.inputs[..])
            && let Some(side) = [a, b].iter().position(|&factor| graph.is_sparse_input(factor))
        {
            ensure!(!graph.is_sparse_input(node.inputs[1 - side]), "only one factor can be sparse");
            return sparse_product(graph, &node, side, node.inputs[side], false).map(Some);
        }
        let Some(candidate) = Candidate::find(graph, &node) else { return Ok(None) };
        let block = match chooser.weights {
            Weights::Dense => None,
            Weights::Auto if !candidate.weight.is_pruned() => None,
            _ if evaluator.target.is_host() => chooser.on_host(&candidate, &node, &evaluator.target)?,
            _ => chooser.on_chip(graph, &candidate, &node, evaluator, lowering)?,
        };
        block.map(|block| candidate.make_sparse(graph, &node, block)).transpose()
    })
}

impl Chooser {
    pub fn new(weights: Weights, has_fixed_shapes: bool) -> Self {
        Self { weights, has_fixed_shapes, blocks: Memo::default(), cycles: Memo::default() }
    }

    pub fn finish_plan(&self) {
        self.blocks.finish_plan();
        self.cycles.finish_plan();
    }

    /// By the kernels' own estimates of their time.
    fn on_host(&self, candidate: &Candidate, node: &Node, target: &Target) -> Result<Option<usize>> {
        // The kernels have the weight on the left, with a row for each feature of the result.
        let is_flipped = matches!(node.op, Op::MatMul { .. }) && (candidate.side == 1) != candidate.is_transposed;
        let [rows, columns] = candidate.weight.matrix_shape();
        let [features, depth] = if is_flipped { [columns, rows] } else { [rows, columns] };
        let width = if self.has_fixed_shapes { node.len() / features } else { USUAL_WIDTH };
        self.blocks.get((candidate.weight.clone(), is_flipped, width), |_| {
            let (mut least_seconds, mut best_block) = (f64::INFINITY, None);
            if self.weights == Weights::Auto {
                least_seconds = dense::seconds(target, [features, depth, width]);
            }
            for matrix in sparse_forms(&candidate.weight)? {
                let pattern = pattern_of(&matrix);
                let flipped = is_flipped.then(|| pattern.transposed().0);
                let seconds =
                    sparse::seconds(target, flipped.as_ref().map_or(pattern, |flipped| flipped.view()), width);
                if seconds < least_seconds {
                    (least_seconds, best_block) = (seconds, Some(pattern.block()));
                }
            }
            Ok(best_block)
        })
    }

    /// By planning the layer alone in each form.
    fn on_chip(
        &self,
        graph: &mut Graph,
        candidate: &Candidate,
        node: &Node,
        evaluator: &Evaluator,
        lowering: Lowering,
    ) -> Result<Option<usize>> {
        let trial = |graph: &Graph, node: &Node, matrix: Option<&Array>| {
            let (dtype, pattern) = (node.element.dtype(), matrix.and_then(|matrix| matrix.outline().pattern()));
            let shapes = node.inputs.iter().map(|&input| graph[input].shape.clone()).collect();
            let sparsity =
                pattern.map(|pattern| (pattern.view().block(), (pattern.view().density() * 100.0).round() as u32));
            self.cycles.get(Trial { op: node.op.clone(), dtype, shapes, sparsity }, |trial| {
                let outline = |(side, shape): (usize, &Vec<usize>)| match pattern {
                    Some(pattern) if side == candidate.side => Ok(Outline::sparse(dtype, pattern.clone())),
                    _ => Outline::dense(dtype, shape),
                };
                let inputs = trial.shapes.iter().enumerate().map(outline).collect::<Result<_>>()?;
                match evaluator.plan_alone(lowering, &trial.op, inputs) {
                    Ok(program) => {
                        Ok(program.estimate(std::iter::empty::<(&str, Array)>())?.cycles.map(|all| all.total))
                    }
                    Err(error) if error.kind() == ErrorKind::DoesNotFit => Ok(None),
                    Err(error) => Err(error),
                }
            })
        };
        let forms = sparse_forms(&candidate.weight)?;
        let (mut least_cycles, mut best_block) = match self.weights {
            Weights::Auto => (trial(graph, node, None)?, None),
            _ if forms.len() == 1 => return Ok(Some(1)),
            _ => (None, Some(1)),
        };
        for matrix in &forms {
            let block = pattern_of(matrix).block();
            let mut product = candidate.make_sparse(graph, node, block)?;
            while matches!(graph[product].op, Op::Reshape(_) | Op::Permute(_)) {
                product = graph[product].inputs[0];
            }
            let cycles = trial(graph, &graph[product], Some(matrix))?;
            if cycles.is_some_and(|cycles| least_cycles.is_none_or(|least| cycles < least)) {
                (least_cycles, best_block) = (cycles, Some(block));
            }
        }
        Ok(best_block)
    }
}

/// The weight in blocks of one, and in each larger size that its zeros suit.
fn sparse_forms(weight: &Weight) -> Result<Vec<Array>> {
    let matrix = weight.compressed()?;
    let mut forms = vec![matrix.clone()];
    for block in BLOCKS {
        if !weight.matrix_shape().iter().all(|size| size.is_multiple_of(block)) || fill(&matrix, block) < LEAST_FILL {
            break;
        }
        forms.push(in_blocks(matrix.clone(), block)?);
    }
    Ok(forms)
}

fn pattern_of(matrix: &Array) -> PatternRef<'_> {
    matrix.outline().pattern().expect("it is sparse").view()
}

/// The share of what blocks of this size would store that is not zero.
fn fill(matrix: &Array, block: usize) -> f64 {
    let pattern = pattern_of(matrix);
    // For each column of blocks, the last row of blocks that had an entry in it.
    let (mut last_rows, mut blocks) = (vec![usize::MAX; pattern.shape()[1] / block], 0);
    for (row, column) in pattern.positions() {
        let last_row = std::mem::replace(&mut last_rows[column / block], row / block);
        blocks += usize::from(last_row != row / block);
    }
    pattern.block_count() as f64 / (blocks * block * block).max(1) as f64
}

impl Candidate {
    fn find(graph: &Graph, node: &Node) -> Option<Self> {
        let on_side = |side: usize| {
            let (source, is_transposed) = graph.without_transpose(node.inputs[side]);
            let Op::Weight(weight) = &graph[source].op else { return None };
            Some(Self { side, source, weight: weight.clone(), is_transposed })
        };
        match node.op {
            Op::Conv { groups: 1, .. } => on_side(1),
            Op::MatMul { .. } => [1, 0]
                .into_iter()
                .filter(|&side| graph.rank(node.inputs[side]) == 2 && !graph.is_sparse_input(node.inputs[1 - side]))
                .find_map(on_side),
            _ => None,
        }
    }

    fn make_sparse(&self, graph: &mut Graph, node: &Node, block: usize) -> Result<Value> {
        let (op, shape) = (Op::SparseWeight { weight: self.weight.clone(), block }, self.weight.matrix_shape());
        let matrix = graph.push(op, Vec::new(), node.element, shape.to_vec());
        graph.nodes[matrix.0].layer = graph[self.source].layer.clone();
        let Op::Conv { window, activation, .. } = &node.op else {
            return sparse_product(graph, node, self.side, matrix, self.is_transposed);
        };
        let mut inputs = node.inputs.clone();
        inputs[1] = matrix;
        graph.convolve_as_images(window.clone(), inputs, |window| Op::SparseConv { window, activation: *activation })
    }
}

/// The product `node` with a sparse matrix on one side. A batch on the other side becomes one matrix.
fn sparse_product(graph: &mut Graph, node: &Node, side: usize, matrix: Value, is_transposed: bool) -> Result<Value> {
    let Op::MatMul { activation } = node.op else { bail!("only a product takes a sparse matrix") };
    let op = Op::SparseMatMul { transposed: is_transposed.then_some(side), activation };
    let (mut inputs, rank) = (node.inputs.clone(), node.shape.len());
    inputs[side] = matrix;
    let (other, width) = (inputs[1 - side], node.shape[rank - 1]);
    if side == 1 {
        let rows = node.len() / width;
        inputs[0] = graph.reshape(other, &[rows, graph[other].len() / rows])?;
        let product = graph.add(op, inputs)?;
        return graph.reshape(product, &node.shape);
    }
    // On the right, a batch's matrices are set side by side, and the bias is repeated for each.
    let (mut shape, columns) = (node.shape.clone(), node.len() / node.shape[rank - 2]);
    shape.swap(0, rank - 2);
    let depth_first = graph.swap_axes(other, 0, rank - 2)?;
    inputs[1] = graph.reshape(depth_first, &[graph[other].len() / columns, columns])?;
    if let Some(bias) = inputs.get_mut(2) {
        let repeated = graph.broadcast(*bias, &[columns / width, width])?;
        *bias = graph.reshape(repeated, &[columns])?;
    }
    let product = graph.add(op, inputs)?;
    let rows_first = graph.reshape(product, &shape)?;
    graph.swap_axes(rows_first, 0, rank - 2)
}
