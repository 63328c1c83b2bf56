//! How a step that names a model's file gets its steps, from a crate that knows the format.

use crate::{Engine, Outline, ProgramBuilder, Result, Target};
use serde_json::{Map, Value};
use std::{panic::RefUnwindSafe, path::Path};

/// Reads model files: see [`Plugins::set_importer`](crate::Plugins::set_importer).
pub trait Importer: Send + Sync + RefUnwindSafe {
    /// Checks a step's options, before any file is read.
    fn check_options(&self, options: &Map<String, Value>) -> Result<()>;

    /// The programs that are planned in the step's place, one after another, each with tensor names of its own. The
    /// inputs of each are, in order, the outputs of the one before. Those at the two ends are the step's.
    fn import(&self, step: &ModelStep) -> Result<Vec<ProgramBuilder>>;
}

/// What an [`Importer`] is told of a step.
#[non_exhaustive]
pub struct ModelStep<'a> {
    /// The model's file.
    pub path: &'a Path,
    /// The step's options.
    pub options: &'a Map<String, Value>,
    /// The tensors that the step reads.
    pub inputs: &'a [Outline],
    /// How many results the step names.
    pub outputs: usize,
    /// What the program is planned for.
    pub target: &'a Target,
    /// The engine that plans it.
    pub engine: &'a Engine,
}
