//! Serves a config's model steps.

use crate::{
    Options,
    decided::Decided,
    file::ModelFile,
    planner::ModelPlanner,
    text::{in_file, quoted},
};
use serde_json::{Map, Value};
use std::sync::Arc;
use tilerun::{Importer, ModelStep, ProgramBuilder};
use tilerun_model::{Result, ensure};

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
    let most = file.graph.output.len();
    let wanted = step.outputs;
    ensure!((1..=most).contains(&wanted), "`outputs` must name at least one and at most {most}, not {wanted}");
    file.graph.output.truncate(wanted);
    let planner = ModelPlanner::new(&file, step.engine, step.target.clone(), &Options::from_json(step.options)?)?;

    let ports = &planner.network.inputs;
    let listed = || ports.iter().map(|port| format!("{}: {port}", quoted(&port.name))).collect::<Vec<_>>().join("; ");
    let needed = ports.len();
    let given = step.inputs.len();
    ensure!(given == needed, "`inputs` must name {needed} ({}), not {given}", listed());
    ports.iter().zip(step.inputs).try_for_each(|(port, given)| port.check(given))?;
    Ok(vec![planner.program(&planner.required(step.inputs), &Decided::default())?])
}
