//! A step that applies an op.

use super::{Step, Tensors, at};
use crate::{
    Context, Error, Plugins, Result,
    config::{Mistake, check_keys},
    graph::{Builder, Operand, Stage},
};
use serde_json::Value;
use tilerun_model::ensure;

impl Step {
    pub(super) fn check_op(
        &self,
        plugins: &Plugins,
        exists: &dyn Fn(&str) -> Result<()>,
    ) -> Result<Vec<String>, Mistake> {
        let (item, op) = plugins.op(self.name()).map_err(at(&["op"]))?;
        plugins.check_requirements(&plugins.loaded()[item.plugin].manifest.name).map_err(at(&["op"]))?;
        if self.inputs.len() != op.inputs.len() {
            let (needed, given) = (op.inputs.len(), self.inputs.len());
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
        stage: Stage,
        tensors: &Tensors,
    ) -> Result<Vec<Operand>> {
        let inputs: Vec<_> = self.inputs.iter().map(|name| tensors[name]).collect();
        let (op, options) = (plugins.op(self.name())?.0, serde_json::to_string(&self.options).context(|| "options")?);
        let stage = Stage { inputs: self.inputs.clone(), outputs: self.outputs.clone(), ..stage };
        let results = builder.stage(stage, op.plugin, &inputs, |builder| builder.plan_op(op, &inputs, &options))?;
        ensure!(
            results.len() == self.outputs.len(),
            "`outputs` must name {}, not {}",
            results.len(),
            self.outputs.len()
        );
        Ok(results)
    }
}
