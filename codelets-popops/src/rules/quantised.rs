//! Sums of quantised tensors.

use tilerun_sdk::{OpGraph, Pass, Result, Rule, Value};

pub const RULES: &[Rule] = &[Rule::new(Pass::Epilogues, &["popops.quantise"], sum)];

/// The input, the scale and the zero point of a conversion by `op`, if the last two are scalars.
fn per_tensor(graph: &dyn OpGraph, op: &str, value: Value) -> Option<[Value; 3]> {
    let inputs @ [_, scale, zero] = (graph.op(value) == op).then(|| graph.inputs(value))?.try_into().ok()?;
    (graph.rank(scale) == 0 && graph.rank(zero) == 0).then_some(inputs)
}

/// `quantise(dequantise(a) + dequantise(b))`
fn sum(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let [sum, scale, zero] = per_tensor(graph, "popops.quantise", value)?;
    let term =
        |real| per_tensor(graph, "popops.dequantise", real).filter(|term| graph.dtype(term[0]) == graph.dtype(value));
    let terms = graph.either("popops.add", graph.read_once(sum)?, |a, b| Some([term(a)?, term(b)?]))?;
    graph.name_after(sum);
    Some(graph.apply("popops.quantised_add", &[terms.as_flattened(), &[scale, zero]].concat()))
}
