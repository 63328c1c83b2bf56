//! Checks that a graph's names join up, and puts its nodes in an order in which they can run.

use super::proto::{GraphProto, NodeProto};
use crate::text::quoted;
use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, HashMap},
};
use tilerun_model::{Result, bail, ensure};

impl NodeProto {
    /// Its name or, if it has none, that of its first result.
    pub fn label(&self) -> &str {
        std::iter::once(&self.name).chain(&self.output).find(|name| !name.is_empty()).unwrap_or(&self.op_type)
    }

    /// The graphs among its attributes.
    pub fn bodies(&self) -> impl Iterator<Item = &GraphProto> {
        self.attribute.iter().filter_map(|attribute| attribute.graph.as_deref())
    }

    /// The names that its bodies take from the graphs around them.
    pub fn captures(&self) -> BTreeSet<&str> {
        self.bodies().flat_map(GraphProto::free_names).collect()
    }

    pub fn reads(&self) -> impl Iterator<Item = &str> {
        given(&self.input).chain(self.captures())
    }
}

impl GraphProto {
    /// The names that it reads but does not define.
    fn free_names(&self) -> BTreeSet<&str> {
        let outputs = self.output.iter().map(|output| output.name.as_str());
        let mut names: BTreeSet<_> = self.node.iter().flat_map(NodeProto::reads).chain(outputs).collect();
        definitions(self).for_each(|(name, _)| _ = names.remove(name));
        names
    }
}

/// An empty name stands for an optional input or output that is left out.
fn given(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty())
}

/// The nodes that the outputs need, each after those that it reads, and otherwise in the file's order. The node of a
/// graph that `is_nested` answers for the names that the graph lacks.
pub fn needed_in_order(graph: &GraphProto, is_nested: bool) -> Result<Vec<&NodeProto>> {
    let mut makers = HashMap::new();
    for (name, maker) in definitions(graph) {
        ensure!(makers.insert(name, maker).is_none(), "two tensors are named {}", quoted(name));
    }
    let mut sources = Vec::with_capacity(graph.node.len());
    for node in &graph.node {
        let names: Vec<_> = node.reads().collect();
        if let Some(name) = names.iter().find(|&name| !is_nested && !makers.contains_key(name)) {
            bail!("node {} reads {}, which no input, weight or node gives", quoted(node.label()), quoted(name));
        }
        sources.push(names.iter().filter_map(|name| *makers.get(name)?).collect::<Vec<_>>());
    }
    let order = sort(graph, &sources)?;

    let mut is_needed = vec![false; graph.node.len()];
    for output in &graph.output {
        match makers.get(output.name.as_str()) {
            Some(&Some(node)) => is_needed[node] = true,
            None if !is_nested => bail!("no input, weight or node gives the output {}", quoted(&output.name)),
            _ => {}
        }
    }
    for &node in order.iter().rev() {
        if is_needed[node] {
            sources[node].iter().for_each(|&source| is_needed[source] = true);
        }
    }
    Ok(order.into_iter().filter(|&node| is_needed[node]).map(|node| &graph.node[node]).collect())
}

/// Each name, with the node that makes it, or none for an input or a weight.
fn definitions(graph: &GraphProto) -> impl Iterator<Item = (&str, Option<usize>)> {
    let weights = graph.initializers().map(|tensor| (tensor.name(), None));
    let inputs = graph.required_and_optional_inputs().0.into_iter().map(|input| (input.name.as_str(), None));
    let nodes = graph.node.iter().enumerate();
    let results = nodes.flat_map(|(number, node)| given(&node.output).map(move |name| (name, Some(number))));
    weights.chain(inputs).chain(results)
}

fn sort(graph: &GraphProto, sources: &[Vec<usize>]) -> Result<Vec<usize>> {
    let mut readers = vec![Vec::new(); sources.len()];
    for (node, sources) in sources.iter().enumerate() {
        sources.iter().for_each(|&source| readers[source].push(node));
    }
    let mut awaited: Vec<_> = sources.iter().map(Vec::len).collect();
    let mut ready: BinaryHeap<_> = (0..sources.len()).filter(|&node| awaited[node] == 0).map(Reverse).collect();
    let mut order = Vec::with_capacity(sources.len());
    while let Some(Reverse(node)) = ready.pop() {
        order.push(node);
        for &reader in &readers[node] {
            awaited[reader] -= 1;
            if awaited[reader] == 0 {
                ready.push(Reverse(reader));
            }
        }
    }
    let Some(mut node) = awaited.iter().position(|&count| count > 0) else { return Ok(order) };
    // A node that is left over may only follow a cycle. Walking back from it ends up on one.
    let mut was_seen = vec![false; sources.len()];
    while !std::mem::replace(&mut was_seen[node], true) {
        node = sources[node].iter().copied().find(|&source| awaited[source] > 0).unwrap_or(node);
    }
    bail!("the graph has a cycle: node {} needs its own result", quoted(graph.node[node].label()))
}
