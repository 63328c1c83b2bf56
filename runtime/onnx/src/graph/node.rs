//! One node of the op graph.

use super::{literal::Literal, op::Op};
use crate::Element;
use std::sync::Arc;

/// A node's place in its graph, which stands for its one result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub usize);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub element: Element,
    pub shape: Vec<usize>,
    /// Whether it depends on no input's values.
    pub is_constant: bool,
    /// The ONNX node that it is part of.
    pub layer: Arc<str>,
}

impl Node {
    /// How many elements its result has.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn literal(&self) -> Option<&Literal> {
        if let Op::Literal(literal) = &self.op { Some(literal) } else { None }
    }
}
