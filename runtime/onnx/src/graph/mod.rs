//! The op graph: a model for one set of input shapes, in terms of the stock plugins' ops.
//!
//! Nodes are in an order in which they can run, and are only ever appended. Adding one infers its shape, applies a few
//! identities, and works it out at once if it is small and its inputs are literals.

mod compress;
mod evaluate;
mod infer;
mod integers;
mod literal;
mod magnitudes;
mod node;
mod op;
mod rebuild;
mod shorthand;
mod simplify;
mod weight;

pub use compress::{Compressor, count_nonzeros};
pub use infer::{size, stretches};
pub use literal::Literal;
pub use magnitudes::Magnitudes;
pub use node::{Node, Value};
pub use op::{Binary, Combine, Cut, Known, Op, PluginCall, Quantised, Real, Slide, Unary, Window};
pub use weight::{Form, Weight, converted, in_blocks};

use crate::Element;
use std::{ops::Index, sync::Arc};
use tilerun_model::{Result, ensure, limits};

#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub outputs: Vec<Value>,
    /// The layer that new nodes are part of.
    pub layer: Arc<str>,
    /// During a rewrite, how often each node is read.
    reads: Vec<usize>,
}

impl Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

impl Graph {
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + use<> {
        (0..self.nodes.len()).map(Value)
    }

    /// Applies an op.
    pub fn add(&mut self, op: Op, inputs: impl Into<Vec<Value>>) -> Result<Value> {
        /// Far more than ever become the steps that a program may have.
        const MOST_NODES: usize = 16 * limits::STEPS;

        ensure!(self.nodes.len() < MOST_NODES, "the model takes more than {MOST_NODES} ops");
        let inputs = inputs.into();
        let nodes: Vec<_> = inputs.iter().map(|&input| &self[input]).collect();
        let (element, shape) = infer::infer(&op, &nodes)?;
        let len: usize = shape.iter().product();
        if len == 0 {
            return Ok(self.literal(Literal { element, shape, words: Vec::new() }));
        }
        if len <= Literal::LARGEST_RESULT
            && let Some(literals) = nodes.iter().map(|node| node.literal()).collect::<Option<Vec<_>>>()
            && let Some(result) = evaluate::evaluate(&op, &literals, element, &shape)?
        {
            return Ok(self.literal(result));
        }
        match self.simplify(&op, &inputs, element, &shape)? {
            Some(simpler) => Ok(simpler),
            None => Ok(self.push(op, inputs, element, shape)),
        }
    }

    /// Appends a node as it is.
    pub fn push(&mut self, op: Op, inputs: Vec<Value>, element: Element, shape: Vec<usize>) -> Value {
        // Nothing says that a plugin's op gives the same result every time.
        let varies = matches!(op, Op::Input { .. } | Op::Plugin(_));
        let is_constant = !varies && inputs.iter().all(|&input| self[input].is_constant);
        self.nodes.push(Node { op, inputs, element, shape, is_constant, layer: self.layer.clone() });
        Value(self.nodes.len() - 1)
    }

    pub fn literal(&mut self, literal: Literal) -> Value {
        self.known(&Known::Literal(literal.into()))
    }

    pub fn known(&mut self, known: &Known) -> Value {
        let (op, element, shape) = match known {
            Known::Literal(literal) => (Op::Literal(literal.clone()), literal.element, &literal.shape[..]),
            Known::Weight(weight) => (Op::Weight(weight.clone()), weight.element(), weight.shape()),
        };
        self.push(op, Vec::new(), element, shape.to_vec())
    }

    /// The number, if `value` is a literal with one element, and an `f64` holds that exactly.
    pub fn scalar(&self, value: Value) -> Option<f64> {
        let literal = self[value].literal().filter(|literal| literal.len() == 1)?;
        literal.exact_number(literal.words[0])
    }

    /// The number, if `value` is a literal that repeats one, or a weight that is all zeros.
    pub fn uniform(&self, value: Value) -> Option<f64> {
        match &self[value].op {
            Op::Literal(literal) if literal.words.iter().all(|&word| word == literal.words[0]) => {
                literal.exact_number(*literal.words.first()?)
            }
            Op::Weight(weight) if weight.nonzeros() == 0 => Some(0.0),
            _ => None,
        }
    }

    /// What `value` broadcasts, or else `value` itself.
    pub fn without_broadcast(&self, value: Value) -> Value {
        if let Op::Broadcast(_) = self[value].op { self[value].inputs[0] } else { value }
    }

    /// The matrix that `value` transposes, or else `value` itself; and whether it was transposed.
    pub fn without_transpose(&self, value: Value) -> (Value, bool) {
        match &self[value].op {
            Op::Permute(axes) if axes == &[1, 0] => (self[value].inputs[0], true),
            _ => (value, false),
        }
    }

    /// Whether `value` is an input that was given as a sparse matrix.
    pub fn is_sparse_input(&self, value: Value) -> bool {
        let uncast = if let Op::Cast(_) = self[value].op { self[value].inputs[0] } else { value };
        matches!(self[uncast].op, Op::Input { is_sparse: true, .. })
    }
}
