//! Copies a view to a whole row-major variable, for an op that takes no views or for the program's caller.

use super::{Builder, Handle, ProgramOperand, sharing::PlanMaker};
use crate::{OpInfo, Result};
use tilerun_sdk::Tensor;

impl Builder<'_> {
    /// The operand as an op that takes no views needs it. Every step that reads one view shares one copy.
    pub(super) fn whole_for_op(&mut self, operand: Handle) -> Result<Handle> {
        if self.layout(operand).needs_no_copy {
            return Ok(operand);
        }
        let view = self.operand(operand).values;
        if let Some(&copy) = self.copies_of_views.get(&view) {
            return Ok(copy);
        }
        let mut copies = Vec::with_capacity(1);
        let operand = self.up_to_date(operand);
        self.add_shared_plan(PlanMaker::Runtime, &[operand], &mut copies, |builder, _| builder.output_copy_of(&view))?;
        self.copies_of_views.insert(view, copies[0]);
        Ok(copies[0])
    }

    /// [`whole_for_op`](Self::whole_for_op) for each.
    pub fn whole_operands(&mut self, operands: &[ProgramOperand]) -> Result<Vec<ProgramOperand>> {
        let handles = self.handles(operands).into_iter().map(|handle| self.whole_for_op(handle));
        let handles = handles.collect::<Result<Vec<_>>>()?;
        Ok(self.operands(&handles))
    }

    /// The operand as the program's caller reads it. The copy stays with the host, so it costs no cycles.
    pub fn whole_for_caller(&mut self, mut operand: ProgramOperand) -> Result<ProgramOperand> {
        if !self.needs_no_copy(&operand) {
            self.add_plan(PlanMaker::Runtime.plugin(), &[], |builder| {
                operand.values = builder.copy_to_new_variable(&operand.values)?;
                Ok(())
            })?;
        }
        Ok(operand)
    }

    /// The whole of a plan that copies a view.
    pub(super) fn output_copy_of(&mut self, view: &Tensor) -> Result<()> {
        let values = self.copy_to_new_variable(view)?;
        self.add_output(ProgramOperand { pattern: None, values });
        Ok(())
    }

    pub(super) fn passes_views_to(&self, op: &OpInfo) -> bool {
        op.takes_views || op.takes_views_on_host && self.graph.target.is_host()
    }

    pub(super) fn needs_no_copy(&self, operand: &ProgramOperand) -> bool {
        operand.pattern.is_some() || self.graph.is_whole(&operand.values)
    }

    fn copy_to_new_variable(&mut self, view: &Tensor) -> Result<Tensor> {
        let name = format!("a view of {}", self.graph.variable(view.region()).name);
        let copy = self.add_variable(name, view.dtype(), view.shape())?;
        self.copy("lay out a view", &[[*view.region(), *copy.region()]])?;
        Ok(copy)
    }
}
