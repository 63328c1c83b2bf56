//! The registry of plugins, and of the vertices and ops that they hold.

mod discovery;
mod library;
mod loaded;
mod op_rules;

pub use discovery::PluginSearch;
pub(crate) use loaded::LoadedPlugin;
pub use op_rules::OpHandle;

use crate::{CodeletOptions, Error, Importer, Manifest, OpInfo, Plugin, PluginReport, Result, VertexInfo};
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
    codelet_options: CodeletOptions,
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

    /// Loads a plugin from a library or from a C++ file of Poplar vertices, and returns its name. Its code stays loaded
    /// until the program exits.
    ///
    /// # Safety
    /// A plugin is native code with all of this program's rights. Load only one that you trust.
    pub unsafe fn load(&mut self, path: impl AsRef<Path>) -> Result<String> {
        let path = path.as_ref();
        // SAFETY: the caller's promise.
        let plugin = unsafe {
            if tilerun_cpp::is_codelet_file(path) {
                tilerun_cpp::Codelets::open(path, &self.codelet_options)
                    .map(|found| LoadedPlugin::of_codelets(found, path))
            } else {
                library::open(path).and_then(|entry| LoadedPlugin::new(entry, Some(path)))
            }
        };
        let plugin = plugin.context(|| path.display())?;
        let name = plugin.manifest.name.clone();
        self.add(plugin);
        Ok(name)
    }

    /// Says how to compile the C++ files that are loaded from now on.
    pub fn set_codelet_options(&mut self, options: CodeletOptions) {
        self.codelet_options = options;
    }

    /// Lets steps name a `model`, whose file `importer` reads. `tilerun_onnx::importer()` gives the one for ONNX.
    pub fn set_importer(&mut self, importer: Arc<dyn Importer>) {
        self.importer = Some(importer);
    }

    pub(crate) fn importer(&self) -> Result<&dyn Importer> {
        self.importer.as_deref().ok_or_else(|| Error::new("a `model` needs an importer: call `Plugins::set_importer`"))
    }

    fn add(&mut self, plugin: LoadedPlugin) {
        if let Some(winner) = self.loaded.iter().find(|earlier| earlier.hides(&plugin)) {
            log::debug!("{} hides {}", winner.origin(), plugin.origin());
            return;
        }
        log::debug!("using {}", plugin.origin());
        let item = |index| Item { plugin: self.loaded.len(), index };
        let Manifest { vertices, ops, .. } = &plugin.manifest;
        for (index, vertex) in vertices.iter().enumerate() {
            Arc::make_mut(&mut self.vertices).entry(vertex.name.clone()).or_insert(item(index));
        }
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

    /// Compiles every vertex of the C++ files, and says why each that cannot run here cannot.
    pub fn refused_vertices(&self) -> Result<Vec<Error>> {
        let files = self.loaded.iter().filter_map(|plugin| plugin.codelets.as_ref());
        Ok(files.map(|file| file.refusals()).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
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
        // A C++ vertex's name does not start with its plugin's.
        let may_be_missing =
            |plugin: &str| self.find(plugin).is_none() && (name.contains('.') || !self.counts_cycles());
        let Some((plugin, _)) = name.split_once(['.', ':']).filter(|(plugin, _)| may_be_missing(plugin)) else {
            return misspelt;
        };
        let stop = if misspelt.to_string().ends_with('?') { "" } else { "." };
        let advice = format!("No plugin `{plugin}` is loaded: see `[plugins] paths` and TILERUN_PLUGIN_PATH");
        Error::new(format_args!("{misspelt}{stop} {advice}")).with_kind(misspelt.kind())
    }

    pub(crate) fn vertex(&self, name: &str) -> Result<(Item, &VertexInfo)> {
        let known = || self.manifests().flat_map(|manifest| &manifest.vertices).map(|vertex| &vertex.name);
        let item = self.find_vertex(name).ok_or_else(|| self.unknown("vertex", name, known()))?;
        Ok((item, &self.loaded[item.plugin].manifest.vertices[item.index]))
    }

    /// A name may be spaced as C++ allows.
    fn find_vertex(&self, name: &str) -> Option<Item> {
        self.vertices.get(name).or_else(|| self.vertices.get(&tilerun_cpp::vertex_name(name))).copied()
    }

    /// What is known of the vertex with this name.
    pub fn vertex_info(&self, name: &str) -> Option<&VertexInfo> {
        self.vertex(name).ok().map(|(_, info)| info)
    }

    /// Whether a step whose `op` is this name runs a vertex.
    pub(crate) fn is_vertex(&self, name: &str) -> bool {
        !self.ops.contains_key(name) && self.find_vertex(name).is_some()
    }

    /// Whether any vertex has its cycles counted as it runs.
    pub(crate) fn counts_cycles(&self) -> bool {
        self.loaded.iter().any(|plugin| plugin.codelets.is_some())
    }

    pub(crate) fn op(&self, name: &str) -> Result<(Item, &OpInfo)> {
        // A step's `op` may also be a vertex, whose name has no dot.
        let vertices = self.manifests().flat_map(|manifest| &manifest.vertices).filter(|_| !name.contains('.'));
        let ops = self.manifests().flat_map(|manifest| &manifest.ops);
        let known = || ops.map(|op| &op.name).chain(vertices.map(|vertex| &vertex.name));
        let item = *self.ops.get(name).ok_or_else(|| self.unknown("op", name, known()))?;
        Ok((item, &self.loaded[item.plugin].manifest.ops[item.index]))
    }
}
