//! A node whose domain is a plugin's name.

use super::{attribute::Attribute, call::Call};
use crate::{
    graph::{Graph, Op, PluginCall, Value},
    text::quoted,
};
use serde_json::Value as Json;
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
    let options = call.attributes.0.iter().map(option).collect::<Result<_>>()?;
    let inputs = call.all()?;
    let nodes: Vec<_> = inputs.iter().map(|&input| &graph[input]).collect();
    let elements = nodes.iter().map(|node| node.element).collect();
    let plugin_call = Arc::new(PluginCall { op: op.name.clone(), options, inputs: elements, results: call.results });

    let (results, element) = (call.evaluator.plugin_results(&plugin_call, &nodes)?, nodes[0].element);
    let whole = graph.push(Op::Plugin(plugin_call), inputs, element, Vec::new());
    let result = |(number, (element, shape))| graph.push(Op::PluginResult(number), vec![whole], element, shape);
    Ok(results.into_iter().enumerate().map(result).collect())
}
