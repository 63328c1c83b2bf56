//! A model from an ONNX file.

use crate::{
    array::PyArray,
    engine::{self, PyEngine, PyTarget},
    error::OrRaise,
    program::PyProfile,
    work::{on_own_thread, on_this_thread},
};
use pyo3::prelude::*;
use std::{path::PathBuf, sync::Arc};
use tilerun::{Array, Result};
use tilerun_onnx::{Dim, Model, Options, Port, Run};

/// A port's name, element type and dimensions.
type PortParts = (String, &'static str, Option<Vec<Option<Size>>>);

#[derive(IntoPyObject)]
enum Size {
    Fixed(usize),
    Named(String),
}

#[pyclass(name = "Model", module = "tilerun._native", frozen)]
pub struct PyModel {
    model: Arc<Model>,
}

#[pymethods]
impl PyModel {
    /// `options` is a JSON object.
    #[staticmethod]
    fn open(py: Python<'_>, engine: &PyEngine, path: PathBuf, target: &PyTarget, options: &str) -> PyResult<Self> {
        let engine = engine.0.clone();
        let target = target.0.clone();
        Self::load(py, options, move |options| Model::open(&engine, &path, target, options))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, engine: &PyEngine, file: &[u8], target: &PyTarget, options: &str) -> PyResult<Self> {
        tilerun_memory::check_memory(file.len() as u64, "the model").or_raise()?;
        let engine = engine.0.clone();
        let target = target.0.clone();
        let file = file.to_vec();
        Self::load(py, options, move |options| Model::from_bytes(&engine, file, target, options))
    }

    #[getter]
    fn has_external_data(&self) -> bool {
        self.model.has_external_data()
    }

    #[getter]
    fn digest(&self) -> u64 {
        self.model.digest()
    }

    fn files_are_untouched(&self) -> bool {
        self.model.files_are_untouched()
    }

    /// A JSON object.
    fn metadata(&self) -> String {
        serde_json::json!(self.model.metadata()).to_string()
    }

    fn inputs(&self) -> Vec<PortParts> {
        self.model.inputs().iter().map(port_parts).collect()
    }

    fn optional_inputs(&self) -> Vec<PortParts> {
        self.model.optional_inputs().iter().map(port_parts).collect()
    }

    fn outputs(&self) -> Vec<PortParts> {
        self.model.outputs().iter().map(port_parts).collect()
    }

    fn run(&self, py: Python<'_>, inputs: Vec<(String, PyArray)>) -> PyResult<(Vec<PyArray>, PyRun)> {
        let model = self.model.clone();
        let work = move || model.run(&borrowed(&inputs));
        // The host plans each step in a moment, and its runs are too short to start a thread for.
        let mut run = if self.model.target().is_host() { on_this_thread(py, work) } else { on_own_thread(py, work) }?;
        let outputs = std::mem::take(&mut run.outputs).into_iter().map(PyArray).collect();
        Ok((outputs, PyRun(run)))
    }

    fn estimate(&self, py: Python<'_>, inputs: Vec<(String, PyArray)>) -> PyResult<PyProfile> {
        let model = self.model.clone();
        on_own_thread(py, move || model.estimate(&borrowed(&inputs))).map(PyProfile)
    }
}

impl PyModel {
    fn load(
        py: Python<'_>,
        options: &str,
        read: impl FnOnce(&Options) -> Result<Model> + Send + 'static,
    ) -> PyResult<Self> {
        let options = engine::json_object(options).and_then(|options| Options::from_json(&options)).or_raise()?;
        let model = on_own_thread(py, move || read(&options))?;
        Ok(Self { model: Arc::new(model) })
    }
}

fn borrowed(inputs: &[(String, PyArray)]) -> Vec<(&str, &Array)> {
    inputs.iter().map(|(name, array)| (name.as_str(), &array.0)).collect()
}

fn port_parts(port: &Port) -> PortParts {
    let size = |dim: &Dim| match dim {
        Dim::Size(size) => Some(Size::Fixed(*size)),
        Dim::Named(name) => Some(Size::Named(name.clone())),
        Dim::Unknown => None,
    };
    (port.name.clone(), port.element.name(), port.shape.as_ref().map(|dims| dims.iter().map(size).collect()))
}

/// A finished run, whose profile costs nothing until it is asked for.
#[pyclass(name = "Run", module = "tilerun._native", frozen)]
pub struct PyRun(Run);

#[pymethods]
impl PyRun {
    fn profile(&self, py: Python<'_>) -> PyResult<PyProfile> {
        on_this_thread(py, || Ok(PyProfile(self.0.profile())))
    }
}
