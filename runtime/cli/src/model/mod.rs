//! ONNX files on the command line.

pub mod config;
pub mod inspect;

use std::path::Path;

pub fn is_model(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}
