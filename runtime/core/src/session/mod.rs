//! A program with its own memory and threads, ready to run.

mod binding;
mod control;
mod cost;
mod inputs;
mod ledger;
mod machine;
mod memory;
mod placement;
mod pool;
mod reporting;
mod scheduler;

pub use binding::Binding;

use crate::{Array, Pattern, Program, Result, Values, compile::Compiled, graph::Operand};
use control::Controller;
use machine::Machine;
use std::{
    borrow::Borrow,
    sync::Arc,
    time::{Duration, Instant},
};
use tilerun_model::{bail, ensure, unknown_name};

/// A [`Program`] with its inputs, its memory and its threads. Run it as often as you like: after the first, a run
/// allocates nothing. An idle session uses no CPU.
pub struct Session {
    compiled: Arc<Compiled>,
    controller: Controller,
    /// Each pattern as it is now.
    patterns: Vec<Arc<Pattern>>,
    inputs: Vec<Given>,
    /// Whether the session's own memory holds the last run's results.
    has_results: bool,
    loans: Vec<binding::Loan>,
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
    pub(crate) fn new(
        program: &Program,
        numbers: bool,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Array>)>,
    ) -> Result<Self> {
        let (compiled, started) = (program.compiled.clone(), Instant::now());
        let graph = &compiled.graph;
        let mut session = Self {
            controller: Controller::new(Machine::new(compiled.clone(), numbers)?),
            patterns: graph.patterns.iter().map(|slot| slot.pattern.clone()).collect(),
            inputs: vec![Given::Nothing; graph.inputs.len()],
            has_results: false,
            loans: Vec::with_capacity(graph.inputs.len() + graph.outputs.len()),
            compile_time: program.compile_time + started.elapsed(),
            last_run: None,
            compiled: compiled.clone(),
        };
        for (name, array) in inputs {
            session.accept(name.as_ref(), array.borrow())?;
        }
        let started = Instant::now();
        session.encode_all()?;
        session.compile_time += started.elapsed();
        Ok(session)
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
        let operand = find("output", &self.compiled.graph.outputs, name)?.1;
        if let (Some(input), None) = (self.owner(operand.pattern), operand.variable())
            && let Given::Sparse(Some(array)) = &self.inputs[input]
        {
            return Ok(array.clone());
        }
        ensure!(self.has_results, "`{name}` is not there to read: call `run` first, with no buffers bound");
        let bytes = self.output_bytes(&operand)?;
        tilerun_formats::check_memory(bytes.len() as u64, name)?;
        let values = Values::from_bytes(operand.values.dtype(), bytes);
        match operand.pattern {
            Some(pattern) => Array::sparse(self.patterns[pattern].clone(), values),
            None => Array::dense(operand.values.shape(), values),
        }
    }

    /// The stored values of an output, wherever they are now.
    fn output_bytes(&self, operand: &Operand) -> Result<&[u8]> {
        let all = match (operand.variable(), self.owner(operand.pattern).map(|input| &self.inputs[input])) {
            (Some(variable), _) => self.controller.machine.state.variables.bytes(&self.compiled.graph, variable),
            (None, Some(Given::Sparse(Some(array)))) => array.values().bytes(),
            (None, _) => bail!("a sparse output has no values"),
        };
        let needed = self.value_count(operand) * operand.values.dtype().size();
        ensure!(needed <= all.len(), "a sparse result has no room for the new pattern; raise its step's max_density");
        Ok(&all[..needed])
    }

    fn value_count(&self, operand: &Operand) -> usize {
        operand.pattern.map_or(operand.values.len(), |pattern| self.patterns[pattern].view().value_count())
    }

    /// The input that a pattern came with.
    fn owner(&self, pattern: Option<usize>) -> Option<usize> {
        self.compiled.graph.inputs.iter().position(|(_, input)| pattern.is_some() && input.pattern == pattern)
    }
}

/// An input or an output, and its place in the list.
fn find(what: &str, operands: &[(String, Operand)], name: &str) -> Result<(usize, Operand)> {
    let found = operands.iter().position(|(known, _)| known == name).map(|place| (place, operands[place].1));
    found.ok_or_else(|| unknown_name(what, name, operands.iter().map(|(known, _)| known)))
}
