//! Puts one op in place of several.
//!
//! A rule looks at one node and what it reads. It matches only the exact formula, with the right constants, axes and
//! shapes, and only if nothing else reads the results in between. What it makes treats infinities and NaNs as the
//! formula does.

mod activations;
mod attention;
mod matching;
mod norms;
mod products;
mod quantised;

use crate::{
    evaluator::Evaluator,
    graph::{Graph, Value},
};
use tilerun_model::Result;

/// Adds what stands for a node, if the node matches.
type Rule<'a> = &'a dyn Fn(&mut Graph, Value) -> Option<Result<Value>>;

fn apply(graph: Graph, rules: &[Rule]) -> Result<Graph> {
    graph.rewrite(|graph, value| rules.iter().find_map(|rule| rule(graph, value)).transpose())
}

/// Finds the layers that exporters spell out: norms, activations and attention.
pub fn fuse_layers(graph: Graph) -> Result<Graph> {
    apply(graph, &[&norms::norm, &norms::affine, &activations::gelu, &activations::gated, &attention::attention])
}

/// Moves batch norms, biases, residuals, activations and quantising into the products and convolutions beside them.
pub fn fuse_products(graph: Graph, evaluator: &Evaluator) -> Result<Graph> {
    let gain = |graph: &mut Graph, value| products::gain(graph, value, evaluator);
    let of_floats: [Rule; _] = [&gain, &products::bias, &products::residual, &products::activation];
    let of_integers: [Rule; _] = [&quantised::bias, &quantised::activation, &quantised::requantise, &quantised::add];
    apply(graph, &[of_floats, of_integers].concat())
}

/// Gives each quantised layer, however it is spelled, one op that multiplies integers and scales their sums.
pub fn use_integers(graph: Graph) -> Result<Graph> {
    if !graph.nodes.iter().any(|node| node.op.is_quantised()) {
        return Ok(graph);
    }
    apply(graph, &[&quantised::between_conversions, &quantised::scaled_sums])
}
