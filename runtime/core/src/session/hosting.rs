//! What the host of an explicit graph may do with a session: run one of its programs, and reach into its variables.

use super::{Controller, HostWork, Session, encoded::Encodable};
use crate::{Array, Result};
use std::time::Instant;
use tilerun_model::bail;

impl Session {
    pub(crate) fn controller(&mut self) -> &mut Controller {
        &mut self.controller
    }

    /// Runs one step, and adds it to what has been reported so far.
    pub(crate) fn run_step(&mut self, step: usize, host: &mut HostWork) -> Result<()> {
        let started = Instant::now();
        self.controller.run_steps(&self.compiled, [step].into_iter(), host)?;
        *self.last_run.get_or_insert_default() += started.elapsed();
        Ok(())
    }

    pub(crate) fn forget_runs(&mut self) {
        self.controller.ledger.clear();
        self.last_run = None;
    }
}

impl Controller {
    pub fn variable(&self, variable: usize) -> &[u8] {
        self.machine.variables.bytes(&self.machine.compiled.graph, variable)
    }

    pub fn variable_mut(&mut self, variable: usize) -> Result<&mut [u8]> {
        let graph = &self.machine.compiled.graph;
        let Some(bytes) = self.machine.variables.bytes_mut(graph, variable) else {
            bail!("`{}` is a constant", graph.variables[variable].name);
        };
        Ok(bytes)
    }

    /// Encodes a sparse input anew. The array must have the planned type, shape and block.
    pub fn encode(&mut self, pattern: usize, array: &Array) -> Result<()> {
        self.forget_costs();
        let machine = &mut self.machine;
        let graph = &machine.compiled.graph;
        let input = Encodable {
            pattern: array.outline().pattern().map(|own| &**own),
            numbers: true,
            values: array.values().bytes(),
        };
        for number in (0..graph.encoders.len()).filter(|&number| graph.encoders[number].pattern == Some(pattern)) {
            machine.encoded.encode(graph, number, input, &mut machine.variables)?;
        }
        machine.size_working_memory()
    }
}
