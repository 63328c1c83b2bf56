//! Attention: `softmax(scale·q·kᵀ + mask)·v`.

use crate::graph::{Binary, Graph, Node, Op, Real, Unary, Value};
use tilerun_model::Result;

/// Adding a number this low to any score gives the number itself, so it may be added in place of being selected.
const ABSORBING: f64 = -1e30;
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
    Some(build(graph, scores, v, scale, &shape).and_then(|result| match guarded {
        Some(_) => nan_to_zero(graph, result),
        None => Ok(result),
    }))
}

/// The `x` of `select(is_nan(x), 0, x)`, with which PyTorch gives no weights to a query whose keys are all masked.
fn without_nan_guard(graph: &Graph, value: Value) -> Option<Value> {
    let (Op::Select, &[is_nan, zero, x]) = (&graph[value].op, &graph[value].inputs[..]) else { return None };
    let is_guard = graph.argument(Unary::IsNan, graph.read_once(is_nan)?) == Some(x) && graph.scalar(zero) == Some(0.0);
    (is_guard && graph.reads(x) == 2 && graph[x].shape == graph[value].shape).then_some(x)
}

/// A softmax has NaN in whole rows or not at all, so the guard can move to the rows of the result.
fn nan_to_zero(graph: &mut Graph, x: Value) -> Result<Value> {
    let (is_nan, zero) = (graph.unary(Unary::IsNan, x)?, graph.number(x, 0.0));
    graph.add(Op::Select, [is_nan, zero, x])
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
        Op::Select => [1, 2].into_iter().find_map(|side| {
            graph.scalar(node.inputs[3 - side]).filter(|&low| low <= ABSORBING)?;
            masked(node.inputs[side], Mask::Selected(side))
        }),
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

fn build(graph: &mut Graph, scores: Scores, v: Value, scale: Real, shape: &[usize]) -> Result<Value> {
    let k = graph.transpose(scores.transposed_k)?;
    let mut inputs = Vec::new();
    for matrices in [scores.q, k, v] {
        let whole = [&shape[..shape.len() - 2], &graph[matrices].shape[graph.rank(matrices) - 2..]].concat();
        inputs.push(graph.broadcast(matrices, &whole)?);
    }
    let mut addend = None;
    for (mask, node) in scores.masks {
        addend = Some(with_mask(graph, addend, mask, node, shape)?);
    }
    // The op broadcasts its mask itself.
    inputs.extend(addend.map(|addend| graph.without_broadcast(addend)));
    graph.add(Op::Attention { scale }, inputs)
}

/// What to add to scores of `shape`, for the `earlier` masks and then the one that `node` applies.
fn with_mask(graph: &mut Graph, earlier: Option<Value>, mask: Mask, node: Value, shape: &[usize]) -> Result<Value> {
    let Node { mut inputs, shape: node_shape, .. } = graph[node].clone();
    let shaped_as_scores = |graph: &mut Graph, x: Value| {
        if node_shape == shape {
            return Ok(x);
        }
        let whole = graph.broadcast(x, &node_shape)?;
        graph.reshape(whole, shape)
    };
    match (mask, earlier) {
        (Mask::Added(mask), _) => {
            let mask = shaped_as_scores(graph, mask)?;
            earlier.map_or(Ok(mask), |earlier| graph.binary(Binary::Add, earlier, mask))
        }
        (Mask::Selected(side), None) => {
            inputs[side] = graph.number(inputs[side], 0.0);
            let mask = graph.add(Op::Select, inputs)?;
            shaped_as_scores(graph, mask)
        }
        // The low number replaces the earlier masks too. Added to theirs, it could overflow to -∞.
        (Mask::Selected(side), Some(earlier)) => {
            let low_side = 3 - side;
            inputs[0] = shaped_as_scores(graph, inputs[0])?;
            inputs[side] = earlier;
            inputs[low_side] = graph.reshape(inputs[low_side], &[])?;
            graph.add(Op::Select, inputs)
        }
    }
}
