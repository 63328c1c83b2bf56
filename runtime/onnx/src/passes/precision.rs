//! Makes a model compute in another floating-point type, between inputs and outputs that keep their own.
//!
//! Half starts at the products and the tables, and spreads to whatever reads only halves. Anything that could leave
//! half's range is float, and so is what reads it, up to the next product. That keeps masks, squares and epsilons whole.

use crate::{
    Element, Precision,
    graph::{Binary, Combine, Graph, Literal, Magnitudes, Node, Op, Unary, Value, converted},
};
use std::{collections::HashSet, sync::Arc};
use tilerun_model::{Result, f16};

/// A constant this large would swamp a half that it is added to, as masks do, or make it overflow.
const SWAMPING: f32 = 1000.0;

pub fn set_precision(graph: Graph, precision: Precision) -> Result<Graph> {
    let declared: Vec<_> = graph.outputs.iter().map(|&output| graph[output].element).collect();
    let unfinished = layers_with_unfinished_products(&graph);
    let mut graph = graph.rewrite(|graph, value| {
        let may_halve = precision == Precision::Half && !unfinished.contains(&graph[value].layer);
        retype(graph, value, may_halve)
    })?;
    for (number, element) in declared.into_iter().enumerate() {
        let output = graph.outputs[number];
        graph.layer = graph[output].layer.clone();
        graph.outputs[number] = graph.cast(output, element)?;
    }
    Ok(graph)
}

/// The operators that go on to scale or shift their own product, as a `Gemm` may, and so must not round it first.
fn layers_with_unfinished_products(graph: &Graph) -> HashSet<Arc<str>> {
    let reads_own_product = |node: &&Node| {
        let is_own_product =
            |&input: &Value| matches!(graph[input].op, Op::MatMul { .. }) && graph[input].layer == node.layer;
        matches!(node.op, Op::Binary(_)) && node.inputs.iter().any(is_own_product)
    };
    graph.nodes.iter().filter(reads_own_product).map(|node| node.layer.clone()).collect()
}

fn retype(graph: &mut Graph, value: Value, may_halve: bool) -> Result<Option<Value>> {
    let node = graph[value].clone();
    let result = match node.op {
        _ if node.is_constant => return Ok(None),
        Op::Input { .. } | Op::PluginResult(_) => return Ok(None),
        Op::Plugin(ref call) => {
            let restore = |(&input, &element)| graph.cast(input, element);
            let inputs = node.inputs.iter().zip(&call.inputs).map(restore).collect::<Result<_>>()?;
            graph.push(node.op, inputs, node.element, node.shape)
        }
        Op::Cast(Element::Half) if !may_halve => graph.cast(node.inputs[0], Element::Float)?,
        Op::Cast(_) => graph.add(node.op, node.inputs)?,
        _ => {
            // Attention's masks have a type of their own.
            let count = if let Op::Attention { .. } = node.op { 3 } else { node.inputs.len() };
            let (operands, masks) = node.inputs.split_at(count);
            let is_half = may_halve && suits_half(graph, &node.op, operands);
            let are_masks_half = is_half && masks.iter().all(|&mask| fits_half(graph, &node.op, mask));
            let mut inputs = convert_all(graph, operands, is_half)?;
            inputs.extend(convert_all(graph, masks, are_masks_half)?);
            graph.add(node.op, inputs)?
        }
    };
    Ok(Some(result))
}

fn suits_half(graph: &Graph, op: &Op, inputs: &[Value]) -> bool {
    let floats = || inputs.iter().copied().filter(|&input| graph[input].element.is_float());
    let is_known = |input: Value| graph[input].is_constant && graph.magnitudes(input).is_some();
    let starts_half = match op {
        Op::Conv { .. } | Op::Attention { .. } => true,
        // Rotary embeddings multiply positions by frequencies as a product with nothing to sum.
        Op::MatMul { .. } => graph[inputs[0]].shape.last() != Some(&1),
        Op::Rows => is_known(inputs[0]),
        _ => false,
    };
    if starts_half {
        return floats().filter(|&input| is_known(input)).all(|input| fits_half(graph, op, input));
    }
    let reads_half = floats().any(|input| !graph[input].is_constant);
    reads_half && floats().all(|input| fits_half(graph, op, input)) && keeps_range(graph, op, inputs)
}

/// Whether an input of `op` is half already, or is a constant that loses nothing that matters as one.
fn fits_half(graph: &Graph, op: &Op, input: Value) -> bool {
    if graph[input].element == Element::Half {
        return true;
    }
    let known = graph[input].is_constant.then(|| graph.magnitudes(input)).flatten();
    known.is_some_and(|magnitudes| match op {
        // A small weight among larger ones hardly counts, whereas each bound does.
        Op::MatMul { .. }
        | Op::Conv { .. }
        | Op::Attention { .. }
        | Op::Norm { .. }
        | Op::Rows
        | Op::Concat { .. }
        | Op::Binary(Binary::Add | Binary::Sub) => is_moderate(magnitudes.greatest),
        _ => are_moderate(magnitudes),
    })
}

fn is_moderate(size: f32) -> bool {
    size == 0.0 || (f16::MIN_POSITIVE.to_f32()..SWAMPING).contains(&size)
}

fn are_moderate(magnitudes: Magnitudes) -> bool {
    is_moderate(magnitudes.greatest) && is_moderate(magnitudes.least.min(magnitudes.greatest))
}

/// Whether the result is of about the size of the inputs.
fn keeps_range(graph: &Graph, op: &Op, inputs: &[Value]) -> bool {
    let is_gate = |&input: &Value| {
        matches!(graph[input].op, Op::HardSigmoid { .. } | Op::Unary(Unary::Sigmoid | Unary::Tanh | Unary::Silu))
    };
    match op {
        Op::Binary(Binary::Mul) => inputs[0] != inputs[1] && inputs.iter().any(is_gate),
        Op::Binary(Binary::Div | Binary::Pow) | Op::Unary(Unary::Exp | Unary::Reciprocal) | Op::CumSum { .. } => false,
        Op::RealPower => false,
        Op::Reduce { with, .. } | Op::Scatter(with) => !matches!(with, Combine::Sum | Combine::Mul),
        Op::Clip { min, max } => [min, max].into_iter().flatten().all(|bound| is_moderate(bound.get().abs() as f32)),
        Op::Pad { value, .. } => is_moderate(value.get().abs() as f32),
        _ => !op.is_quantised(),
    }
}

fn convert_all(graph: &mut Graph, values: &[Value], is_half: bool) -> Result<Vec<Value>> {
    let wanted = if is_half { Element::Half } else { Element::Float };
    values.iter().map(|&value| convert(graph, value, wanted)).collect()
}

/// `value` as `wanted`, if it is a floating-point tensor.
fn convert(graph: &mut Graph, value: Value, wanted: Element) -> Result<Value> {
    if !graph[value].element.is_float() || graph[value].element == wanted {
        return Ok(value);
    }
    // The views of a constant are made again, on its converted form.
    let (mut source, mut views) = (value, Vec::new());
    while graph[source].is_constant && matches!(graph[source].op, Op::Reshape(_) | Op::Permute(_) | Op::Broadcast(_)) {
        views.push(graph[source].op.clone());
        source = graph[source].inputs[0];
    }
    let layer = graph[source].layer.clone();
    let reader = std::mem::replace(&mut graph.layer, layer);
    let mut result = convert_whole(graph, source, wanted)?;
    for view in views.into_iter().rev() {
        result = graph.add(view, [result])?;
    }
    graph.layer = reader;
    Ok(result)
}

fn convert_literal(literal: &Literal, wanted: Element) -> Result<Literal> {
    Ok(Literal::from_array(wanted, &converted(literal.to_array()?, wanted.dtype())?))
}

fn convert_whole(graph: &mut Graph, value: Value, wanted: Element) -> Result<Value> {
    match &graph[value].op {
        Op::Literal(literal) => Ok(graph.literal(convert_literal(literal, wanted)?)),
        Op::Weight(_) => Ok(graph.push(graph[value].op.clone(), Vec::new(), wanted, graph[value].shape.clone())),
        _ => graph.cast(value, wanted),
    }
}
