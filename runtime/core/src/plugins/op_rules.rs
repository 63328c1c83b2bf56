//! What an op graph asks of an op before it is planned: its results, its rewrites and its time.

use super::{LoadedPlugin, Plugins};
use crate::{Context, Error, Fact, OpInfo, Result};
use std::{fmt, sync::Arc};
use tilerun_abi::{NONE, RewriteCall, TextSink, TimeCall};
use tilerun_sdk::{__private::pattern_parts, Layer};

/// One op of a loaded plugin.
#[derive(Clone)]
pub struct OpHandle {
    plugin: Arc<LoadedPlugin>,
    index: usize,
}

impl Plugins {
    pub(crate) fn op_handle(&self, op: super::Item) -> OpHandle {
        OpHandle { plugin: self.loaded[op.plugin].clone(), index: op.index }
    }

    /// Every op, those of the first plugin first.
    pub fn ops(&self) -> impl Iterator<Item = OpHandle> {
        self.loaded
            .iter()
            .flat_map(|plugin| (0..plugin.manifest.ops.len()).map(|index| OpHandle { plugin: plugin.clone(), index }))
    }
}

impl OpHandle {
    /// What its plugin says of it.
    pub fn info(&self) -> &OpInfo {
        &self.plugin.manifest.ops[self.index]
    }

    /// Refuses an element type that is newer than its plugin.
    pub fn check_knows(&self, dtype: crate::DType) -> Result<()> {
        self.plugin.check_knows(dtype)
    }

    /// Applies its shape rule, if it has one. `options` is a JSON object, and `inputs` a JSON list of facts.
    pub fn outputs(&self, options: &str, inputs: &str) -> Result<Option<Vec<Fact>>> {
        let Some(rule) = self.plugin.table.shape_rule() else { return Ok(None) };
        let mut answer = String::new();
        let op = self.index as u32;
        self.plugin.attempt(|error| rule(op, options.into(), inputs.into(), TextSink::new(&mut answer), error))?;
        serde_json::from_str(&answer).context(|| "the answer of its shape rule")
    }

    /// Tries one of its rules, and gives the node that is to take the place of the call's.
    ///
    /// # Safety
    /// The call's graph and functions must be valid until this returns.
    pub unsafe fn rewrite(&self, call: &RewriteCall) -> Result<Option<usize>> {
        let Some(rewrite) = self.plugin.table.rewrite() else { return Ok(None) };
        let mut replacement = NONE;
        // SAFETY: the caller's promise.
        self.plugin.attempt(|error| unsafe { rewrite(self.index as u32, call, &mut replacement, error) })?;
        Ok((replacement != NONE).then_some(replacement as usize))
    }

    /// About how long it would take on the host, if it can say. `options` is a JSON object.
    pub fn host_seconds(&self, options: &str, layer: &Layer) -> Result<Option<f64>> {
        let Some(estimate) = self.plugin.table.host_seconds() else { return Ok(None) };
        let json = serde_json::to_string(layer).map_err(Error::new)?;
        let pattern = layer.pattern.map(pattern_parts).into();
        let call = TimeCall { options: options.into(), layer: json.as_str().into(), pattern };
        let mut seconds = f64::NAN;
        self.plugin.attempt(|error| estimate(self.index as u32, &call, &mut seconds, error))?;
        Ok((!seconds.is_nan()).then_some(seconds))
    }
}

impl fmt::Debug for OpHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.info().name)
    }
}
