//! Where the `tilerun` command looks for plugins.

use super::{LoadedPlugin, Plugins};
use crate::{CodeletOptions, Plugin, Result};
use std::{
    env::consts::{DLL_EXTENSION, DLL_PREFIX},
    io,
    path::{Path, PathBuf},
};
use tilerun_model::{Context, ensure};

/// A config's `[plugins]`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PluginSearch {
    /// Folders, libraries and C++ files.
    pub paths: Vec<PathBuf>,
    /// For those C++ files, and for any in `TILERUN_PLUGIN_PATH`.
    pub codelet_options: CodeletOptions,
}

impl From<&[PathBuf]> for PluginSearch {
    fn from(paths: &[PathBuf]) -> Self {
        Self { paths: paths.into(), ..Self::default() }
    }
}

impl Plugins {
    /// Finds plugins as the `tilerun` command does: in `paths` (folders or files), in the folders of
    /// `TILERUN_PLUGIN_PATH`, among the `libcodelets_*` files beside the executable, and last among `built_in`.
    ///
    /// A file named outright that cannot be loaded is an error; one met in a folder is logged as a warning.
    ///
    /// # Safety
    /// As for [`load`](Self::load), for every library in those places.
    pub unsafe fn discover(paths: &[PathBuf], built_in: &[Plugin]) -> Result<Self> {
        let executable = std::env::current_exe().ok();
        // SAFETY: the caller's promise.
        unsafe { Self::discover_with(&paths.into(), executable.as_deref().and_then(Path::parent), built_in) }
    }

    /// Like [`discover`](Self::discover), with another folder or none in place of the executable's. It suits a library
    /// within someone else's program, such as an interpreter.
    ///
    /// # Safety
    /// As for [`discover`](Self::discover).
    pub unsafe fn discover_with(search: &PluginSearch, folder: Option<&Path>, built_in: &[Plugin]) -> Result<Self> {
        let mut plugins = Self::new();
        plugins.set_codelet_options(search.codelet_options.clone());
        let variable = std::env::var_os("TILERUN_PLUGIN_PATH").unwrap_or_default();
        let from_variable = std::env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty());
        for path in &search.paths {
            ensure!(
                path.exists(),
                "the plugin path {} does not exist; if it is a library, has it been built?",
                path.display()
            );
            // SAFETY: the caller's promise.
            unsafe { plugins.load_path(path, "") }?;
        }
        for path in from_variable {
            // SAFETY: the caller's promise.
            match unsafe { plugins.load_path(&path, "") } {
                Err(error) if path.is_file() => return Err(error.at("TILERUN_PLUGIN_PATH")),
                Err(error) => log::warn!("TILERUN_PLUGIN_PATH: {error}"),
                Ok(()) => {}
            }
        }

        let chosen = plugins.loaded.len();
        if let Some(folder) = folder {
            // SAFETY: the caller's promise.
            if let Err(error) = unsafe { plugins.load_path(folder, &format!("{DLL_PREFIX}codelets_")) } {
                log::warn!("{error}");
            }
        }
        for plugin in built_in {
            let copy = LoadedPlugin::new(plugin.entry(), None)?;
            let beside = plugins.loaded[chosen..].iter().find(|library| library.manifest.name == copy.manifest.name);
            if let Some(library) =
                beside.filter(|library| library.manifest.source_digest != copy.manifest.source_digest)
            {
                let library = library.origin();
                log::warn!("using {library}, whose sources differ from the built-in copy's; rebuild or delete it");
            }
            plugins.add(copy);
        }
        Ok(plugins)
    }

    /// Loads a file, or those libraries in a folder whose names start with `prefix`.
    ///
    /// # Safety
    /// As for [`load`](Self::load).
    unsafe fn load_path(&mut self, path: &Path, prefix: &str) -> Result<()> {
        if !path.is_dir() {
            // SAFETY: the caller's promise.
            return unsafe { self.load(path) }.map(drop);
        }
        for library in libraries(path, prefix).context(|| path.display())? {
            // SAFETY: the caller's promise.
            if let Err(error) = unsafe { self.load(&library) } {
                log::warn!("skipping {error}");
            }
        }
        Ok(())
    }
}

fn libraries(folder: &Path, prefix: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| {
        path.extension().is_some_and(|extension| extension == DLL_EXTENSION)
            && path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
    });
    paths.sort();
    Ok(paths)
}
