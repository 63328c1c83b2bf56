//! Plugin ABI 1.0, as it was released. Never change this file: `tilerun-abi` says what each item means.
#![allow(missing_docs, non_local_definitions, clippy::undocumented_unsafe_blocks, reason = "in abi_stable's derive")]
#![allow(dead_code, reason = "the whole ABI is kept, and one plugin uses a part")]

pub use abi_stable::std_types::{RSlice, RStr};
use abi_stable::{StableAbi, library::AbiHeader, type_layout::TypeLayout};
use std::{ffi::c_void, marker::PhantomData};

pub const NONE: u32 = u32::MAX;

pub const ENTRY_SYMBOL: &str = "tilerun_plugin_entry";
pub const MAGIC: [u8; 8] = *b"tilerun\0";
pub const VERSION: [u32; 2] = [1, 0];

pub type EntryFn = extern "C" fn() -> &'static Entry;

#[repr(C)]
pub struct Entry {
    pub magic: [u8; 8],
    pub version: [u32; 2],
    pub abi_stable: AbiHeader,
    pub layout: Option<&'static TypeLayout>,
    pub table: extern "C" fn() -> PluginTableRef,
}

impl Entry {
    pub const fn new(table: extern "C" fn() -> PluginTableRef) -> Self {
        let layout = Some(<PluginTableRef as StableAbi>::LAYOUT);
        Self { magic: MAGIC, version: VERSION, abi_stable: AbiHeader::VALUE, layout, table }
    }
}

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = PluginTableRef)))]
#[sabi(missing_field(option))]
pub struct PluginTable {
    pub describe: extern "C" fn(TextSink<'_>, TextSink<'_>) -> bool,
    pub new_context: extern "C" fn(RStr<'_>, &mut Object, TextSink<'_>) -> bool,
    pub plan: unsafe extern "C" fn(u32, &PlanCall<'_>, TextSink<'_>) -> bool,
    pub scratch_bytes: unsafe extern "C" fn(u32, &VertexCall<'_>, &mut usize, TextSink<'_>) -> bool,
    pub compute: unsafe extern "C" fn(u32, &VertexCall<'_>, TextSink<'_>) -> bool,
    #[sabi(last_prefix_field)]
    pub estimate: unsafe extern "C" fn(u32, &VertexCall<'_>, &mut VertexCycles, TextSink<'_>) -> bool,
    pub forward_logs: extern "C" fn(Logger),
}

#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct Logger {
    pub enabled: extern "C" fn(u32, RStr<'_>) -> bool,
    pub log: extern "C" fn(u32, RStr<'_>, RStr<'_>),
}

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

#[repr(C)]
#[derive(StableAbi)]
pub struct PlanCall<'a> {
    pub context: &'a Object,
    pub inputs: RSlice<'a, Operand>,
    pub options: RStr<'a>,
    pub builder: *mut c_void,
    pub table: GraphTableRef,
}

#[repr(C)]
#[derive(StableAbi, Debug, Clone, Copy)]
pub struct Operand {
    pub dtype: u32,
    pub pattern: u32,
    pub values: Region,
}

#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct PatternParts<'a> {
    pub shape: [usize; 2],
    pub block: usize,
    pub offsets: RSlice<'a, u32>,
    pub columns: RSlice<'a, u32>,
}

#[repr(transparent)]
#[derive(StableAbi, Debug, Clone, Copy, PartialEq, Eq)]
pub struct ValueKind(pub u32);

impl ValueKind {
    pub const REGIONS: Self = Self(0);
    pub const BOOL: Self = Self(1);
    pub const UNSIGNED: Self = Self(2);
    pub const SIGNED: Self = Self(3);
    pub const FLOAT: Self = Self(4);
    pub const STATE: Self = Self(5);
}

#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct Connection<'a> {
    pub field: RStr<'a>,
    pub kind: ValueKind,
    pub bits: u64,
}

#[repr(transparent)]
#[derive(StableAbi, Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockKind(pub u32);

impl BlockKind {
    pub const REPEAT: Self = Self(0);
    pub const REPEAT_BY: Self = Self(1);
    pub const WHILE: Self = Self(2);
    pub const IF: Self = Self(3);
    pub const ELSE: Self = Self(4);
}

#[repr(C)]
#[derive(StableAbi)]
pub struct EncodeCall<'a> {
    pub pattern: PatternParts<'a>,
    pub numbers: bool,
    pub values: RSlice<'a, u8>,
    pub outputs: RSlice<'a, *mut u8>,
    pub output_lens: RSlice<'a, usize>,
}

#[repr(C)]
#[derive(StableAbi)]
pub struct Encoder {
    pub closure: Object,
    pub new_state: extern "C" fn() -> Object,
    pub encode: unsafe extern "C" fn(&Object, &mut Object, &EncodeCall<'_>, TextSink<'_>) -> bool,
}

#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = GraphTableRef)))]
#[sabi(missing_field(option))]
pub struct GraphTable {
    pub add_variable: unsafe extern "C" fn(*mut c_void, RStr<'_>, u32, RSlice<'_, usize>) -> u32,
    pub set_constant: unsafe extern "C" fn(*mut c_void, u32, RSlice<'_, u8>),
    pub add_selection: unsafe extern "C" fn(*mut c_void, RSlice<'_, u32>) -> u32,
    pub map: unsafe extern "C" fn(*mut c_void, &Region, usize),
    pub is_mapped: unsafe extern "C" fn(*mut c_void, u32) -> bool,
    pub pieces: unsafe extern "C" fn(*mut c_void, &Region, &mut usize) -> *const usize,
    pub add_compute_set: unsafe extern "C" fn(*mut c_void, RStr<'_>) -> u32,
    pub add_vertex:
        unsafe extern "C" fn(*mut c_void, u32, usize, RStr<'_>, RSlice<'_, Connection<'_>>, RSlice<'_, Region>),
    pub execute: unsafe extern "C" fn(*mut c_void, u32),
    pub copy: unsafe extern "C" fn(*mut c_void, RStr<'_>, RSlice<'_, [Region; 2]>),
    pub copy_rows: unsafe extern "C" fn(*mut c_void, RStr<'_>, &[Region; 3]),
    pub begin_block: unsafe extern "C" fn(*mut c_void, BlockKind, u64, Option<&Region>),
    pub end_block: unsafe extern "C" fn(*mut c_void),
    pub pattern: unsafe extern "C" fn(*mut c_void, u32) -> PatternParts<'static>,
    pub add_pattern: unsafe extern "C" fn(*mut c_void, PatternParts<'_>) -> u32,
    pub allow_new_patterns: unsafe extern "C" fn(*mut c_void, u32),
    pub add_encoder: unsafe extern "C" fn(*mut c_void, &Operand, RSlice<'_, u32>, Encoder) -> u32,
    pub add_output: unsafe extern "C" fn(*mut c_void, &Operand),
    pub describe_plan: unsafe extern "C" fn(*mut c_void, RStr<'_>, f64),
    #[sabi(last_prefix_field)]
    pub describe_partition: unsafe extern "C" fn(*mut c_void, u32, RSlice<'_, usize>, RSlice<'_, usize>),
}

pub const RANK: usize = 8;

#[repr(C)]
#[derive(StableAbi, Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Region {
    pub variable: u32,
    pub rank: u32,
    pub selection: u32,
    pub selection_start: u32,
    pub offset: usize,
    pub shape: [usize; RANK],
    pub strides: [usize; RANK],
}

#[repr(C)]
#[derive(StableAbi, Debug, Clone, Copy)]
pub struct Argument {
    pub value: u64,
    pub count: u64,
}

#[repr(transparent)]
#[derive(StableAbi, Debug, Clone, Copy, PartialEq, Eq)]
pub struct Data(pub u32);

impl Data {
    pub const NOTHING: Self = Self(0);
    pub const INTEGERS: Self = Self(1);
    pub const ALL: Self = Self(2);
}

#[repr(C)]
#[derive(StableAbi)]
pub struct Scratch {
    pub bytes: *mut u8,
    pub len: usize,
    pub tag: u64,
}

#[repr(C)]
#[derive(StableAbi)]
pub struct VertexCall<'a> {
    pub context: &'a Object,
    pub arguments: RSlice<'a, Argument>,
    pub regions: RSlice<'a, Region>,
    pub variables: RSlice<'a, *mut u8>,
    pub selections: RSlice<'a, *const u32>,
    pub states: RSlice<'a, Object>,
    pub staging: *mut u8,
    pub scratch: *mut Scratch,
    pub data: Data,
    pub worker: u32,
    pub workers: u32,
}

#[repr(C)]
#[derive(StableAbi, Debug, Clone, Copy, Default)]
pub struct VertexCycles {
    pub total: u64,
    pub idle: u64,
}
