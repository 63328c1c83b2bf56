//! The ways in which passes make one graph from another.

use crate::{
    Graph,
    node::{Depends, Kind},
};
use std::collections::BTreeSet;
use tilerun::checkpoint;
use tilerun_model::{Context, Result};
use tilerun_sdk::Value;

impl Graph<'_> {
    /// Copies the graph node by node, in order. After each, `rule` may add nodes and name one that its readers get
    /// instead, so a rule sees what earlier ones made. Nodes that are left unread are dropped.
    pub fn rewrite(self, mut rule: impl FnMut(&mut Self, Value) -> Result<Option<Value>>) -> Result<Self> {
        let mut reads = vec![0; self.nodes.len()];
        self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs).for_each(|value| reads[value.0] += 1);

        let mut new = self.sibling();
        let mut moved: Vec<Value> = Vec::with_capacity(self.nodes.len());
        for (node, reads) in self.nodes.iter().zip(reads) {
            checkpoint()?;
            let copy = new.copy(node, node.inputs.iter().map(|input| moved[input.0]).collect());
            let replacement = rule(&mut new, copy).context(|| format!("node `{}`", node.layer))?;
            let value = replacement.unwrap_or(copy);
            new.reads.resize(new.nodes.len(), 0);
            new.reads[value.0] += reads;
            moved.push(value);
        }
        new.outputs = self.outputs.iter().map(|output| moved[output.0]).collect();
        Ok(new.without_dead_nodes())
    }

    /// Drops the nodes that neither an output nor a symbol needs.
    #[must_use]
    pub fn without_dead_nodes(self) -> Self {
        let mut is_live: Vec<_> = self.nodes.iter().map(|node| matches!(node.kind, Kind::Binding(_))).collect();
        self.outputs.iter().for_each(|output| is_live[output.0] = true);
        for value in self.values().rev() {
            if is_live[value.0] {
                self.node(value).inputs.iter().for_each(|input| is_live[input.0] = true);
            }
        }
        let mut live = self.sibling();
        let mut moved: Vec<Value> = Vec::with_capacity(self.nodes.len());
        for (mut node, is_live) in self.nodes.into_iter().zip(is_live) {
            moved.push(Value(live.nodes.len()));
            if is_live {
                node.inputs.iter_mut().for_each(|input| *input = moved[input.0]);
                live.nodes.push(node);
            }
        }
        live.outputs = self.outputs.iter().map(|output| moved[output.0]).collect();
        live
    }

    /// The numbers of the inputs on whose values some nodes depend.
    pub fn inputs_behind(&self, values: &[Value]) -> Vec<usize> {
        let mut part = self.ancestry(values);
        // No edge leads from a size to the result that binds it.
        if part.nodes.iter().any(|node| matches!(node.kind, Kind::Table(_)) && node.depends == Depends::Values) {
            let bindings = self.values().filter(|&value| matches!(self.node(value).kind, Kind::Binding(_)));
            part.import(self, &bindings.collect::<Vec<_>>());
        }
        part.nodes
            .iter()
            .filter_map(|node| if let Kind::Input(number) = node.kind { Some(number) } else { None })
            .collect()
    }

    /// The part of the graph that makes `values`, which are its outputs.
    pub(crate) fn ancestry(&self, values: &[Value]) -> Self {
        let mut part = self.sibling();
        part.outputs = part.import(self, values);
        part
    }

    /// Copies from another graph of the model the nodes that make `values`, and returns those.
    pub(crate) fn import(&mut self, other: &Self, values: &[Value]) -> Vec<Value> {
        let mut members = BTreeSet::new();
        let mut pending = values.to_vec();
        while let Some(next) = pending.pop() {
            if members.insert(next) {
                pending.extend(&other.node(next).inputs);
            }
        }
        let members: Vec<_> = members.into_iter().collect();
        let mut copies: Vec<Value> = Vec::with_capacity(members.len());
        let place = |old: &Value| members.partition_point(|member| member < old);
        for node in members.iter().map(|&member| other.node(member)) {
            copies.push(self.copy(node, node.inputs.iter().map(|input| copies[place(input)]).collect()));
        }
        values.iter().map(|value| copies[place(value)]).collect()
    }
}
