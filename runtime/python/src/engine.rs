//! What computes, and what it plans for.

use crate::{error::OrRaise, work::on_own_thread};
use pyo3::prelude::*;
use serde_json::{Map, Value};
use std::path::PathBuf;
use tilerun::{Config, Engine, Error, PluginSearch, Result, Target};
use tilerun_model::{Context, ensure, limits};

#[pyclass(name = "Engine", module = "tilerun._native", frozen)]
pub struct PyEngine(pub Engine);

#[pymethods]
impl PyEngine {
    /// The plugins that the command would find, on the process's one pool of threads.
    #[new]
    fn new(py: Python<'_>, plugin_paths: Vec<PathBuf>) -> PyResult<Self> {
        Self::searching(py, plugin_paths[..].into())
    }
}

impl PyEngine {
    /// It may have C++ files to compile.
    pub fn searching(py: Python<'_>, search: PluginSearch) -> PyResult<Self> {
        on_own_thread(py, move || tilerun_cli::plugins::search_plugins(&search))
            .map(|plugins| Self(Engine::shared(plugins)))
    }
}

#[pyclass(name = "Target", module = "tilerun._native", frozen)]
pub struct PyTarget(pub Target);

#[pymethods]
impl PyTarget {
    /// From a `[target]` table as JSON.
    #[new]
    fn new(table: &str, threads: Option<i64>) -> PyResult<Self> {
        let read = || {
            let mut target = Config::target_from(json_object(table)?)?;
            set_threads(&mut target, threads)?;
            Ok(Self(target))
        };
        read().or_raise()
    }

    #[getter]
    fn is_host(&self) -> bool {
        self.0.is_host()
    }
}

pub fn set_threads(target: &mut Target, threads: Option<i64>) -> Result<()> {
    if let Some(threads) = threads {
        let most = limits::THREADS as i64;
        ensure!((1..=most).contains(&threads), "threads must be 1 to {most}, not {threads}");
        target.threads = threads as usize;
    }
    Ok(())
}

/// Tables cross from Python as JSON, which is also how they cross to plugins.
pub fn json_object(text: &str) -> Result<Map<String, Value>> {
    serde_json::from_str(text).map_err(Error::new)
}

/// Each key of a JSON object, with its value as `--set` takes it.
pub fn settings(text: &str) -> Result<Vec<(String, String)>> {
    let setting = |(key, value): (String, Value)| {
        let value = toml::Value::try_from(&value).context(|| format!("cannot set `{key}` to {value}"))?;
        Ok((key, value.to_string()))
    };
    json_object(text)?.into_iter().map(setting).collect()
}
