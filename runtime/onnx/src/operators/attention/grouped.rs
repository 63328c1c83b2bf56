//! onnxruntime's `GroupQueryAttention`, in whose cache each member of the batch has its own length.

use super::{Bias, Heads, for_each_member, fused::parts, join_heads, rotary::Rotation, split_heads};
use crate::{
    operators::{call::Call, constants::counting},
    shorthand::{ADD, MAX, MIN, SELECT, SUB, Shorthand},
};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, Size, bail};

pub fn attention(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let [mut q, mut k, v] = heads(graph, call)?;
    let [_, _, length, _] = graph.dimensions(q, "the queries")?;
    let Some(total) = call.size(graph, 6)? else { bail!("input 6 is missing") };
    let last_keys = for_each_member(graph, call.input(5)?)?;
    // A first prompt starts at 0 however much of it is padding.
    let [new, all, zero] = [&length, &total, &0.into()].map(|size| graph.integers(&[], [size]));
    let new = new?;
    let zero = zero?;
    let is_first = graph.compute("popops.equal", [new, all?])?;
    let lengths = graph.with_number(ADD, last_keys, 1.0)?;
    let earlier = graph.compute(SUB, [lengths, new])?;
    let earlier = graph.compute(MAX, [earlier, zero])?;
    let offsets = graph.compute(SELECT, [is_first, zero, earlier])?;

    if call.flag("do_rotary", false)? {
        let positions = positions(graph, call, offsets, is_first, &length)?;
        let rotation =
            Rotation::at(graph, [call.input(7)?, call.input(8)?], positions, call.flag("rotary_interleaved", false)?)?;
        q = rotation.apply(graph, q)?;
        k = rotation.apply(graph, k)?;
    }
    let k = cache(graph, call, call.optional(3), k, offsets, &total)?;
    let v = cache(graph, call, call.optional(4), v, offsets, &total)?;

    let mut bias = Bias::new(graph, call, [q, k])?;
    if let Some(term) = call.optional(10) {
        let [_, _, _, covered] = graph.dimensions(term, "the bias")?;
        let padding = serde_json::json!({ "before": [0, 0, 0, 0], "after": [0, 0, 0, &bias.keys - covered] });
        let whole = graph.add("popops.pad", &[term], padding)?;
        bias.add(graph, whole)?;
    }
    bias.bound(graph, "popops.less_equal", last_keys, f64::NEG_INFINITY)?;
    let window = Some(call.int("local_window_size", -1)?).filter(|&size| size > 0);
    bias.window(graph, offsets, [window.map(|size| size - 1), call.flag("causal", true)?.then_some(0)])?;
    let smoothing = (call.int("smooth_softmax", 0)? == 1).then(|| graph.like(q, 0.0)).transpose()?;
    let y = Heads { sink: call.optional(11).or(smoothing), ..Heads::new(call, [q, k, v], &bias)? }.attend(graph)?;
    Ok(vec![join_heads(graph, y)?, k, v])
}

/// The new q, k and v, which may come packed in one tensor.
fn heads(graph: &mut Graph, call: &Call) -> Result<[Value; 3]> {
    let query = call.input(0)?;
    let of_queries = call.count("num_heads")?;
    let of_keys = call.count("kv_num_heads")?;
    let counts = [of_queries, of_keys, of_keys];
    let mut tensors = match call.optional(1) {
        Some(key) => [query, key, call.input(2)?],
        None => {
            let [_, _, width] = graph.dimensions(query, "the packed input")?;
            let depth = width.div_floor(counts.iter().sum::<usize>());
            parts(graph, query, counts.map(|count| &depth * count))?
        }
    };
    for (tensor, count) in tensors.iter_mut().zip(counts) {
        *tensor = split_heads(graph, *tensor, || Ok(count))?;
    }
    Ok(tensors)
}

/// For each member of the batch, those of its new tokens.
fn positions(graph: &mut Graph, call: &Call, offsets: Value, is_first: Value, length: &Size) -> Result<Value> {
    let numbers = counting(graph, call, 0.into(), 1.into(), length.clone())?;
    let Some(given) = call.optional(9) else {
        let offsets = graph.along(offsets, 0, 2)?;
        return graph.compute(ADD, [offsets, numbers]);
    };
    // Of a first prompt's, only the first counts.
    let flat = graph.flatten(given)?;
    let start = graph.narrow(flat, 0, 0, 1)?;
    let counted = graph.compute(ADD, [start, numbers])?;
    graph.compute(SELECT, [is_first, counted, given])
}

/// Each member's first `offsets` entries of the past, then its new ones, and then zeros.
fn cache(
    graph: &mut Graph,
    call: &Call,
    past: Option<Value>,
    new: Value,
    offsets: Value,
    total: &Size,
) -> Result<Value> {
    let [batch, heads, length, depth] = graph.dimensions(new, "the heads")?;
    let zeros = graph.repeated(graph.element(new), &[batch.clone(), heads.clone(), 1.into(), depth.clone()], 0.0)?;
    let all = graph.concat(&past.into_iter().chain([new, zeros]).collect::<Vec<_>>(), 2)?;
    let rows_each = graph.shape(all).swap_remove(2);
    let stored = &rows_each - &length - 1;

    let places = counting(graph, call, 0.into(), 1.into(), stored.max(total))?;
    let offsets = graph.along(offsets, 0, 3)?;
    let is_past = graph.compute("popops.less", [places, offsets])?;
    let [first_new, zero_row] = [stored, &rows_each - 1].map(|row| graph.integers(&[], [row]));
    let among_new = graph.compute(SUB, [places, offsets])?;
    let later = graph.compute(ADD, [among_new, first_new?])?;
    let later = graph.compute(MIN, [later, zero_row?])?;
    let own_rows = graph.compute(SELECT, [is_past, places, later])?;
    let firsts = counting(graph, call, 0.into(), rows_each.clone(), &batch * &heads)?;
    let firsts = graph.reshape(firsts, &[batch.clone(), heads.clone(), 1.into()])?;
    let rows = graph.compute(ADD, [firsts, own_rows])?;
    let table = graph.reshape(all, &[batch * heads * rows_each, depth])?;
    graph.rows(table, rows)
}
