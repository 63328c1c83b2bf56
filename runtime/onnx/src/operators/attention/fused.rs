//! onnxruntime's `Attention` and `MultiHeadAttention`.

use super::{Bias, Heads, appended, counting, for_each_member, join_heads, length, split_heads};
use crate::{
    limits::size,
    operators::{call::Call, products::multiply},
    shorthand::{ADD, MUL, Shorthand},
};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, bail, ensure};

/// It also projects its input, with one matrix for q, k and v.
pub fn attention(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let [x, weights] = call.first()?;
    let product = multiply(graph, x, weights)?;
    let projected = call.optional(2).map_or(Ok(product), |bias| graph.compute(ADD, [product, bias]))?;
    let [_, _, all] = graph.dimensions(projected, "the input")?;
    let widths = match call.ints("qkv_hidden_sizes")? {
        Some(&[q, k, v]) => [size(q)?, size(k)?, size(v)?].map(Size::from),
        Some(_) => bail!("`qkv_hidden_sizes` needs three entries"),
        None => [(); 3].map(|()| all.div_floor(3)),
    };
    let [q, k, v] = parts(graph, projected, widths)?.map(|part| split_heads(graph, part, || call.count("num_heads")));
    let mut past = [None; 2];
    for (number, half) in past.iter_mut().enumerate() {
        let one = call.optional(4).map(|both| graph.narrow(both, 0, number, 1)).transpose()?;
        *half = one.map(|one| graph.without_axes(one, &[0])).transpose()?;
    }
    let heads = heads(graph, call, [q?, k?, v?], past, [3, 5])?;
    let y = heads.attend(graph)?;
    let mut results = vec![join_heads(graph, y)?];
    if call.results > 1 {
        let halves = [graph.with_axis(heads.k, 0)?, graph.with_axis(heads.v, 0)?];
        results.push(graph.concat(&halves, 0)?);
    }
    Ok(results)
}

/// Neighbouring parts of the last axis.
pub fn parts(graph: &mut Graph, x: Value, [q, k, v]: [Size; 3]) -> Result<[Value; 3]> {
    let shape = graph.shape(x);
    let Some(whole) = shape.last().filter(|whole| !whole.differs(&(&q + &k + &v))) else {
        bail!("shape {shape:?} cannot be cut into widths of {q}, {k} and {v}")
    };
    let axis = shape.len() - 1;
    Ok([graph.narrow(x, axis, 0, &q)?, graph.narrow(x, axis, &q, k)?, graph.narrow(x, axis, whole - &v, v)?])
}

pub fn multi_head(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let query = call.input(0)?;
    let mut given = match [call.optional(1), call.optional(2)] {
        [Some(key), Some(value)] => [query, key, value],
        [Some(both), None] => [query, unpacked(graph, both, 0)?, unpacked(graph, both, 1)?],
        _ => [unpacked(graph, query, 0)?, unpacked(graph, query, 1)?, unpacked(graph, query, 2)?],
    };
    if let Some(bias) = call.optional(3) {
        let width = |x: Value| match &graph.shape(x)[..] {
            [_, heads, _, depth] => heads * depth,
            shape => shape.last().cloned().unwrap_or_default(),
        };
        let biases = parts(graph, bias, given.map(width))?;
        // Keys and values that have heads already come from a cache, and include their biases.
        for (x, bias) in given.iter_mut().zip(biases) {
            *x = if graph.rank(*x) == 3 { graph.compute(ADD, [*x, bias])? } else { *x };
        }
    }
    let [q, k, v] = given.map(|x| split_heads(graph, x, || call.count("num_heads")));
    let heads = heads(graph, call, [q?, k?, v?], [call.optional(6), call.optional(7)], [4, 5])?;
    let y = heads.attend(graph)?;
    let mut results = vec![join_heads(graph, y)?, heads.k, heads.v];
    if call.results > 3 {
        let [_, _, biased, _] = heads.stages(graph)?;
        results.push(graph.convert(biased, graph.element(query))?);
    }
    Ok(results)
}

/// One of the tensors in a [batch, length, heads, tensors, depth], without heads.
fn unpacked(graph: &mut Graph, packed: Value, number: usize) -> Result<Value> {
    let [batch, length, heads, _, depth] = graph.dimensions(packed, "a packed input")?;
    let one = graph.narrow(packed, 3, number, 1)?;
    graph.reshape(one, &[batch, length, heads * depth])
}

/// `inputs` are the numbers of the mask and of the bias.
fn heads(
    graph: &mut Graph,
    call: &Call,
    [q, k, v]: [Value; 3],
    past: [Option<Value>; 2],
    inputs: [usize; 2],
) -> Result<Heads> {
    let new_keys = length(graph, k)?;
    let k = appended(graph, past[0], k)?;
    let v = appended(graph, past[1], v)?;
    let mut bias = Bias::new(graph, call, [q, k])?;
    if let Some(mask) = call.optional(inputs[0]) {
        add_mask(graph, &mut bias, mask, &graph.shape(q)[0], call.float("mask_filter_value", -10_000.0)?)?;
    }
    if let Some(term) = call.optional(inputs[1]) {
        bias.add(graph, term)?;
    }
    if call.flag("unidirectional", false)? {
        let mut offset = graph.integers(&[], [&bias.keys - &new_keys])?;
        // onnxruntime lets the last query see every key, even if there are more new keys than queries.
        if !graph.is_same_size(&new_keys, &bias.queries) {
            let numbers = counting(graph, call, 1.into(), 1.into(), bias.queries.clone())?;
            let numbers = graph.along(numbers, 0, 2)?;
            let [queries, reach] = [&bias.queries, &new_keys].map(|size| graph.integers(&[], [size]));
            let is_last = graph.compute("popops.div", [numbers, queries?])?;
            let further = graph.compute(MUL, [is_last, reach?])?;
            offset = graph.compute(ADD, [offset, further])?;
        }
        bias.window(graph, offset, [None, Some(0)])?;
    }
    Heads::new(call, [q, k, v], &bias)
}

/// It has a 0 or a 1 for each key, or else each member's end and then perhaps each one's start.
fn add_mask(graph: &mut Graph, bias: &mut Bias, mask: Value, batch: &Size, penalty: f64) -> Result<()> {
    if let [count] = &graph.shape(mask)[..] {
        let has_starts = !graph.sizes().assume_equal(count, batch);
        ensure!(!has_starts || *count == batch * 2, "a mask of {count} numbers does not fit a batch of {batch}");
        let ends = graph.narrow(mask, 0, 0, batch)?;
        let ends = for_each_member(graph, ends)?;
        if has_starts {
            let starts = graph.narrow(mask, 0, batch, batch)?;
            let starts = for_each_member(graph, starts)?;
            bias.bound(graph, "popops.greater_equal", starts, penalty)?;
        }
        return bias.bound(graph, "popops.less", ends, penalty);
    }
    ensure!(
        matches!(graph.rank(mask), 2 | 3),
        "a mask must have 1 to 3 dimensions, not the shape {:?}",
        graph.shape(mask)
    );
    let mut is_allowed = graph.with_number("popops.greater", mask, 0.0)?;
    while graph.rank(is_allowed) < 4 {
        is_allowed = graph.with_axis(is_allowed, 1)?;
    }
    bias.restrict(graph, is_allowed, penalty)
}
