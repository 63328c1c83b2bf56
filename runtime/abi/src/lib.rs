//! The binary boundary between the tilerun runtime and a plugin. Plugins use `tilerun-sdk`, never this crate.
//!
//! A library exports one function, [`ENTRY_SYMBOL`], which returns its [`Entry`]. The runtime checks the entry and
//! then calls the plugin only through its [`PluginTable`]; a planner calls back only through the [`GraphTable`],
//! and a rule through its [`RewriteCall`].
//!
//! # Rules of change
//! - The two tables grow at the end, with a new minor version. Every other type here is frozen.
//! - Enumerations are integer newtypes, so an unknown value is an error and not undefined behaviour.
//! - Descriptions (the manifest, the target, an op's options) are JSON. Keys may be added; readers skip unknown ones.
//! - No memory changes hands, except as an [`Object`], which its maker frees. No panic crosses.
#![allow(missing_docs, reason = "abi_stable's derive generates undocumented items")]
#![allow(non_local_definitions, clippy::undocumented_unsafe_blocks, reason = "in abi_stable's derive")]

mod call;
mod graph;
mod plugin;
mod rewrite;

pub use abi_stable::std_types::{ROption, RSlice, RStr};
pub use call::*;
pub use graph::*;
pub use plugin::*;
pub use rewrite::*;

/// Stands for "no variable", "no selection" and so on.
pub const NONE: u32 = u32::MAX;
