//! ONNX's operators, each in terms of the op graph's nodes.

mod attribute;
mod call;
mod constants;
mod elementwise;
mod indexing;
mod plugin;
mod products;
mod quantised;
mod rearrange;
mod reductions;
mod resize;
mod table;
mod windows;

pub use attribute::{Attribute, Attributes};
pub use call::Call;

use crate::{
    Element,
    file::{is_standard, proto::NodeProto},
    graph::{Graph, Op, Value},
    limits,
    text::quoted,
};
use std::fmt::Write;
use table::{Expansion, OPERATORS, Operator};
use tilerun::Plugins;
use tilerun_model::{OpInfo, Result, ensure};

/// What a node of the file does.
pub enum Action {
    Standard(&'static Operator),
    Plugin(Box<OpInfo>),
}

impl Action {
    /// The node's action, or else each thing about it that is unsupported.
    pub fn find(node: &NodeProto, opset: Option<i64>, plugins: &Plugins) -> Result<Self, Vec<String>> {
        if !is_standard(&node.domain) {
            let name = format!("{}.{}", node.domain, node.op_type);
            let op = plugins.manifests().flat_map(|manifest| &manifest.ops).find(|op| op.name == name);
            let refusal = || vec![format!("operator {}, which no loaded plugin has", quoted(&name))];
            return op.map(|op| Self::Plugin(op.clone().into())).ok_or_else(refusal);
        }
        let Some(operator) = OPERATORS.iter().find(|operator| operator.name == node.op_type) else {
            return Err(vec![format!("operator {}", quoted(&node.op_type))]);
        };
        let refusals = refusals(operator, node, opset);
        if refusals.is_empty() { Ok(Self::Standard(operator)) } else { Err(refusals) }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Standard(operator) => operator.name,
            Self::Plugin(op) => &op.name,
        }
    }

    /// Adds the node to the graph, and returns its results.
    pub fn expand(&self, graph: &mut Graph, call: &Call) -> Result<Vec<Value>> {
        let operator = match self {
            Self::Standard(operator) => operator,
            Self::Plugin(op) => return plugin::call(graph, call, op),
        };
        let exactly = |count| {
            ensure!(call.inputs.len() == count, "it takes {count} inputs, not {}", call.inputs.len());
            call.all()
        };
        let result = match operator.expansion {
            Expansion::Unary(function) => graph.add(Op::Unary(function), exactly(1)?)?,
            Expansion::Binary(function) => graph.add(Op::Binary(function), exactly(2)?)?,
            Expansion::One(expand) => expand(graph, call)?,
            Expansion::Several(expand) => return expand(graph, call),
        };
        Ok(vec![result])
    }
}

/// All that can be seen to be unsupported in a node of a known operator before any shape is known.
fn refusals(operator: &Operator, node: &NodeProto, opset: Option<i64>) -> Vec<String> {
    let name = operator.name;
    let mut refusals = Vec::new();
    match opset {
        None => refusals.push("ONNX's operators with no opset for them".into()),
        Some(opset) if opset > limits::OPSET => {
            refusals.push(format!("opset {opset}, which is past {}", limits::OPSET))
        }
        Some(opset) if opset < operator.since => refusals.push(format!("`{name}` before opset {}", operator.since)),
        Some(_) => {}
    }
    if matches!(operator.expansion, Expansion::One(_) | Expansion::Unary(_) | Expansion::Binary(_))
        && node.output.iter().skip(1).any(|output| !output.is_empty())
    {
        refusals.push(format!("`{name}` with more than one output"));
    }
    for attribute in &node.attribute {
        let element = match (name, attribute.name.as_str()) {
            (_, word) if !operator.attributes.split_whitespace().any(|known| known == word) => {
                refusals.push(format!("`{name}` with attribute {}", quoted(word)));
                None
            }
            ("BatchNormalization", "training_mode") if attribute.int != 0 => {
                refusals.push(format!("`{name}` in training mode"));
                None
            }
            ("Conv" | "ConvInteger" | "QLinearConv", "kernel_shape" | "strides" | "dilations")
                if attribute.ints.len() > 2 =>
            {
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
