//! Runs one vertex, and puts what went wrong into words. The structures are those of `runtime.hpp`.

use crate::{
    fields::{Connections, Span},
    library::Library,
    vertex::{Shape, VertexClass},
};
use bumpalo::Bump;
use std::{
    cell::Cell,
    ffi::{CStr, c_char},
    sync::PoisonError,
};
use tilerun_abi::VertexCall;
use tilerun_model::{Error, ErrorKind, Result, VertexKind};

/// What `MultiVertex::numWorkers` tells a codelet.
pub const WORKERS: usize = 6;

pub type Compute = unsafe extern "C" fn(*mut u8, u32) -> bool;
pub type Launch = unsafe extern "C" fn(Compute, *mut u8, *mut Call);

/// The bytes that a pointer may reach, and above them what they are.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Extent(u64);

const FIELD_SHIFT: u32 = 48;
const FIELD_MASK: u64 = (1 << 14) - 1;
const IS_OF_ROWS: u64 = 1 << 62;
const IS_READ_ONLY: u64 = 1 << 63;
/// The extent that covers all memory, from the null pointer.
pub const ANYWHERE: u64 = (1 << FIELD_SHIFT) - 1;
/// Added to the bytes of a local or a global array, it gives their extent.
pub const OWN_ARRAY: u64 = FIELD_MASK << FIELD_SHIFT;
/// Likewise for the vertex's own object.
pub const THE_VERTEX: u64 = (FIELD_MASK - 1) << FIELD_SHIFT;

impl Extent {
    pub fn of_elements(bytes: usize, field: usize, is_read_only: bool) -> Self {
        Self(bytes as u64 | (field as u64) << FIELD_SHIFT | if is_read_only { IS_READ_ONLY } else { 0 })
    }

    pub fn of_rows(bytes: usize, field: usize) -> Self {
        Self(Self::of_elements(bytes, field, true).0 | IS_OF_ROWS)
    }
}

#[repr(u32)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    ReadVector,
    /// A pointer is given to a function.
    HandOn,
}

#[repr(u32)]
#[derive(Clone, Copy)]
#[expect(dead_code, reason = "the vertex's code sets them")]
enum Outcome {
    Done,
    ReturnedFalse,
    OutOfRange,
    Assertion,
    Trap,
    Division,
    TooDeep,
    Stopped,
}

#[repr(C)]
pub struct Call {
    should_stop: extern "C" fn() -> bool,
    show_output: extern "C" fn(),
    worker: u32,
    outcome: Outcome,
    instructions: u64,
    offset: i64,
    extent: Extent,
    access: Access,
    line: u32,
    file: *const c_char,
    condition: *const c_char,
}

thread_local! {
    /// For the vertex and the copies of its fields.
    static MEMORY: Cell<Bump> = Cell::default();
}

/// Returns the instructions of each worker, if they are counted. `kept` is the vertex as its last call left it, which is
/// empty before the first.
///
/// # Safety
/// The guarantees of `VertexCall`, for a vertex of the library's class.
pub unsafe fn run(
    library: &Library,
    call: &VertexCall,
    kept: Option<&mut Vec<u8>>,
    should_stop: extern "C" fn() -> bool,
) -> Result<[u64; WORKERS]> {
    let mut memory = MEMORY.take();
    memory.reset();
    let _turn = library.traits.has_globals.then(|| library.turn.lock().unwrap_or_else(PoisonError::into_inner));
    // SAFETY: the caller's promise.
    let outcome = unsafe { run_in(&memory, library, call, kept, should_stop) };
    MEMORY.set(memory);
    outcome
}

extern "C" fn flush_all_streams() {
    // SAFETY: a null stream stands for all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

extern "C" fn do_nothing() {}

unsafe fn run_in(
    memory: &Bump,
    library: &Library,
    call: &VertexCall,
    kept: Option<&mut Vec<u8>>,
    should_stop: extern "C" fn() -> bool,
) -> Result<[u64; WORKERS]> {
    let class = &library.class;
    let mut connections = Connections::new(memory, library.traits.reads_ahead);
    let vertex = connections.allocate(class.bytes, class.alignment)?;
    let earlier = kept.as_deref().filter(|bytes| bytes.len() == class.bytes);
    let workers = if class.kind == VertexKind::Multi { WORKERS } else { 1 };
    let mut instructions = [0; WORKERS];
    let show_output = if library.traits.prints { flush_all_streams } else { do_nothing };
    // SAFETY: the caller's promise; `vertex` has the class's bytes, and the passes have guarded the library's code.
    unsafe {
        match earlier {
            Some(bytes) => vertex.copy_from_nonoverlapping(bytes.as_ptr(), class.bytes),
            None => vertex.write_bytes(0, class.bytes),
        }
        connections.fill(class, call, vertex, earlier.is_none())?;
        for (worker, counted) in (0..).zip(&mut instructions[..workers]) {
            let mut own = Call::new(should_stop, show_output, worker);
            (library.launch)(library.compute, vertex, &raw mut own);
            show_output();
            own.result(class)?;
            *counted = own.instructions;
        }
        connections.copy_back();
        if let Some(bytes) = kept {
            bytes.resize(class.bytes, 0);
            bytes.as_mut_ptr().copy_from_nonoverlapping(vertex, class.bytes);
        }
    }
    Ok(instructions)
}

impl Call {
    fn new(should_stop: extern "C" fn() -> bool, show_output: extern "C" fn(), worker: u32) -> Self {
        Self {
            should_stop,
            show_output,
            worker,
            outcome: Outcome::Done,
            instructions: 0,
            offset: 0,
            extent: Extent(0),
            access: Access::Read,
            line: 0,
            file: c"".as_ptr(),
            condition: c"".as_ptr(),
        }
    }

    fn result(&self, class: &VertexClass) -> Result<()> {
        let cause = match self.outcome {
            Outcome::Done => return Ok(()),
            Outcome::Stopped => return Err(Error::new("interrupted").with_kind(ErrorKind::Interrupted)),
            Outcome::ReturnedFalse => "its `compute` returned false".into(),
            Outcome::Trap => "it aborted, or reached code that cannot be reached".into(),
            Outcome::Division => "it divided an integer by zero, or the least one by -1".into(),
            Outcome::TooDeep => "its calls nest more deeply than a tile has memory for".into(),
            Outcome::OutOfRange => self.stray_access(class),
            Outcome::Assertion => {
                // SAFETY: `assert` gives two string literals of a library that is never unloaded.
                let [file, condition] = [self.file, self.condition].map(|text| unsafe { CStr::from_ptr(text) });
                format!("{}:{}: assertion `{}` failed", file.to_string_lossy(), self.line, condition.to_string_lossy())
            }
        };
        Err(Error::new(if class.kind == VertexKind::Multi {
            format!("worker {}: {cause}", self.worker)
        } else {
            cause
        }))
    }

    fn stray_access(&self, class: &VertexClass) -> String {
        let Extent(bits) = self.extent;
        let bytes = (bits & ANYWHERE) as i64;
        let verb = match self.access {
            Access::Read | Access::ReadVector => "reads",
            Access::Write => "writes",
            Access::HandOn => "hands on a pointer to",
        };
        let Some(field) = class.fields.get((bits >> FIELD_SHIFT & FIELD_MASK) as usize) else {
            let object = if bits & !ANYWHERE == THE_VERTEX { "its own object" } else { "an array that is no field" };
            return format!("it {verb} byte {} of {object}, which has {bytes}", self.offset);
        };
        let name = &field.name;
        if self.access == Access::Write && bits & IS_READ_ONLY != 0 {
            return format!("it writes to `{name}`, which it may only read");
        }
        let (what, size, place) = match field.shape {
            Shape::Rows if bits & IS_OF_ROWS != 0 => ("row", size_of::<Span>(), "field"),
            _ if bits & IS_OF_ROWS != 0 => ("entry", size_of::<Span>(), "field"),
            Shape::Rows => ("element", field.element_bytes, "a row of field"),
            _ => ("element", field.element_bytes, "field"),
        };
        let count = bytes / size as i64;
        // An access of several elements may start within the range.
        let index = self.offset.div_euclid(size as i64);
        let index = if (0..count).contains(&index) { count } else { index };
        format!("index out of range: it {verb} {what} {index} of {place} `{name}`, which has {count}")
    }
}
