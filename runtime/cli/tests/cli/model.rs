//! An ONNX file in place of a config, and how the views show its layers.

use crate::tilerun;
use serde_json::{Value, json};
use std::fs;
use tempfile::TempDir;
use tilerun_tests::{
    Outcome, exits,
    model::{doubling, squaring},
};

const SIZES: &str = "--dim batch=3 --dim scale.0=1";

/// A working folder, with a model in a folder below it.
struct Folder(TempDir);

impl Folder {
    fn new(model: &[u8]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join("hub")).unwrap();
        fs::write(folder.path().join("hub/net.onnx"), model).unwrap();
        Self(folder)
    }

    /// Runs a command line, split at its spaces, with the model as its last argument.
    fn exits(&self, code: i32, line: &str) -> Outcome {
        exits(code, tilerun().current_dir(&self.0).args(line.split(' ')).arg("hub/net.onnx"))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }
}

#[test]
fn every_flag_applies_to_a_model() {
    let folder = Folder::new(&doubling(2, "Relu"));
    let flags = "--repeat 3 --threads 3 --simd scalar --compare bow --report report.json";
    let summary = folder.exits(0, &format!("run {SIZES} {flags}")).stdout;
    assert!(summary.contains("host: 3 threads, scalar") && summary.contains("bow: 1,472 tiles"), "{summary}");
    assert_eq!(folder.json("report.json")["host"]["run_seconds"].as_array().unwrap().len(), 3);

    folder.exits(0, &format!("estimate {SIZES} --set target.preset=mk1 --report report.json"));
    assert!(folder.json("report.json")["cycles"]["total"].as_u64().unwrap() > 0);
    folder.exits(0, &format!("sweep {SIZES} --set target.preset=mk1 --vary target.tiles=4,8 --csv sweep.csv"));
    assert_eq!(folder.read("sweep.csv").lines().count(), 3);
}

#[test]
fn outputs_are_saved_in_the_models_types() {
    let folder = Folder::new(&squaring());
    folder.exits(0, "run --set tensors.x.values=[1,2147483649] --set outputs.square=a.npy --set outputs.same=b.npy");
    let read = |name: &str| fs::read(folder.0.path().join(name)).unwrap();
    assert!(read("a.npy").ends_with(&[1, 2147483649i64.pow(2)].map(i64::to_le_bytes).concat()));
    assert!(String::from_utf8_lossy(&read("b.npy")).contains("|b1") && read("b.npy").ends_with(&[1, 0]));
}

#[test]
fn settings_give_inputs_and_save_outputs_in_the_working_folder() {
    let folder = Folder::new(&doubling(2, "Relu"));
    let x = "--set tensors.x.values=1.5 --set tensors.x.shape=[1,64]";
    for (scale, expected) in [("--dim scale.0=1", "6"), ("--set tensors.scale.values=[-2]", "-12")] {
        folder.exits(0, &format!("run {x} {scale} --set outputs.y=y.mtx"));
        let written = folder.read("y.mtx");
        let values: Vec<f32> = written.lines().skip(2).map(|line| line.parse().unwrap()).collect();
        assert_eq!(values, [expected.parse::<f32>().unwrap(); 64]);
    }
}

#[test]
fn a_size_that_is_missing_or_misspelt_is_named() {
    let folder = Folder::new(&doubling(1, "Relu"));
    for (line, cause) in [
        ("run", "add --dim batch=SIZE --dim scale.0=SIZE"),
        ("estimate --dim scale.0=1", "add --dim batch=SIZE\n"),
        ("run --dim btach=1", "unknown dimension `btach`; did you mean `batch`?"),
        ("run --dim batch=4000000000 --dim scale.0=1", "limit"),
    ] {
        let stderr = folder.exits(1, line).stderr;
        assert!(stderr.contains("net.onnx: ") && stderr.contains(cause), "{stderr}");
    }
    for wrong in ["batch", "batch=-1", "batch=1.5"] {
        folder.exits(2, &format!("run --dim {wrong}"));
    }
    let stderr = exits(1, tilerun().args(["run", "job.toml", "--dim", "batch=1"])).stderr;
    assert!(stderr.contains("--dim is for an .onnx file"), "{stderr}");
}

#[test]
fn hundreds_of_layers_fit_one_screen_and_each_is_in_the_files() {
    let folder = Folder::new(&doubling(120, "Tanh"));
    let files = "--report report.json --profile page.html --trace trace.json";
    for (weights, is_sparse, sentence) in [("sparse", true, "120 are sparse"), ("dense", false, "none is sparse")] {
        let summary = folder.exits(0, &format!("run {SIZES} {files} --set steps.0.options.weights={weights}")).stdout;
        assert!(summary.lines().count() <= 24 && summary.contains(sentence), "{summary}");
        assert!(summary.contains("120 × /layer.*/MatMul") && summary.contains("120 × /layer.*/Tanh"), "{summary}");
        assert_eq!(summary.contains("sparse (2% stored)"), is_sparse, "{summary}");

        let page = folder.read("page.html");
        let trace = folder.json("trace.json");
        assert!((0..120).all(|layer| page.contains(&format!("/layer.{layer}/MatMul"))));
        let events = trace["traceEvents"].as_array().unwrap();
        let of_layer = events.iter().filter(|event| event["name"] == "/layer.77/MatMul");
        let sparse: Vec<_> = of_layer.map(|event| &event["args"]["sparse"]).collect();
        assert!(!sparse.is_empty() && sparse.contains(&&json!(true)) == is_sparse);
    }
}

#[test]
fn inspect_shows_ports_sparsity_and_what_is_unsupported() {
    let shown = Folder::new(&doubling(2, "Relu")).exits(0, "inspect").stdout;
    expect_test::expect![[r#"
        weight          shape  type   non-zeros  sparsity
        layer.0.weight  64x64  float         64     98.4%
        layer.1.weight  64x64  float         64     98.4%
        total                               128     98.4%

        input   x      float [batch, 64]
        input   scale  int64 [?]
        output  y      float [batch, 64]

        6 nodes of opset 17: 1 Cast, 2 MatMul, 1 Mul, 2 Relu

        All of it is supported.
    "#]]
    .assert_eq(&shown);

    let folder = Folder::new(&doubling(1, "Twiddle"));
    let shown = folder.exits(1, "inspect").stdout;
    assert!(shown.split_once("Not supported:").unwrap().1.contains("Twiddle"), "{shown}");
    // Sizes would not help, so this comes before any question about them.
    assert!(folder.exits(1, "run").stderr.contains("Twiddle"));
}
