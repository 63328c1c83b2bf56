//! Checks that a graph's names join up, and puts its nodes in an order in which they can run.

use super::proto::{GraphProto, NodeProto};
use crate::text::quoted;
use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
};
use tilerun_model::{Result, bail, ensure};

impl NodeProto {
    /// Its name or, if it has none, that of its first result.
    pub fn label(&self) -> &str {
        std::iter::once(&self.name).chain(&self.output).find(|name| !name.is_empty()).unwrap_or(&self.op_type)
    }
}

/// An empty name stands for an optional input or output that is left out.
fn given(names: &[String]) -> impl Iterator<Item = &str> {
    names.iter().map(String::as_str).filter(|name| !name.is_empty())
}

/// The nodes that the outputs need, each after those that it reads, and otherwise in the file's order.
pub fn needed_in_order(graph: &GraphProto) -> Result<Vec<usize>> {
    let makers = makers(graph)?;
    let mut sources = Vec::with_capacity(graph.node.len());
    for node in &graph.node {
        if let Some(name) = given(&node.input).find(|name| !makers.contains_key(name)) {
            bail!("node {} reads {}, which no input, weight or node gives", quoted(node.label()), quoted(name));
        }
        sources.push(given(&node.input).filter_map(|name| makers[name]).collect::<Vec<_>>());
    }
    let mut order = sort(graph, &sources)?;

    let mut is_needed = vec![false; graph.node.len()];
    for output in &graph.output {
        match makers.get(output.name.as_str()) {
            Some(&Some(node)) => is_needed[node] = true,
            Some(None) => {}
            None => bail!("no input, weight or node gives the output {}", quoted(&output.name)),
        }
    }
    for &node in order.iter().rev() {
        if is_needed[node] {
            sources[node].iter().for_each(|&source| is_needed[source] = true);
        }
    }
    order.retain(|&node| is_needed[node]);
    Ok(order)
}

/// For each name, the node that makes it, or none for an input or a weight.
fn makers(graph: &GraphProto) -> Result<HashMap<&str, Option<usize>>> {
    let mut makers = HashMap::new();
    let weights = graph.initializers().map(|tensor| (tensor.name(), None));
    let inputs = graph.required_and_optional_inputs().0.into_iter().map(|input| (input.name.as_str(), None));
    let nodes = graph.node.iter().enumerate();
    let results = nodes.flat_map(|(number, node)| given(&node.output).map(move |name| (name, Some(number))));
    for (name, maker) in weights.chain(inputs).chain(results) {
        ensure!(makers.insert(name, maker).is_none(), "two tensors are named {}", quoted(name));
    }
    Ok(makers)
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
