//! What a plugin exports.

use crate::{PlanCall, RStr, RewriteCall, TimeCall, VertexCall, VertexCycles};
use abi_stable::{StableAbi, library::AbiHeader, type_layout::TypeLayout};
use std::{ffi::c_void, marker::PhantomData};

/// The exported function, an [`EntryFn`].
pub const ENTRY_SYMBOL: &str = "tilerun_plugin_entry";
/// The first bytes of every [`Entry`].
pub const MAGIC: [u8; 8] = *b"tilerun\0";
/// This ABI's major and minor version. A runtime loads plugins of its own major version and no later minor one.
pub const VERSION: [u32; 2] = [1, 2];

pub type EntryFn = extern "C" fn() -> &'static Entry;

/// The root of a plugin. `magic` and `version` stay first in every major version.
#[repr(C)]
pub struct Entry {
    pub magic: [u8; 8],
    pub version: [u32; 2],
    /// Says how to read `layout`.
    pub abi_stable: AbiHeader,
    /// The plugin's idea of [`PluginTableRef`] and all that it reaches.
    pub layout: Option<&'static TypeLayout>,
    pub table: extern "C" fn() -> PluginTableRef,
}

impl Entry {
    /// The entry of a plugin built against this version.
    pub const fn new(table: extern "C" fn() -> PluginTableRef) -> Self {
        let layout = Some(<PluginTableRef as StableAbi>::LAYOUT);
        Self { magic: MAGIC, version: VERSION, abi_stable: AbiHeader::VALUE, layout, table }
    }
}

/// A plugin's functions. Any thread may call any of them, several at once.
///
/// One that returns `false` has written the cause to its last argument. Vertices and ops are numbered as in the
/// manifest.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = PluginTableRef)))]
#[sabi(missing_field(option))]
pub struct PluginTable {
    /// Writes the manifest, as JSON, to the first argument.
    pub describe: extern "C" fn(TextSink<'_>, TextSink<'_>) -> bool,
    /// Makes what the plugin keeps for one program, from the target as JSON.
    pub new_context: extern "C" fn(RStr<'_>, &mut Object, TextSink<'_>) -> bool,
    pub plan: unsafe extern "C" fn(u32, &PlanCall<'_>, TextSink<'_>) -> bool,
    pub scratch_bytes: unsafe extern "C" fn(u32, &VertexCall<'_>, &mut usize, TextSink<'_>) -> bool,
    pub compute: unsafe extern "C" fn(u32, &VertexCall<'_>, TextSink<'_>) -> bool,
    #[sabi(last_prefix_field)]
    pub estimate: unsafe extern "C" fn(u32, &VertexCall<'_>, &mut VertexCycles, TextSink<'_>) -> bool,
    /// Sends the library's log lines to the runtime. Not called on a plugin that is linked in.
    pub forward_logs: extern "C" fn(Logger),
    /// Since 1.1. The kind of the last failure that the plugin reported on this thread: a place in `ErrorKind::ALL`.
    pub last_error_kind: extern "C" fn() -> u32,
    /// Since 1.2, as are all that follow. Takes an op, its options and a list of facts, and writes the list of its
    /// results' facts, or null if it has no shape rule. All three are JSON.
    pub shape_rule: extern "C" fn(u32, RStr<'_>, RStr<'_>, TextSink<'_>, TextSink<'_>) -> bool,
    /// Tries one of an op's rules. If it matches, it sets the node that is to take the place of the call's.
    pub rewrite: unsafe extern "C" fn(u32, &RewriteCall, &mut u32, TextSink<'_>) -> bool,
    /// Sets the seconds that an op would take on the host, unless it cannot say.
    pub host_seconds: extern "C" fn(u32, &TimeCall<'_>, &mut f64, TextSink<'_>) -> bool,
}

/// The runtime's log. Levels are those of the `log` crate: 1 for errors to 5 for traces.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct Logger {
    /// Takes a level and a module path.
    pub enabled: extern "C" fn(u32, RStr<'_>) -> bool,
    /// Takes a level, a module path and the line.
    pub log: extern "C" fn(u32, RStr<'_>, RStr<'_>),
}

/// Appends to a string on the other side of the boundary.
#[repr(C)]
#[derive(StableAbi)]
pub struct TextSink<'a> {
    string: *mut c_void,
    append: unsafe extern "C" fn(*mut c_void, RStr<'_>),
    borrow: PhantomData<&'a mut ()>,
}

impl<'a> TextSink<'a> {
    #[inline]
    pub fn new(string: &'a mut String) -> Self {
        unsafe extern "C" fn append(string: *mut c_void, text: RStr<'_>) {
            // SAFETY: `string` is the `&mut String` that the sink borrows.
            unsafe { &mut *string.cast::<String>() }.push_str(text.as_str());
        }
        Self { string: std::ptr::from_mut(string).cast(), append, borrow: PhantomData }
    }

    pub fn write(&mut self, text: &str) {
        // SAFETY: the function and the pointer were paired by `new`, and the borrow is still live.
        unsafe { (self.append)(self.string, text.into()) }
    }
}

/// A value that only the side that made it can read, and that it frees.
#[repr(C)]
#[derive(StableAbi)]
pub struct Object {
    pointer: *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
}

// SAFETY: `new` takes only values that are `Send` and `Sync`.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    pub fn new<T: Send + Sync + 'static>(value: T) -> Self {
        unsafe extern "C" fn free<T>(pointer: *mut c_void) {
            // SAFETY: `pointer` came from `Box::<T>::into_raw`, and an object is dropped once.
            let value = unsafe { Box::from_raw(pointer.cast::<T>()) };
            // A destructor that panics has nobody to tell, and must not unwind into the other side.
            let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(value)));
        }
        Self { pointer: Box::into_raw(Box::new(value)).cast(), free: free::<T> }
    }

    /// The address of the value.
    #[inline]
    pub fn as_ptr(&self) -> *mut c_void {
        self.pointer
    }
}

impl Default for Object {
    fn default() -> Self {
        Self::new(())
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the function and the pointer were paired by `new`; libraries are never unloaded.
        unsafe { (self.free)(self.pointer) }
    }
}
