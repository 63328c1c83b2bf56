//! A node whose domain is a plugin's name.

use super::{attribute::Attribute, call::Call};
use crate::{
    Element,
    graph::{Graph, Op, PluginCall, Value},
    text::quoted,
};
use serde_json::{Map, Value as Json};
use std::sync::Arc;
use tilerun_model::{OpInfo, Result, bail};

/// Runs the op with the node's attributes as its options.
pub fn call(graph: &mut Graph, call: &Call, op: &OpInfo) -> Result<Vec<Value>> {
    let option = |(name, value): &(String, Attribute)| {
        let is_flag = op.options["properties"][name]["type"] == "boolean";
        let json: Json = match value {
            // ONNX has no boolean attributes.
            Attribute::Int(int @ (0 | 1)) if is_flag => (*int == 1).into(),
            Attribute::Int(int) => (*int).into(),
            Attribute::Float(float) => (*float).into(),
            Attribute::Text(text) => text.as_str().into(),
            Attribute::Ints(ints) => ints.as_slice().into(),
            Attribute::Floats(floats) => floats.as_slice().into(),
            Attribute::Texts(texts) => texts.as_slice().into(),
            _ => bail!("attribute {} must be a number, a string or a list of them", quoted(name)),
        };
        Ok((name.clone(), json))
    };
    let options: Map<_, _> = call.attributes.0.iter().map(option).collect::<Result<_>>()?;
    let inputs = call.all()?;
    let declared: Vec<_> = inputs.iter().map(|&input| graph[input].element).collect();
    let plan = |elements: Vec<Element>| {
        let nodes: Vec<_> = inputs.iter().map(|&input| &graph[input]).collect();
        let planned =
            PluginCall { op: op.name.clone(), options: options.clone(), inputs: elements, results: call.results };
        let planned = Arc::new(planned);
        call.evaluator.plugin_results(&planned, &nodes).map(|results| (planned, results))
    };
    // Only its planner knows whether an op takes int64.
    let as_int = |&element: &Element| if element == Element::Int64 { Element::Int32 } else { element };
    let (planned, results) = match plan(declared.clone()) {
        Err(_) if declared.contains(&Element::Int64) => plan(declared.iter().map(as_int).collect()),
        outcome => outcome,
    }?;

    let mut given = inputs;
    for (input, &element) in given.iter_mut().zip(&planned.inputs) {
        if graph[*input].element != element {
            *input = graph.add(Op::FitInt32, [*input])?;
        }
    }
    let whole = graph.push(Op::Plugin(planned), given, declared[0], Vec::new());
    // ONNX's indices are int64, unless the op is given narrower ones.
    let widens = !declared.contains(&Element::Int32);
    let result = |(number, (element, shape))| {
        let result = graph.push(Op::PluginResult(number), vec![whole], element, shape);
        if element == Element::Int32 && widens { graph.cast(result, Element::Int64) } else { Ok(result) }
    };
    results.into_iter().enumerate().map(result).collect()
}
