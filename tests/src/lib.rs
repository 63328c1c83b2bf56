//! For the tests of this and other packages: builds the libraries in `plugins/`, and runs commands.

pub mod model;

use std::{
    env::consts::{DLL_PREFIX, DLL_SUFFIX},
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
};

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../../docs/sparsity.md")]
struct Sparsity;

/// The root of the checkout.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A buffer for an output, in which an element that is never written, or is added to, stays NaN.
pub fn poisoned(len: usize) -> Vec<f32> {
    vec![f32::NAN; len]
}

/// What a command printed.
#[derive(Debug)]
pub struct Outcome {
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

/// Runs a command, which must exit with `code`.
#[track_caller]
pub fn exits(code: i32, command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{stdout}\n{stderr}");
    Outcome { stdout, stderr }
}

/// One of the test plugins.
pub fn plugin(name: &str) -> PathBuf {
    static LIBRARY: OnceLock<PathBuf> = OnceLock::new();
    let arguments = ["build", "--release", "--package", "tilerun-test-plugins", "--examples"];
    LIBRARY.get_or_init(|| build(plugin_cargo().args(arguments))).with_file_name(library_name(name))
}

/// What this system calls a library's file.
pub fn library_name(name: &str) -> String {
    format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")
}

/// Cargo, building into the folder that all test plugins share, where the `tilerun` command does not look.
///
/// Its release profile does not optimise. That is quick, and unlike either profile that the runtime may have.
pub fn plugin_cargo() -> Command {
    // This test is TARGET/PROFILE/deps/NAME.
    let target = std::env::current_exe().unwrap().ancestors().nth(3).unwrap().join("tmp/plugins");
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(checkout()).env("CARGO_TARGET_DIR", target).env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
    command
}

/// Runs a `cargo build`, and returns the last file that it reports.
pub fn build(cargo: &mut Command) -> PathBuf {
    let messages = exits(0, cargo.arg("--message-format=json-render-diagnostics")).stdout;
    let file = |line| Some(serde_json::from_str::<serde_json::Value>(line).ok()?["filenames"][0].as_str()?.into());
    messages.lines().rev().find_map(file).unwrap()
}
