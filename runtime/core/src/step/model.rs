//! A step that names a model's file. The plugins' importer, not the runtime, knows what is in it.

use super::{Step, at};
use crate::{Plugins, Result, keys::Mistake};
use serde_json::{Map, Value};
use std::path::{Path, PathBuf};

impl Step {
    /// A step that runs a model's file, which the plugins' [`Importer`](crate::Importer) reads. `inputs` are in the
    /// order of the model's, and `outputs` name its first ones.
    pub fn model(
        path: impl Into<PathBuf>,
        inputs: impl IntoIterator<Item = impl Into<String>>,
        outputs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self { op: None, model: Some(path.into()), ..Self::new("", inputs, outputs) }
    }

    /// The file that it names, and its options.
    pub(crate) fn as_model(&self) -> Option<(&Path, &Map<String, Value>)> {
        Some((self.model.as_deref()?, &self.options))
    }

    /// The same step, with a relative path starting at `folder`.
    pub(crate) fn in_folder(&self, folder: &Path) -> Self {
        Self { model: self.model.as_ref().map(|path| folder.join(path)), ..self.clone() }
    }

    pub(super) fn check_model(&self, plugins: &Plugins, exists: &dyn Fn(&str) -> Result<()>) -> Result<(), Mistake> {
        let importer = plugins.importer().map_err(at(&["model"]))?;
        self.inputs.iter().try_for_each(|name| exists(name)).map_err(at(&["inputs"]))?;
        importer.check_options(&self.options).map_err(at(&["options"]))
    }
}
