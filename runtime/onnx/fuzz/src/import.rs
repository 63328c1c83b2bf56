//! Whatever a file holds, loading and planning it give a program or a printable error.
//!
//! Any small ONNX files serve as a corpus, such as the conformance cases that come with Python's `onnx` package.
#![no_main]

use tilerun::{ErrorKind, Outline, Result, Target};
use tilerun_onnx::{Dim, Model, Options, Port};

/// An input with every open size at 3.
fn outline(port: &Port) -> Result<Outline> {
    let size = |dim: &Dim| if let Dim::Size(size) = dim { *size } else { 3 };
    Outline::dense(port.dtype(), &port.shape.iter().flatten().map(size).collect::<Vec<_>>())
}

fn plan(file: &[u8]) -> Result<()> {
    let model =
        Model::from_bytes(&tilerun_stock::engine()?, file.to_vec(), Target::preset("host")?, &Options::default())?;
    model.program(&model.inputs().iter().map(outline).collect::<Result<Vec<_>>>()?).map(drop)
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Err(error) = plan(file) {
        assert_ne!(error.kind(), ErrorKind::Panic, "{error}");
        assert!(!error.to_string().contains(char::is_control), "{error:?}");
    }
});
