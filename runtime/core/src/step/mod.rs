//! One step of a program.

mod control;
mod model;
mod op;
mod setting;
mod vertex;
mod vertex_op;

pub(crate) use control::Control;
pub(crate) use setting::{add_values, values_of};
pub(crate) use vertex::MOST_PER_TILE;

use crate::{
    Error, Plugins, Result,
    graph::Heading,
    keys::{Key, Mistake},
};
use control::SharedControl;
use serde_json::{Map, Value};
use std::path::PathBuf;

/// An op or a model applied to named tensors, or one type of vertex spread over tiles.
#[derive(Debug, Clone, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// What reports and errors call the step, such as a layer's name.
    name: Option<String>,
    /// The op's name, as `tilerun ops` lists it, or a vertex's.
    op: Option<String>,
    /// The tensors that the op reads.
    inputs: Vec<String>,
    /// Names for the op's results.
    outputs: Vec<String>,
    /// The op's options, as `tilerun describe` lists them.
    options: Map<String, Value>,
    /// Instead of an op: a model's file, such as `bert.onnx`. `inputs` are in the order of the model's, and `outputs`
    /// name its first ones.
    model: Option<PathBuf>,
    /// Instead of an op: a vertex's name, as `tilerun vertices` lists it.
    vertex: Option<String>,
    /// A value for each of the vertex's fields: a scalar, a tensor's name, or `{ tensor, axis, whole, shape, from }`.
    fields: Map<String, Value>,
    /// The most tiles to spread the vertex over.
    tiles: Option<usize>,
    /// How many instances of the vertex each tile gets.
    per_tile: Option<usize>,
    /// Instead of an op, for a step that a program has made: a branch, a loop, or a binding of sizes.
    #[serde(skip)]
    pub(crate) control: Option<SharedControl>,
}

impl Step {
    /// A step that applies an op, with every option at its default.
    pub fn new(
        op: impl Into<String>,
        inputs: impl IntoIterator<Item = impl Into<String>>,
        outputs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let inputs = inputs.into_iter().map(Into::into).collect();
        Self { op: Some(op.into()), inputs, outputs: outputs.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// Sets one of the op's options to a string, a number, a `bool` or an array of them.
    #[must_use]
    pub fn option(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.insert(name.into(), value.into());
        self
    }

    /// Gives the step a name, which reports and errors use.
    #[must_use]
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// A step that runs a vertex with no op. Each instance gets an equal share of each tensor.
    pub fn vertex(name: impl Into<String>) -> Self {
        Self { vertex: Some(name.into()), ..Self::default() }
    }

    /// Sets one of the vertex's fields, as `[steps.fields]` does in a config.
    #[must_use]
    pub fn field(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.fields.insert(name.into(), value.into());
        self
    }

    /// Spreads the vertex over at most `tiles` tiles, with `per_tile` instances on each.
    #[must_use]
    pub fn spread(self, tiles: usize, per_tile: usize) -> Self {
        Self { tiles: Some(tiles), per_tile: Some(per_tile), ..self }
    }

    /// How errors speak of the step at this place in its program.
    pub(crate) fn label(&self, place: usize) -> String {
        match &self.name {
            Some(name) => format!("step `{name}` ({})", self.op_name()),
            None => format!("step {place} ({})", self.op_name()),
        }
    }

    /// The name of its op or its vertex.
    pub(crate) fn op_name(&self) -> &str {
        let control = self.control.as_ref().map(|control| control.0.name());
        let model = self.model.as_ref().map(|_| "model");
        self.op.as_deref().or(self.vertex.as_deref()).or(control).or(model).unwrap_or("no op")
    }

    /// Checks every name in the step. The heading has no label yet.
    pub(crate) fn check(&self, plugins: &Plugins, exists: &dyn Fn(&str) -> Result<()>) -> Result<Heading, Mistake> {
        let for_ops = !(self.inputs.is_empty() && self.outputs.is_empty() && self.options.is_empty());
        let for_vertices = !self.fields.is_empty() || self.tiles.is_some() || self.per_tile.is_some();
        let refuse = |message| Err((Vec::new(), Error::new(message)));
        let mut heading = Heading {
            op: self.op_name().into(),
            name: self.name.clone(),
            label: String::new(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
        };
        match (&self.op, &self.vertex) {
            _ if let Some(control) = &self.control => self.check_control(&control.0, exists),
            (None, None) if self.model.is_some() && !for_vertices => self.check_model(plugins, exists),
            _ if self.model.is_some() => {
                refuse("a `model` has `inputs`, `outputs` and `options`, and no `op` or `vertex`")
            }
            (Some(_), None) if for_vertices => refuse("`fields`, `tiles` and `per_tile` go with `vertex`, not `op`"),
            (None, Some(_)) if for_ops => {
                refuse("`inputs`, `outputs` and `options` go with `op`; a `vertex` has `fields`")
            }
            (Some(name), None) if plugins.is_vertex(name) => self.check_vertex_op(plugins, exists),
            (Some(_), None) => self.check_op(plugins, exists),
            (None, Some(_)) => self.check_vertex(plugins, exists, &mut heading),
            _ => refuse("a step needs either `op` or `vertex`, or else a `model`"),
        }?;
        Ok(heading)
    }
}

/// Blames an error on one of the step's keys.
fn at(keys: &[&str]) -> impl Fn(Error) -> Mistake {
    move |error| (keys.iter().map(|&key| Key::from(key)).collect(), error)
}
