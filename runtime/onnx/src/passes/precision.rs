//! Makes a model compute in another floating-point type, between inputs and outputs that keep their own.
//!
//! The new type spreads from the inputs, the tables and the products to whatever reads them. What is worked out from
//! integers alone, such as a mask or a rotary angle, keeps its range and its digits until it meets the rest.

use crate::{
    Element, Precision,
    graph::{Graph, Literal, Op, Real, Value, converted},
};
use tilerun_model::{Result, f16};

pub fn set_precision(graph: Graph, precision: Precision) -> Result<Graph> {
    let wanted = match precision {
        Precision::Float => Element::Float,
        Precision::Half => Element::Half,
    };
    let declared: Vec<_> = graph.outputs.iter().map(|&output| graph[output].element).collect();
    let mut graph = graph.rewrite(|graph, value| retype(graph, value, wanted))?;
    for (number, element) in declared.into_iter().enumerate() {
        let output = graph.outputs[number];
        graph.layer = graph[output].layer.clone();
        graph.outputs[number] = graph.cast(output, element)?;
    }
    Ok(graph)
}

fn retype(graph: &mut Graph, value: Value, wanted: Element) -> Result<Option<Value>> {
    let node = graph[value].clone();
    let has_spread = |&input: &Value| graph[input].element == wanted && !graph[input].is_constant;
    let starts_spreading = match node.op {
        Op::Rows | Op::Conv { .. } | Op::Attention { .. } => true,
        // Rotary embeddings multiply positions by frequencies as a product with nothing to sum.
        Op::MatMul { .. } => graph[node.inputs[0]].shape.last() != Some(&1),
        _ => wanted == Element::Float,
    };
    match node.op {
        _ if node.is_constant => Ok(None),
        Op::Input { .. } | Op::PluginResult(_) => convert(graph, value, wanted).map(Some),
        Op::Plugin(ref call) => {
            let restore = |(&input, &element)| graph.cast(input, element);
            let inputs = node.inputs.iter().zip(&call.inputs).map(restore).collect::<Result<_>>()?;
            Ok(Some(graph.push(node.op, inputs, node.element, node.shape)))
        }
        _ if node.op.is_quantised() => {
            let restore = |&input: &Value| convert(graph, input, Element::Float);
            let inputs = node.inputs.iter().map(restore).collect::<Result<Vec<_>>>()?;
            let (is_coding, result) = (node.op == Op::ChooseCoding, graph.add(node.op, inputs)?);
            Ok(Some(if is_coding { result } else { convert(graph, result, wanted)? }))
        }
        _ if starts_spreading || node.inputs.iter().any(has_spread) => {
            let inputs = node.inputs.iter().map(|&input| convert(graph, input, wanted)).collect::<Result<Vec<_>>>()?;
            let op = match node.op {
                Op::Cast(to) if to.is_float() => Op::Cast(wanted),
                Op::Pad { before, after, value } if node.element.is_float() => {
                    Op::Pad { before, after, value: convert_option(value, wanted)? }
                }
                op => op,
            };
            graph.add(op, inputs).map(Some)
        }
        _ => Ok(None),
    }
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

/// A number that an op writes into its result, converted as a constant would be.
fn convert_option(number: Real, wanted: Element) -> Result<Real> {
    let literal = convert_literal(&Literal::numbers(Element::Float, &[], [number.get()]), wanted)?;
    Ok(Real::new(literal.to_numbers()[0]).expect("a finite number stays finite"))
}

fn convert_whole(graph: &mut Graph, value: Value, wanted: Element) -> Result<Value> {
    match &graph[value].op {
        Op::Literal(literal) => Ok(graph.literal(convert_literal(literal, wanted)?)),
        Op::Weight(_) => Ok(graph.push(graph[value].op.clone(), Vec::new(), wanted, graph[value].shape.clone())),
        _ if wanted == Element::Half && !graph.is_sparse_input(value) => {
            // It may be a mask of float's lowest value.
            let raised = graph.add(Op::Clip { min: Real::new(f16::MIN.into()), max: None }, [value])?;
            graph.cast(raised, wanted)
        }
        _ => graph.cast(value, wanted),
    }
}
