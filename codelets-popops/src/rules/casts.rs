//! Casts that change nothing, and ints that need not have become int64 yet.

use tilerun_sdk::{DType, OpGraph, Pass, Result, Rule, Value, json};

const CAST: &str = "popops.cast";

pub const RULES: &[Rule] = &[
    Rule::new(Pass::Identities, &[CAST], from_narrower),
    Rule::new(Pass::Identities, &["popops.reshape"], widened_later),
    // Until a model has been read, a cast may serve to say that flags are plain ints.
    Rule::new(Pass::Identities, &[CAST], |graph, value| {
        unchanged(graph, value).filter(|&x| !is_flag(graph, x)).map(Ok)
    }),
    Rule::new(Pass::Integers, &[CAST], |graph, value| unchanged(graph, value).map(Ok)),
];

fn is_flag(graph: &dyn OpGraph, value: Value) -> bool {
    graph.fact(value).is_flag
}

fn unchanged(graph: &dyn OpGraph, cast: Value) -> Option<Value> {
    graph.argument(CAST, cast).filter(|&x| graph.dtype(x) == graph.dtype(cast))
}

/// The ints of which the input of `value` is the int64.
fn unwidened(graph: &dyn OpGraph, value: Value) -> Option<Value> {
    let wide = graph.inputs(value)[0];
    let ints = graph.argument(CAST, wide)?;
    ([ints, wide].map(|x| graph.dtype(x)) == [DType::Int, DType::Int64] && !is_flag(graph, ints)).then_some(ints)
}

fn from_narrower(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let ints = unwidened(graph, value)?;
    Some(graph.add_like(value, &[ints], json!({})))
}

fn widened_later(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let ints = unwidened(graph, value)?;
    let reshaped = graph.add_like(value, &[ints], json!({}));
    Some(reshaped.and_then(|reshaped| graph.cast(reshaped, DType::Int64)))
}
