//! The tables of a config, and how TOML's values become them.

use crate::{
    Error, Result, Step, Target,
    keys::{self, Key, Mistake},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use std::{collections::BTreeMap, path::PathBuf};
use tilerun_formats::TensorSource;

/// A tilerun program. Paths are relative to this file.
#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "tilerun config")]
pub(super) struct File {
    /// The machine to plan for: a preset, with any of its fields overridden.
    #[schemars(schema_with = "target_schema")]
    pub target: serde_json::Map<String, Value>,
    /// Where to look for plugins first.
    pub plugins: PluginPaths,
    /// The program's inputs, by name.
    pub tensors: BTreeMap<String, TensorSource>,
    /// What to compute, in order.
    pub steps: Vec<Step>,
    /// For each tensor to save, its file. The extension picks the format.
    pub outputs: BTreeMap<String, PathBuf>,
}

#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct PluginPaths {
    /// Folders, libraries, or C++ files of Poplar vertices.
    pub paths: Vec<PathBuf>,
    /// Folders in which the C++ files' headers are looked for.
    pub include: Vec<PathBuf>,
    /// Macros for the C++ files, each `NAME` or `NAME=VALUE`.
    pub defines: Vec<String>,
}

impl File {
    pub fn target(&self) -> Result<Target, Mistake> {
        let at = |key: &str| vec!["target".into(), Key::from(key)];
        let name = self.target.get("preset").and_then(Value::as_str).unwrap_or("host");
        let mut target = Target::preset(name).map_err(|error| (at("preset"), error))?;
        // One field at a time, so that a value out of range is traced to its line.
        for (key, value) in &self.target {
            let mut fields = serde_json::to_value(target).map_err(|error| (at(key), Error::new(error)))?;
            // People write clock_hz = 1.85e9.
            let whole =
                value.as_f64().filter(|number| value.is_f64() && number.fract() == 0.0 && (0.0..1e18).contains(number));
            fields[key] = whole.map_or_else(|| value.clone(), |number| (number as u64).into());
            target = deserialize(fields, &["target".into()])?;
            target.check().map_err(|error| (at(key), error))?;
        }
        Ok(target)
    }
}

/// A target's fields, all optional.
fn target_schema(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = Target::json_schema(generator);
    schema.remove("required");
    schema.insert("additionalProperties".into(), false.into());
    if let Some(Value::Object(preset)) = schema.pointer_mut("/properties/preset") {
        preset.insert("enum".into(), Target::preset_names().collect());
    }
    schema
}

/// JSON has no infinities or dates, and no key takes one.
pub(super) fn to_json(value: toml::Value, path: &mut Vec<Key>) -> Result<Value, Mistake> {
    let mut descend = |key, value| {
        path.push(key);
        let converted = to_json(value, path)?;
        path.pop();
        Ok(converted)
    };
    match value {
        toml::Value::Table(table) => {
            table.into_iter().map(|(name, value)| Ok((name.clone(), descend(Key::Name(name), value)?))).collect()
        }
        toml::Value::Array(array) => {
            array.into_iter().enumerate().map(|(index, value)| descend(Key::Index(index), value)).collect()
        }
        toml::Value::String(text) => Ok(text.into()),
        toml::Value::Integer(number) => Ok(number.into()),
        toml::Value::Boolean(flag) => Ok(flag.into()),
        toml::Value::Float(number) if number.is_finite() => Ok(number.into()),
        other => Err((path.clone(), Error::new(format_args!("{} cannot be {other}", keys::dotted(path))))),
    }
}

pub(super) fn deserialize<T: DeserializeOwned>(value: Value, prefix: &[Key]) -> Result<T, Mistake> {
    use serde_path_to_error::Segment;
    serde_path_to_error::deserialize(value).map_err(|error| {
        let inner = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Key::Index(*index)),
            Segment::Map { key } => Some(key.as_str().into()),
            _ => None,
        });
        let keys: Vec<_> = prefix.iter().cloned().chain(inner).collect();
        let message = Error::new(format_args!("{}: {}", keys::dotted(&keys), error.inner()));
        (keys, message)
    })
}
