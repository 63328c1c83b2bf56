//! The caller's own memory, lent for one call.

use crate::{
    arguments::{dimensions, text},
    array::{TilerunDType, dtype},
    port::element_count,
    status::{Result, invalid},
};
use std::{
    ffi::{c_char, c_void},
    ops::Range,
};

/// The caller's memory for a dense input of one run.
#[repr(C)]
pub struct TilerunInput {
    /// The tensor's name in the config.
    pub name: *const c_char,
    /// The elements' type.
    pub dtype: TilerunDType,
    /// Row-major. Memory aligned to 64 bytes is the fastest.
    pub data: *const c_void,
    /// How many elements there are.
    pub count: usize,
}

/// The caller's memory for an output of one run. It may overlap no input and no other output.
#[repr(C)]
pub struct TilerunOutput {
    /// The tensor's name in the config's `[outputs]`.
    pub name: *const c_char,
    /// The elements' type.
    pub dtype: TilerunDType,
    /// Row-major or, if the tensor is sparse, in its pattern's order.
    pub data: *mut c_void,
    /// How many elements there are.
    pub count: usize,
}

/// Like `TilerunInput`, with a shape that is checked.
#[repr(C)]
pub struct TilerunShapedInput {
    /// The tensor's name in the config. A `TilerunSparseMatrix` does not read it.
    pub name: *const c_char,
    /// The elements' type.
    pub dtype: TilerunDType,
    /// Row-major. Memory aligned to 64 bytes is the fastest.
    pub data: *const c_void,
    /// The dimensions.
    pub shape: *const usize,
    /// How many dimensions there are.
    pub rank: usize,
}

/// Like `TilerunOutput`, with a shape that is checked.
#[repr(C)]
pub struct TilerunShapedOutput {
    /// The tensor's name in the config's `[outputs]`. A `TilerunSparseMatrix` does not read it.
    pub name: *const c_char,
    /// The elements' type.
    pub dtype: TilerunDType,
    /// Row-major or, if the tensor is sparse, in its pattern's order.
    pub data: *mut c_void,
    /// The dimensions. The values of a sparse tensor have one: how many there are.
    pub shape: *const usize,
    /// How many dimensions there are.
    pub rank: usize,
}

/// Any of the four kinds of buffer.
#[derive(Clone, Copy)]
pub(crate) struct Lent<'a> {
    name: *const c_char,
    pub dtype: TilerunDType,
    pub data: *const c_void,
    pub count: usize,
    pub shape: Option<&'a [usize]>,
}

pub(crate) trait Buffer {
    unsafe fn lent(&self) -> Result<Lent<'_>>;
}

macro_rules! buffers {
    ($($counted:ty, $shaped:ty;)*) => {$(
        impl Buffer for $counted {
            unsafe fn lent(&self) -> Result<Lent<'_>> {
                Ok(Lent { name: self.name, dtype: self.dtype, data: self.data, count: self.count, shape: None })
            }
        }

        impl Buffer for $shaped {
            unsafe fn lent(&self) -> Result<Lent<'_>> {
                // SAFETY: the caller's promise.
                let shape = unsafe { dimensions(self.shape, self.rank) }?;
                let count = element_count(shape);
                Ok(Lent { name: self.name, dtype: self.dtype, data: self.data, count, shape: Some(shape) })
            }
        }
    )*};
}
buffers! {
    TilerunInput, TilerunShapedInput;
    TilerunOutput, TilerunShapedOutput;
}

impl<'a> Lent<'a> {
    pub unsafe fn name(&self) -> Result<&'a str> {
        // SAFETY: the caller's promise.
        unsafe { text("a buffer's name", self.name) }
    }

    fn addresses(&self) -> Result<Range<usize>> {
        let bytes = self.count.saturating_mul(dtype(self.dtype)?.size());
        Ok(self.data.addr()..self.data.addr().saturating_add(bytes))
    }
}

/// The addresses of a buffer, and its number and count of elements if it is an output.
#[derive(Clone, Default)]
pub(crate) struct Extent {
    addresses: Range<usize>,
    output: Option<(usize, usize)>,
}

/// Checks that no output overlaps another buffer. `room` has a place for each buffer, so that a run allocates nothing.
pub(crate) unsafe fn check_apart(inputs: &[impl Buffer], outputs: &[impl Buffer], room: &mut [Extent]) -> Result<()> {
    let (of_inputs, of_outputs) = room.split_at_mut(inputs.len());
    // SAFETY: the caller's promise.
    unsafe {
        for (extent, input) in of_inputs.iter_mut().zip(inputs) {
            *extent = Extent { addresses: input.lent()?.addresses()?, output: None };
        }
        for (number, (extent, output)) in of_outputs.iter_mut().zip(outputs).enumerate() {
            let output = output.lent()?;
            *extent = Extent { addresses: output.addresses()?, output: Some((number, output.count)) };
        }
    }
    room.sort_unstable_by_key(|extent| extent.addresses.start);
    // Of the buffers so far, the one that ends last. Any output among them that reaches the next is this one.
    let mut furthest = &Extent::default();
    for extent in room.iter().filter(|extent| !extent.addresses.is_empty()) {
        if extent.addresses.start < furthest.addresses.end
            && let Some((number, count)) = extent.output.max(furthest.output)
        {
            return Err(invalid(format_args!("output {number}, of {count} elements, overlaps another buffer")));
        }
        if extent.addresses.end > furthest.addresses.end {
            furthest = extent;
        }
    }
    Ok(())
}
