//! The registry of plugins, and of the vertices and ops that they hold.

mod discovery;
mod library;
mod loaded;
mod op_rules;

pub(crate) use loaded::LoadedPlugin;
pub use op_rules::OpHandle;

use crate::{Error, Importer, Manifest, OpInfo, Plugin, PluginReport, Result, VertexInfo};
use foldhash::HashMap;
use std::{path::Path, sync::Arc};
use tilerun_model::{Context, ensure, unknown_name};

/// The plugins that programs can use. Of two with one name, the first added wins.
#[derive(Default, Clone)]
pub struct Plugins {
    loaded: Vec<Arc<LoadedPlugin>>,
    // Shared, so that an engine is cheap to make and to clone.
    vertices: Arc<HashMap<String, Item>>,
    ops: Arc<HashMap<String, Item>>,
    importer: Option<Arc<dyn Importer>>,
}

/// A vertex type or an op: its plugin's place in the registry, and its own in that plugin's manifest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Item {
    pub plugin: usize,
    pub index: usize,
}

impl Plugins {
    /// No plugins.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a plugin that is linked into this program.
    pub fn register(&mut self, plugin: Plugin) -> Result<()> {
        self.add(LoadedPlugin::new(plugin.entry(), None)?);
        Ok(())
    }

    /// Loads a plugin from a library file, and returns its name. The library stays loaded until the program exits.
    ///
    /// # Safety
    /// A plugin is native code with all of this program's rights. Load only one that you trust.
    pub unsafe fn load(&mut self, path: impl AsRef<Path>) -> Result<String> {
        let path = path.as_ref();
        // SAFETY: the caller's promise.
        let entry = unsafe { library::open(path) };
        let plugin = entry.and_then(|entry| LoadedPlugin::new(entry, Some(path))).context(|| path.display())?;
        let name = plugin.manifest.name.clone();
        self.add(plugin);
        Ok(name)
    }

    /// Lets steps name a `model`, whose file `importer` reads. `tilerun_onnx::importer()` gives the one for ONNX.
    pub fn set_importer(&mut self, importer: Arc<dyn Importer>) {
        self.importer = Some(importer);
    }

    pub(crate) fn importer(&self) -> Result<&dyn Importer> {
        self.importer.as_deref().ok_or_else(|| Error::new("a `model` needs an importer: call `Plugins::set_importer`"))
    }

    fn add(&mut self, plugin: LoadedPlugin) {
        if let Some(winner) = self.find(&plugin.manifest.name) {
            log::debug!("{} hides {}", winner.origin(), plugin.origin());
            return;
        }
        log::debug!("using {}", plugin.origin());
        let item = |index| Item { plugin: self.loaded.len(), index };
        let Manifest { vertices, ops, .. } = &plugin.manifest;
        Arc::make_mut(&mut self.vertices)
            .extend(vertices.iter().enumerate().map(|(index, vertex)| (vertex.name.clone(), item(index))));
        Arc::make_mut(&mut self.ops).extend(ops.iter().enumerate().map(|(index, op)| (op.name.clone(), item(index))));
        self.loaded.push(Arc::new(plugin));
    }

    /// What each plugin holds, in the order that they were added.
    pub fn manifests(&self) -> impl Iterator<Item = &Manifest> + Clone {
        self.loaded.iter().map(|plugin| &plugin.manifest)
    }

    /// Each plugin's name, version and file, as in a report.
    pub fn list(&self) -> Vec<PluginReport> {
        self.loaded.iter().map(|plugin| plugin.report()).collect()
    }

    /// Checks that every plugin that the named one requires is here.
    pub fn check_requirements(&self, name: &str) -> Result<()> {
        let known = || self.manifests().map(|manifest| &manifest.name);
        let plugin = self.find(name).ok_or_else(|| unknown_name("plugin", name, known()))?;
        for required in &plugin.manifest.requires {
            ensure!(self.find(required).is_some(), "plugin {name} requires plugin `{required}`, which is not loaded");
        }
        Ok(())
    }

    fn find(&self, name: &str) -> Option<&LoadedPlugin> {
        self.loaded.iter().map(Arc::as_ref).find(|plugin| plugin.manifest.name == name)
    }

    pub(crate) fn loaded(&self) -> &[Arc<LoadedPlugin>] {
        &self.loaded
    }

    /// The error for a name that nothing registered has. The cause is often a plugin that was not found.
    #[doc(hidden)]
    pub fn unknown<'a>(&self, what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
        let misspelt = unknown_name(what, name, known);
        let Some((plugin, _)) = name.split_once(['.', ':']).filter(|(plugin, _)| self.find(plugin).is_none()) else {
            return misspelt;
        };
        let stop = if misspelt.to_string().ends_with('?') { "" } else { "." };
        let advice = format!("No plugin `{plugin}` is loaded: see `[plugins] paths` and TILERUN_PLUGIN_PATH");
        Error::new(format_args!("{misspelt}{stop} {advice}")).with_kind(misspelt.kind())
    }

    pub(crate) fn vertex(&self, name: &str) -> Result<(Item, &VertexInfo)> {
        let known = || self.manifests().flat_map(|manifest| &manifest.vertices).map(|vertex| &vertex.name);
        let item = *self.vertices.get(name).ok_or_else(|| self.unknown("vertex", name, known()))?;
        Ok((item, &self.loaded[item.plugin].manifest.vertices[item.index]))
    }

    pub(crate) fn op(&self, name: &str) -> Result<(Item, &OpInfo)> {
        let known = || self.manifests().flat_map(|manifest| &manifest.ops).map(|op| &op.name);
        let item = *self.ops.get(name).ok_or_else(|| self.unknown("op", name, known()))?;
        Ok((item, &self.loaded[item.plugin].manifest.ops[item.index]))
    }
}
