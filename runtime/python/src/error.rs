//! Failures as `tilerun.Error`.

use pyo3::prelude::*;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tilerun::{Error, ErrorKind, Result};

/// Turns the runtime's errors into Python's.
pub trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for Result<T> {
    fn or_raise(self) -> PyResult<T> {
        // The class is looked up each time. PyO3 would keep it in a cell that a `fork` can leave locked.
        let to_python = |py: Python<'_>, error: Error| {
            let class = py.import("tilerun._error").and_then(|module| module.getattr("Error"));
            let exception = class.and_then(|class| class.call1((error.to_string(), error.kind().name())));
            exception.map_or_else(|failure| failure, PyErr::from_value)
        };
        self.map_err(|error| Python::attach(|py| to_python(py, error)))
    }
}

/// Makes a panic an error like any other. PyO3's own exception for one would slip past `except Exception`.
pub fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let message = message.unwrap_or("no message");
        Err(Error::new(format_args!("tilerun has a bug: {message}")).with_kind(ErrorKind::Panic))
    })
}
