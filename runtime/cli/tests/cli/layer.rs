//! A small program in a folder of its own, for the tests of the views and of sweeps.

use crate::tilerun;
use std::{fs, path::PathBuf, process::Output};
use tempfile::TempDir;

/// The weights' name: markup, a formula and a terminal's escape sequence.
pub const ODD_NAME: &str = "=</script><img src=x>&\u{1b}[2J";

pub struct Layer(TempDir);

impl Layer {
    /// A sparse matmul and then `activations` steps of ReLU, on 16 tiles.
    pub fn new(activations: usize) -> Self {
        let w = serde_json::to_string(ODD_NAME).unwrap();
        let config = format!(
            r#"
            target = {{ preset = "bow", tiles = 16 }}
            tensors.{w} = {{ random = {{ shape = [128, 128], density = 0.1, seed = 1 }} }}
            tensors.x = {{ random = {{ shape = [128, 16], seed = 2 }} }}
            outputs.y = "y.npy"
            [[steps]]
            op = "popsparse.static_matmul"
            inputs = [{w}, "x"]
            outputs = ["y"]
            "#
        );
        let relu = "[[steps]]\nop = 'popops.relu'\ninputs = ['y']\noutputs = ['y']\n";
        let layer = Self(tempfile::tempdir().unwrap());
        fs::write(layer.path("layer.toml"), config + &relu.repeat(activations)).unwrap();
        layer
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Runs a command line, split at its spaces, with the config as its last argument.
    pub fn attempt(&self, line: &str) -> Output {
        tilerun().current_dir(&self.0).args(line.split(' ')).arg("layer.toml").output().unwrap()
    }

    /// Runs a command line that must succeed in silence, and returns what it printed.
    pub fn call(&self, line: &str) -> String {
        let output = self.attempt(line);
        assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}
