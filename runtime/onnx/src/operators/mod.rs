//! ONNX's operators, each in terms of the op graph's nodes.

mod activations;
mod attention;
mod attribute;
pub mod blocks;
pub mod boundary;
mod call;
mod constants;
mod control;
mod convolutions;
mod detection;
mod einsum;
mod elementwise;
mod fourier;
mod indexing;
mod integers;
mod norms;
mod padding;
mod products;
mod q_linear;
mod quantised;
mod random;
mod rearrange;
mod recurrent;
mod reductions;
mod resize;
mod served;
mod table;
mod windows;

pub use attribute::{Attribute, Attributes};
pub use call::{Call, Expansion};
pub use served::Servers;

use crate::{
    Element,
    file::{is_standard, proto::NodeProto},
    limits,
    shorthand::Shorthand,
    text::quoted,
};
use served::Server;
use std::{fmt::Write, sync::Arc};
use table::{Means, OPERATORS, Operator};
use tilerun_graph::{Graph, Value};
use tilerun_model::{Error, Result};

/// What a node of the file does.
pub struct Action {
    /// The operator's name, with its domain unless that is ONNX's own.
    pub name: String,
    /// The first that takes the node's inputs serves it.
    servers: Vec<Arc<Server>>,
    /// If none does.
    entry: Option<&'static Operator>,
}

impl Action {
    /// The node's action, or else each thing about it that is unsupported. `opset` is that of its domain.
    pub fn find(node: &NodeProto, opset: Option<i64>, servers: &Servers) -> Result<Self, Vec<String>> {
        let is_standard = is_standard(&node.domain);
        let name = if is_standard { node.op_type.clone() } else { format!("{}.{}", node.domain, node.op_type) };
        match opset {
            None if is_standard => return Err(vec!["ONNX's operators with no opset for them".into()]),
            Some(opset) if is_standard && opset > limits::OPSET => {
                return Err(vec![format!("opset {opset}, which is past {}", limits::OPSET)]);
            }
            _ => {}
        }
        let offered: Vec<_> = servers.find(&name, opset.unwrap_or(1)).collect();
        let listed = OPERATORS.iter().find(|operator| operator.name == name);
        let servers: Vec<_> =
            offered.iter().copied().filter(|server| server.refusals(node).is_empty()).cloned().collect();
        let entry = listed.filter(|operator| refusals(operator, node, opset).is_empty());
        match (offered.first(), listed) {
            _ if !servers.is_empty() || entry.is_some() => Ok(Self { name, servers, entry }),
            (_, Some(operator)) => Err(refusals(operator, node, opset)),
            (Some(server), None) => Err(server.refusals(node)),
            (None, None) if is_standard => Err(vec![format!("operator {}", quoted(&name))]),
            (None, None) => Err(vec![format!("operator {}, which no loaded plugin has", quoted(&name))]),
        }
    }

    /// Adds the node to the graph, and returns its results.
    pub fn expand(&self, graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
        let means = self.entry.map(|operator| operator.means);
        let mut refusal = None;
        for server in &self.servers {
            let (inputs, options) = server.arguments(graph, call)?;
            let apply = |graph: &mut Graph, inputs: &[Value]| server.apply(graph, inputs, &options, call.results);
            let outcome = match apply(graph, &inputs) {
                Err(_) if matches!(means, Some(Means::Served)) => graph.on_ints(&inputs, apply),
                outcome => outcome,
            };
            match outcome {
                Err(error) if server.is_sure_of_refusal(graph, call) => refusal = Some(error),
                Err(error) => return server.need_fixed_options(graph, call).and(Err(error)),
                outcome => return outcome,
            }
        }
        match means {
            Some(Means::One(expand)) => Ok(vec![expand(graph, call)?]),
            Some(Means::Several(expand)) => expand(graph, call),
            Some(Means::Served) | None => {
                self.servers.iter().try_for_each(|server| server.need_fixed_options(graph, call))?;
                Err(refusal.unwrap_or_else(|| Error::new("no loaded plugin serves it")))
            }
        }
    }
}

/// All that can be seen to be unsupported in a node of a known operator before any shape is known.
fn refusals(operator: &Operator, node: &NodeProto, opset: Option<i64>) -> Vec<String> {
    let name = operator.name;
    let mut refusals = Vec::new();
    if opset.is_some_and(|opset| opset < operator.since) {
        refusals.push(format!("`{name}` before opset {}", operator.since));
    }
    if !matches!(operator.means, Means::Several(_)) && node.output.iter().skip(1).any(|output| !output.is_empty()) {
        refusals.push(format!("`{name}` with more than one output"));
    }
    for &(place, input) in operator.without {
        if node.input.get(place).is_some_and(|given| !given.is_empty()) {
            refusals.push(format!("`{name}` with input `{input}`"));
        }
    }
    for attribute in &node.attribute {
        let element = match (name, attribute.name.as_str()) {
            (_, word) if !operator.attributes.split_whitespace().any(|known| known == word) => {
                refusals.push(format!("`{name}` with attribute {}", quoted(word)));
                None
            }
            (_, word) if operator.off.split_whitespace().any(|known| known == word) && attribute.int != 0 => {
                refusals.push(format!("`{name}` with {}", quoted(word)));
                None
            }
            ("ConvInteger" | "QLinearConv", "kernel_shape" | "strides" | "dilations") if attribute.ints.len() > 2 => {
                refusals.push(format!("`{name}` in {} dimensions", attribute.ints.len()));
                None
            }
            ("Cast", "to") => Some(Element::from_onnx(attribute.int)),
            _ => attribute.stored().map(|tensor| tensor.element()),
        };
        refusals.extend(element.and_then(Result::err).map(|element| format!("type {element}")));
    }
    refusals
}

/// The supported operators as a Markdown table, with the first opset of each and what is refused of it.
pub fn operator_table() -> String {
    let mut table = String::from("| operator | from opset | attributes | refused |\n| --- | --- | --- | --- |\n");
    for Operator { name, since, attributes, except, .. } in OPERATORS {
        let attributes: Vec<_> = attributes.split_whitespace().map(|attribute| format!("`{attribute}`")).collect();
        writeln!(table, "| `{name}` | {since} | {} | {except} |", attributes.join(", "))
            .expect("a string takes any text");
    }
    table
}
