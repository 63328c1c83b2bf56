//! The builder's inputs and outputs: dense and sparse operands, constants and patterns.

use super::{Builder, PatternOwner, PatternSlot, ProgramOperand, Source};
use crate::{Constant, Outline, Pattern, Result};
use std::sync::Arc;
use tilerun_abi::NONE;
use tilerun_model::{bail, ensure};
use tilerun_sdk::{__private::dtype_code, Tensor};

impl ProgramOperand {
    pub(super) fn to_abi(self) -> tilerun_abi::Operand {
        let pattern = self.pattern.map_or(NONE, |pattern| pattern as u32);
        tilerun_abi::Operand { dtype: dtype_code(self.values.dtype()), pattern, values: *self.values.region() }
    }
}

impl Builder<'_> {
    pub fn add_input(&mut self, name: &Arc<str>, outline: &Outline) -> Result<ProgramOperand> {
        let operand = self.add_given(name, outline, Source::Input, PatternOwner::Input(self.graph.inputs.len()))?;
        self.graph.inputs.push((name.to_string(), operand));
        Ok(operand)
    }

    pub fn add_constant(&mut self, name: &Arc<str>, constant: &Constant) -> Result<ProgramOperand> {
        let source = Source::Constant(constant.clone());
        let owner = PatternOwner::Constant(constant.clone());
        self.add_given(name, constant.array().outline(), source, owner)
    }

    /// A dense tensor is a variable with this `source`, and a sparse one is a pattern with this `owner`.
    fn add_given(
        &mut self,
        name: &Arc<str>,
        outline: &Outline,
        source: Source,
        owner: PatternOwner,
    ) -> Result<ProgramOperand> {
        if let Some(pattern) = outline.pattern() {
            let pattern = self.add_pattern(pattern.clone(), Some(owner));
            self.graph.patterns[pattern].name = Some(name.clone());
            return Ok(ProgramOperand { pattern: Some(pattern), values: Tensor::whole(NONE, outline.dtype(), &[]) });
        }
        let values = self.add_variable(name.clone(), outline.dtype(), outline.shape())?;
        self.graph.variables[values.region().variable as usize].source = source;
        Ok(ProgramOperand { pattern: None, values })
    }

    pub(super) fn add_pattern(&mut self, pattern: Arc<Pattern>, owner: Option<PatternOwner>) -> usize {
        let notes = match &owner {
            Some(PatternOwner::Constant(constant)) => constant.notes(),
            _ => Arc::default(),
        };
        self.graph.patterns.push(PatternSlot { pattern, name: None, fixed_by: None, owner, notes });
        self.graph.patterns.len() - 1
    }

    /// The constant that an operand is, or is a view of.
    pub(super) fn constant_of(&self, operand: &ProgramOperand) -> Option<&Constant> {
        let source = operand.variable().map(|variable| &self.graph.variables[variable].source);
        let owner = operand.pattern.and_then(|pattern| self.graph.patterns[pattern].owner.as_ref());
        match (source, owner) {
            (Some(Source::Constant(constant)), None) if operand.pattern.is_none() => Some(constant),
            (None, Some(PatternOwner::Constant(constant))) => Some(constant),
            _ => None,
        }
    }

    /// On a chip nothing is packed, so planners are not told: layers that differ only in their weights share a plan.
    pub(super) fn is_constant(&self, operand: &ProgramOperand) -> bool {
        self.graph.target.is_host() && self.constant_of(operand).is_some()
    }

    pub(super) fn pattern(&self, pattern: u32) -> Result<&Pattern> {
        let Some(slot) = self.graph.patterns.get(pattern as usize) else { bail!("a pattern is not of this graph") };
        Ok(&slot.pattern)
    }

    pub(super) fn allow_new_patterns(&mut self, pattern: u32) {
        self.open.fixed_patterns.retain(|&fixed| fixed != pattern as usize);
    }

    pub(super) fn operand_from_abi(&self, operand: &tilerun_abi::Operand) -> Result<ProgramOperand> {
        let pattern = (operand.pattern != NONE).then_some(operand.pattern as usize);
        if pattern.is_some() && operand.values.variable == NONE {
            self.pattern(operand.pattern)?;
            return match &self.graph.patterns[operand.pattern as usize].owner {
                Some(PatternOwner::Input(input)) => Ok(self.graph.inputs[*input].1),
                Some(PatternOwner::Constant(constant)) => {
                    Ok(ProgramOperand { pattern, values: Tensor::whole(NONE, constant.array().outline().dtype(), &[]) })
                }
                None => bail!("a sparse matrix has no values"),
            };
        }
        let values = self.check_region(&operand.values)?;
        let name = &self.graph.variable(&operand.values).name;
        ensure!(operand.values.selection == NONE, "selected rows of `{name}` cannot be an operand; copy them");
        ensure!(dtype_code(values.dtype()) == operand.dtype, "a view of `{name}` has another type than its elements");
        tilerun_model::limits::check_dimensions(values.shape())?;
        if pattern.is_some() {
            ensure!(
                self.graph.is_whole(&values),
                "a sparse matrix's values must be a whole variable in row-major order, but these are a view of `{name}`"
            );
            let pattern = self.pattern(operand.pattern)?.view();
            let blocks = pattern.block_count();
            let area = pattern.block().pow(2);
            ensure!(
                matches!(*values.shape(), [rows, columns] if rows >= blocks && columns == area),
                "the values of {blocks} blocks need the shape [{blocks} or more, {area}], not {:?}",
                values.shape()
            );
        }
        Ok(ProgramOperand { pattern, values })
    }

    pub fn add_output(&mut self, output: ProgramOperand) {
        self.open.outputs.push(output);
    }

    pub fn describe_plan(&mut self, plan: &str, flops: f64) {
        let step = self.current_step();
        step.plan = (!plan.is_empty()).then(|| plan.into());
        step.flops = if flops.is_finite() { flops } else { 0.0 };
    }
}
