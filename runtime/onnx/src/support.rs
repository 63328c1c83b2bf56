//! Sorts what a file's outputs need into what is supported and what is not.

use crate::{
    Port,
    file::{
        ModelFile, Stored,
        proto::{NodeProto, ValueInfoProto},
    },
    operators::Action,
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
    /// In an order in which they can run.
    pub nodes: Vec<(&'a NodeProto, Option<Action>)>,
    pub initializers: Vec<Stored<'a>>,
    /// Each unsupported thing, and where it is. It is left out of the lists above, or has no action there.
    pub unsupported: Vec<String>,
}

/// For each unsupported thing, the first place that has it, and how many others do.
#[derive(Default)]
struct Refusals(BTreeMap<String, (String, usize)>);

impl Refusals {
    fn add(&mut self, what: String, kind: &str, name: &str) {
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

    fn into_lines(self) -> Vec<String> {
        let line = |(what, (place, others))| match others {
            0 => format!("{what} ({place})"),
            _ => format!("{what} ({place} and {others} more)"),
        };
        self.0.into_iter().map(line).collect()
    }
}

impl<'a> Survey<'a> {
    pub fn new(file: &'a ModelFile, plugins: &Plugins) -> Result<Self> {
        let (needed, mut refusals) = (file.needed_nodes()?, Refusals::default());
        let (required, optional) = file.graph.required_and_optional_inputs();
        let inputs = refusals.ports("input", required);
        let optional_inputs = optional.into_iter().filter_map(|input| input.port().ok()).collect();
        let outputs = refusals.ports("output", &file.graph.output);
        let mut initializers = file.needed_initializers(&needed);
        initializers.retain(|tensor| refusals.typed(tensor.element(), "weight", tensor.name()).is_some());
        let mut nodes = Vec::with_capacity(needed.len());
        for node in needed {
            let refuse = |all: Vec<_>| all.into_iter().for_each(|what| refusals.add(what, "node", node.label()));
            nodes.push((node, Action::find(node, file.opset, plugins).map_err(refuse).ok()));
        }
        Ok(Self { inputs, optional_inputs, outputs, nodes, initializers, unsupported: refusals.into_lines() })
    }
}
