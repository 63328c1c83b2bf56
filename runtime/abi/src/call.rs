//! What a vertex is given.

use crate::{Object, RSlice};
use abi_stable::StableAbi;

/// The most dimensions of a [`Region`].
pub const RANK: usize = 8;

/// A strided view of a variable. Entries of `shape` and `strides` past `rank` are zero.
///
/// Element `[i, j, ..]` is at `offset + row(i) * strides[0] + j * strides[1] + ..`, counted in elements. `row(i)` is
/// `i`, or entry `selection_start + i` of the selection if there is one.
#[repr(C)]
#[derive(StableAbi, Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Region {
    /// In a [`VertexCall`], [`NONE`](crate::NONE) means the staging area.
    pub variable: u32,
    pub rank: u32,
    pub selection: u32,
    pub selection_start: u32,
    pub offset: usize,
    pub shape: [usize; RANK],
    pub strides: [usize; RANK],
}

/// One field's value.
#[repr(C)]
#[derive(StableAbi, Debug, Clone, Copy)]
pub struct Argument {
    /// A tensor field's first region, a scalar's bits, or the number of an encoder whose state the field takes.
    pub value: u64,
    /// How many regions a tensor field has.
    pub count: u64,
}

/// Which fields of a [`VertexCall`] have memory behind them.
#[repr(transparent)]
#[derive(StableAbi, Debug, Clone, Copy, PartialEq, Eq)]
pub struct Data(pub u32);

impl Data {
    pub const NOTHING: Self = Self(0);
    /// Those of the types that steer a program: see `DType::steers`.
    pub const INTEGERS: Self = Self(1);
    pub const ALL: Self = Self(2);
}

/// One thread's working memory, aligned to 64 bytes.
#[repr(C)]
#[derive(StableAbi)]
pub struct Scratch {
    pub bytes: *mut u8,
    pub len: usize,
    /// Left by the last vertex; the runtime zeroes it unless that was of the same type, in the same superstep.
    pub tag: u64,
}

/// One vertex, ready to run.
///
/// The runtime guarantees that the arguments fit the fields in the manifest, that every region lies inside its
/// variable, and that nothing else touches a region that the vertex writes, its own other regions included.
#[repr(C)]
#[derive(StableAbi)]
pub struct VertexCall<'a> {
    /// From this plugin's `new_context`.
    pub context: &'a Object,
    pub arguments: RSlice<'a, Argument>,
    pub regions: RSlice<'a, Region>,
    /// The first element of each variable.
    pub variables: RSlice<'a, *mut u8>,
    pub selections: RSlice<'a, *const u32>,
    /// Each encoder's state. A vertex is only pointed at those of its own plugin.
    pub states: RSlice<'a, Object>,
    /// Where the runtime has gathered the regions that a field needs in one piece.
    pub staging: *mut u8,
    /// Null, except for `compute`.
    pub scratch: *mut Scratch,
    pub data: Data,
    pub worker: u32,
    pub workers: u32,
}

/// An estimator's answer, in tile cycles.
#[repr(C)]
#[derive(StableAbi, Debug, Clone, Copy, Default)]
pub struct VertexCycles {
    pub total: u64,
    /// Summed over the workers: how long each waited for the busiest.
    pub idle: u64,
}
