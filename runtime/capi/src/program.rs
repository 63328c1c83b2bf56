//! From plugins and a config to a compiled program.

use crate::{
    TilerunArray,
    arguments::{free, make, make_handle, required, slice, text},
    status::{Result, TilerunStatus, c_string, guard},
};
use std::ffi::{CString, c_char};
use tilerun::{Config, Error, Job, Plugins, Report};

/// The plugins that programs can use.
pub struct TilerunPlugins(Plugins);

/// A program as TOML describes it.
pub struct TilerunConfig(Config);

/// A compiled program, with the inputs that its config gave it. It serves any number of sessions at once.
pub struct TilerunProgram(pub(crate) Job);

/// Loads `count` library files, then adds the stock plugins, which are built in. The first of each name wins.
///
/// A plugin is native code with all of this process's rights. It stays loaded until the process exits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_plugins_new(
    libraries: *const *const c_char,
    count: usize,
    out: *mut *mut TilerunPlugins,
) -> TilerunStatus {
    let stock = [tilerun_gather::PLUGIN, tilerun_poplin::PLUGIN, tilerun_popops::PLUGIN, tilerun_popsparse::PLUGIN];
    // SAFETY: the header's rules; the caller trusts the libraries that it names.
    unsafe {
        make_handle(out, || {
            let mut plugins = Plugins::new();
            for &library in slice("libraries", libraries, count)? {
                plugins.load(text("a library's path", library)?)?;
            }
            stock.into_iter().try_for_each(|plugin| plugins.register(plugin))?;
            Ok(TilerunPlugins(plugins))
        })
    }
}

/// Frees the list of plugins. Programs keep those that they use.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_plugins_free(plugins: Option<Box<TilerunPlugins>>) {
    free(plugins);
}

/// Reads a config file. Its `[plugins]` are not loaded, and its `[outputs]` are kept for reading but never saved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_config_open(path: *const c_char, out: *mut *mut TilerunConfig) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe { make_handle(out, || Ok(TilerunConfig(Config::open(text("path", path)?)?))) }
}

/// Like `tilerun_config_open`, for a config in memory. Its paths are relative to the working folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_config_parse(toml: *const c_char, out: *mut *mut TilerunConfig) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe { make_handle(out, || Ok(TilerunConfig(Config::parse(text("toml", toml)?, "config", &[])?))) }
}

/// Gives the program an input from memory, in place of any tensor of that name in `[tensors]`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_config_set_tensor(
    config: Option<&mut TilerunConfig>,
    name: *const c_char,
    array: Option<&TilerunArray>,
) -> TilerunStatus {
    guard(|| {
        // SAFETY: the header's rules.
        let name = unsafe { text("name", name) }?;
        required("config", config)?.0.set_tensor(name, required("array", array)?.0.clone());
        Ok(())
    })
}

/// Sets how many threads each session computes on. By default there is one for each core.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_config_set_threads(config: Option<&mut TilerunConfig>, threads: usize) -> TilerunStatus {
    guard(|| {
        let TilerunConfig(config) = required("config", config)?;
        let mut target = config.target.clone();
        target.threads = threads;
        target.check()?;
        config.target = target;
        Ok(())
    })
}

/// Frees a config.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_config_free(config: Option<Box<TilerunConfig>>) {
    free(config);
}

/// Reads a config's tensors and compiles its program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_program_compile(
    config: Option<&TilerunConfig>,
    plugins: Option<&TilerunPlugins>,
    out: *mut *mut TilerunProgram,
) -> TilerunStatus {
    let compile = || Ok(TilerunProgram(required("config", config)?.0.compile(&required("plugins", plugins)?.0)?));
    // SAFETY: the header's rules.
    unsafe { make_handle(out, compile) }
}

/// The report that a run would give, as JSON, without any floating-point work. Free it with `tilerun_string_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_program_estimate(
    program: Option<&TilerunProgram>,
    out: *mut *mut c_char,
) -> TilerunStatus {
    let estimate = || {
        let TilerunProgram(job) = required("program", program)?;
        report_json(&job.program.estimate(job.inputs.iter().cloned())?)
    };
    // SAFETY: the header's rules.
    unsafe { make(out, estimate) }
}

/// Frees a program. Its sessions keep what they need.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_program_free(program: Option<Box<TilerunProgram>>) {
    free(program);
}

pub(crate) fn report_json(report: &Report) -> Result<*mut c_char> {
    Ok(c_string(&serde_json::to_string(report).map_err(Error::new)?).into_raw())
}

/// Frees a report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_string_free(string: *mut c_char) {
    if !string.is_null() {
        // SAFETY: the caller passes back what `report_json` made.
        drop(unsafe { CString::from_raw(string) });
    }
}
