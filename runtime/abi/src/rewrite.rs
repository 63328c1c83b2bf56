//! What an op is given when a model's op graph is improved, before anything is planned.

use crate::{PatternParts, ROption, RSlice, RStr, TextSink};
use abi_stable::StableAbi;
use std::ffi::c_void;

/// One rule to try on one node.
#[repr(C)]
#[derive(StableAbi)]
pub struct RewriteCall {
    /// A place among the op's rules in the manifest.
    pub rule: u32,
    pub node: u32,
    /// The first argument of the two functions. Valid for this call, on this thread.
    pub graph: *mut c_void,
    /// Describes a node, if there is one of that number. The result is valid until the rule returns.
    pub describe: unsafe extern "C" fn(*mut c_void, u32) -> ROption<NodeParts<'static>>,
    /// Takes a request and writes the answer, both as JSON; or else writes why it failed, and returns `false`.
    pub ask: unsafe extern "C" fn(*mut c_void, RStr<'_>, TextSink<'_>) -> bool,
}

/// A node of an op graph.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct NodeParts<'a> {
    /// Empty unless it applies an op.
    pub op: RStr<'a>,
    pub inputs: RSlice<'a, usize>,
    /// The options that are not at their defaults, as a JSON object.
    pub options: RStr<'a>,
    /// The op's defaults, likewise.
    pub defaults: RStr<'a>,
    /// Its type and shape, as JSON.
    pub fact: RStr<'a>,
    /// How many times it is read.
    pub reads: usize,
    pub is_constant: bool,
}

/// A layer whose time is wanted.
#[repr(C)]
#[derive(StableAbi)]
pub struct TimeCall<'a> {
    /// A JSON object.
    pub options: RStr<'a>,
    /// The target, the inputs' facts and so on, as JSON.
    pub layer: RStr<'a>,
    /// That of its weight, if that is sparse.
    pub pattern: ROption<PatternParts<'a>>,
}
