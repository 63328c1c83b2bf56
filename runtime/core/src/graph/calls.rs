//! Lets a planner apply another op, whose plan becomes part of its own.

use super::{Builder, ProgramOperand};
use crate::{Context, Result, keys::check_keys};
use tilerun_model::ensure;

/// Planners call one another recursively, so their depth is bounded.
const DEEPEST_CALL: usize = 16;

impl Builder<'_> {
    /// Adds an op to the open plan and returns its outputs. `options` is a JSON object.
    pub(super) fn call_op(
        &mut self,
        name: &str,
        mut inputs: Vec<ProgramOperand>,
        options: &str,
    ) -> Result<Vec<ProgramOperand>> {
        ensure!(self.open.error.is_none(), "the step has already failed");
        ensure!(self.open.depth < DEEPEST_CALL, "ops call one another at most {DEEPEST_CALL} deep");
        // An op may leave what it computed for later steps, which rely on its having run exactly once.
        ensure!(self.open.blocks.is_empty(), "an op cannot be called inside a loop or a branch");
        let (op, info) = self.plugins.op(name)?;
        self.check_may_use(name, op)?;
        self.plugins.check_requirements(&self.plugins.loaded()[op.plugin].manifest.name)?;
        ensure!(
            info.input_counts().contains(&inputs.len()),
            "it cannot take {} inputs ({})",
            inputs.len(),
            info.inputs.join("; ")
        );
        let table = serde_json::from_str(options).context(|| "options")?;
        check_keys(&table, &info.options, "option", &mut Vec::new()).map_err(|(_, error)| error)?;

        // What the caller has mapped stays where it is, like an earlier step's result.
        for variable in inputs.iter().filter_map(ProgramOperand::variable) {
            if self.open.mapped.contains(&variable) {
                self.place(variable)?;
            }
        }
        for input in &mut inputs {
            if !self.passes_views_to(info) && !self.needs_no_copy(input) {
                *input = self.add_inner_plan(op.plugin, &[], |builder| builder.output_copy_of(&input.values))?[0];
            }
        }

        let step = self.current_step();
        let line = std::mem::take(&mut step.plan);
        let flops = std::mem::take(&mut step.flops);
        let outputs = self.add_inner_plan(op.plugin, &inputs, |builder| builder.plan_op(op, &inputs, options))?;
        self.open.is_unique |= !info.shares_plans;
        let step = self.current_step();
        step.flops += flops;
        if line.is_some() {
            step.plan = line;
        }
        Ok(outputs)
    }

    /// As [`add_plan`](Self::add_plan), but adds to the open plan. It is never a replay, since replays do not nest.
    fn add_inner_plan(
        &mut self,
        plugin: usize,
        inputs: &[ProgramOperand],
        plan: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<ProgramOperand>> {
        let outer = std::mem::take(&mut self.open);
        let planned = self.make_plan(plugin, inputs, outer.depth + 1, plan);
        let inner = std::mem::replace(&mut self.open, outer);
        self.open.body.extend(inner.body);
        self.open.is_unique |= inner.is_unique;
        inner.first_prepared.into_iter().for_each(|encoder| self.open.note_prepared(encoder));
        planned.map(|()| inner.outputs)
    }
}
