//! The plugins, and the engine that runs them.

use crate::{
    arguments::{free, make_handle, slice, text},
    status::TilerunStatus,
};
use std::ffi::c_char;
use tilerun::{Engine, Plugins};

/// The plugins that programs, sparse matrices and models can use. All of them compute on the process's one pool of
/// threads.
pub struct TilerunPlugins(pub(crate) Engine);

/// Loads `count` library files, then adds the stock plugins, which are built in. The first of each name wins.
///
/// A plugin is native code with all of this process's rights. It stays loaded until the process exits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_plugins_new(
    libraries: *const *const c_char,
    count: usize,
    out: *mut *mut TilerunPlugins,
) -> TilerunStatus {
    // SAFETY: the header's rules; the caller trusts the libraries that it names.
    unsafe {
        make_handle(out, || {
            let mut plugins = Plugins::new();
            for &library in slice("libraries", libraries, count)? {
                plugins.load(text("a library's path", library)?)?;
            }
            tilerun_stock::plugins().into_iter().try_for_each(|plugin| plugins.register(plugin))?;
            plugins.set_importer(tilerun_onnx::importer());
            Ok(TilerunPlugins(Engine::shared(plugins)))
        })
    }
}

/// Frees the list of plugins. Programs, sparse matrices and models keep those that they use.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_plugins_free(plugins: Option<Box<TilerunPlugins>>) {
    free(plugins);
}
