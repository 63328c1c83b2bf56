//! Steps that are checked and resolved once, and then planned for any number of shapes.

mod body;
mod fitting;
mod options;
mod planning;
mod resolving;
mod stages;

pub use body::Body;
pub(crate) use planning::Ending;
pub(crate) use stages::StageLog;

use crate::{Constant, Engine, Outline, Program, Result, SessionCache, Step, Target, graph::Heading, step::Control};
use options::Call;
use stages::StageKey;
use std::{ops::Range, sync::Arc};

/// A [`Body`] whose names have been checked and replaced by numbers, so that planning it for a new shape only calls the
/// planners. Clones share it.
#[derive(Clone)]
pub struct Script(Arc<Resolved>);

/// Tensors are numbered: the inputs first, then the constants, then each step's results.
struct Resolved {
    engine: Engine,
    target: Target,
    names: Vec<Arc<str>>,
    inputs: usize,
    constants: Vec<Constant>,
    /// The distinct ops and options of its steps.
    calls: Vec<Call>,
    steps: Vec<ResolvedStep>,
    outputs: Vec<usize>,
    /// For each tensor, the last step that reads it. That of an output is one past the last step.
    last_readers: Vec<Option<usize>>,
    drops_idle_steps: bool,
    /// For each step, and one past the last: the plans of the stages that start there.
    stages: Vec<SessionCache<StageKey>>,
}

struct ResolvedStep {
    heading: Arc<Heading>,
    inputs: Vec<usize>,
    outputs: Range<usize>,
    action: Action,
}

enum Action {
    /// A place among the calls.
    Op(usize),
    Vertex(Box<Step>),
    Model(Box<Step>),
    /// With its bodies.
    Control(Arc<Control>, Vec<Script>),
}

impl Script {
    /// Plans the steps for these inputs and, if they have open sizes, these values of their symbols.
    pub fn compile(&self, inputs: &[Outline], symbols: &[i64]) -> Result<Program> {
        let given = self.0.inputs;
        tilerun_model::ensure!(inputs.len() == given, "the steps have {given} inputs, not {}", inputs.len());
        let inputs: Vec<_> = inputs.iter().cloned().enumerate().collect();
        let program = self.compile_stage(0, &inputs, symbols, false)?;
        Ok(Program { script: program.ending.pause.is_some().then(|| self.clone()), ..program })
    }

    /// How errors name the step at which planning paused.
    pub(crate) fn label_of(&self, pause: &planning::Pause) -> &str {
        &self.0.steps[pause.step].heading.label
    }

    /// The place of an output among all.
    pub(crate) fn find_output(&self, name: &str) -> Result<usize> {
        let names = || self.0.outputs.iter().map(|&tensor| &*self.0.names[tensor]);
        names().position(|known| known == name).ok_or_else(|| tilerun_model::unknown_name("output", name, names()))
    }
}

impl Resolved {
    fn is_read_from(&self, tensor: usize, step: usize) -> bool {
        self.last_readers[tensor].is_some_and(|last| last >= step)
    }

    fn constant(&self, tensor: usize) -> Option<&Constant> {
        self.constants.get(tensor.checked_sub(self.inputs)?)
    }
}
