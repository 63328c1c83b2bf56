//! `tilerun._native`: the Rust API, as thin as it can be. The Python package above it checks and converts the
//! arguments, and has the documentation; `tilerun/_native.pyi` has this module's types.

mod array;
mod buffer;
mod engine;
mod entries;
mod error;
mod matrix;
mod model;
mod program;
mod results;
mod work;

// The reuse of results' memory relies on the GIL, so a free-threaded Python must turn it on.
#[pyo3::pymodule(gil_used = true)]
mod _native {
    use pyo3::prelude::*;
    use std::ffi::OsString;

    #[pymodule_export]
    use crate::{
        array::PyArray,
        engine::{PyEngine, PyTarget},
        entries::sum_entries,
        matrix::PyMatrix,
        model::{PyModel, PyRun},
        program::{PyConfig, PyProfile, call},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn start(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        tilerun_cli::start_logging();
        tilerun_cli::plugins::ignore_those_beside_executable();
        Ok(())
    }

    /// The message for a misspelt name.
    #[pyfunction]
    fn unknown_name(what: &str, name: &str, known: Vec<String>) -> String {
        tilerun_model::unknown_name(what, name, known).to_string()
    }

    /// Runs the `tilerun` command, and returns its exit code.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| tilerun_cli::main(arguments))
    }
}
