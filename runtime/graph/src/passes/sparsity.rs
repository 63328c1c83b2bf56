//! Gives each layer the form of its weight, dense or sparse in blocks of some size, that costs least.
//!
//! An op's rule makes the sparse form of a layer from a matrix that the graph offers it. On the host the two forms are
//! compared by their ops' own estimates of their time, and on a chip by planning each alone.

use crate::{
    Graph, Sparsity, Weight,
    memo::Memo,
    node::{Call, Depends, Kind, SharedFact},
    weight::in_blocks,
};
use std::sync::Arc;
use tilerun_model::{Array, ErrorKind, Fact, Outline, Pass, PatternRef, Result};
use tilerun_sdk::{Layer, OpGraph, Value};

/// The sizes that are offered besides 1. Each divides the next.
const BLOCKS: [usize; 3] = [4, 8, 16];
/// Larger blocks are costed only while at least this share of what they store is not zero.
const LEAST_FILL: f64 = 0.5;

/// What a rule gets if it asks for a sparse matrix.
pub struct Offer {
    block: usize,
    /// The weight that it asked for, and the matrix that it got.
    taken: Option<[Value; 2]>,
}

/// A model's choices so far.
#[derive(Default)]
pub struct Choices {
    /// On the host, the block for each layer.
    blocks: Memo<HostLayer, Option<usize>>,
    /// On a chip, the cycles of each kind of layer. None if it does not fit.
    cycles: Memo<Trial, Option<u64>>,
}

impl Choices {
    pub fn finish_plan(&self) {
        self.blocks.finish_plan();
        self.cycles.finish_plan();
    }
}

/// A layer as far as its time goes: its weight, its sparse op, which input the weight is, and its result if the model
/// has just one shape.
#[derive(PartialEq, Eq, Hash)]
struct HostLayer(Weight, Option<Arc<Call>>, usize, Option<SharedFact>);

/// A layer as far as its cycles go. Layers that differ only in where their zeros are share one trial.
#[derive(PartialEq, Eq, Hash)]
struct Trial {
    call: Arc<Call>,
    inputs: Vec<SharedFact>,
    /// The block, and the density in per cent.
    sparsity: Option<(usize, u32)>,
}

/// The node that does a layer's work in one of its forms, and which of its inputs the weight is.
#[derive(Clone, Copy)]
struct LayerNode {
    node: Value,
    weight: usize,
}

/// A layer's sparse form.
struct Alternative {
    result: Value,
    /// `None` if it asked for no matrix, and so is the only form.
    taken: Option<[Value; 2]>,
}

impl Graph<'_> {
    /// Makes sparse the layers that gain by it.
    pub fn choose_sparsity(self) -> Result<Self> {
        self.rewrite(|graph, value| {
            let Some(first) = graph.alternative(value, 1)? else { return Ok(None) };
            let Some([weight, matrix]) = first.taken else { return Ok(Some(first.result)) };
            let (Some(dense), Some(sparse)) = (graph.product(value, weight), graph.product(first.result, matrix))
            else {
                return Ok(None);
            };
            let weight = graph.as_weight(weight).expect("only a weight is offered").clone();
            let context = graph.context;
            let block = if context.target.is_host() {
                let result = context.has_fixed_shapes.then(|| graph.node(value).fact.clone());
                let layer = HostLayer(weight.clone(), graph.node(sparse.node).call().cloned(), sparse.weight, result);
                context.choices.blocks.get(layer, |_| graph.cheapest_block(&weight, dense, sparse))?
            } else {
                graph.cheapest_block(&weight, dense, sparse)?
            };
            match block {
                Some(1) => Ok(Some(first.result)),
                Some(block) => Ok(graph.alternative(value, block)?.map(|chosen| chosen.result)),
                None => Ok(None),
            }
        })
    }

    fn alternative(&mut self, value: Value, block: usize) -> Result<Option<Alternative>> {
        self.offer = Some(Offer { block, taken: None });
        let result = self.try_rules(Pass::Sparsity, value);
        let taken = self.offer.take().and_then(|offer| offer.taken);
        Ok(result?.map(|result| Alternative { result, taken }))
    }

    pub(crate) fn offered_form(&mut self, value: Value) -> Option<Value> {
        let block = self.offer.as_ref()?.block;
        let weight = self.as_weight(value)?.clone();
        let may_gain = match self.context.sparsity {
            Sparsity::Cheaper => weight.is_pruned(),
            Sparsity::Never => false,
            Sparsity::Always => true,
        };
        if !may_gain || weight.is_small() || !weight.dtype().is_float() || weight.shape().len() < 2 {
            return None;
        }
        let mut fact = Fact::new(self.dtype(value), weight.matrix_shape());
        fact.is_sparse = true;
        let layer = std::mem::replace(&mut self.layer, self.nodes[value.0].layer.clone());
        let matrix = self.push(Kind::SparseWeight(weight, block), Vec::new(), fact.into(), Depends::Nothing);
        self.layer = layer;
        self.offer.as_mut()?.taken = Some([value, matrix]);
        Some(matrix)
    }

    /// The node under the views of `result` that reads `weight`, or a view of it.
    fn product(&self, result: Value, weight: Value) -> Option<LayerNode> {
        let viewed = |mut value: Value| {
            while self.view_kind(value).is_some() {
                value = self.node(value).inputs[0];
            }
            value
        };
        let node = viewed(result);
        Some(LayerNode { node, weight: self.node(node).inputs.iter().rposition(|&input| viewed(input) == weight)? })
    }

    fn cheapest_block(&self, weight: &Weight, dense: LayerNode, sparse: LayerNode) -> Result<Option<usize>> {
        let forms = sparse_forms(weight)?;
        let (mut least_cost, mut best_block) = match self.context.sparsity {
            Sparsity::Always if forms.len() == 1 => return Ok(Some(1)),
            Sparsity::Always => (None, Some(1)),
            _ => (self.cost(dense, None)?, None),
        };
        for matrix in &forms {
            let cost = self.cost(sparse, Some(matrix))?;
            if cost.is_some_and(|cost| least_cost.is_none_or(|least| cost < least)) {
                least_cost = cost;
                best_block = Some(pattern_of(matrix).block());
            }
        }
        Ok(best_block)
    }

    /// Seconds or cycles. `None` if the op cannot say, or the layer does not fit.
    fn cost(&self, product: LayerNode, matrix: Option<&Array>) -> Result<Option<f64>> {
        let context = self.context;
        let node = self.node(product.node);
        let Some(call) = node.call() else { return Ok(None) };
        let inputs: Vec<_> = node.inputs.iter().map(|&input| self.node(input).fact.clone()).collect();
        let pattern = matrix.map(pattern_of);
        if context.target.is_host() {
            let facts = inputs.iter().map(|fact| Fact::clone(fact)).collect();
            let result = Fact::clone(&node.fact);
            let mut layer = Layer::new(context.target.clone(), facts, result, product.weight, context.has_fixed_shapes);
            layer.pattern = pattern;
            return context.catalogue.ops[call.op].handle.host_seconds(&call.text, &layer);
        }
        let sparsity = pattern.map(|pattern| (pattern.block(), (pattern.density() * 100.0).round() as u32));
        let cycles = context.choices.cycles.get(Trial { call: call.clone(), inputs, sparsity }, |trial| {
            let outline = |(place, fact): (usize, &SharedFact)| match matrix.and_then(|all| all.outline().pattern()) {
                Some(pattern) if place == product.weight => Ok(Outline::sparse(fact.dtype, pattern.clone())),
                _ => Outline::dense(fact.dtype, &fact.fixed_shape()?),
            };
            let outlines = trial.inputs.iter().enumerate().map(outline).collect::<Result<Vec<_>>>()?;
            match context.plan_alone(call, &outlines, 1) {
                Ok(program) => Ok(program.estimate(std::iter::empty::<(&str, Array)>())?.cycles.map(|all| all.total)),
                Err(error) if error.kind() == ErrorKind::DoesNotFit => Ok(None),
                Err(error) => Err(error),
            }
        })?;
        Ok(cycles.map(|cycles| cycles as f64))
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
    let mut last_rows = vec![usize::MAX; pattern.shape()[1] / block];
    let mut blocks = 0;
    for (row, column) in pattern.positions() {
        let last_row = std::mem::replace(&mut last_rows[column / block], row / block);
        blocks += usize::from(last_row != row / block);
    }
    pattern.block_count() as f64 / (blocks * block * block).max(1) as f64
}
