//! A model as a step of a config.

use super::{
    models::ENCODER,
    sketch::{Sketch, engine, literal, numbers},
};
use crate::Element;
use tilerun::{Config, Plugins, Result};

/// The `z` of a config that is beside `model.onnx`, which selects from `x` and also has an output that cannot be made.
fn run(tensors: &str, step: &str) -> Result<Vec<f64>> {
    let folder = tempfile::tempdir().unwrap();
    let sketch = Sketch::new("y = Where(keep, x, 0.0); n = Neg(x); later = Frobnicate(x)");
    let sketch = sketch.input("x", &literal("0.0")).input("keep", &literal("true")).outputs("y n");
    std::fs::write(folder.path().join("model.onnx"), sketch.output("later", Element::Float).bytes()).unwrap();
    let text = format!(
        r#"tensors = {{ y = {{ values = [1, 2, 3] }}, {tensors} }}
        outputs = {{ z = "z.npy" }}
        steps = [
            {{ op = "popops.add", inputs = ["y", "y"], outputs = ["doubled"] }},
            {{ model = "model.onnx", {step} }},
            {{ op = "popops.add", inputs = ["kept", "y"], outputs = ["z"] }},
        ]"#
    );
    let job = Config::parse(&text, folder.path().join("job.toml"), &[])?.compile_on(&engine())?;
    let mut session = job.program.session(job.inputs)?;
    session.run()?;
    Ok(numbers(&session.output("z")?))
}

const FLAGS: &str = r#"flags = { values = [1, 0, 1], dtype = "short" }"#;
const STEP: &str = r#"inputs = ["doubled", "flags"], outputs = ["kept"]"#;

#[test]
fn a_model_mixes_with_other_steps_and_makes_only_the_outputs_that_are_named() {
    assert_eq!(run(FLAGS, STEP).unwrap(), [3.0, 2.0, 9.0]);
    assert_eq!(run(FLAGS, r#"inputs = ["y", "flags"], outputs = ["other", "kept"]"#).unwrap(), [0.0; 3]);
}

#[test]
fn a_mistake_names_the_step_and_the_cause() {
    let cases = [
        (FLAGS, r#"inputs = ["y"], outputs = ["kept"]"#, "must name 2"),
        (FLAGS, r#"inputs = ["y", "flag"], outputs = ["kept"]"#, "did you mean `flags`"),
        (FLAGS, r#"inputs = ["y", "y"], outputs = ["kept"]"#, "`keep` is bool"),
        (FLAGS, r#"inputs = ["y", "flags"], outputs = ["kept", "b", "c"]"#, "Frobnicate"),
        (FLAGS, r#"inputs = ["y", "flags"], outputs = ["kept", "b", "c", "d"]"#, "at most 3"),
        (FLAGS, &format!(r#"{STEP}, options = {{ weight = "dense" }}"#), "did you mean `weights`"),
        (FLAGS, &format!(r#"{STEP}, options = {{ precision = "double" }}"#), "`double`"),
        (FLAGS, &format!(r#"{STEP}, op = "popops.add""#), "no `op`"),
        (r#"flags = { values = [1, 2, 1], dtype = "int" }"#, STEP, "keep is 0 or 1"),
    ];
    for (tensors, step, cause) in cases {
        let message = run(tensors, step).unwrap_err().to_string();
        assert!(message.contains("job.toml") && message.contains("step 1") && message.contains(cause), "{message}");
    }
}

#[test]
fn plugins_without_an_importer_say_so() {
    let config = Config::parse(&format!("steps = [{{ model = {ENCODER:?} }}]"), "job.toml", &[]).unwrap();
    assert!(config.check(&Plugins::new()).unwrap_err().to_string().contains("set_importer"));
    assert_eq!(config.input_files().collect::<Vec<_>>(), [std::path::Path::new(ENCODER)]);
}
