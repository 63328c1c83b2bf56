//! What an op's planner is given, and how it builds the graph.

use crate::{Object, RSlice, RStr, Region, TextSink};
use abi_stable::StableAbi;
use std::ffi::c_void;

/// One step to plan.
#[repr(C)]
#[derive(StableAbi)]
pub struct PlanCall<'a> {
    /// From this plugin's `new_context`.
    pub context: &'a Object,
    pub inputs: RSlice<'a, Operand>,
    /// A JSON object.
    pub options: RStr<'a>,
    /// The first argument of every function in `table`. Valid for this call, on this thread.
    pub builder: *mut c_void,
    pub table: GraphTableRef,
}

/// An op's input or output.
#[repr(C)]
#[derive(StableAbi, Debug, Clone, Copy)]
pub struct Operand {
    /// A place in `DType::ALL`.
    pub dtype: u32,
    /// [`NONE`](crate::NONE) for a dense tensor.
    pub pattern: u32,
    /// The variable is [`NONE`](crate::NONE) for a sparse input of the program, whose values only encoders see.
    pub values: Region,
}

/// A pattern in block CSR.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct PatternParts<'a> {
    pub shape: [usize; 2],
    pub block: usize,
    pub offsets: RSlice<'a, u32>,
    pub columns: RSlice<'a, u32>,
}

/// What a [`Connection`] holds.
#[repr(transparent)]
#[derive(StableAbi, Debug, Clone, Copy, PartialEq, Eq)]
pub struct ValueKind(pub u32);

impl ValueKind {
    /// `bits` regions, starting at the first that no earlier connection took.
    pub const REGIONS: Self = Self(0);
    pub const BOOL: Self = Self(1);
    pub const UNSIGNED: Self = Self(2);
    pub const SIGNED: Self = Self(3);
    /// The bits of an `f64`.
    pub const FLOAT: Self = Self(4);
    /// The number of an encoder.
    pub const STATE: Self = Self(5);
}

/// A value for one of a vertex's fields.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct Connection<'a> {
    pub field: RStr<'a>,
    pub kind: ValueKind,
    pub bits: u64,
}

/// A kind of control flow. The steps added until the matching `end_block` are its body.
#[repr(transparent)]
#[derive(StableAbi, Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockKind(pub u32);

impl BlockKind {
    /// A fixed number of times.
    pub const REPEAT: Self = Self(0);
    /// As many times as the scalar says on entry.
    pub const REPEAT_BY: Self = Self(1);
    /// While the scalar is not zero.
    pub const WHILE: Self = Self(2);
    /// If the scalar is not zero.
    pub const IF: Self = Self(3);
    /// Directly after an `IF` block: if that did not run.
    pub const ELSE: Self = Self(4);
}

/// One run of an encoder.
#[repr(C)]
#[derive(StableAbi)]
pub struct EncodeCall<'a> {
    pub pattern: PatternParts<'a>,
    /// False when only cycles are wanted. Then `values` and the floating-point outputs are empty.
    pub numbers: bool,
    /// Empty, too, unless the operand is an input or a constant of the program.
    pub values: RSlice<'a, u8>,
    /// The bytes of each variable that the encoder fills, as it last left them.
    pub outputs: RSlice<'a, *mut u8>,
    pub output_lens: RSlice<'a, usize>,
}

/// Host code that turns a sparse operand into an op's own form, whenever the operand changes.
#[repr(C)]
#[derive(StableAbi)]
pub struct Encoder {
    pub closure: Object,
    /// Makes one session's state.
    pub new_state: extern "C" fn() -> Object,
    /// Takes the closure and a state that nothing else is using.
    pub encode: unsafe extern "C" fn(&Object, &mut Object, &EncodeCall<'_>, TextSink<'_>) -> bool,
}

/// The engine's threads, lent to encoders. Valid for as long as the program that it came from.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct Threads {
    pub handle: *const c_void,
    /// Takes the handle and the tasks. It runs each once, on any threads, and returns when all are done.
    pub run: unsafe extern "C" fn(*const c_void, &Tasks),
}

/// Work that any threads may share.
#[repr(C)]
#[derive(StableAbi)]
pub struct Tasks {
    pub count: usize,
    pub closure: *const c_void,
    /// Takes the closure and the number of a task.
    pub run: unsafe extern "C" fn(*const c_void, usize),
}

// SAFETY: whoever makes one promises that any thread may call its closure.
unsafe impl Sync for Tasks {}

/// Reads from a packed constant the share of its elements that are multiplied.
#[repr(C)]
#[derive(StableAbi)]
pub struct DensityProbe {
    pub closure: Object,
    /// Takes the closure and the encoder's state.
    pub read: unsafe extern "C" fn(&Object, &Object) -> f64,
}

/// A box of a sparse matrix, as a start and an end on each axis.
#[repr(C)]
#[derive(StableAbi, Debug, Clone, Copy)]
pub struct MatrixPart {
    pub rows: [usize; 2],
    pub columns: [usize; 2],
    /// If absent, those that the pattern has in the box.
    pub values: abi_stable::std_types::ROption<usize>,
    /// The most values that its tiles can hold.
    pub room: abi_stable::std_types::ROption<usize>,
}

/// The runtime's graph builder. It checks every argument; the first mistake fails the step once the planner returns.
#[repr(C)]
#[derive(StableAbi)]
#[sabi(kind(Prefix(prefix_ref = GraphTableRef)))]
#[sabi(missing_field(option))]
pub struct GraphTable {
    /// Takes a name, a dtype and a shape.
    pub add_variable: unsafe extern "C" fn(*mut c_void, RStr<'_>, u32, RSlice<'_, usize>) -> u32,
    /// Gives a variable its constant content.
    pub set_constant: unsafe extern "C" fn(*mut c_void, u32, RSlice<'_, u8>),
    pub add_selection: unsafe extern "C" fn(*mut c_void, RSlice<'_, u32>) -> u32,
    /// Puts a region on a tile.
    pub map: unsafe extern "C" fn(*mut c_void, &Region, usize),
    pub is_mapped: unsafe extern "C" fn(*mut c_void, u32) -> bool,
    /// Cuts a region into boxes that each lie on one tile: for each, the tile, then a start and an end for every
    /// dimension. The list is valid until the next call.
    pub pieces: unsafe extern "C" fn(*mut c_void, &Region, &mut usize) -> *const usize,
    pub add_compute_set: unsafe extern "C" fn(*mut c_void, RStr<'_>) -> u32,
    /// Takes a compute set, a tile and the vertex's name.
    pub add_vertex:
        unsafe extern "C" fn(*mut c_void, u32, usize, RStr<'_>, RSlice<'_, Connection<'_>>, RSlice<'_, Region>),
    pub execute: unsafe extern "C" fn(*mut c_void, u32),
    /// Takes a name and pairs of source and destination.
    pub copy: unsafe extern "C" fn(*mut c_void, RStr<'_>, RSlice<'_, [Region; 2]>),
    /// Takes a name, then the source, the row numbers and the destination.
    pub copy_rows: unsafe extern "C" fn(*mut c_void, RStr<'_>, &[Region; 3]),
    /// Takes the count of a `REPEAT`, or the scalar of a block that has one.
    pub begin_block: unsafe extern "C" fn(*mut c_void, BlockKind, u64, Option<&Region>),
    pub end_block: unsafe extern "C" fn(*mut c_void),
    /// The result is valid until the planner returns.
    pub pattern: unsafe extern "C" fn(*mut c_void, u32) -> PatternParts<'static>,
    pub add_pattern: unsafe extern "C" fn(*mut c_void, PatternParts<'_>) -> u32,
    /// Says that this step's plan holds for other patterns than the one it was shown.
    pub allow_new_patterns: unsafe extern "C" fn(*mut c_void, u32),
    /// Takes the operand and the variables that the encoder fills.
    pub add_encoder: unsafe extern "C" fn(*mut c_void, &Operand, RSlice<'_, u32>, Encoder) -> u32,
    pub add_output: unsafe extern "C" fn(*mut c_void, &Operand),
    /// Takes a line about the plan and the step's useful floating-point operations.
    pub describe_plan: unsafe extern "C" fn(*mut c_void, RStr<'_>, f64),
    /// Takes a pattern, and the rows and the columns at which the plan cuts it.
    #[sabi(last_prefix_field)]
    pub describe_partition: unsafe extern "C" fn(*mut c_void, u32, RSlice<'_, usize>, RSlice<'_, usize>),
    /// Since 1.1, as are all that follow. Whether the operand never changes, and the target is the host.
    pub is_constant: unsafe extern "C" fn(*mut c_void, &Operand) -> bool,
    /// As `add_encoder`, but what it makes of a constant is shared by every program that names the same layout. The
    /// operand may be a view of a dense constant: then the encoder gets no pattern, and the whole variable's values.
    pub add_packer: unsafe extern "C" fn(*mut c_void, &Operand, RStr<'_>, RSlice<'_, u32>, Encoder) -> u32,
    /// What this plugin gave `remember` for a pattern and a key, or null. Valid until the planner returns.
    pub recall: unsafe extern "C" fn(*mut c_void, u32, RStr<'_>) -> *const Object,
    /// Keeps an object with a pattern: for this program or, if it is a constant's, for every program.
    pub remember: unsafe extern "C" fn(*mut c_void, u32, RStr<'_>, Object),
    pub threads: unsafe extern "C" fn(*mut c_void) -> Threads,
    /// Adds another op to the plan. Takes its name, its inputs and its options as a JSON object. Gives its outputs and
    /// their count, valid until the next call, or null if it failed.
    pub call_op:
        unsafe extern "C" fn(*mut c_void, RStr<'_>, RSlice<'_, Operand>, RStr<'_>, &mut usize) -> *const Operand,
    /// Takes a pattern, its parts, and what to tell the user if one has too little room.
    pub describe_parts: unsafe extern "C" fn(*mut c_void, u32, RSlice<'_, MatrixPart>, RStr<'_>),
    /// Since 1.2. Says that the planner is about to fail because the input with this number is sparse, or is dense.
    pub blame_input: unsafe extern "C" fn(*mut c_void, usize),
    /// Takes the encoder of a constant that the step multiplies by, and that may leave zeros out.
    pub describe_density: unsafe extern "C" fn(*mut c_void, u32, DensityProbe),
    /// Takes a constant's pattern, and a number that it has in common with all that the same plan would serve.
    pub describe_likeness: unsafe extern "C" fn(*mut c_void, u32, u64),
    /// Takes a new variable, which then starts as zeros and lasts from one run of a session to the next.
    pub keep_variable: unsafe extern "C" fn(*mut c_void, u32),
}
