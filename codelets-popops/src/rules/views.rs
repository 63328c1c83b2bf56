//! Rearrangements that change nothing, or that follow one another.

use tilerun_sdk::{OpGraph, Pass, Result, Rule, Value, json};

const RESHAPE: &str = "popops.reshape";
const PERMUTE: &str = "popops.permute";
const BROADCAST: &str = "popops.broadcast";

/// The ops of which each element of the result depends only on those at its own place, after broadcasting.
#[rustfmt::skip]
const ELEMENTWISE: &[&str] = &[
    "popops.abs", "popops.acos", "popops.acosh", "popops.add", "popops.and", "popops.asin", "popops.asinh",
    "popops.atan", "popops.atanh", "popops.cast", "popops.ceil", "popops.clip", "popops.cos", "popops.cosh",
    "popops.div", "popops.equal", "popops.erf", "popops.exp", "popops.expm1", "popops.floor", "popops.gelu",
    "popops.gelu_tanh", "popops.greater", "popops.greater_equal", "popops.hard_sigmoid", "popops.hard_swish",
    "popops.is_nan", "popops.leaky_relu", "popops.less", "popops.less_equal", "popops.log", "popops.max", "popops.min",
    "popops.mod", "popops.mul", "popops.neg", "popops.not", "popops.or", "popops.pow", "popops.reciprocal",
    "popops.relu", "popops.relu6", "popops.round", "popops.select", "popops.sigmoid", "popops.sign", "popops.silu",
    "popops.sin", "popops.sinh", "popops.softplus", "popops.sqrt", "popops.sub", "popops.tan", "popops.tanh",
];

const fn identity(at: &'static [&'static str], rule: fn(&mut dyn OpGraph, Value) -> Option<Result<Value>>) -> Rule {
    Rule::new(Pass::Identities, at, rule)
}

pub const OF_RESHAPES: &[Rule] =
    &[identity(&[RESHAPE], same_shape), identity(&[RESHAPE], twice), identity(&[RESHAPE], transposed_flat)];
pub const OF_PERMUTATIONS: &[Rule] = &[identity(&[PERMUTE], permutations)];
pub const OF_BROADCASTS: &[Rule] =
    &[identity(&[BROADCAST], same_shape), identity(&[BROADCAST], twice), identity(ELEMENTWISE, broadcast_last)];
pub const OF_SLICES: &[Rule] = &[identity(&["popops.slice"], whole_slice)];
pub const OF_CONCATENATIONS: &[Rule] = &[identity(&["popops.concat"], without_empty_parts)];
pub const OF_PADDINGS: &[Rule] = &[identity(&["popops.pad"], same_shape)];

fn same_shape(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let x = graph.inputs(value)[0];
    graph.is_same_shape(&graph.shape(x), &graph.shape(value)).then_some(Ok(x))
}

fn twice(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let x = graph.argument(graph.op(value), graph.inputs(value)[0])?;
    Some(graph.add_like(value, &[x], json!({})))
}

fn axes(graph: &dyn OpGraph, permuted: Value) -> Option<Vec<usize>> {
    graph.option(permuted, "axes").as_array()?.iter().map(|axis| Some(axis.as_u64()? as usize)).collect()
}

fn permutations(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let input = graph.inputs(value)[0];
    let second = axes(graph, value)?;
    if second.is_sorted() {
        return Some(Ok(input));
    }
    let x = graph.argument(PERMUTE, input)?;
    let first = axes(graph, input)?;
    Some(graph.permute(x, &second.iter().map(|&axis| first[axis]).collect::<Vec<_>>()))
}

/// Matrices whose batch is flattened before they are transposed, and restored afterwards.
fn transposed_flat(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let permuted = graph.inputs(value)[0];
    let flat = graph.argument(PERMUTE, permuted)?;
    let matrices = graph.argument(RESHAPE, flat)?;
    let mut shape = graph.shape(matrices);
    let rows = shape.len().checked_sub(2)?;
    if axes(graph, permuted)? != [0, 2, 1] || !graph.is_same_shape(&graph.shape(flat)[1..], &shape[rows..]) {
        return None;
    }
    shape.swap(rows, rows + 1);
    graph.is_same_shape(&shape, &graph.shape(value)).then(|| graph.transpose(matrices))
}

/// Broadcasting comes last, so that a mask for every query is worked out for one.
fn broadcast_last(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let inputs = graph.inputs(value);
    let smaller: Vec<_> = inputs.iter().map(|&input| graph.without_broadcast(input)).collect();
    let result = (smaller != inputs).then(|| graph.add_like(value, &smaller, json!({})))?;
    Some(result.and_then(|result| graph.broadcast(result, &graph.shape(value))))
}

fn whole_slice(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let steps = graph.option(value, "steps");
    let goes_forwards = steps.as_array().is_none_or(|steps| steps.iter().all(|step| *step == 1));
    same_shape(graph, value).filter(|_| goes_forwards)
}

fn without_empty_parts(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let all = graph.inputs(value);
    let filled: Vec<_> = all.iter().copied().filter(|&part| graph.fact(part).elements() != 0).collect();
    match filled[..] {
        [only] => Some(Ok(only)),
        _ if filled.is_empty() || filled == all => None,
        _ => Some(graph.add_like(value, &filled, json!({}))),
    }
}
