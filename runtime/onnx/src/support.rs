//! Sorts what a file's outputs need into what is supported and what is not.

use crate::{
    Port,
    file::{
        ModelFile, Stored, StoredFourBit, needed_in_order,
        proto::{GraphProto, NodeProto, ValueInfoProto},
    },
    operators::{Action, Servers},
    text::quoted,
};
use std::collections::BTreeMap;
use tilerun::Plugins;
use tilerun_model::Result;

pub struct Survey<'a> {
    pub inputs: Vec<Port>,
    /// The inputs that have defaults, if their types are supported.
    pub optional_inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub needed: Needed<'a>,
    /// Each unsupported thing, and where it is. It is left out of the lists, or has no action there.
    pub unsupported: Vec<String>,
}

/// What the outputs of the model's graph, or of one inside it, need.
pub struct Needed<'a> {
    pub graph: &'a GraphProto,
    /// In an order in which they can run.
    pub nodes: Vec<NeededNode<'a>>,
    pub initializers: Vec<Stored<'a>>,
    pub four_bit: Vec<StoredFourBit<'a>>,
}

pub struct NeededNode<'a> {
    pub node: &'a NodeProto,
    pub action: Option<Action>,
    pub bodies: Vec<Needed<'a>>,
}

/// For each unsupported thing, the first place that has it, and how many others do.
#[derive(Default)]
pub struct Refusals(BTreeMap<String, (String, usize)>);

impl Refusals {
    pub fn add(&mut self, what: String, kind: &str, name: &str) {
        let first = || (format!("{kind} {}", quoted(name)), 0);
        self.0.entry(what).and_modify(|(_, others)| *others += 1).or_insert_with(first);
    }

    /// Notes an unsupported type.
    fn typed<T>(&mut self, outcome: Result<T, String>, kind: &str, name: &str) -> Option<T> {
        outcome.map_err(|element| self.add(format!("type {element}"), kind, name)).ok()
    }

    fn ports<'a>(&mut self, kind: &str, ports: impl IntoIterator<Item = &'a ValueInfoProto>) -> Vec<Port> {
        ports.into_iter().filter_map(|port| self.typed(port.port(), kind, &port.name)).collect()
    }

    pub fn into_lines(self) -> Vec<String> {
        let line = |(what, (place, others))| match others {
            0 => format!("{what} ({place})"),
            _ => format!("{what} ({place} and {others} more)"),
        };
        self.0.into_iter().map(line).collect()
    }
}

impl<'a> Survey<'a> {
    pub fn new(file: &'a ModelFile, plugins: &Plugins) -> Result<Self> {
        let mut refusals = Refusals::default();
        let (required, optional) = file.graph.required_and_optional_inputs();
        let inputs = refusals.ports("input", required);
        let optional_inputs = optional.into_iter().filter_map(|input| input.port().ok()).collect();
        let outputs = refusals.ports("output", &file.graph.output);
        let needed = Needed::new(file, &file.graph, &Servers::new(plugins), &mut refusals)?;
        Ok(Self { inputs, optional_inputs, outputs, needed, unsupported: refusals.into_lines() })
    }
}

impl<'a> Needed<'a> {
    fn new(file: &ModelFile, graph: &'a GraphProto, servers: &Servers, refusals: &mut Refusals) -> Result<Self> {
        let ordered = needed_in_order(graph, !std::ptr::eq(graph, &file.graph))?;
        let mut initializers = graph.needed_initializers(&ordered);
        let four_bit = StoredFourBit::take(&mut initializers, &ordered);
        initializers.retain(|tensor| refusals.typed(tensor.element(), "weight", tensor.name()).is_some());
        let mut nodes = Vec::with_capacity(ordered.len());
        for node in ordered {
            let refuse = |all: Vec<_>| all.into_iter().for_each(|what| refusals.add(what, "node", node.label()));
            let action = Action::find(node, file.opset(&node.domain), servers).map_err(refuse).ok();
            let bodies = node.bodies().map(|body| Self::new(file, body, servers, refusals)).collect::<Result<_>>()?;
            nodes.push(NeededNode { node, action, bodies });
        }
        Ok(Self { graph, nodes, initializers, four_bit })
    }

    /// Itself, and every graph inside it.
    pub fn with_all_bodies(&self) -> Vec<&Self> {
        let bodies = self.nodes.iter().flat_map(|node| &node.bodies);
        std::iter::once(self).chain(bodies.flat_map(Self::with_all_bodies)).collect()
    }
}
