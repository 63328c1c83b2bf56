//! ONNX's own `Attention`.

use super::{Bias, Heads, appended, for_each_member, join_heads, length, split_heads};
use crate::{
    Element,
    operators::{call::Call, padding::pad_with},
    shorthand::{Combine, SELECT, SUB, Shorthand},
};
use tilerun_graph::{Graph, OpGraph, Value};
use tilerun_model::{Result, bail, ensure};

pub fn attention(graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
    let [query, key, value] = call.first()?;
    let [past_keys, past_values, lengths] = [4, 5, 6].map(|input| call.optional(input));
    ensure!(past_keys.is_some() == past_values.is_some(), "past keys and past values must come together");
    ensure!(past_keys.is_none() || lengths.is_none(), "it takes a past or `nonpad_kv_seqlen`, but not both");
    let q = split_heads(graph, query, || call.count("q_num_heads"))?;
    let new_keys = split_heads(graph, key, || call.count("kv_num_heads"))?;
    let new_values = split_heads(graph, value, || call.count("kv_num_heads"))?;
    let k = appended(graph, past_keys, new_keys)?;
    let v = appended(graph, past_values, new_values)?;

    let mut bias = Bias::new(graph, call, [q, k])?;
    if let Some(mask) = call.optional(3) {
        add_mask(graph, &mut bias, mask)?;
    }
    let offset = match lengths {
        Some(lengths) => {
            let lengths = for_each_member(graph, lengths)?;
            bias.bound(graph, "popops.less", lengths, f64::NEG_INFINITY)?;
            let queries = graph.integers(&[], [&bias.queries])?;
            graph.compute(SUB, [lengths, queries])?
        }
        None => graph.integers(&[], [&bias.keys - length(graph, new_keys)?])?,
    };
    let left = call.int("left_window_size", -1)?;
    let right = call.int("right_window_size", -1)?;
    let right = if call.flag("is_causal", false)? { 0 } else { right };
    let may_mask_a_row = bias.sum.is_some() || left >= 0;
    bias.window(graph, offset, [left, right].map(|reach| (reach >= 0).then_some(reach)))?;

    let heads = Heads::new(call, [q, k, v], &bias)?;
    let guard = |graph: &mut Graph, x: Value| match bias.sum.filter(|_| may_mask_a_row) {
        Some(bias) => zero_in_masked_rows(graph, x, bias),
        None => Ok(x),
    };
    let y = heads.attend(graph)?;
    let y = guard(graph, y)?;
    let mut results = vec![if graph.rank(query) == 3 { join_heads(graph, y)? } else { y }, k, v];
    if call.results > 3 {
        let stages = heads.stages(graph)?;
        let stage = match call.int("qk_matmul_output_mode", 0)? {
            mode @ 0..3 => stages[mode as usize],
            3 => guard(graph, stages[3])?,
            mode => bail!("`qk_matmul_output_mode` cannot be {mode}"),
        };
        results.push(graph.convert(stage, graph.element(query))?);
    }
    Ok(results)
}

/// A mask may stop short of the last keys, which are then masked.
fn add_mask(graph: &mut Graph, bias: &mut Bias, mask: Value) -> Result<()> {
    let shape = graph.shape(mask);
    let Some(covered) = shape.last() else { bail!("its mask must have a dimension") };
    let is_whole = graph.sizes().assume_equal(covered, &bias.keys);
    let missing = if is_whole { 0.into() } else { &bias.keys - covered };
    let masked = graph.like(mask, f64::NEG_INFINITY)?;
    let whole = pad_with(graph, mask, shape.len() - 1, [&0.into(), &missing], masked)?;
    if graph.element(mask) == Element::Bool {
        bias.restrict(graph, whole, f64::NEG_INFINITY)
    } else {
        bias.add(graph, whole)
    }
}

fn zero_in_masked_rows(graph: &mut Graph, x: Value, bias: Value) -> Result<Value> {
    let greatest = graph.reduce(Combine::Max, bias, [graph.rank(bias) - 1])?;
    let is_masked = graph.with_number("popops.equal", greatest, f64::NEG_INFINITY)?;
    let zero = graph.like(x, 0.0)?;
    graph.compute(SELECT, [is_masked, zero, x])
}
