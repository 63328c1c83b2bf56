//! Gives a session its inputs, and has the ops' encoders turn the sparse ones into their own forms.

use super::{Given, Session, find};
use crate::{Array, Context, Result, plugins::attempt};
use std::sync::Arc;
use tilerun_abi::EncodeCall;
use tilerun_model::{bail, ensure};
use tilerun_sdk::__private::pattern_parts;

impl Session {
    /// Replaces an input with one of the same type and shape. Nothing is planned again.
    ///
    /// A sparse input may have new values and, if only dynamic ops take it, a new pattern. If it is refused, the
    /// session keeps the old one.
    pub fn set_input(&mut self, name: &str, array: &Array) -> Result<()> {
        let (input, operand) = find("input", &self.compiled.graph.inputs, name)?;
        let Some(pattern) = operand.pattern else { return self.accept(name, array) };
        let old = (self.inputs[input].clone(), self.patterns[pattern].clone());
        self.accept(name, array)?;
        let moved = !Arc::ptr_eq(&old.1, &self.patterns[pattern]);
        let encoded = self.encode(|encoder| encoder.pattern == pattern && (moved || encoder.takes_values));
        if encoded.is_err() {
            (self.inputs[input], self.patterns[pattern]) = old;
            if self.encode(|encoder| encoder.pattern == pattern).is_err() {
                // Half encoded, so it must not run until the input is set again.
                self.inputs[input] = Given::Nothing;
            }
        } else if moved {
            self.has_results = false;
        }
        encoded.context(|| format!("input `{name}`"))
    }

    /// Checks an input against the plan and stores it, but encodes nothing.
    pub(super) fn accept(&mut self, name: &str, array: &Array) -> Result<()> {
        let (graph, outline) = (&self.compiled.graph, array.outline());
        let (input, operand) = find("input", &graph.inputs, name)?;
        let planned = operand.pattern.map(|pattern| self.patterns[pattern].view());
        let shape = planned.map_or_else(|| operand.values.shape().to_vec(), |pattern| pattern.shape().to_vec());
        let (dtype, given) = (operand.values.dtype(), (outline.dtype(), outline.shape()));
        ensure!(given == (dtype, &shape[..]), "input `{name}` is {dtype} {shape:?}, not {} {:?}", given.0, given.1);

        match (operand.pattern.zip(planned), outline.pattern(), operand.variable()) {
            (None, None, Some(variable)) => {
                if let Some(bytes) = self.controller.machine.state.variables.bytes_mut(graph, variable) {
                    bytes.copy_from_slice(array.values().bytes());
                }
                self.inputs[input] = Given::Dense;
                if !dtype.is_float() {
                    self.controller.forget_costs();
                }
            }
            (Some((slot, planned)), Some(pattern), _) => {
                if !Arc::ptr_eq(pattern, &self.patterns[slot]) && pattern.view() != planned {
                    let (block, planned) = (pattern.view().block(), planned.block());
                    ensure!(block == planned, "input `{name}` has block = {planned}, not {block}");
                    if let Some(op) = &graph.patterns[slot].fixed_by {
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

    pub(super) fn encode_all(&mut self) -> Result<()> {
        let numbers = self.controller.machine.state.numbers;
        for ((name, operand), given) in self.compiled.graph.inputs.iter().zip(&mut self.inputs) {
            match (operand.pattern, &given) {
                (Some(_), Given::Nothing) if numbers => {
                    bail!("sparse input `{name}` must be given when the session starts")
                }
                (Some(_), Given::Nothing) => *given = Given::Sparse(None),
                (None, Given::Nothing) if !numbers && operand.values.dtype().is_float() => *given = Given::Dense,
                _ => {}
            }
        }
        self.encode(|_| true)
    }

    fn encode(&mut self, chosen: impl Fn(&crate::graph::Encoder) -> bool) -> Result<()> {
        let compiled = self.compiled.clone();
        let graph = &compiled.graph;
        self.controller.forget_costs();
        for (number, encoder) in graph.encoders.iter().enumerate().filter(|(_, encoder)| chosen(encoder)) {
            let owner = self.owner(Some(encoder.pattern)).filter(|_| encoder.takes_values);
            let state = &mut self.controller.machine.state;
            let values = match owner.map(|input| &self.inputs[input]) {
                Some(Given::Sparse(Some(array))) if state.numbers => array.values().bytes(),
                _ => &[],
            };
            let outputs: Vec<_> = encoder.outputs.iter().map(|&output| state.variables.bases[output]).collect();
            let len =
                |&output: &usize| if state.variables.allocated[output] { graph.variables[output].bytes() } else { 0 };
            let output_lens: Vec<_> = encoder.outputs.iter().map(len).collect();
            let call = EncodeCall {
                pattern: pattern_parts(self.patterns[encoder.pattern].view()),
                numbers: state.numbers,
                values: values.into(),
                outputs: outputs.as_slice().into(),
                output_lens: output_lens.as_slice().into(),
            };
            let functions = &encoder.functions;
            // SAFETY: the closure and the state are this encoder's, as are the outputs, and nothing else is running.
            attempt(|error| unsafe {
                (functions.encode)(&functions.closure, &mut state.encoded[number], &call, error)
            })
            .context(|| &graph.stages[encoder.stage].label)?;
        }
        self.controller.machine.size_lanes()
    }
}
