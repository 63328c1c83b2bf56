//! The builder's inputs and outputs: dense and sparse operands, patterns and encoders.

use super::{Builder, Encoder, Operand, Partition, PatternSlot, Source};
use crate::{Outline, Pattern, Result};
use std::sync::Arc;
use tilerun_abi::NONE;
use tilerun_model::{bail, ensure};
use tilerun_sdk::{__private::dtype_code, Tensor};

impl Operand {
    pub(super) fn to_abi(self) -> tilerun_abi::Operand {
        let pattern = self.pattern.map_or(NONE, |pattern| pattern as u32);
        tilerun_abi::Operand { dtype: dtype_code(self.values.dtype()), pattern, values: *self.values.region() }
    }
}

impl Builder<'_> {
    pub fn add_input(&mut self, name: &str, outline: &Outline) -> Result<Operand> {
        let operand = if let Some(pattern) = outline.pattern() {
            Operand {
                pattern: Some(self.add_pattern(pattern.clone())),
                values: Tensor::whole(NONE, outline.dtype(), &[]),
            }
        } else {
            let values = self.add_variable(name, outline.dtype(), outline.shape())?;
            self.graph.variables[values.region().variable as usize].source = Source::Input;
            Operand { pattern: None, values }
        };
        self.graph.inputs.push((name.into(), operand));
        Ok(operand)
    }

    pub(super) fn add_pattern(&mut self, pattern: Arc<Pattern>) -> usize {
        self.graph.patterns.push(PatternSlot { pattern, fixed_by: None });
        self.graph.patterns.len() - 1
    }

    pub(super) fn pattern(&self, pattern: u32) -> Result<&Pattern> {
        let Some(slot) = self.graph.patterns.get(pattern as usize) else { bail!("a pattern is not of this graph") };
        Ok(&slot.pattern)
    }

    pub(super) fn allow_new_patterns(&mut self, pattern: u32) {
        self.open.fixed_patterns.retain(|&fixed| fixed != pattern as usize);
    }

    pub(super) fn operand_from_abi(&self, operand: &tilerun_abi::Operand) -> Result<Operand> {
        let pattern = (operand.pattern != NONE).then_some(operand.pattern as usize);
        if pattern.is_some() && operand.values.variable == NONE {
            let Some((_, input)) = self.graph.inputs.iter().find(|(_, input)| input.pattern == pattern) else {
                bail!("a sparse matrix has no values");
            };
            return Ok(*input);
        }
        let values = self.check_region(&operand.values)?;
        let variable = self.graph.variable(&operand.values);
        let whole = values.is_contiguous() && values.len() == variable.len();
        ensure!(
            whole,
            "an output must be a whole variable in row-major order, but this is a view of `{}`",
            variable.name
        );
        if pattern.is_some() {
            let pattern = self.pattern(operand.pattern)?.view();
            let (blocks, area) = (pattern.block_count(), pattern.block().pow(2));
            ensure!(
                matches!(*values.shape(), [rows, columns] if rows >= blocks && columns == area),
                "the values of {blocks} blocks need the shape [{blocks} or more, {area}], not {:?}",
                values.shape()
            );
        }
        Ok(Operand { pattern, values })
    }

    pub fn add_output(&mut self, output: Operand) {
        self.open.outputs.push(output);
    }

    pub(super) fn add_encoder(
        &mut self,
        operand: Operand,
        outputs: &[u32],
        functions: tilerun_abi::Encoder,
    ) -> Result<u32> {
        let Some(pattern) = operand.pattern else { bail!("an encoder needs a sparse operand") };
        for &output in outputs {
            self.fresh_variable(output)?.source = Source::Encoder;
        }
        self.graph.encoders.push(Encoder {
            functions,
            plugin: self.open.plugin,
            stage: self.graph.stages.len() - 1,
            pattern,
            takes_values: operand.variable().is_none(),
            outputs: outputs.iter().map(|&output| output as usize).collect(),
        });
        Ok(self.graph.encoders.len() as u32 - 1)
    }

    pub fn describe_plan(&mut self, plan: &str, flops: f64) {
        let stage = self.current_stage();
        (stage.plan, stage.flops) = (plan.into(), if flops.is_finite() { flops } else { 0.0 });
    }

    pub(super) fn describe_partition(&mut self, pattern: u32, rows: &[usize], columns: &[usize]) -> Result<()> {
        self.pattern(pattern)?;
        self.current_stage().partition =
            Some(Partition { pattern: pattern as usize, rows: rows.into(), columns: columns.into() });
        Ok(())
    }
}
