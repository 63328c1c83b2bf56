//! How an op takes part in improving a model: its formulas, its rules and its time.

mod formula;
mod graph;
mod matching;

pub(crate) use formula::Formula;
pub use graph::{OpGraph, Value};
pub use matching::Found;

use crate::{Fact, Pass, PatternRef, Result, Size, Target};

/// A rule that looks at one node of a model and what it reads, and may add nodes to stand for it.
#[derive(Clone, Copy)]
pub struct Rule {
    pub(crate) pass: Pass,
    pub(crate) at: &'static [&'static str],
    pub(crate) rewrite: fn(&mut dyn OpGraph, Value) -> Option<Result<Value>>,
}

impl Rule {
    /// `rewrite` is tried, in `pass`, on each node that applies one of the ops `at`. It gives `None` if the node does
    /// not match, and else the value that the node's readers get instead. That is ignored unless it has the node's type
    /// and shape. An error fails the model.
    pub const fn new(
        pass: Pass,
        at: &'static [&'static str],
        rewrite: fn(&mut dyn OpGraph, Value) -> Option<Result<Value>>,
    ) -> Self {
        Self { pass, at, rewrite }
    }
}

/// A layer with a pruned weight, whose time [`Op::host_seconds`](crate::Op::host_seconds) is asked for.
#[derive(serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Layer<'a> {
    /// The host.
    pub target: Target,
    /// The op's inputs.
    pub inputs: Vec<Fact>,
    /// The op's result.
    pub result: Fact,
    /// Which input is the weight.
    pub weight: usize,
    /// The weight's pattern, if it is sparse.
    #[serde(skip)]
    pub pattern: Option<PatternRef<'a>>,
    /// Whether the model has one shape. If not, one form of the weight serves all.
    pub has_fixed_shapes: bool,
}

impl<'a> Layer<'a> {
    #[doc(hidden)]
    pub fn new(target: Target, inputs: Vec<Fact>, result: Fact, weight: usize, has_fixed_shapes: bool) -> Self {
        Self { target, inputs, result, weight, pattern: None, has_fixed_shapes }
    }

    /// How many vectors a weight with so many output features multiplies. It is 128 if the model's shapes are open.
    pub fn width(&self, features: usize) -> usize {
        const USUAL_WIDTH: usize = 128;
        let elements = self.has_fixed_shapes.then(|| self.result.elements());
        elements.and_then(|elements| Size::fixed(&elements).ok()).map_or(USUAL_WIDTH, |all| all / features.max(1))
    }
}
