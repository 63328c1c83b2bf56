//! Keeps the weights of a product as their packed codes.

use super::{ACTIVATIONS, ADD, MATMUL, has_activation, with_activation};
use tilerun_sdk::{OpGraph, Pass, Result, Rule, Value, json};

pub const RULES: &[Rule] = &[
    Rule::new(Pass::Integers, &[MATMUL], of_codes),
    Rule::new(Pass::Epilogues, &[ADD], bias),
    Rule::new(Pass::Epilogues, ACTIVATIONS, activation),
];

const CODED_MATMUL: &str = "poplin.block_quantised_matmul";
const DEQUANTISE: &str = "poplin.dequantise_blocks";
/// The inputs of such a product before its bias.
const FACTORS: usize = 4;

/// `a·dequantise_blocks(codes)ᵀ`
fn of_codes(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let inputs = graph.inputs(value);
    let (weights, is_transposed) = graph.without_transpose(inputs[1]);
    if !is_transposed || graph.op(weights) != DEQUANTISE {
        return None;
    }
    let is_plain = graph.options(value) == json!({}) && !graph.fact(inputs[0]).is_sparse;
    let features = &graph.shape(weights)[..1];
    let takes_bias = inputs[2..].iter().all(|&bias| graph.shape(bias) == features);
    let inputs = [&inputs[..1], &graph.inputs(weights), &inputs[2..]].concat();
    let options = graph.options(weights);
    (is_plain && takes_bias).then(|| graph.add(CODED_MATMUL, &inputs, options))
}

/// Whether `value` is such a product that is read once, and has no activation yet.
fn is_open(graph: &dyn OpGraph, value: Value) -> bool {
    graph.op(value) == CODED_MATMUL && graph.reads(value) == 1 && !has_activation(graph, value)
}

/// `product + bias`
fn bias(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let (product, bias) = graph.either(ADD, value, |product, bias| {
        let has_room = is_open(graph, product) && graph.inputs(product).len() == FACTORS;
        (has_room && graph.lies_along(bias, product, graph.rank(product) - 1)).then_some((product, bias))
    })?;
    graph.name_after(product);
    let inputs = graph.flatten(bias).map(|bias| [graph.inputs(product), vec![bias]].concat());
    Some(inputs.and_then(|inputs| graph.add_like(product, &inputs, json!({}))))
}

/// `relu(product)`, `relu6(product)` or `gelu(product)`
fn activation(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let product = graph.inputs(value)[0];
    is_open(graph, product).then(|| with_activation(graph, product, value))
}
