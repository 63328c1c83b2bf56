//! Makes a model compute in another floating-point type, between inputs and outputs that keep their own.
//!
//! Half starts at the products and the tables, and spreads to whatever reads only halves. Anything that could leave
//! half's range is float, and so is what reads it, up to the next product. That keeps masks, squares and epsilons whole.
//! Nothing is known of the range of an op that is not a stock one, so that keeps its types.

use crate::Precision;
use serde_json::json;
use std::{collections::HashSet, sync::Arc};
use tilerun_graph::{Graph, OpGraph, Value, Weight};
use tilerun_model::{DType, Result, f16};

/// A constant this large would swamp a half that it is added to, as masks do, or make it overflow.
const SWAMPING: f64 = 1000.0;
const STOCK_PLUGINS: [&str; 4] = ["popops", "popnn", "poplin", "gather"];

pub fn set_precision(graph: Graph, precision: Precision) -> Result<Graph> {
    let dtypes = |values: &[Value]| values.iter().map(|&value| graph.dtype(value)).collect::<Vec<_>>();
    let of_outputs = dtypes(&graph.outputs);
    let mut of_inputs = graph.values().map(|value| dtypes(&graph.inputs(value))).collect::<Vec<_>>().into_iter();
    let unfinished = layers_with_unfinished_products(&graph);
    let mut graph = graph.rewrite(|graph, value| {
        let written = of_inputs.next().expect("each node is visited once");
        let may_halve = precision == Precision::Half && !unfinished.contains(graph.layer_of(value));
        let is_stock = graph.op(value).split('.').next().is_some_and(|plugin| STOCK_PLUGINS.contains(&plugin));
        match () {
            () if graph.is_constant(value) => Ok(None),
            () if precision == Precision::Half && !graph.depends_on_values(value) => Ok(None),
            () if is_stock && graph.is_plain_op(value) => retype(graph, value, may_halve).map(Some),
            () => with_written_types(graph, value, &written, precision),
        }
    })?;
    for (number, dtype) in of_outputs.into_iter().enumerate() {
        let output = graph.outputs[number];
        graph.name_after(output);
        graph.outputs[number] = restore(&mut graph, output, dtype, precision)?;
    }
    Ok(graph)
}

/// Whether a weight that only products and lookups read is worth holding as halves from the start, and safe so.
pub fn suits_storing_as_half(weight: &Weight) -> bool {
    const FEWEST_ELEMENTS: usize = 1 << 16;

    // A row or a column may be the frequencies of a rotary embedding.
    let is_matrix = weight.shape().iter().filter(|&&size| size > 1).count() >= 2;
    let is_large = weight.elements() >= FEWEST_ELEMENTS;
    weight.dtype() == DType::Float && is_matrix && is_large && is_moderate(weight.spread().greatest_magnitude)
}

/// The operators that go on to scale or shift their own product, as a `Gemm` may, and so must not round it first.
fn layers_with_unfinished_products(graph: &Graph) -> HashSet<Arc<str>> {
    let reads_own_product = |&value: &Value| {
        let is_own_product =
            |input| graph.op(input) == "poplin.matmul" && graph.layer_of(input) == graph.layer_of(value);
        matches!(graph.op(value), "popops.add" | "popops.mul") && graph.inputs(value).into_iter().any(is_own_product)
    };
    graph.values().filter(reads_own_product).map(|value| graph.layer_of(value).clone()).collect()
}

fn with_written_types(
    graph: &mut Graph,
    value: Value,
    written: &[DType],
    precision: Precision,
) -> Result<Option<Value>> {
    let inputs = graph.inputs(value);
    let restored = inputs.iter().zip(written).map(|(&input, &dtype)| restore(graph, input, dtype, precision));
    let restored = restored.collect::<Result<Vec<_>>>()?;
    Ok((restored != inputs).then(|| graph.rewired(value, restored)))
}

/// ONNX's own cast overflows to infinity. One that half precision adds must not do so unseen.
fn restore(graph: &mut Graph, value: Value, dtype: DType, precision: Precision) -> Result<Value> {
    if precision == Precision::Half { checked_cast(graph, value, dtype) } else { graph.cast(value, dtype) }
}

fn checked_cast(graph: &mut Graph, value: Value, dtype: DType) -> Result<Value> {
    if graph.dtype(value) == dtype { Ok(value) } else { graph.add("popops.cast", &[value], json!({ "dtype": dtype })) }
}

fn retype(graph: &mut Graph, value: Value, may_halve: bool) -> Result<Value> {
    let given = graph.inputs(value);
    let op = graph.op(value).to_owned();
    if op == "popops.cast" {
        return match graph.dtype(value) {
            DType::Half => checked_cast(graph, given[0], if may_halve { DType::Half } else { DType::Float }),
            _ => graph.add_like(value, &given, json!({})),
        };
    }
    // Attention's masks have a type of their own.
    let (operands, masks) = given.split_at(if op == "popnn.attention" { 3 } else { given.len() });
    let is_half = may_halve && suits_half(graph, value, operands);
    let are_masks_half = is_half && masks.iter().all(|&mask| fits_half(graph, &op, mask));
    let mut inputs = Vec::with_capacity(given.len());
    for (values, is_half) in [(operands, is_half), (masks, are_masks_half)] {
        for &input in values {
            inputs.push(convert(graph, input, if is_half { DType::Half } else { DType::Float })?);
        }
    }
    graph.add_like(value, &inputs, json!({}))
}

fn suits_half(graph: &Graph, value: Value, inputs: &[Value]) -> bool {
    let op = graph.op(value);
    let floats = || inputs.iter().copied().filter(|&input| graph.dtype(input).is_float());
    let starts_half = match op {
        "poplin.conv1d" | "poplin.conv2d" | "popnn.attention" => true,
        // Rotary embeddings multiply positions by frequencies as a product with nothing to sum.
        "poplin.matmul" => graph.shape(inputs[0]).last().is_none_or(|depth| *depth != 1),
        "gather.rows" => graph.is_constant(inputs[0]),
        _ => false,
    };
    if starts_half {
        return floats().filter(|&input| !graph.depends_on_values(input)).all(|input| fits_half(graph, op, input));
    }
    let reads_half = floats().any(|input| graph.depends_on_values(input));
    reads_half && floats().all(|input| fits_half(graph, op, input)) && keeps_range(graph, value, inputs)
}

/// Whether an input of `op` is half already, or is a constant that loses nothing that matters as one. What is worked
/// out from open sizes has no known range.
fn fits_half(graph: &Graph, op: &str, input: Value) -> bool {
    if graph.dtype(input) == DType::Half || graph.fact(input).elements() == 0 {
        return true;
    }
    // A small weight among larger ones hardly counts, whereas each bound does.
    let sums_its_inputs = op.starts_with("poplin.") || op.starts_with("popnn.");
    let takes_weights = sums_its_inputs || matches!(op, "gather.rows" | "popops.concat" | "popops.add" | "popops.sub");
    graph.spread(input).is_some_and(|spread| {
        let greatest = spread.greatest_magnitude;
        is_moderate(greatest) && (takes_weights || is_moderate(spread.least_magnitude.min(greatest)))
    })
}

fn is_moderate(size: f64) -> bool {
    size == 0.0 || (f16::MIN_POSITIVE.to_f64()..SWAMPING).contains(&size)
}

/// Whether the result is of about the size of the inputs.
fn keeps_range(graph: &Graph, value: Value, inputs: &[Value]) -> bool {
    let is_gate = |&input: &Value| {
        matches!(graph.op(input), "popops.hard_sigmoid" | "popops.sigmoid" | "popops.tanh" | "popops.silu")
    };
    let is_moderate_option = |name| graph.option(value, name).as_f64().is_none_or(|number| is_moderate(number.abs()));
    match graph.op(value) {
        "popops.mul" => inputs[0] != inputs[1] && inputs.iter().any(is_gate),
        "popops.div" | "popops.pow" | "popops.exp" | "popops.reciprocal" | "popops.cumsum" => false,
        "popops.expm1" | "popops.sinh" | "popops.cosh" | "popops.tan" => false,
        "popops.reduce" | "gather.scatter_last_dim" => {
            !matches!(graph.option(value, "with").as_str(), Some("sum" | "product" | "add" | "mul"))
        }
        "popops.clip" => is_moderate_option("min") && is_moderate_option("max"),
        "popops.pad" => is_moderate_option("value"),
        // The real numbers of quantised ops are always float.
        op => !op.contains("quantise") && op != "popops.choose_coding",
    }
}

/// `value` as `wanted`, if it is a floating-point tensor.
fn convert(graph: &mut Graph, value: Value, wanted: DType) -> Result<Value> {
    if !graph.dtype(value).is_float() || graph.dtype(value) == wanted {
        return Ok(value);
    }
    // The views of a constant are made again, on its converted form.
    let mut source = value;
    let mut views = Vec::new();
    while graph.is_constant(source) && graph.view_kind(source).is_some() {
        views.push(source);
        source = graph.inputs(source)[0];
    }
    let reader = graph.layer.clone();
    graph.name_after(source);
    let mut result = graph.converted(source, wanted).map_or_else(|| checked_cast(graph, source, wanted), Ok)?;
    for view in views.into_iter().rev() {
        result = graph.add_like(view, &[result], json!({}))?;
    }
    graph.layer = reader;
    Ok(result)
}
