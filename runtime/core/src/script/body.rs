//! Steps on named tensors.

use crate::{
    Constant, Step,
    keys::{Key, Origin},
};
use std::sync::Arc;

/// Steps with their inputs, constants and outputs, for any shapes: the inside of a branch or a loop, or what
/// [`Engine::resolve`](crate::Engine::resolve) makes a script of. It sees no tensor but its own.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Body {
    pub(crate) inputs: Vec<String>,
    pub(crate) constants: Vec<(String, Constant)>,
    pub(crate) steps: Vec<Step>,
    pub(crate) outputs: Vec<String>,
    pub(crate) drops_idle_steps: bool,
    /// The config that errors point into.
    pub(crate) origin: Option<Arc<Origin>>,
}

impl Body {
    /// A body that calls its inputs by these names.
    pub fn new(inputs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { inputs: inputs.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Adds a tensor that never changes.
    pub fn constant(mut self, name: impl Into<String>, constant: &Constant) -> Self {
        self.constants.push((name.into(), constant.clone()));
        self
    }

    /// Adds a step, which may read any input or earlier result.
    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Adds a tensor to its results.
    pub fn output(mut self, name: impl Into<String>) -> Self {
        self.outputs.push(name.into());
        self
    }

    /// Leaves out of reports each step that, for the shapes in hand, only gives back its input.
    pub fn without_idle_steps(self) -> Self {
        Self { drops_idle_steps: true, ..self }
    }

    /// How errors name a step, or one of its keys.
    pub(super) fn label(&self, step: usize, keys: &[Key]) -> String {
        let place = self.place(&[&["steps".into(), Key::Index(step)], keys].concat());
        place + &self.steps[step].label(step)
    }

    pub(super) fn place(&self, keys: &[Key]) -> String {
        self.origin.as_ref().map_or_else(String::new, |origin| origin.place(keys) + ": ")
    }
}
