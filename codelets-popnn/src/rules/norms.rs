//! Layer norms and RMS norms.

use tilerun_sdk::{OpGraph, Pass, Result, Rule, Value, json};

/// `x/√(mean(x²) + ε)`, as a quotient and as a product.
macro_rules! normalised {
    ($($x:expr),+) => {
        &[concat!($($x),+, " / ", root!($($x),+)), concat!($($x),+, " * reciprocal(", root!($($x),+), ")")]
    };
}

macro_rules! root {
    ($($x:expr),+) => {
        concat!("sqrt(", mean!($($x),+, " * ", $($x),+), " + $epsilon)")
    };
}

macro_rules! mean {
    ($($x:expr),+) => {
        concat!("reduce(", $($x),+, ", axis = $axis, with = mean, keepdims = true)")
    };
}

pub const LAYER_NORM: &[&str] = normalised!("(x - ", mean!("x"), ")");
pub const RMS_NORM: &[&str] = normalised!("x");
pub const RULES: &[Rule] = &[Rule::new(Pass::Layers, &["popops.mul", "popops.add"], affine)];

/// `norm(x)·scale`, and then `layer_norm(x, scale) + bias`.
fn affine(graph: &mut dyn OpGraph, value: Value) -> Option<Result<Value>> {
    let op = graph.op(value);
    let (norm, vector) = graph.either(op, value, |norm, vector| {
        let is_next = matches!(
            (op, graph.op(graph.read_once(norm)?), graph.inputs(norm).len()),
            ("popops.mul", "popnn.layer_norm" | "popnn.rms_norm", 1) | ("popops.add", "popnn.layer_norm", 2)
        );
        let axis = is_next.then(|| graph.option(norm, "axis"))?.as_i64()?;
        graph.lies_along(vector, norm, graph.fact(norm).axis(axis).ok()?).then_some((norm, vector))
    })?;
    graph.name_after(norm);
    let inputs = graph.flatten(vector).map(|vector| [graph.inputs(norm), vec![vector]].concat());
    Some(inputs.and_then(|inputs| graph.add_like(norm, &inputs, json!({}))))
}
