//! Where the command's plugins come from.

use std::{
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};
use tilerun::{PluginSearch, Plugins, Result};

static IS_OWN_EXECUTABLE: AtomicBool = AtomicBool::new(true);

/// For a process whose executable is an interpreter: the libraries beside that belong to some other installation.
pub fn ignore_those_beside_executable() {
    IS_OWN_EXECUTABLE.store(false, Relaxed);
}

/// The plugins in `paths`, then those in the usual places, then the built-in copies. Steps may name ONNX files.
pub fn find_plugins(paths: &[PathBuf]) -> Result<Plugins> {
    search_plugins(&paths.into())
}

/// Likewise, for a config's `[plugins]`.
pub fn search_plugins(search: &PluginSearch) -> Result<Plugins> {
    let executable = std::env::current_exe().ok().filter(|_| IS_OWN_EXECUTABLE.load(Relaxed));
    let beside = executable.as_deref().and_then(Path::parent);
    // SAFETY: these are the places where the user puts libraries in order to have them run.
    let mut plugins = unsafe { Plugins::discover_with(search, beside, &tilerun_stock::plugins()) }?;
    plugins.set_importer(tilerun_onnx::importer());
    Ok(plugins)
}
