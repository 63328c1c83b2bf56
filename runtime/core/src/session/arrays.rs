//! Runs on whole arrays, and the later stages of a program that pauses.

use super::{Binding, Session};
use crate::{Array, Result, Values, graph::ProgramOperand, script::StageLog};
use std::{sync::Arc, time::Instant};
use tilerun_memory::check_memory;
use tilerun_model::ensure;

/// What a run's later stages gave.
pub(super) struct Later {
    /// Unless the caller has taken them.
    pub outputs: Vec<Array>,
    pub log: Arc<StageLog>,
}

impl Session {
    /// Runs the program on all its inputs, in order, and returns all its outputs. Dense inputs are read where they lie.
    pub fn run_on(&mut self, inputs: &[&Array]) -> Result<Vec<Array>> {
        let started = Instant::now();
        self.later = None;
        let outputs = self.run_stage_on(inputs)?;
        if self.script.is_none() {
            return Ok(outputs);
        }
        let later = self.run_later_stages(inputs.iter().copied().cloned().collect(), outputs)?;
        let outputs = std::mem::take(&mut later.outputs);
        self.last_run = Some(started.elapsed());
        Ok(outputs)
    }

    /// As [`run_on`](Self::run_on), but only as far as the program was planned.
    pub(crate) fn run_stage_on(&mut self, inputs: &[&Array]) -> Result<Vec<Array>> {
        let compiled = self.compiled.clone();
        let graph = &compiled.graph;
        ensure!(inputs.len() == graph.inputs.len(), "it has {} inputs, not {}", graph.inputs.len(), inputs.len());
        let named = || graph.inputs.iter().zip(inputs.iter().copied());
        let sparse = named().filter(|((_, operand), _)| operand.pattern.is_some());
        self.set_inputs(&sparse.map(|((name, _), array)| (name.as_str(), array)).collect::<Vec<_>>())?;

        let zeros = |(name, operand): &(String, ProgramOperand)| {
            let count = self.value_count(operand);
            let dtype = operand.values.dtype();
            check_memory((count * dtype.size()) as u64, name).map(|()| Values::zeros(dtype, count))
        };
        let mut results = graph.outputs.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        let mut binding = Binding::new(self);
        for ((name, operand), array) in named().filter(|((_, operand), _)| operand.pattern.is_none()) {
            binding = binding.input_array(name, *operand, array)?;
        }
        for ((name, operand), values) in graph.outputs.iter().zip(&mut results) {
            binding = binding.output_values(name, *operand, values)?;
        }
        binding.run_stage(|_| Ok(()))?;
        graph.outputs.iter().zip(results).map(|((_, operand), values)| self.array_of(operand, values)).collect()
    }

    /// If the program pauses, runs the rest on copies of the tensors that its first stage has left.
    pub(super) fn run_rest_on_copies(&mut self) -> Result<()> {
        if self.script.is_none() {
            return Ok(());
        }
        let copies = |operands: &[(String, ProgramOperand)]| {
            operands.iter().map(|(name, operand)| self.copy_of(name, operand)).collect::<Result<Vec<_>>>()
        };
        let inputs = copies(&self.compiled.graph.inputs)?;
        let outputs = copies(&self.compiled.graph.outputs)?;
        self.run_later_stages(inputs, outputs).map(drop)
    }

    fn run_later_stages(&mut self, inputs: Vec<Array>, outputs: Vec<Array>) -> Result<&mut Later> {
        let script = self.script.as_ref().expect("the program pauses");
        let mut log = StageLog::default();
        let outputs = script.finish(&self.ending, inputs, outputs, &mut log)?;
        Ok(self.later.insert(Later { outputs, log: log.into() }))
    }
}
