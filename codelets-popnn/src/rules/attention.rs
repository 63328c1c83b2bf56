//! Attention: `softmax(scale·q·kᵀ + mask)·v`.

use tilerun_sdk::{OpGraph, Pass, Result, Rule, Size, Value, json};

pub const RULES: &[Rule] = &[Rule::new(Pass::Layers, &[MATMUL], attention)];

const MATMUL: &str = "poplin.matmul";
const SELECT: &str = "popops.select";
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
    /// A selection, of whose inputs this one is the scores.
    Selected(usize),
}

fn attention(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let [weights, v] = dense_factors(graph, value)?;
    let guarded = without_nan_guard(graph, graph.read_once(weights)?);
    let softmax = guarded.unwrap_or(weights);
    let logits = graph.argument("popnn.softmax", softmax)?;
    let fact = graph.fact(softmax);
    let is_of_rows = fact.axis(graph.option(softmax, "axis").as_i64()?).ok()? + 1 == fact.rank();
    if !is_of_rows || graph.option(softmax, "log") == true {
        return None;
    }
    let scores = scores(graph, logits, MOST_LAYERS)?;
    let scale = Some(scores.scale as f32).filter(|scale| *scale > 0.0 && scale.is_finite())?;
    let has_batch = |x| graph.is_same_shape(batch(&graph.shape(x)), batch(&fact.shape));
    if !has_batch(value) || !has_batch(scores.product) {
        return None;
    }
    Some(inputs(graph, scores, v, &fact.shape).and_then(|inputs| attend(graph, inputs, scale, guarded.is_some())))
}

/// If groups of heads share their keys and values, the heads get an axis for the groups, so that nothing is repeated.
fn attend(graph: &mut dyn OpGraph, mut inputs: Vec<Value>, scale: f32, zero_nan_weights: bool) -> Result<Value> {
    const OP: &str = "popnn.attention";
    let options = json!({ "scale": scale, "zero_nan_weights": zero_nan_weights });
    let shared = [inputs[1], inputs[2]].map(|x| repeated_heads(graph, x));
    let [Some(k), Some(v)] = shared else { return graph.add(OP, &inputs, options) };
    let groups = graph.shape(k)[..3].to_vec();
    if !graph.is_same_shape(&groups, &graph.shape(v)[..3]) {
        return graph.add(OP, &inputs, options);
    }
    let mut result = graph.shape(inputs[0]);
    result[3] = graph.shape(v)[4].clone();
    for (place, input) in inputs.iter_mut().enumerate() {
        let shape = graph.shape(*input);
        *input = match (place, &shape[..]) {
            (1, _) => k,
            (2, _) => v,
            (_, [outer @ .., heads, rows, columns]) => {
                let heads = if *heads == 1 { &[1.into(), 1.into()] } else { &groups[1..] };
                graph.reshape(*input, &[outer, heads, &[rows.clone(), columns.clone()]].concat())?
            }
            _ => *input,
        };
    }
    let grouped = graph.add(OP, &inputs, options)?;
    graph.reshape(grouped, &result)
}

/// The [batch, groups, heads of a group, rows, columns] that `x` joins into heads, if that is a broadcast.
fn repeated_heads(graph: &dyn OpGraph, x: Value) -> Option<Value> {
    let repeated = graph.argument("popops.reshape", x)?;
    graph.argument("popops.broadcast", repeated)?;
    let [batch, groups, each, rows, columns]: [Size; 5] = graph.shape(repeated).try_into().ok()?;
    graph.is_same_shape(&graph.shape(x), &[batch, groups * each, rows, columns]).then_some(repeated)
}

fn batch(matrices: &[Size]) -> &[Size] {
    &matrices[..matrices.len() - 2]
}

fn have_one_shape(graph: &dyn OpGraph, a: Value, b: Value) -> bool {
    graph.is_same_shape(&graph.shape(a), &graph.shape(b))
}

/// Those of a product that does nothing else.
fn dense_factors(graph: &dyn OpGraph, value: Value) -> Option<[Value; 2]> {
    let factors: [Value; 2] = (graph.op(value) == MATMUL).then(|| graph.inputs(value))?.try_into().ok()?;
    let is_plain = graph.options(value) == json!({}) && factors.iter().all(|&factor| !graph.fact(factor).is_sparse);
    is_plain.then_some(factors)
}

/// The `x` of `select(is_nan(x), 0, x)`, with which PyTorch gives no weights to a query whose keys are all masked.
fn without_nan_guard(graph: &dyn OpGraph, value: Value) -> Option<Value> {
    let x = (graph.op(value) == SELECT).then(|| graph.find("select(is_nan(x), 0, x)", value))??["x"];
    (graph.reads(x) == 2 && have_one_shape(graph, x, value)).then_some(x)
}

fn scores(graph: &dyn OpGraph, value: Value, layers: usize) -> Option<Scores> {
    let inputs = graph.inputs(graph.read_once(value)?);
    let below = |input: Value| scores(graph, input, layers.checked_sub(1)?);
    let masked = |input: Value, mask| {
        let mut scores = below(input).filter(|_| have_one_shape(graph, input, value))?;
        scores.masks.push((mask, value));
        Some(scores)
    };
    match graph.op(value) {
        op @ "popops.add" => graph.either(op, value, |input, mask| masked(input, Mask::Added(mask))),
        SELECT => [1, 2].into_iter().find_map(|side| masked(inputs[side], Mask::Selected(side))),
        // Some models merge the batch and the heads for the products, and part them for the mask.
        "popops.reshape" => {
            let [old, new] = [inputs[0], value].map(|x| graph.shape(x));
            below(inputs[0]).filter(|_| {
                old.last_chunk::<2>().zip(new.last_chunk::<2>()).is_some_and(|(old, new)| graph.is_same_shape(old, new))
            })
        }
        _ => {
            let (scale, product) = unscaled(graph, value);
            let factors = dense_factors(graph, graph.read_once(product)?)?;
            let [(q_scale, q), (k_scale, transposed_k)] = factors.map(|factor| unscaled(graph, factor));
            Some(Scores { product, q, transposed_k, scale: scale * q_scale * k_scale, masks: Vec::new() })
        }
    }
}

/// `value` as a number times a tensor of its shape.
fn unscaled(graph: &dyn OpGraph, mut value: Value) -> (f64, Value) {
    let mut scale = 1.0;
    while let Some(found) = graph.read_once(value).and_then(|value| graph.find("$factor * x", value))
        && let Some(factor) = found.options()["factor"].as_f64()
        && have_one_shape(graph, found["x"], value)
    {
        scale *= factor;
        value = found["x"];
    }
    (scale, value)
}

/// The op's inputs, for scores of this shape.
fn inputs(graph: &mut dyn OpGraph, scores: Scores, v: Value, shape: &[Size]) -> Result<Vec<Value>> {
    let k = graph.transpose(scores.transposed_k)?;
    let mut inputs = Vec::new();
    for matrices in [scores.q, k, v] {
        let own = graph.shape(matrices);
        inputs.push(graph.broadcast(matrices, &[batch(shape), &own[own.len() - 2..]].concat())?);
    }
    // The masks are applied to scores of zero, which gives what to add. `keep` is zero where a selection drops a score.
    let mut addend = None;
    let mut keep = None;
    for (mask, node) in scores.masks {
        match mask {
            Mask::Added(mask) => {
                let mask = shaped_as_scores(graph, mask, node, shape)?;
                addend = Some(addend.map_or(Ok(mask), |earlier| graph.apply("popops.add", &[earlier, mask]))?);
            }
            Mask::Selected(side) => {
                let selection = Selection { node, side, shape };
                let replacement = graph.inputs(node)[3 - side];
                let zero = graph.scalar(node, 0.0)?;
                addend = Some(selection.apply(graph, addend, 0.0, replacement)?);
                keep = Some(selection.apply(graph, keep, 1.0, zero)?);
            }
        }
    }
    // The op broadcasts its masks itself.
    inputs.extend([addend, keep].into_iter().flatten().map(|mask| graph.without_broadcast(mask)));
    Ok(inputs)
}

/// An operand of `node`, made to broadcast to the `shape` that the scores have at the softmax.
fn shaped_as_scores(graph: &mut dyn OpGraph, operand: Value, node: Value, shape: &[Size]) -> Result<Value> {
    let node_shape = graph.shape(node);
    if graph.is_same_shape(&node_shape, shape) {
        return Ok(operand);
    }
    if graph.fact(operand).elements() == 1 {
        return graph.reshape(operand, &[]);
    }
    let whole = graph.broadcast(operand, &node_shape)?;
    graph.reshape(whole, shape)
}

/// A selection, the input of it that is the scores, and their shape at the softmax.
struct Selection<'a> {
    node: Value,
    side: usize,
    shape: &'a [Size],
}

impl Selection<'_> {
    /// Selects `kept`, or else the number `default`, in place of the scores, and `dropped` in place of the other input.
    fn apply(&self, graph: &mut dyn OpGraph, kept: Option<Value>, default: f64, dropped: Value) -> Result<Value> {
        let mut inputs = [graph.inputs(self.node)[0], dropped, dropped];
        let Some(kept) = kept else {
            inputs[self.side] = graph.scalar(self.node, default)?;
            let small = graph.apply(SELECT, &inputs)?;
            return shaped_as_scores(graph, small, self.node, self.shape);
        };
        for place in [0, 3 - self.side] {
            inputs[place] = shaped_as_scores(graph, inputs[place], self.node, self.shape)?;
        }
        inputs[self.side] = kept;
        graph.apply(SELECT, &inputs)
    }
}
