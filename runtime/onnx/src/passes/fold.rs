//! Works out once whatever depends on no input's values.

use crate::{
    evaluator::Evaluator,
    graph::{Graph, Op, Value},
};
use tilerun_model::{Context, Result};

/// A result with more elements than this, and than all that it is made from, is cheaper to make again than to keep.
const LARGEST_GROWTH: usize = 1 << 22;

pub fn fold_constants(mut graph: Graph, evaluator: &Evaluator) -> Result<Graph> {
    for value in to_fold(&graph, evaluator.target.is_host()) {
        let weight = evaluator.weight(&graph, value).context(|| format!("node `{}`", graph[value].layer))?;
        let node = &mut graph.nodes[value.0];
        (node.op, node.inputs) = (Op::Weight(weight), Vec::new());
    }
    Ok(graph.without_dead_nodes())
}

/// The last constant nodes on each path to the outputs that are worth keeping, in order.
fn to_fold(graph: &Graph, is_host: bool) -> Vec<Value> {
    // For each node, the elements of all the leaves that it is made from.
    let mut sources = Vec::with_capacity(graph.nodes.len());
    for node in &graph.nodes {
        let own = if node.op.is_leaf() { node.len() } else { 0 };
        sources.push(node.inputs.iter().fold(own, |sum: usize, input| sum.saturating_add(sources[input.0])));
    }
    let mut is_read = vec![false; graph.nodes.len()];
    graph.outputs.iter().for_each(|output| is_read[output.0] = true);
    let mut chosen = Vec::new();
    for value in graph.values().rev() {
        let node = &graph[value];
        if !is_read[value.0] || node.op.is_leaf() {
            continue;
        }
        if node.is_constant && !is_free(graph, value, is_host) && node.len() <= LARGEST_GROWTH.max(sources[value.0]) {
            chosen.push(value);
        } else {
            node.inputs.iter().for_each(|input| is_read[input.0] = true);
        }
    }
    chosen.reverse();
    chosen
}

/// Whether a node is a view that costs a run nothing, so that folding it would only copy a weight.
fn is_free(graph: &Graph, value: Value, is_host: bool) -> bool {
    match (&graph[value].op, &graph[graph[value].inputs[0]].op) {
        (Op::Broadcast(_), _) => true,
        // A chip would have to rearrange the weight in every run.
        (Op::Permute(_), _) => is_host,
        // A pruned weight must be seen to be a matrix.
        (Op::Reshape(_), Op::Weight(weight)) => !weight.is_pruned(),
        (Op::Reshape(_), Op::Broadcast(_)) => true,
        _ => false,
    }
}
