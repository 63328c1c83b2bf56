//! Works out once whatever depends on no input's values.

use crate::{
    Graph, Weight,
    node::{Depends, Kind},
};
use tilerun_model::{Context, Result, Size, ViewKind};
use tilerun_sdk::Value;

/// A result with more elements than this, and than all that it is made from, is cheaper to make again than to keep.
const LARGEST_GROWTH: usize = 1 << 22;

impl Graph<'_> {
    /// Makes weights of the nodes that depend only on weights.
    pub fn fold(mut self) -> Result<Self> {
        for value in self.worth_keeping(Depends::Nothing) {
            let weight = self.evaluate(value).context(|| format!("node `{}`", self.layer_of(value)))?;
            let node = &mut self.nodes[value.0];
            node.kind = Kind::Weight(weight);
            node.inputs.clear();
        }
        Ok(self.without_dead_nodes())
    }

    /// On each path to the outputs, the last node that depends on just `depends` and is worth keeping, in order.
    pub(crate) fn worth_keeping(&self, depends: Depends) -> Vec<Value> {
        // For each node, the elements of all the leaves of fixed size that it is made from.
        let mut sources = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            let own = if node.is_leaf() { node.fact.elements().fixed().unwrap_or(0) } else { 0 };
            sources.push(node.inputs.iter().fold(own, |sum: usize, input| sum.saturating_add(sources[input.0])));
        }
        let mut is_read: Vec<_> = self.nodes.iter().map(|node| matches!(node.kind, Kind::Binding(_))).collect();
        self.outputs.iter().for_each(|output| is_read[output.0] = true);
        let mut chosen = Vec::new();
        for value in self.values().rev() {
            let node = self.node(value);
            if !is_read[value.0] || node.is_leaf() {
                continue;
            }
            let is_one_tensor = matches!(node.kind, Kind::Op(_, 1) | Kind::Result(_));
            let most = Size::from(LARGEST_GROWTH.max(sources[value.0]));
            if node.depends == depends
                && is_one_tensor
                && !self.is_free(value)
                && self.sizes().assume_at_least(&most, &node.fact.elements())
            {
                chosen.push(value);
            } else {
                node.inputs.iter().for_each(|input| is_read[input.0] = true);
            }
        }
        chosen.reverse();
        chosen
    }

    /// Whether a node is a view that costs a run nothing, so that folding it would only copy a weight.
    fn is_free(&self, value: Value) -> bool {
        let Some(kind) = self.view_kind(value) else { return false };
        let input = self.node(value).inputs[0];
        let is_short = self.node(value).fact.elements().fixed().is_ok_and(|count| count <= Weight::SMALL_INTEGERS);
        if is_short && self.is_view_of_small_values(value) {
            return false;
        }
        match kind {
            // A chip would have to rearrange the weight in every run.
            ViewKind::Reorders => self.context.target.is_host(),
            ViewKind::Regroups => match self.as_weight(input) {
                // A pruned weight must be seen to be a matrix.
                Some(weight) => !weight.is_pruned(),
                None => self.view_kind(input) == Some(ViewKind::Repeats),
            },
            _ => true,
        }
    }

    /// Whether a view is made from small weights alone.
    fn is_view_of_small_values(&self, value: Value) -> bool {
        let part = self.ancestry(&[value]);
        part.values().filter_map(|value| part.as_weight(value)).all(Weight::is_small)
    }
}
