//! Gives a session its inputs, and has the ops' encoders turn the sparse ones into their own forms.

use super::{Given, Session, encoded::Encodable};
use crate::{
    Array, Context, Result,
    graph::{Encoder, EncoderInput, PatternOwner},
};
use std::sync::Arc;
use tilerun_model::{bail, ensure};

impl Session {
    /// Replaces an input with one of the same type and shape. Nothing is planned again.
    ///
    /// A sparse input may have new values and, if only dynamic ops take it, a new pattern. If it is refused, the
    /// session keeps the old one.
    pub fn set_input(&mut self, name: &str, array: &Array) -> Result<()> {
        let (input, operand) = self.find_input(name)?;
        let Some(pattern) = operand.pattern else { return self.accept(name, array) };
        let old = (self.inputs[input].clone(), self.patterns[pattern].clone());
        self.accept(name, array)?;
        let moved = !Arc::ptr_eq(&old.1, &self.patterns[pattern]);
        let pattern_is_news = moved || matches!(old.0, Given::Nothing);
        let is_stale = |encoder: &Encoder| pattern_is_news || matches!(encoder.reads, EncoderInput::Input(_));
        let encoded = self.encode(|encoder| encoder.pattern == Some(pattern) && is_stale(encoder));
        if encoded.is_err() {
            (self.inputs[input], self.patterns[pattern]) = old;
            if self.encode(|encoder| encoder.pattern == Some(pattern)).is_err() {
                // Half encoded, so it must not run until the input is set again.
                self.inputs[input] = Given::Nothing;
            }
        } else if moved {
            self.has_results = false;
        }
        encoded.context(|| format!("input `{name}`"))
    }

    /// Like [`set_input`](Self::set_input) for each, but with one pass over the program however many are sparse.
    pub fn set_inputs(&mut self, inputs: &[(&str, &Array)]) -> Result<()> {
        if inputs.len() > 1 && self.set_together(inputs).is_ok() {
            return Ok(());
        }
        // One at a time, the error names the input at fault.
        inputs.iter().try_for_each(|(name, array)| self.set_input(name, array))
    }

    /// If it fails, the session keeps its old sparse inputs.
    fn set_together(&mut self, inputs: &[(&str, &Array)]) -> Result<()> {
        let old_inputs = self.inputs.clone();
        let old_patterns = self.patterns.clone();
        let mut is_set = vec![false; self.patterns.len()];
        let accepted = inputs.iter().try_for_each(|(name, array)| {
            self.find_input(name)?.1.pattern.inspect(|&pattern| is_set[pattern] = true);
            self.accept(name, array)
        });
        let is_stale = |encoder: &Encoder| encoder.pattern.is_some_and(|pattern| is_set[pattern]);
        let encoded = accepted.and_then(|()| self.encode(is_stale));
        self.has_results = false;
        if encoded.is_err() {
            self.inputs = old_inputs;
            self.patterns = old_patterns;
            if self.encode(is_stale).is_err() {
                let half_encoded = self.inputs.iter_mut().filter(|given| matches!(given, Given::Sparse(_)));
                half_encoded.for_each(|given| *given = Given::Nothing);
            }
        }
        encoded
    }

    /// Checks an input against the plan and stores it, but encodes nothing.
    pub(super) fn accept(&mut self, name: &str, array: &Array) -> Result<()> {
        let graph = &self.compiled.graph;
        let outline = array.outline();
        let (input, operand) = self.find_input(name)?;
        let planned = operand.pattern.map(|pattern| self.patterns[pattern].view());
        let shape = planned.map_or_else(|| operand.values.shape().to_vec(), |pattern| pattern.shape().to_vec());
        let dtype = operand.values.dtype();
        let given = (outline.dtype(), outline.shape());
        ensure!(given == (dtype, &shape[..]), "input `{name}` is {dtype} {shape:?}, not {} {:?}", given.0, given.1);

        match (operand.pattern.zip(planned), outline.pattern(), operand.variable()) {
            (None, None, Some(variable)) => {
                let variables = &mut self.controller.machine.variables;
                if let Some(bytes) = variables.bytes_mut(graph, variable) {
                    bytes.copy_from_slice(array.values().bytes());
                    variables.untouched.release(array.values().bytes().len() as u64);
                }
                self.inputs[input] = Given::Dense;
                if dtype.steers() {
                    self.controller.forget_costs();
                }
            }
            (Some((slot, planned)), Some(pattern), _) => {
                if !Arc::ptr_eq(pattern, &self.patterns[slot]) && pattern.view() != planned {
                    let block = pattern.view().block();
                    let planned = planned.block();
                    ensure!(block == planned, "input `{name}` has block = {planned}, not {block}");
                    if let Some(op) = graph.patterns[slot].fixed_by.as_ref().map(|step| &step.op) {
                        bail!("{op} was planned for the pattern that `{name}` has; use a dynamic op, or compile again");
                    }
                    self.patterns[slot] = pattern.clone();
                }
                self.inputs[input] = Given::Sparse(Some(array.clone()));
            }
            (Some(_), None, _) => bail!("input `{name}` must be sparse"),
            (None, ..) => bail!("input `{name}` must be dense"),
        }
        Ok(())
    }

    /// A run needs every sparse input from the start. An estimate needs only the inputs that steer it.
    pub(super) fn check_first_inputs(&mut self) -> Result<()> {
        let numbers = self.controller.machine.numbers;
        for ((name, operand), given) in self.compiled.graph.inputs.iter().zip(&mut self.inputs) {
            match (operand.pattern, &given) {
                (Some(_), Given::Nothing) if numbers => {
                    bail!("sparse input `{name}` must be given when the session starts")
                }
                (Some(_), Given::Nothing) => *given = Given::Sparse(None),
                (None, Given::Nothing) if !numbers && !operand.values.dtype().steers() => *given = Given::Dense,
                _ => {}
            }
        }
        Ok(())
    }

    /// Runs the chosen encoders, but for those whose input has not been given yet.
    pub(super) fn encode(&mut self, chosen: impl Fn(&Encoder) -> bool) -> Result<()> {
        self.controller.forget_costs();
        let graph = &self.compiled.graph;
        let machine = &mut self.controller.machine;
        let is_awaited = |encoder: &Encoder| {
            let owner = encoder.pattern.and_then(|pattern| graph.patterns[pattern].owner.as_ref());
            matches!(owner, Some(&PatternOwner::Input(input)) if matches!(self.inputs[input], Given::Nothing))
        };
        for (number, encoder) in graph.encoders.iter().enumerate() {
            if !chosen(encoder) || is_awaited(encoder) {
                continue;
            }
            let array = match encoder.reads {
                EncoderInput::Input(input) if machine.numbers => self.inputs[input].sparse(),
                _ => None,
            };
            let input = Encodable {
                pattern: encoder.pattern.map(|pattern| &*self.patterns[pattern]),
                numbers: machine.numbers,
                values: array.map_or(&[], |array| array.values().bytes()),
            };
            machine.encoded.encode(graph, number, input, &mut machine.variables)?;
        }
        if graph.encoders.iter().any(is_awaited) { Ok(()) } else { machine.size_working_memory() }
    }
}
