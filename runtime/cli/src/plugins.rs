//! Where the command's plugins come from.

use std::path::PathBuf;
use tilerun::{Plugins, Result};

/// The plugins in `paths`, then those in the usual places, then the built-in copies. Steps may name ONNX files.
pub fn find_plugins(paths: &[PathBuf]) -> Result<Plugins> {
    // SAFETY: these are the places where the user puts libraries in order to have them run.
    let mut plugins = unsafe { Plugins::discover(paths, &tilerun_stock::plugins()) }?;
    plugins.set_importer(tilerun_onnx::importer());
    Ok(plugins)
}
