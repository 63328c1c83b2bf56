//! Serves a config's model steps.

use crate::{
    Element, Options, Port,
    file::ModelFile,
    planner::Planner,
    text::{in_file, quoted},
};
use serde_json::{Map, Value};
use std::sync::Arc;
use tilerun::{Constant, Importer, ModelStep, Program, ProgramBuilder, Step};
use tilerun_model::{Array, DType, Outline, Result, ensure};

/// What [`Plugins::set_importer`](tilerun::Plugins::set_importer) takes, so that steps can name ONNX files.
pub fn importer() -> Arc<dyn Importer> {
    Arc::new(Onnx)
}

struct Onnx;

impl Importer for Onnx {
    fn check_options(&self, options: &Map<String, Value>) -> Result<()> {
        Options::from_json(options).map(drop)
    }

    fn import(&self, step: &ModelStep) -> Result<Vec<ProgramBuilder>> {
        in_file(import(step), step.path.display())
    }
}

fn import(step: &ModelStep) -> Result<Vec<ProgramBuilder>> {
    let mut file = ModelFile::open(step.path)?;
    let (most, wanted) = (file.graph.output.len(), step.outputs);
    ensure!((1..=most).contains(&wanted), "`outputs` must name at least one and at most {most}, not {wanted}");
    file.graph.output.truncate(wanted);
    let planner = Planner::new(&file, step.engine, step.target.clone(), &Options::from_json(step.options)?)?;

    let ports = &planner.network.inputs;
    let listed = || ports.iter().map(|port| format!("{}: {port}", quoted(&port.name))).collect::<Vec<_>>().join("; ");
    let (needed, given) = (ports.len(), step.inputs.len());
    ensure!(given == needed, "`inputs` must name {needed} ({}), not {given}", listed());
    let (mut adapter, mut outlines) = (Program::builder(step.target.clone()), Vec::new());
    for (number, (port, given)) in ports.iter().zip(step.inputs).enumerate() {
        let outline;
        (adapter, outline) = adapt(adapter, &format!("input {number}"), port, given)?;
        outlines.push(outline);
    }
    Ok(vec![adapter, planner.program(&outlines)?])
}

/// Passes an input on to the model. Any integers serve for any integer or bool input that their values fit.
fn adapt(program: ProgramBuilder, name: &str, port: &Port, given: &Outline) -> Result<(ProgramBuilder, Outline)> {
    let (mut program, mut outline) = (program.input(name, given), given.clone());
    if port.dtype() == DType::Int
        && given.dtype() != DType::Int
        && !given.dtype().is_float()
        && given.pattern().is_none()
    {
        program = program.step(Step::new("popops.cast", [name], [name]).option("dtype", "int").named(&port.name));
        outline = Outline::dense(DType::Int, given.shape())?;
    }
    port.check(&outline)?;
    if port.element == Element::Bool {
        // Looking each value up in a table of two refuses any other.
        let table = format!("{name}: bools");
        program = program.constant(&table, &Constant::new(Array::dense(&[2], vec![0, 1])?));
        program =
            program.step(Step::new("gather.rows", [&table, name], [name]).named(format!("{} is 0 or 1", port.name)));
    }
    Ok((program.output(name), outline))
}
