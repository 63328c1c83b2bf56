//! Fills in a vertex's fields from a call.
//!
//! A row is used where it lies if it can be. One that is scattered, or not aligned as its field declares, is copied.

use crate::{
    running::Extent,
    vertex::{Field, Shape, VertexClass},
};
use bumpalo::Bump;
use std::alloc::Layout;
use tilerun_abi::{NONE, Region, VertexCall};
use tilerun_model::{DType, Error, Result, ensure, f16};

/// A vertex that reads ahead may go this far past a row, as in `runtime.hpp`.
const READ_AHEAD_BYTES: usize = 16;
/// Memory that can be read ends on a multiple of this.
const PAGE_BYTES: usize = 4096;

/// The `Span` of `VectorTypes.hpp`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Span {
    first: *mut u8,
    extent: Extent,
    length: u32,
}

/// Elements of a tensor, and where they are in a copy.
struct CopiedLine {
    home: *mut u8,
    stride_bytes: usize,
    copy: *mut u8,
    count: usize,
    element_bytes: usize,
}

/// Some axes of a region, from one element on.
#[derive(Clone, Copy)]
struct Part<'a> {
    first: *mut u8,
    shape: &'a [usize],
    strides: &'a [usize],
    /// The rows of its first axis, if they are selected.
    rows: Option<&'a [u32]>,
    element_bytes: usize,
}

impl<'a> Part<'a> {
    /// # Safety
    /// The guarantees of `VertexCall`.
    unsafe fn of(call: &VertexCall<'a>, region: &'a Region, dtype: DType) -> Self {
        let rank = region.rank as usize;
        let rows = (region.selection != NONE).then(|| {
            let first = call.selections[region.selection as usize].wrapping_add(region.selection_start as usize);
            // SAFETY: the runtime checked that the selection has an entry for each row.
            unsafe { std::slice::from_raw_parts(first, region.shape[0]) }
        });
        Self {
            first: call.variables[region.variable as usize].wrapping_add(region.offset * dtype.size()),
            shape: &region.shape[..rank],
            strides: &region.strides[..rank],
            rows,
            element_bytes: dtype.size(),
        }
    }

    fn len(self) -> usize {
        self.shape.iter().product()
    }

    fn is_contiguous(self) -> bool {
        let mut expected = 1;
        let mut axes = self.shape.iter().zip(self.strides).rev();
        let follows = |(&size, &stride): (&usize, &usize)| {
            let wanted = expected;
            expected *= size;
            size == 1 || stride == wanted
        };
        self.rows.is_none() && axes.all(follows)
    }

    /// Visits, in order, the parts that have at most `rank` axes.
    fn for_each_of_rank(self, rank: usize, visit: &mut impl FnMut(Self)) {
        if self.shape.len() <= rank {
            return visit(self);
        }
        for index in 0..self.shape[0] {
            let row = self.rows.map_or(index, |rows| rows[index] as usize);
            let first = self.first.wrapping_add(row * self.strides[0] * self.element_bytes);
            let inner = Self { first, shape: &self.shape[1..], strides: &self.strides[1..], rows: None, ..self };
            inner.for_each_of_rank(rank, visit);
        }
    }
}

impl CopiedLine {
    /// # Safety
    /// Both ends must be valid, and the one that is written must be this thread's alone.
    unsafe fn transfer(&self, homeward: bool) {
        let is_whole = self.stride_bytes == self.element_bytes;
        let (pieces, bytes) =
            if is_whole { (1, self.count * self.element_bytes) } else { (self.count, self.element_bytes) };
        for piece in 0..pieces {
            let home = self.home.wrapping_add(piece * self.stride_bytes);
            let copy = self.copy.wrapping_add(piece * bytes);
            let (from, to) = if homeward { (copy, home) } else { (home, copy) };
            // SAFETY: the caller's promise.
            unsafe { to.copy_from_nonoverlapping(from, bytes) };
        }
    }
}

/// One vertex's connections, for as long as it runs.
pub struct Connections<'a> {
    memory: &'a Bump,
    reads_ahead: bool,
    /// What has to be copied back.
    written: Vec<CopiedLine>,
}

impl<'a> Connections<'a> {
    pub fn new(memory: &'a Bump, reads_ahead: bool) -> Self {
        Self { memory, reads_ahead, written: Vec::new() }
    }

    pub fn allocate(&self, bytes: usize, alignment: usize) -> Result<*mut u8> {
        let layout = Layout::from_size_align(bytes, alignment.next_power_of_two()).map_err(Error::new)?;
        let out_of_memory =
            |_| Error::new("there is no memory to copy a field to").with_kind(tilerun_model::ErrorKind::OutOfMemory);
        Ok(self.memory.try_alloc_layout(layout).map_err(out_of_memory)?.as_ptr())
    }

    /// Sets the fields that are connected and, if the vertex `is_new`, those that have values.
    ///
    /// # Safety
    /// The guarantees of `VertexCall`; and `vertex` must have the class's bytes.
    pub unsafe fn fill(&mut self, class: &VertexClass, call: &VertexCall, vertex: *mut u8, is_new: bool) -> Result<()> {
        for (number, (field, argument)) in class.fields.iter().zip(call.arguments).enumerate() {
            let place = vertex.wrapping_add(field.offset);
            // SAFETY: the caller's promise; the compiler gave the field's offset and its size.
            unsafe {
                if field.shape != Shape::Number {
                    let regions = &call.regions.as_slice()[argument.value as usize..][..argument.count as usize];
                    let parts = regions.iter().map(|region| Part::of(call, region, field.dtype));
                    place.cast::<Span>().write_unaligned(self.span_of_field(field, number, parts)?);
                } else if is_new {
                    place.copy_from_nonoverlapping(
                        number_bits(field, argument.value).to_le_bytes().as_ptr(),
                        field.element_bytes,
                    );
                }
            }
        }
        Ok(())
    }

    unsafe fn span_of_field<'p>(
        &mut self,
        field: &Field,
        number: usize,
        mut parts: impl Iterator<Item = Part<'p>> + Clone,
    ) -> Result<Span> {
        let rank = match field.shape {
            Shape::Rows => 1,
            Shape::Scalars => 0,
            // SAFETY: the caller's promise.
            _ => return unsafe { self.span_of_row(field, number, parts.next().expect("the field has one tensor")) },
        };
        let rows_of = |part: Part| part.shape[..part.shape.len().saturating_sub(rank)].iter().product::<usize>();
        let count: usize = parts.clone().map(rows_of).sum();
        let bytes = count * size_of::<Span>();
        let rows = self.allocate(bytes, align_of::<Span>())?;
        let mut next = rows.cast::<Span>();
        let mut outcome = Ok(());
        // SAFETY: the caller's promise; there is room for each row.
        let mut add_row = |row: Part| unsafe {
            match self.span_of_row(field, number, row) {
                Ok(span) => next.write(span),
                Err(error) => outcome = Err(error),
            }
            next = next.add(1);
        };
        parts.for_each(|part| part.for_each_of_rank(rank, &mut add_row));
        outcome.and_then(|()| Span::new(rows, Extent::of_rows(bytes, number), count))
    }

    unsafe fn span_of_row(&mut self, field: &Field, number: usize, row: Part) -> Result<Span> {
        let bytes = row.len() * row.element_bytes;
        let slack = if self.reads_ahead { READ_AHEAD_BYTES } else { 0 };
        let room_in_page = row.first.addr().wrapping_add(bytes).wrapping_neg() % PAGE_BYTES;
        let suits = row.is_contiguous() && row.first.addr().is_multiple_of(field.alignment) && room_in_page >= slack;
        let first = if suits && bytes > 0 { row.first } else { self.allocate(bytes + slack, field.alignment)? };
        if first != row.first {
            let mut copy = first;
            row.for_each_of_rank(usize::from(row.rows.is_none() || row.shape.len() > 1), &mut |line| {
                let stride_bytes = line.strides.first().unwrap_or(&1) * line.element_bytes;
                let run = CopiedLine {
                    home: line.first,
                    stride_bytes,
                    copy,
                    count: line.len(),
                    element_bytes: line.element_bytes,
                };
                copy = copy.wrapping_add(run.count * run.element_bytes);
                // SAFETY: the caller's promise, and the copy has room for all the lines.
                unsafe { run.transfer(false) };
                self.written.extend(field.writes.then_some(run));
            });
        }
        Span::new(first, Extent::of_elements(bytes, number, !field.writes), bytes / field.element_bytes)
    }

    /// # Safety
    /// The call that they were filled from must still be going on.
    pub unsafe fn copy_back(self) {
        // SAFETY: the caller's promise; nothing else touches what a vertex writes.
        self.written.iter().for_each(|run| unsafe { run.transfer(true) });
    }
}

impl Span {
    fn new(first: *mut u8, extent: Extent, length: usize) -> Result<Self> {
        ensure!(u32::try_from(length).is_ok(), "a field cannot have {length} entries");
        Ok(Self { first, extent, length: length as u32 })
    }
}

/// The runtime gives every real number as the bits of a float.
fn number_bits(field: &Field, given: u64) -> u64 {
    let real = f32::from_bits(given as u32);
    match field.dtype {
        DType::Half => f16::from_f32(real).to_bits().into(),
        DType::Double => f64::from(real).to_bits(),
        _ => given,
    }
}
