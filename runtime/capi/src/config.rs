//! Describing a program.

use crate::{
    arguments::{dimensions, free, make_handle, required, text},
    array::{self, TilerunArray, TilerunDType},
    integers::Integers,
    status::{Result, TilerunStatus, guard},
};
use std::ffi::c_char;
use tilerun::{Config, Outline, Target};

/// A program as TOML describes it.
pub struct TilerunConfig(pub(crate) Config, pub(crate) Integers);

/// Reads a config file. Its `[plugins]` are not loaded, and its `[outputs]` are kept for reading but never saved.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_config_open(path: *const c_char, out: *mut *mut TilerunConfig) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe { make_handle(out, || Ok(TilerunConfig(Config::open(text("path", path)?)?, Integers::default()))) }
}

/// Like `tilerun_config_open`, for a config in memory. Its paths are relative to the working folder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_config_parse(toml: *const c_char, out: *mut *mut TilerunConfig) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe {
        make_handle(out, || Ok(TilerunConfig(Config::parse(text("toml", toml)?, "config", &[])?, Integers::default())))
    }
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
        required("config", config)?.0.set_tensor(name, required("array", array)?.array().clone());
        Ok(())
    })
}

/// Like `tilerun_config_set_tensor`, for a tensor that never changes. It is packed once, and all programs and sessions
/// that are given this array share that. It is not among a program's inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_config_set_constant(
    config: Option<&mut TilerunConfig>,
    name: *const c_char,
    array: Option<&TilerunArray>,
) -> TilerunStatus {
    guard(|| {
        // SAFETY: the header's rules.
        let name = unsafe { text("name", name) }?;
        required("config", config)?.0.set_constant(name, &required("array", array)?.0);
        Ok(())
    })
}

/// Gives the program a dense input that has no values yet, in place of any tensor of that name in `[tensors]`. Each run
/// needs a buffer for it, until `tilerun_session_set_input` gives it values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_config_declare_input(
    config: Option<&mut TilerunConfig>,
    name: *const c_char,
    dtype: TilerunDType,
    shape: *const usize,
    rank: usize,
) -> TilerunStatus {
    guard(|| {
        // SAFETY: the header's rules.
        let (name, shape) = unsafe { (text("name", name)?, dimensions(shape, rank)?) };
        required("config", config)?.0.declare_input(name, &Outline::dense(array::dtype(dtype)?, shape)?);
        Ok(())
    })
}

/// Sets the most threads that one run computes on. By default that is one for each core.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_config_set_threads(config: Option<&mut TilerunConfig>, threads: usize) -> TilerunStatus {
    guard(|| {
        let TilerunConfig(config, _) = required("config", config)?;
        let mut target = config.target.clone();
        target.threads = threads;
        target.check()?;
        config.target = target;
        Ok(())
    })
}

/// Has the programs and models that are made with this config give int64 and bool outputs in those types. Without it they
/// give them as `TILERUN_DTYPE_INT`, and a value that does not fit that is an error.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_config_keep_types(config: Option<&mut TilerunConfig>) -> TilerunStatus {
    guard(|| {
        required("config", config)?.1 = Integers::Kept;
        Ok(())
    })
}

/// Frees a config.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_config_free(config: Option<Box<TilerunConfig>>) {
    free(config);
}

/// The target of a config that may be left out.
pub(crate) fn target_of(config: Option<&TilerunConfig>) -> Result<Target> {
    Ok(config.map_or_else(|| Target::preset("host"), |config| Ok(config.0.target.clone()))?)
}
