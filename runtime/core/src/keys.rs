//! Places in a config: paths of keys, the lines that they are on, and keys that should not be there.

use crate::Error;
use serde_json::Value;
use std::{collections::HashMap, fmt, path::Path};
use tilerun_model::unknown_name;
use toml::de::{DeTable, DeValue};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Name(String),
    Index(usize),
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self::Name(name.into())
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Index(index) => index.fmt(f),
        }
    }
}

/// An error, and the keys that lead to its cause.
pub(crate) type Mistake = (Vec<Key>, Error);

/// Where a config's keys came from.
#[derive(Debug)]
pub(crate) struct Origin {
    file: String,
    lines: HashMap<Vec<Key>, usize>,
    /// The keys that were set from outside the file.
    pub(crate) overridden: Vec<Vec<Key>>,
}

impl Origin {
    pub(crate) fn new(file: &Path, text: &str, root: DeTable) -> Self {
        let line_starts: Vec<_> = text.match_indices('\n').map(|(end, _)| end + 1).collect();
        let line = |offset| 1 + line_starts.partition_point(|&start| start <= offset);
        let mut lines = HashMap::new();
        let root = DeValue::Table(root);
        let mut pending = vec![(Vec::new(), &root)];
        while let Some((path, value)) = pending.pop() {
            let children: Vec<_> = match value {
                DeValue::Table(table) => {
                    table.iter().map(|(key, value)| (Key::from(key.get_ref().as_ref()), key.span(), value)).collect()
                }
                DeValue::Array(array) => {
                    array.iter().enumerate().map(|(index, value)| (Key::Index(index), value.span(), value)).collect()
                }
                _ => continue,
            };
            for (key, span, value) in children {
                let path = [&path[..], &[key]].concat();
                lines.insert(path.clone(), line(span.start));
                pending.push((path, value.get_ref()));
            }
        }
        Self { file: file.display().to_string(), lines, overridden: Vec::new() }
    }

    /// The file, and the line of the key or else of the nearest table around it.
    pub fn place(&self, keys: &[Key]) -> String {
        let is_new = !self.lines.contains_key(keys);
        // A setting is the cause if it holds the key, or if the key is a table that the file lacks and it has made.
        let made = |set: &[Key]| is_new && !keys.is_empty() && set.starts_with(keys);
        if let Some(set) = self.overridden.iter().find(|set| keys.starts_with(set) || made(set)) {
            return format!("{} with {} set", self.file, dotted(set));
        }
        let line = (1..=keys.len()).rev().find_map(|depth| self.lines.get(&keys[..depth]));
        line.map_or_else(|| self.file.clone(), |line| format!("{}:{line}", self.file))
    }
}

pub(crate) fn dotted(keys: &[Key]) -> String {
    keys.iter().map(Key::to_string).collect::<Vec<_>>().join(".")
}

/// Refuses a key that the JSON Schema does not have, or a word outside its list, and suggests a near one.
pub(crate) fn check_keys(value: &Value, schema: &Value, what: &str, path: &mut Vec<Key>) -> Result<(), Mistake> {
    let mut descend = |key: Key, value: &Value, schema: Result<&Value, Error>| {
        path.push(key);
        check_keys(value, schema.map_err(|error| (path.clone(), error))?, what, path)?;
        path.pop();
        Ok(())
    };
    // An optional value is "it or null".
    let schema = match schema["anyOf"].as_array().map(Vec::as_slice) {
        Some([inner, null]) if null["type"] == "null" => inner,
        _ => schema,
    };
    match value {
        Value::Object(table) if !["anyOf", "oneOf", "allOf"].iter().any(|choice| schema.get(choice).is_some()) => {
            let is_table = schema["type"] == "object" || schema.get("properties").is_some();
            let others = schema.get("additionalProperties").filter(|others| **others != false);
            table.iter().filter(|_| is_table).try_for_each(|(name, value)| {
                let known = || schema["properties"].as_object().into_iter().flat_map(|properties| properties.keys());
                descend(
                    name.as_str().into(),
                    value,
                    schema["properties"].get(name).or(others).ok_or_else(|| unknown_name(what, name, known())),
                )
            })
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| descend(Key::Index(index), item, Ok(&schema["items"]))),
        Value::String(word) => {
            let constants = schema["oneOf"].as_array().into_iter().flatten().map(|choice| &choice["const"]);
            let words: Vec<_> =
                schema["enum"].as_array().into_iter().flatten().chain(constants).filter_map(Value::as_str).collect();
            let is_closed = schema["oneOf"].as_array().is_none_or(|choices| choices.len() == words.len());
            if words.is_empty() || !is_closed || words.contains(&word.as_str()) {
                return Ok(());
            }
            let key = path.last().map(Key::to_string).unwrap_or_default();
            Err((path.clone(), unknown_name(&format!("value of {key}"), word, words)))
        }
        _ => Ok(()),
    }
}
