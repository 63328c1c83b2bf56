//! Programs: one op, or a config.

use crate::{
    array::PyArray,
    engine::{self, PyEngine, PyTarget},
    error::OrRaise,
    work::{on_own_thread, on_this_thread},
};
use pyo3::prelude::*;
use std::{collections::HashMap, num::NonZeroU32, path::PathBuf};
use tilerun::{Config, DType, Error, Profile, Program, Result, Step};
use tilerun_cli::{
    sweep::{self, Figures},
    views::{page, summary},
};

/// Runs one op, and returns its results.
#[pyfunction]
pub fn call(
    engine: &Bound<'_, PyEngine>,
    target: &PyTarget,
    op: &str,
    inputs: Vec<PyArray>,
    output_count: Option<u16>,
    options: &str,
) -> PyResult<Vec<PyArray>> {
    let input_names: Vec<_> = (0..inputs.len()).map(|place| format!("input {place}")).collect();
    let output_count = output_count.map_or_else(|| usual_outputs(engine.get().0.plugins(), op), usize::from);
    let output_names: Vec<_> = (0..output_count).map(|place| format!("output {place}")).collect();
    let mut step = Step::new(op, &input_names, &output_names);
    for (name, value) in engine::json_object(options).or_raise()? {
        step = step.option(name, value);
    }
    let mut builder = Program::builder(target.0.clone()).step(step);
    for (name, input) in input_names.iter().zip(&inputs) {
        builder = builder.input(name, input.0.outline());
    }
    for name in &output_names {
        builder = builder.output(name);
    }

    let py = engine.py();
    let engine = engine.get().0.clone();
    on_own_thread(py, move || {
        let inputs = input_names.iter().zip(inputs.iter().map(|input| &input.0));
        let mut session = engine.compile(&builder)?.session(inputs)?;
        session.run()?;
        output_names.iter().map(|name| session.output(name).map(PyArray)).collect()
    })
}

/// One for an op, and for a vertex one for each field that it writes.
fn usual_outputs(plugins: &tilerun::Plugins, name: &str) -> usize {
    let writes = |field: &&tilerun::FieldInfo| matches!(field.ty, tilerun::FieldType::Tensor(tensor) if tensor.writes);
    plugins.vertex_info(name).map_or(1, |vertex| vertex.fields.iter().filter(writes).count())
}

#[pyclass(name = "Config", module = "tilerun._native", frozen)]
pub struct PyConfig(Config);

#[pymethods]
impl PyConfig {
    /// `text`, if given, stands for the file. `settings` is a JSON object.
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        text: Option<String>,
        settings: &str,
        tensors: HashMap<String, PyArray>,
        threads: Option<i64>,
    ) -> PyResult<Self> {
        on_this_thread(py, || {
            let settings = engine::settings(settings)?;
            let mut config = match text {
                Some(text) => Config::parse(&text, path, &settings)?,
                None => Config::open_with(path, &settings)?,
            };
            engine::set_threads(&mut config.target, threads)?;
            tensors.into_iter().for_each(|(name, array)| config.set_tensor(&name, array.0));
            Ok(Self(config))
        })
    }

    #[getter]
    fn plugin_paths(&self) -> Vec<PathBuf> {
        self.0.plugin_paths()
    }

    /// One with the config's own plugins.
    fn engine(&self, py: Python<'_>) -> PyResult<PyEngine> {
        PyEngine::searching(py, self.0.plugin_search())
    }

    #[getter]
    fn is_host(&self) -> bool {
        self.0.target.is_host()
    }

    #[getter]
    fn has_double(&self) -> bool {
        self.0.chosen_dtypes().any(|dtype| dtype == DType::Double)
    }

    #[getter]
    fn ops(&self) -> Vec<&str> {
        self.0.op_names().collect()
    }

    /// Each tensor of `[outputs]`, and the run's profile.
    fn run(&self, py: Python<'_>, engine: &PyEngine) -> PyResult<(Vec<(String, PyArray)>, PyProfile)> {
        let config = self.0.clone();
        let engine = engine.0.clone();
        on_own_thread(py, move || {
            let job = config.compile_on(&engine)?;
            let mut session = job.program.session(job.inputs)?;
            session.run()?;
            let outputs = config.outputs().map(|(name, _)| Ok((name.to_owned(), PyArray(session.output(name)?))));
            Ok((outputs.collect::<Result<_>>()?, PyProfile(session.profile())))
        })
    }

    fn estimate(&self, py: Python<'_>, engine: &PyEngine) -> PyResult<PyProfile> {
        let config = self.0.clone();
        let engine = engine.0.clone();
        on_own_thread(py, move || {
            let job = config.compile_for_estimate(engine.plugins())?;
            job.program.estimate_profile(job.inputs).map(PyProfile)
        })
    }

    /// Finds every mistake that needs no data.
    fn check(&self, engine: &PyEngine) -> PyResult<()> {
        sweep::check(&self.0, engine.0.plugins()).or_raise()
    }

    /// This combination's rows of a sweep as JSON, and the kind of its failure if it has one.
    fn sweep_rows(
        &self,
        py: Python<'_>,
        engine: &PyEngine,
        repeat: NonZeroU32,
        by_step: bool,
    ) -> PyResult<(String, Option<&'static str>)> {
        let config = self.0.clone();
        let engine = engine.0.clone();
        on_own_thread(py, move || {
            let outcome = sweep::measure(&config, engine.plugins(), repeat);
            let rows = serde_json::to_string(&Figures::of(&outcome, by_step)).map_err(Error::new)?;
            Ok((rows, outcome.err().map(|error| error.kind().name())))
        })
    }
}

#[pyclass(name = "Profile", module = "tilerun._native", frozen)]
pub struct PyProfile(pub Profile);

#[pymethods]
impl PyProfile {
    /// The report as JSON.
    fn report(&self, py: Python<'_>) -> PyResult<String> {
        on_this_thread(py, || serde_json::to_string(&self.0.report).map_err(Error::new))
    }

    /// What the command prints.
    fn summary(&self, py: Python<'_>) -> PyResult<String> {
        on_this_thread(py, || Ok(summary::render(&self.0)))
    }

    /// What `--profile` writes.
    fn page(&self, py: Python<'_>, title: &str) -> PyResult<String> {
        on_this_thread(py, || Ok(page::render(&self.0, None, title)))
    }
}
