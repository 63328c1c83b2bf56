//! Opens a library file and finds its entry.

use crate::{Error, Result};
use std::{error::Error as _, path::Path};
use tilerun_abi::{ENTRY_SYMBOL, Entry};
use tilerun_model::ensure;

/// # Safety
/// Runs the library's code.
pub(super) unsafe fn open(path: &Path) -> Result<&'static Entry> {
    // A bare name would send the loader searching the system's folders.
    let path = std::path::absolute(path).map_err(Error::new)?;
    ensure!(path.metadata().map_err(Error::new)?.is_file(), "not a file");
    #[cfg(target_os = "linux")]
    check_file(&path)?;
    let cause = |error: libloading::Error| error.source().map_or_else(|| Error::new(&error), Error::new);
    // SAFETY: the caller's promise.
    let library = unsafe { load(&path) }.map_err(cause)?;
    // Never unloaded: programs point into it, and its thread-locals' destructors run as threads exit.
    let library = std::mem::ManuallyDrop::new(library);
    // SAFETY: the ABI fixes this symbol's type as `EntryFn`; an `Option` only adds null to what it may return.
    let entry = unsafe { library.get::<extern "C" fn() -> Option<&'static Entry>>(ENTRY_SYMBOL) }.map_err(cause)?;
    entry().ok_or_else(|| Error::new("not a tilerun plugin: it has no entry"))
}

/// Finds every symbol now. Left until its first use, a missing one would end the process.
#[cfg(unix)]
unsafe fn load(path: &Path) -> Result<libloading::Library, libloading::Error> {
    use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
    // SAFETY: the caller's promise.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
}

#[cfg(not(unix))]
unsafe fn load(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the caller's promise.
    unsafe { libloading::Library::new(path) }
}

/// The system's loader maps a half-copied library and dies of SIGBUS, and runs a foreign one's initialisers.
#[cfg(target_os = "linux")]
fn check_file(path: &Path) -> Result<()> {
    use object::{Architecture, Object, ObjectSegment, ObjectSymbol, SymbolKind};
    let file = std::fs::File::open(path).map_err(Error::new)?;
    let len = file.metadata().map_err(Error::new)?.len();
    let cache = object::ReadCache::new(file);
    let library = object::File::parse(&cache)
        .map_err(|cause| Error::new(format_args!("not a whole shared library ({len} bytes; {cause})")))?;
    let end =
        library.segments().map(|segment| segment.file_range()).map(|(start, size)| start.saturating_add(size)).max();
    ensure!(end.unwrap_or(0) <= len, "not a whole shared library: it ends after {len} bytes");
    // For one of these, the loader says only that there is no such file.
    let theirs = library.architecture();
    let ours = std::env::consts::ARCH;
    let fits = match ours {
        "x86_64" => theirs == Architecture::X86_64,
        "aarch64" => theirs == Architecture::Aarch64,
        _ => true,
    };
    ensure!(fits, "built for another kind of CPU: {theirs:?}, not {ours}");
    let mut functions = library.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
    ensure!(
        functions.any(|symbol| symbol.is_definition() && symbol.name() == Ok(ENTRY_SYMBOL)),
        "not a tilerun plugin: it does not export `{ENTRY_SYMBOL}`"
    );
    Ok(())
}
