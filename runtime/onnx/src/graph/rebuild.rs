//! The ways in which passes make one graph from another.

use super::{Graph, Node, Op, Value};
use std::collections::{BTreeSet, HashMap};
use tilerun_model::{Context, Result};

impl Graph {
    /// Copies the graph node by node. After each, `rule` may add nodes and name one that its readers get instead, so a
    /// rule sees what earlier ones made. Nodes that are left unread are dropped.
    pub fn rewrite(self, mut rule: impl FnMut(&mut Self, Value) -> Result<Option<Value>>) -> Result<Self> {
        let mut reads = vec![0; self.nodes.len()];
        self.nodes.iter().flat_map(|node| &node.inputs).chain(&self.outputs).for_each(|value| reads[value.0] += 1);

        let (mut new, mut moved) = (Self::default(), Vec::with_capacity(self.nodes.len()));
        for (mut node, reads) in self.nodes.into_iter().zip(reads) {
            node.inputs.iter_mut().for_each(|input| *input = moved[input.0]);
            new.layer = node.layer.clone();
            let copy = new.push(node.op, node.inputs, node.element, node.shape);
            let replacement = rule(&mut new, copy).context(|| format!("node `{}`", node.layer))?;
            let value = replacement.unwrap_or(copy);
            new.reads.resize(new.nodes.len(), 0);
            new.reads[value.0] += reads;
            moved.push(value);
        }
        new.outputs = self.outputs.iter().map(|output| moved[output.0]).collect();
        Ok(new.without_dead_nodes())
    }

    /// During a rewrite, how many times nodes and outputs read `value`.
    pub fn reads(&self, value: Value) -> usize {
        self.reads.get(value.0).copied().unwrap_or(0)
    }

    /// Drops the nodes that no output needs.
    pub fn without_dead_nodes(self) -> Self {
        let mut is_live = vec![false; self.nodes.len()];
        self.outputs.iter().for_each(|output| is_live[output.0] = true);
        for value in self.values().rev() {
            if is_live[value.0] {
                self[value].inputs.iter().for_each(|input| is_live[input.0] = true);
            }
        }
        let (mut nodes, mut moved) = (Vec::new(), Vec::with_capacity(self.nodes.len()));
        for (mut node, is_live) in self.nodes.into_iter().zip(is_live) {
            moved.push(Value(nodes.len()));
            if is_live {
                node.inputs.iter_mut().for_each(|input| *input = moved[input.0]);
                nodes.push(node);
            }
        }
        Self { nodes, outputs: self.outputs.iter().map(|output| moved[output.0]).collect(), ..Self::default() }
    }

    /// Computes only once what several nodes compute alike, such as a mask that every layer makes again.
    pub fn without_repeats(mut self) -> Self {
        let (mut first, mut moved) = (HashMap::new(), Vec::with_capacity(self.nodes.len()));
        for (number, node) in self.nodes.iter_mut().enumerate() {
            node.inputs.iter_mut().for_each(|input| *input = moved[input.0]);
            moved.push(match node.op {
                Op::Plugin(_) => Value(number),
                _ => *first.entry((&node.op, &node.inputs, node.element)).or_insert(Value(number)),
            });
        }
        self.outputs.iter_mut().for_each(|output| *output = moved[output.0]);
        self.without_dead_nodes()
    }

    /// The part of the graph that makes `value`, which is its one output.
    pub fn ancestry(&self, value: Value) -> Self {
        let (mut members, mut pending) = (BTreeSet::new(), vec![value]);
        while let Some(next) = pending.pop() {
            if members.insert(next) {
                pending.extend(&self[next].inputs);
            }
        }
        let members: Vec<_> = members.into_iter().collect();
        let moved = |old: &Value| Value(members.partition_point(|member| member < old));
        let copy = |&old: &Value| Node { inputs: self[old].inputs.iter().map(moved).collect(), ..self[old].clone() };
        Self { nodes: members.iter().map(copy).collect(), outputs: vec![moved(&value)], ..Self::default() }
    }
}
