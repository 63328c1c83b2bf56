//! A program with its own memory, ready to run.

mod arena;
mod arrays;
mod binding;
mod control;
mod copies;
mod cost;
mod encoded;
mod hosting;
mod inputs;
mod joining;
mod ledger;
mod machine;
mod memory;
mod names;
mod reporting;
mod scheduler;
mod warnings;

pub use binding::Binding;
pub(crate) use control::{Controller, HostWork};
pub use reporting::RunRecord;

use crate::{
    Array, Pattern, Program, Result, Script, Values,
    compile::Compiled,
    engine::Pages,
    graph::{PatternOwner, ProgramOperand},
    script::Ending,
};
use machine::Machine;
use names::NameIndex;
use std::{
    borrow::Borrow,
    sync::Arc,
    time::{Duration, Instant},
};
use tilerun_model::{bail, ensure};

/// A [`Program`] with its inputs, and memory for its results. The threads are its engine's, and the constants are shared.
/// Run it as often as you like: once each thread has taken part, a run allocates nothing.
pub struct Session {
    compiled: Arc<Compiled>,
    pub(crate) ending: Arc<Ending>,
    /// If the program pauses: all its steps, and what the last run's later stages gave.
    script: Option<Script>,
    later: Option<arrays::Later>,
    controller: Controller,
    /// Each pattern as it is now.
    patterns: Vec<Arc<Pattern>>,
    inputs: Vec<Given>,
    input_names: NameIndex,
    output_names: NameIndex,
    /// Whether the session's own memory holds the last run's results.
    has_results: bool,
    loans: Vec<binding::Loan>,
    /// For each variable, whether one of the loans stands in for it.
    is_lent: Vec<bool>,
    /// Planning, and encoding the first sparse operands.
    compile_time: Duration,
    last_run: Option<Duration>,
}

/// What the session has of one input.
#[derive(Clone)]
enum Given {
    Nothing,
    /// Its elements are in the variable.
    Dense,
    /// It has been encoded. The values are absent from a session that computes no numbers.
    Sparse(Option<Array>),
}

impl Session {
    fn new(program: &Program, numbers: bool, inherited: Option<Pages>) -> Result<Self> {
        let compiled = program.compiled.clone();
        let started = Instant::now();
        let graph = &compiled.graph;
        Ok(Self {
            controller: Controller::new(Machine::new(compiled.clone(), numbers, inherited)?),
            patterns: graph.patterns.iter().map(|slot| slot.pattern.clone()).collect(),
            inputs: vec![Given::Nothing; graph.inputs.len()],
            input_names: NameIndex::new("input", &graph.inputs),
            output_names: NameIndex::new("output", &graph.outputs),
            ending: program.ending.clone(),
            script: program.script.clone(),
            later: None,
            has_results: false,
            loans: Vec::with_capacity(graph.inputs.len() + graph.outputs.len()),
            is_lent: vec![false; graph.variables.len()],
            compile_time: program.compile_time + started.elapsed(),
            last_run: None,
            compiled: compiled.clone(),
        })
    }

    pub(crate) fn with_inputs(
        program: &Program,
        numbers: bool,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>,
    ) -> Result<Self> {
        let mut session = Self::new(program, numbers, None)?;
        for (name, array) in inputs {
            session.accept(name.as_ref(), array.borrow())?;
        }
        session.check_first_inputs()?;
        session.encode_first_inputs()
    }

    /// A session that waits to be given its inputs, sparse ones too. It may take over the memory of a `predecessor`.
    pub(crate) fn without_inputs(program: &Program, predecessor: Option<Box<Self>>) -> Result<Self> {
        let inherited = predecessor.and_then(|mut session| session.controller.machine.variables.pages.take());
        Self::new(program, true, inherited)?.encode_first_inputs()
    }

    fn encode_first_inputs(mut self) -> Result<Self> {
        let started = Instant::now();
        self.encode(|_| true)?;
        self.compile_time += started.elapsed();
        Ok(self)
    }

    pub(crate) fn arena_bytes(&self) -> usize {
        self.controller.machine.variables.pages.as_ref().map_or(0, Pages::len)
    }

    /// Runs the program once, and returns how long that took.
    pub fn run(&mut self) -> Result<Duration> {
        self.bind().run()
    }

    /// Starts a run that reads and writes your own buffers in place.
    pub fn bind(&mut self) -> Binding<'_> {
        Binding::new(self)
    }

    /// A copy of one of the last run's outputs.
    pub fn output(&self, name: &str) -> Result<Array> {
        if let Some(script) = &self.script {
            let place = script.find_output(name)?;
            let Some(array) = self.later.as_ref().and_then(|later| later.outputs.get(place)) else {
                bail!("`{name}` is not there to read: call `run` first")
            };
            return Ok(array.clone());
        }
        let operand = self.find_output(name)?;
        let is_there = self.has_results || self.given_sparse(&operand).is_some();
        ensure!(is_there, "`{name}` is not there to read: call `run` first, with no buffers bound");
        self.copy_of(name, &operand)
    }

    /// A copy of a tensor as it is now.
    fn copy_of(&self, name: &str, operand: &ProgramOperand) -> Result<Array> {
        if let Some(array) = self.given_sparse(operand) {
            return Ok(array.clone());
        }
        let bytes = self.output_bytes(operand)?;
        tilerun_memory::check_memory(bytes.len() as u64, name)?;
        self.array_of(operand, Values::from_bytes(operand.values.dtype(), bytes))
    }

    fn array_of(&self, operand: &ProgramOperand, values: Values) -> Result<Array> {
        match operand.pattern {
            Some(pattern) => Array::sparse(self.patterns[pattern].clone(), values),
            None => Array::dense(operand.values.shape(), values),
        }
    }

    /// An input, and its place in the list.
    fn find_input(&self, name: &str) -> Result<(usize, ProgramOperand)> {
        self.input_names.find(&self.compiled.graph.inputs, name)
    }

    fn find_output(&self, name: &str) -> Result<ProgramOperand> {
        ensure!(
            self.script.is_none(),
            "the shape of `{name}` depends on values, so read it with `output` after the run"
        );
        Ok(self.output_names.find(&self.compiled.graph.outputs, name)?.1)
    }

    /// The stored values of an output, wherever they are now.
    fn output_bytes(&self, operand: &ProgramOperand) -> Result<&[u8]> {
        let all = match (operand.variable(), self.given_sparse(operand)) {
            (Some(variable), _) => self.controller.machine.variables.bytes(&self.compiled.graph, variable),
            (None, Some(array)) => array.values().bytes(),
            (None, _) => bail!("a sparse output has no values"),
        };
        let needed = self.value_count(operand) * operand.values.dtype().size();
        ensure!(needed <= all.len(), "a sparse result has no room for the new pattern; raise its step's max_density");
        Ok(&all[..needed])
    }

    fn value_count(&self, operand: &ProgramOperand) -> usize {
        operand.pattern.map_or(operand.values.len(), |pattern| self.patterns[pattern].view().value_count())
    }

    /// The sparse input or constant that an operand is, if the session has its values.
    fn given_sparse(&self, operand: &ProgramOperand) -> Option<&Array> {
        let pattern = operand.pattern.filter(|_| operand.variable().is_none())?;
        match self.compiled.graph.patterns[pattern].owner.as_ref()? {
            PatternOwner::Constant(constant) => Some(constant.array()),
            PatternOwner::Input(input) => self.inputs[*input].sparse(),
        }
    }
}

impl Given {
    fn sparse(&self) -> Option<&Array> {
        if let Self::Sparse(array) = self { array.as_ref() } else { None }
    }
}
