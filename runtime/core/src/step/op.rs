//! A step that applies an op.

use super::{Step, Tensors, at};
use crate::{
    Context, Error, Plugins, Result,
    config::{Mistake, check_keys},
    graph::{Builder, PlannedStep, Planner, ProgramOperand},
};
use serde_json::Value;
use tilerun_model::ensure;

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
            builder.add_shared_plan(Planner::Op(op, options.clone()), &inputs, plan)?
        } else {
            builder.add_plan(op.plugin, &inputs, plan)?
        };
        ensure!(
            results.len() == self.outputs.len(),
            "`outputs` must name {}, not {}",
            results.len(),
            self.outputs.len()
        );
        Ok(results)
    }
}
