//! Attention: `softmax(scale·q·kᵀ + mask)·v`.

use crate::graph::{Binary, Graph, Op, Real, Unary, Value};
use tilerun_model::Result;

/// The most masks and reshapes that are looked through, between the softmax and the product.
const MOST_LAYERS: usize = 6;

/// What a softmax is taken of.
struct Scores {
    product: Value,
    q: Value,
    transposed_k: Value,
    scale: f64,
    /// Each mask, with the node that applies it.
    masks: Vec<(Mask, Value)>,
}

enum Mask {
    Added(Value),
    /// A `Select` node, of whose inputs this one is the scores.
    Selected(usize),
}

pub fn attention(graph: &mut Graph, value: Value) -> Option<Result<Value>> {
    let (Op::MatMul { activation: None }, &[weights, v]) = (&graph[value].op, &graph[value].inputs[..]) else {
        return None;
    };
    let guarded = without_nan_guard(graph, graph.read_once(weights)?);
    let softmax = guarded.unwrap_or(weights);
    if graph[softmax].op != (Op::Softmax { axis: graph.rank(softmax).checked_sub(1)?, log: false }) {
        return None;
    }
    let scores = scores(graph, graph[softmax].inputs[0], MOST_LAYERS)?;
    let (scale, shape) = (Real::new(scores.scale).filter(|scale| scale.get() > 0.0)?, graph[softmax].shape.clone());
    let batch = &shape[..shape.len() - 2];
    let has_batch = |x: Value| graph[x].shape[..graph.rank(x) - 2] == *batch;
    if !has_batch(value) || !has_batch(scores.product) || graph.is_sparse_input(v) {
        return None;
    }
    let op = Op::Attention { scale, zero_nan_weights: guarded.is_some() };
    Some(build(graph, op, scores, v, &shape))
}

/// The `x` of `select(is_nan(x), 0, x)`, with which PyTorch gives no weights to a query whose keys are all masked.
fn without_nan_guard(graph: &Graph, value: Value) -> Option<Value> {
    let (Op::Select, &[is_nan, zero, x]) = (&graph[value].op, &graph[value].inputs[..]) else { return None };
    let is_guard = graph.argument(Unary::IsNan, graph.read_once(is_nan)?) == Some(x) && graph.scalar(zero) == Some(0.0);
    (is_guard && graph.reads(x) == 2 && graph[x].shape == graph[value].shape).then_some(x)
}

fn scores(graph: &Graph, value: Value, layers: usize) -> Option<Scores> {
    let node = &graph[graph.read_once(value)?];
    let below = |input: Value| scores(graph, input, layers.checked_sub(1)?);
    let masked = |input: Value, mask| {
        let mut scores = below(input).filter(|_| graph[input].shape == node.shape)?;
        scores.masks.push((mask, value));
        Some(scores)
    };
    match node.op {
        Op::Binary(Binary::Add) => graph.either(Binary::Add, value, |input, mask| masked(input, Mask::Added(mask))),
        Op::Select => [1, 2].into_iter().find_map(|side| masked(node.inputs[side], Mask::Selected(side))),
        // Some models merge the batch and the heads for the products, and part them for the mask.
        Op::Reshape(_) if graph[node.inputs[0]].shape.ends_with(node.shape.last_chunk::<2>()?) => below(node.inputs[0]),
        _ => {
            let (scale, product) = unscaled(graph, value);
            let (Op::MatMul { activation: None }, &[a, b]) = (&graph[product].op, &graph[product].inputs[..]) else {
                return None;
            };
            let [(q_scale, q), (k_scale, transposed_k)] = [a, b].map(|factor| unscaled(graph, factor));
            let is_plain =
                graph.reads(product) == 1 && !graph.is_sparse_input(q) && !graph.is_sparse_input(transposed_k);
            is_plain.then_some(Scores { product, q, transposed_k, scale: scale * q_scale * k_scale, masks: Vec::new() })
        }
    }
}

/// `value` as a number times a tensor of its shape.
fn unscaled(graph: &Graph, value: Value) -> (f64, Value) {
    let factors = graph.factors(value);
    match factors.tensors[..] {
        [x] if graph.reads(value) == 1 && graph[x].shape == graph[value].shape => (factors.number, x),
        _ => (1.0, value),
    }
}

fn build(graph: &mut Graph, op: Op, scores: Scores, v: Value, shape: &[usize]) -> Result<Value> {
    let k = graph.transpose(scores.transposed_k)?;
    let mut inputs = Vec::new();
    for matrices in [scores.q, k, v] {
        let whole = [&shape[..shape.len() - 2], &graph[matrices].shape[graph.rank(matrices) - 2..]].concat();
        inputs.push(graph.broadcast(matrices, &whole)?);
    }
    // The masks are applied to scores of zero, which gives what to add. `keep` is zero where a selection drops a score.
    let mut addend = None;
    let mut keep = None;
    for (mask, node) in scores.masks {
        match mask {
            Mask::Added(mask) => {
                let mask = shaped_as_scores(graph, mask, node, shape)?;
                addend = Some(addend.map_or(Ok(mask), |earlier| graph.binary(Binary::Add, earlier, mask))?);
            }
            Mask::Selected(side) => {
                let selection = Selection { node, side, shape };
                let replacement = graph[node].inputs[3 - side];
                let zero = graph.number(node, 0.0);
                addend = Some(selection.apply(graph, addend, 0.0, replacement)?);
                keep = Some(selection.apply(graph, keep, 1.0, zero)?);
            }
        }
    }
    // The op broadcasts its masks itself.
    inputs.extend([addend, keep].into_iter().flatten().map(|mask| graph.without_broadcast(mask)));
    graph.add(op, inputs)
}

/// An operand of `node`, made to broadcast to the `shape` that the scores have at the softmax.
fn shaped_as_scores(graph: &mut Graph, operand: Value, node: Value, shape: &[usize]) -> Result<Value> {
    let node_shape = graph[node].shape.clone();
    if node_shape == shape {
        return Ok(operand);
    }
    if graph[operand].len() == 1 {
        return graph.reshape(operand, &[]);
    }
    let whole = graph.broadcast(operand, &node_shape)?;
    graph.reshape(whole, shape)
}

/// A `Select` node, the input of it that is the scores, and their shape at the softmax.
struct Selection<'a> {
    node: Value,
    side: usize,
    shape: &'a [usize],
}

impl Selection<'_> {
    /// Selects `kept`, or else the number `default`, in place of the scores, and `dropped` in place of the other input.
    fn apply(&self, graph: &mut Graph, kept: Option<Value>, default: f64, dropped: Value) -> Result<Value> {
        let mut inputs = [graph[self.node].inputs[0], dropped, dropped];
        let Some(kept) = kept else {
            inputs[self.side] = graph.number(self.node, default);
            let small = graph.add(Op::Select, inputs)?;
            return shaped_as_scores(graph, small, self.node, self.shape);
        };
        for place in [0, 3 - self.side] {
            inputs[place] = shaped_as_scores(graph, inputs[place], self.node, self.shape)?;
        }
        inputs[self.side] = kept;
        graph.add(Op::Select, inputs)
    }
}
