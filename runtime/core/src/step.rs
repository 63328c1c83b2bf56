//! One step of a program.

use crate::{
    Error, Plugins, Result,
    config::{Key, Mistake, check_keys},
    graph::{Builder, Operand, Stage},
};
use serde_json::{Map, Value};
use std::collections::HashMap;
use tilerun_model::ensure;

/// An op, applied to named tensors.
#[derive(Debug, Clone, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// The op's name, as `tilerun ops` lists it.
    op: String,
    /// The tensors that it reads.
    inputs: Vec<String>,
    /// Names for its results.
    outputs: Vec<String>,
    /// The op's options, as `tilerun describe` lists them.
    #[serde(default)]
    options: Map<String, Value>,
}

impl Step {
    /// A step with every option at its default.
    pub fn new(
        op: impl Into<String>,
        inputs: impl IntoIterator<Item = impl Into<String>>,
        outputs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let (inputs, outputs) =
            (inputs.into_iter().map(Into::into).collect(), outputs.into_iter().map(Into::into).collect());
        Self { op: op.into(), inputs, outputs, options: Map::new() }
    }

    /// Sets an option to a string, a number, a `bool` or an array of them.
    #[must_use]
    pub fn option(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.insert(name.into(), value.into());
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.op
    }

    /// Checks every name in the step, and returns those of its results.
    pub(crate) fn check(&self, plugins: &Plugins, exists: impl Fn(&str) -> Result<()>) -> Result<Vec<&str>, Mistake> {
        let at = |key: &'static str| move |error| (vec![Key::from(key)], error);
        let (item, op) = plugins.op(&self.op).map_err(at("op"))?;
        plugins.check_requirements(&plugins.loaded()[item.plugin].manifest.name).map_err(at("op"))?;
        if self.inputs.len() != op.inputs.len() {
            let (needed, given) = (op.inputs.len(), self.inputs.len());
            return Err(Error::new(format_args!("it takes {needed} inputs ({}), not {given}", op.inputs.join("; "))))
                .map_err(at("inputs"));
        }
        self.inputs.iter().try_for_each(|name| exists(name)).map_err(at("inputs"))?;
        check_keys(&Value::Object(self.options.clone()), &op.options, "option", &mut vec!["options".into()])?;
        Ok(self.outputs.iter().map(String::as_str).collect())
    }

    /// Adds a checked step to the graph, and returns its results by name.
    pub(crate) fn plan(
        &self,
        plugins: &Plugins,
        builder: &mut Builder,
        label: &str,
        tensors: &HashMap<&str, Operand>,
    ) -> Result<Vec<(&str, Operand)>> {
        let inputs: Vec<_> = self.inputs.iter().map(|name| tensors[name.as_str()]).collect();
        let (op, options) = (plugins.op(&self.op)?.0, serde_json::to_string(&self.options).map_err(Error::new)?);
        let stage = Stage {
            op: self.op.clone(),
            label: label.into(),
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            ..Stage::default()
        };
        let results = builder.stage(stage, op.plugin, &inputs, |builder| builder.plan_op(op, &inputs, &options))?;
        ensure!(
            results.len() == self.outputs.len(),
            "it has {} outputs, but {} are named",
            results.len(),
            self.outputs.len()
        );
        Ok(self.outputs.iter().map(String::as_str).zip(results).collect())
    }
}
