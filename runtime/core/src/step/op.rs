//! A step that applies an op.

use super::{Step, Tensors, at};
use crate::{
    Context, Error, OpInfo, Plugins, Result,
    config::{Mistake, check_keys},
    graph::{Builder, PlannedStep, Planner, ProgramOperand},
};
use serde_json::Value;
use tilerun_model::ensure;
use tilerun_sdk::__private::{not_dense, not_sparse};

impl Step {
    pub(super) fn check_op(
        &self,
        plugins: &Plugins,
        exists: &dyn Fn(&str) -> Result<()>,
    ) -> Result<Vec<String>, Mistake> {
        let (item, op) = plugins.op(self.op_name()).map_err(at(&["op"]))?;
        plugins.check_requirements(&plugins.loaded()[item.plugin].manifest.name).map_err(at(&["op"]))?;
        let counts = op.input_counts();
        if !counts.contains(&self.inputs.len()) {
            let needed = match counts.into_inner() {
                (least, usize::MAX) => format!("at least {least}"),
                (least, most) if least == most => least.to_string(),
                (least, most) => format!("{least} to {most}"),
            };
            let given = self.inputs.len();
            let message = format!("`inputs` must name {needed} ({}), not {given}", op.inputs.join("; "));
            return Err(at(&["inputs"])(Error::new(message)));
        }
        self.inputs.iter().try_for_each(|name| exists(name)).map_err(at(&["inputs"]))?;
        check_keys(&Value::Object(self.options.clone()), &op.options, "option", &mut vec!["options".into()])?;
        Ok(self.outputs.clone())
    }

    pub(super) fn plan_op(
        &self,
        plugins: &Plugins,
        builder: &mut Builder,
        step: PlannedStep,
        tensors: &Tensors,
    ) -> Result<Vec<ProgramOperand>> {
        builder.begin_step(PlannedStep { inputs: self.inputs.clone(), outputs: self.outputs.clone(), ..step });
        let (op, info) = plugins.op(self.op_name())?;
        builder.current_step().compared_with = info.compared_with;
        let mut inputs: Vec<_> = self.inputs.iter().map(|name| tensors[name]).collect();
        let pattern = inputs.iter().find_map(|input| input.pattern);
        builder.current_step().density = pattern.map(|slot| builder.graph.patterns[slot].pattern.view().density());
        if !info.takes_views {
            inputs = inputs.into_iter().map(|input| builder.whole_for_op(input)).collect::<Result<_>>()?;
        }
        let options = serde_json::to_string(&self.options).context(|| "options")?;
        let plan = |builder: &mut Builder| builder.plan_op(op, &inputs, &options);
        let results = if info.shares_plans {
            builder.add_shared_plan(Planner::Op(op, options.clone()), &inputs, plan)
        } else {
            builder.add_plan(op.plugin, &inputs, plan)
        };
        let results = results.map_err(|error| self.name_wrong_operand(error, info, &inputs))?;
        ensure!(
            results.len() == self.outputs.len(),
            "`outputs` must name {}, not {}",
            results.len(),
            self.outputs.len()
        );
        Ok(results)
    }

    /// If a planner refused an input for being sparse or for being dense, says which one and what to do instead.
    fn name_wrong_operand(&self, error: Error, op: &OpInfo, operands: &[ProgramOperand]) -> Error {
        let message = error.to_string();
        let refusal = |operand: &ProgramOperand| match operand.pattern {
            Some(_) => not_dense(),
            None => not_sparse(operand.values.shape()),
        };
        let inputs = self.inputs.iter().zip(operands);
        let mut suspects: Vec<_> = inputs
            .filter(|(_, operand)| message.ends_with(&refusal(operand).to_string()))
            .map(|(name, _)| name.as_str())
            .collect();
        suspects.dedup();
        if suspects.is_empty() {
            return error;
        }
        let remedy = match &op.sparse_counterpart {
            _ if !message.ends_with(&not_dense().to_string()) => String::new(),
            Some(counterpart) => format!("; use `{counterpart}`, or make the tensor dense with `sparse = false`"),
            None => "; make the tensor dense with `sparse = false`".into(),
        };
        Error::new(format_args!("input `{}`: {message}{remedy}", suspects.join("` or `"))).with_kind(error.kind())
    }
}
