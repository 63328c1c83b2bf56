//! The loaded ops, and the rules that are tried on each.

use crate::node::Call;
use serde_json::{Map, Value as Json};
use std::{collections::HashMap, sync::Arc};
use tilerun::{OpHandle, Plugins};
use tilerun_model::{Pass, Result, bail};

pub struct Catalogue {
    plugins: Plugins,
    pub ops: Vec<Entry>,
    numbers: HashMap<String, usize>,
}

pub struct Entry {
    pub handle: OpHandle,
    pub defaults: Map<String, Json>,
    pub defaults_text: String,
    /// The rules that are tried on its nodes, in the order of their plugins.
    pub rules: Vec<RuleAt>,
}

#[derive(Clone, Copy)]
pub struct RuleAt {
    pub pass: Pass,
    /// The op that has the rule, and its place among that op's.
    pub owner: usize,
    pub rule: usize,
}

impl Catalogue {
    pub fn new(plugins: &Plugins) -> Self {
        let mut ops: Vec<_> = plugins.ops().map(Entry::new).collect();
        let numbers: HashMap<_, _> = ops.iter().map(|op| op.handle.info().name.clone()).zip(0..).collect();
        for (owner, handle) in plugins.ops().enumerate() {
            for (rule, info) in handle.info().rules.iter().enumerate() {
                for &op in info.at.iter().filter_map(|name| numbers.get(name)) {
                    ops[op].rules.push(RuleAt { pass: info.pass, owner, rule });
                }
            }
        }
        Self { plugins: plugins.clone(), ops, numbers }
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        let names = || self.ops.iter().map(|op| &op.handle.info().name);
        self.numbers.get(name).copied().ok_or_else(|| self.plugins.unknown("op", name, names()))
    }

    /// An op with its options in the one spelling that lets equal calls be found.
    pub fn call(&self, name: &str, options: Json) -> Result<Arc<Call>> {
        let op = self.find(name)?;
        let Json::Object(mut options) = options else { bail!("the options of {name} must be a table") };
        let defaults = &self.ops[op].defaults;
        options.retain(|name, value| !value.is_null() && defaults.get(name) != Some(value));
        options.sort_keys();
        Ok(Arc::new(Call::new(op, options)))
    }
}

impl Entry {
    fn new(handle: OpHandle) -> Self {
        let options = handle.info().options["properties"].as_object().into_iter().flatten();
        let defaults: Map<_, _> =
            options.filter_map(|(name, schema)| Some((name.clone(), schema.get("default")?.clone()))).collect();
        let defaults_text = Json::from(defaults.clone()).to_string();
        Self { handle, defaults, defaults_text, rules: Vec::new() }
    }
}
