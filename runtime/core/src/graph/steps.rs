//! The builder's steps, and those of them that apply an op.

use super::{Builder, Handle, Heading, OpCall, PlanMaker, PlannedStep, ProgramOperand};
use crate::{Error, OpInfo, Result};
use std::{borrow::Cow, sync::Arc};
use tilerun_abi::Region;

impl Builder<'_> {
    /// Starts a step, to which [`add_plan`](Self::add_plan) adds.
    pub fn begin_step(&mut self, heading: Arc<Heading>) -> Result<()> {
        self.step = self.graph.steps.len();
        self.graph.steps.push(PlannedStep::new(heading));
        self.enter_chip()
    }

    pub fn current_step(&mut self) -> &mut PlannedStep {
        &mut self.graph.steps[self.step]
    }

    pub fn end_step(&mut self, results: &[Handle]) {
        // Only a chip's report says whose result a variable is.
        if !self.graph.target.is_host() {
            self.current_step().results = results.iter().map(|result| result.variable()).collect();
        }
    }

    /// Takes back the step that has just ended, if it only gave back an input.
    pub fn drop_step_if_idle(&mut self, inputs: &[Handle], results: &[Handle]) {
        let &[result] = results else { return };
        let is_result = |&input: &Handle| {
            input.tensor() == result.tensor() && are_alike(&self.layout(input).view, &self.layout(result).view)
        };
        if result.pattern().is_some() || !inputs.iter().any(is_result) {
            return;
        }
        let step = self.step;
        let has_left_nothing = self.graph.supersteps.last().is_none_or(|last| last.step != step)
            && self.graph.encoders.last().is_none_or(|last| last.step != step);
        // The copies of the program's outputs need a step to belong to.
        if step > 0 && has_left_nothing && self.current_step().body.is_empty() {
            self.graph.steps.pop();
            self.step -= 1;
        }
    }

    /// Adds an op to the current step, and appends its outputs to `results`.
    pub fn apply_op(&mut self, call: &OpCall, given: &[Handle], results: &mut Vec<Handle>) -> Result<()> {
        let OpCall { op, options, .. } = call;
        let info = &self.plugins.loaded()[op.plugin].manifest.ops[op.index];
        self.current_step().compared_with = info.compared_with;
        let pattern = given.iter().find_map(|input| input.pattern());
        self.current_step().density = pattern.map(|slot| self.graph.patterns[slot].pattern.view().density());
        let mut inputs = Cow::Borrowed(given);
        if !self.passes_views_to(info) && !given.iter().all(|&input| self.layout(input).needs_no_copy) {
            inputs = given.iter().map(|&input| self.whole_for_op(input)).collect::<Result<_>>()?;
        }
        if !self.graph.target.is_host() {
            inputs = inputs.iter().map(|&input| self.up_to_date(input)).collect();
        }
        let plan = |builder: &mut Self, operands: &[ProgramOperand]| builder.plan_op(*op, operands, options);
        let outcome = if info.shares_plans {
            self.add_shared_plan(PlanMaker::Op(call), &inputs, results, plan)
        } else {
            let operands = self.operands(&inputs);
            let outputs = self.add_plan(op.plugin, &operands, |builder| plan(builder, &operands));
            outputs.map(|outputs| results.extend(self.handles(&outputs)))
        };
        outcome.map_err(|error| self.name_blamed_input(error, info, given))
    }

    /// If the planner refused an input for being sparse or for being dense, says which one and what to do instead.
    fn name_blamed_input(&mut self, error: Error, op: &OpInfo, inputs: &[Handle]) -> Error {
        let Some(blamed) = self.open.blamed_input.filter(|&input| input < inputs.len()) else { return error };
        let remedy = match (inputs[blamed].pattern(), &op.sparse_counterpart) {
            (None, _) => "`sparse = true` drops a file's zeros".into(),
            (_, Some(counterpart)) => format!("use `{counterpart}`, or make the tensor dense with `sparse = false`"),
            (_, None) => "make the tensor dense with `sparse = false`".into(),
        };
        let name = &self.current_step().heading.inputs[blamed];
        Error::new(format_args!("input `{name}`: {error}; {remedy}")).with_kind(error.kind())
    }
}

/// Whether two views of one variable have the same element in every place.
fn are_alike(a: &Region, b: &Region) -> bool {
    let same_stride = |axis: usize| a.shape[axis] == 1 || a.strides[axis] == b.strides[axis];
    (a.offset, a.rank, a.shape) == (b.offset, b.rank, b.shape) && (0..a.rank as usize).all(same_stride)
}
