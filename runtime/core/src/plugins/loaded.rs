//! One plugin whose ABI and registrations have been checked.

use crate::{DType, Error, ErrorKind, Manifest, PluginReport, Result, Target};
use abi_stable::{StableAbi, abi_stability::abi_checking::check_layout_compatibility};
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};
use tilerun_abi::{Entry, Logger, MAGIC, Object, PluginTableRef, RStr, TextSink, VERSION};
use tilerun_cpp::Codelets;
use tilerun_model::{Context, bail, ensure};

pub(crate) struct LoadedPlugin {
    pub manifest: Manifest,
    /// `None` if it is linked in.
    pub path: Option<PathBuf>,
    pub table: PluginTableRef,
    /// The address of its entry, which no other plugin ever has, since none is unloaded.
    pub identity: usize,
    /// If it is a C++ file. That has no entry and no ops.
    pub codelets: Option<Arc<Codelets>>,
}

/// Calls a function of the ABI that says whether it succeeded and, if not, why.
#[inline]
fn attempt(table: PluginTableRef, function: impl FnOnce(TextSink) -> bool) -> Result<()> {
    let mut cause = String::new();
    if function(TextSink::new(&mut cause)) {
        return Ok(());
    }
    let kind = table.last_error_kind().and_then(|last| ErrorKind::ALL.get(last() as usize));
    Err(Error::new(cause).with_kind(kind.copied().unwrap_or_default()))
}

impl LoadedPlugin {
    pub(super) fn new(entry: &'static Entry, path: Option<&Path>) -> Result<Self> {
        if path.is_some() {
            check_abi(entry)?;
        }
        let table = (entry.table)();
        if let (Some(_), Some(forward_logs)) = (path, table.forward_logs()) {
            forward_logs(Logger { enabled: log_enabled, log: log_line });
        }
        let mut json = String::new();
        attempt(table, |error| table.describe()(TextSink::new(&mut json), error))?;
        let manifest = serde_json::from_str(&json).context(|| "its manifest cannot be read")?;
        check_names(&manifest)?;
        let identity = std::ptr::from_ref(entry).addr();
        Ok(Self { manifest, path: path.map(Path::to_owned), table, identity, codelets: None })
    }

    pub(super) fn of_codelets(codelets: Codelets, path: &Path) -> Self {
        let manifest = codelets.manifest();
        Self {
            manifest,
            path: Some(path.into()),
            table: tilerun_cpp::table(),
            identity: 0,
            codelets: Some(codelets.into()),
        }
    }

    /// Whether `later` is not needed. A C++ file's name says nothing of its vertices, so it hides only itself.
    pub(super) fn hides(&self, later: &Self) -> bool {
        let are_libraries = self.codelets.is_none() && later.codelets.is_none();
        self.manifest.name == later.manifest.name && (are_libraries || self.path == later.path)
    }

    /// What it keeps for one program. `json` is the target's.
    pub fn new_context(&self, target: &Target, json: &str) -> Result<Object> {
        if let Some(codelets) = &self.codelets {
            return Ok(codelets.new_context(target, should_stop));
        }
        let mut context = Object::default();
        self.attempt(|error| self.table.new_context()(json.into(), &mut context, error))?;
        Ok(context)
    }

    /// Calls one of its functions.
    #[inline]
    pub fn attempt(&self, function: impl FnOnce(TextSink) -> bool) -> Result<()> {
        attempt(self.table, function)
    }

    /// Refuses an element type that is newer than the plugin.
    pub fn check_knows(&self, dtype: DType) -> Result<()> {
        if self.manifest.dtypes.contains(&dtype) {
            return Ok(());
        }
        let message = format!("{} was built before there were {dtype} tensors; rebuild it", self.origin());
        Err(Error::new(message).with_kind(ErrorKind::Unsupported))
    }

    pub fn origin(&self) -> String {
        match &self.path {
            Some(path) => format!("plugin {} from {}", self.manifest.name, path.display()),
            None => format!("the built-in plugin {}", self.manifest.name),
        }
    }

    pub fn report(&self) -> PluginReport {
        let path = self.path.as_ref().map(|path| path.to_string_lossy().into_owned());
        PluginReport { name: self.manifest.name.clone(), version: self.manifest.version.clone(), path }
    }
}

fn check_abi(entry: &Entry) -> Result<()> {
    ensure!(entry.magic == MAGIC, "not a tilerun plugin: its entry does not start as one does");
    let [major, minor] = entry.version;
    let [our_major, our_minor] = VERSION;
    ensure!(
        major == our_major && minor <= our_minor,
        "the plugin needs ABI {major}.{minor}, but this tilerun has ABI {our_major}.{our_minor}"
    );
    let Some(layout) = entry.layout.filter(|_| entry.abi_stable.is_valid()) else {
        bail!("the plugin does not describe its layout in a form that this tilerun reads; rebuild it");
    };
    // The plugin's table is the older, so ours must extend it.
    if let Err(differences) = check_layout_compatibility(layout, PluginTableRef::LAYOUT) {
        log::debug!("{differences}");
        bail!("the plugin claims ABI {major}.{minor}, but its types are laid out differently; rebuild it");
    }
    Ok(())
}

fn check_names(manifest: &Manifest) -> Result<()> {
    let plugin = &manifest.name;
    let plain = !plugin.is_empty() && plugin.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    ensure!(plain, "a plugin's name is made of letters, digits, `_` and `-`, not {plugin:?}");
    let vertices = manifest.vertices.iter().map(|vertex| ("vertex", "::", &vertex.name));
    let mut seen = HashSet::new();
    for (what, separator, name) in vertices.chain(manifest.ops.iter().map(|op| ("op", ".", &op.name))) {
        let prefixed = name.strip_prefix(plugin).is_some_and(|rest| rest.starts_with(separator));
        ensure!(prefixed, "the name of {what} `{name}` must start with `{plugin}{separator}`");
        ensure!(seen.insert(name), "plugin {plugin} registers {what} `{name}` twice");
    }
    Ok(())
}

extern "C" fn should_stop() -> bool {
    crate::checkpoint().is_err()
}

fn level(number: u32) -> log::Level {
    log::Level::iter().find(|&level| level as u32 == number).unwrap_or(log::Level::Trace)
}

extern "C" fn log_enabled(number: u32, module: RStr) -> bool {
    log::log_enabled!(target: module.as_str(), level(number))
}

extern "C" fn log_line(number: u32, module: RStr, line: RStr) {
    log::log!(target: module.as_str(), level(number), "{line}");
}
