//! A step that applies an op.

use super::{Step, at};
use crate::{
    Error, Plugins, Result,
    keys::{Mistake, check_keys},
};
use serde_json::{Map, Value};

impl Step {
    /// The op that it applies, and its options.
    pub(crate) fn as_op(&self) -> Option<(&str, &Map<String, Value>)> {
        Some((self.op.as_deref()?, &self.options))
    }

    pub(super) fn check_op(&self, plugins: &Plugins, exists: &dyn Fn(&str) -> Result<()>) -> Result<(), Mistake> {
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
        check_keys(&Value::Object(self.options.clone()), &op.options, "option", &mut vec!["options".into()])
    }
}
