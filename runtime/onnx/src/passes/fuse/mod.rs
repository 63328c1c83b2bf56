//! Puts one op in place of several.
//!
//! A rule looks at one node and what it reads. It matches only the exact formula, with the right constants, axes and
//! shapes, and only if nothing else reads the results in between.

mod activations;
mod attention;
mod matching;
mod norms;
mod products;

use crate::graph::{Graph, Value};
use tilerun_model::Result;

/// Adds what stands for a node, if the node matches.
type Rule = fn(&mut Graph, Value) -> Option<Result<Value>>;

fn apply(graph: Graph, rules: &[Rule]) -> Result<Graph> {
    graph.rewrite(|graph, value| rules.iter().find_map(|rule| rule(graph, value)).transpose())
}

/// Finds the layers that exporters spell out: norms, activations and attention.
pub fn fuse_layers(graph: Graph) -> Result<Graph> {
    apply(graph, &[norms::norm, norms::affine, activations::gelu, activations::gated, attention::attention])
}

/// Moves batch norms, biases and activations into the products and convolutions before them.
pub fn fuse_products(graph: Graph) -> Result<Graph> {
    apply(graph, &[products::gain, products::bias, products::activation])
}
