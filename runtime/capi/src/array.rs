//! Tensors that the library holds.

use crate::{
    arguments::{dimensions, free, make_handle, put, required, slice},
    status::{Result, TilerunStatus, guard, invalid},
};
use std::{ffi::c_void, ptr::null};
use tilerun::{Array, Constant, DType, Error, ErrorKind, Outline, Pattern, Values};
use tilerun_model::limits;
use tilerun_sdk::__private::{dtype_code, dtype_from_code};

/// The type of a tensor's elements: one of the `TILERUN_DTYPE_` values.
pub type TilerunDType = u32;
/// `float`
pub const TILERUN_DTYPE_FLOAT: TilerunDType = 0;
/// IEEE binary16
pub const TILERUN_DTYPE_HALF: TilerunDType = 1;
/// `int32_t`
pub const TILERUN_DTYPE_INT: TilerunDType = 2;
/// `int16_t`
pub const TILERUN_DTYPE_SHORT: TilerunDType = 3;
/// `uint32_t`
pub const TILERUN_DTYPE_UINT: TilerunDType = 4;
/// `uint16_t`
pub const TILERUN_DTYPE_USHORT: TilerunDType = 5;
/// `int8_t`
pub const TILERUN_DTYPE_INT8: TilerunDType = 6;
/// `uint8_t`
pub const TILERUN_DTYPE_UINT8: TilerunDType = 7;
/// `double`
pub const TILERUN_DTYPE_DOUBLE: TilerunDType = 8;
/// `int64_t`
pub const TILERUN_DTYPE_INT64: TilerunDType = 9;
/// One byte that is 0 or 1
pub const TILERUN_DTYPE_BOOL: TilerunDType = 10;

/// A dense tensor or a sparse matrix, with its own copy of the data. It never changes.
pub struct TilerunArray(pub(crate) Constant);

impl TilerunArray {
    /// Any array may come to be a constant, whose packed forms are kept with it.
    pub(crate) fn new(array: Array) -> Self {
        Self(Constant::new(array))
    }

    pub(crate) fn array(&self) -> &Array {
        self.0.array()
    }
}

/// Describes a tensor. Leave the last five members zero for a dense one.
#[repr(C)]
pub struct TilerunTensor {
    /// The elements' type.
    pub dtype: TilerunDType,
    /// The dimensions, in elements.
    pub shape: *const usize,
    /// How many dimensions there are; 2 if it is sparse.
    pub rank: usize,
    /// Row-major. If it is sparse: block after block, each row-major.
    pub values: *const c_void,
    /// How many values there are.
    pub value_count: usize,
    /// 0 if it is dense. Otherwise the side of its square blocks, which is 1 for plain CSR.
    pub block: usize,
    /// Where each row of blocks starts in `columns`, and where the last ends.
    pub offsets: *const u32,
    /// One more than the rows of blocks.
    pub offset_count: usize,
    /// Each block's column, counted in blocks, ascending within a row.
    pub columns: *const u32,
    /// How many blocks there are.
    pub column_count: usize,
}

/// Evaluates `$body` with `$element` as the Rust type that a [`TilerunDType`] stands for.
macro_rules! with_element {
    ($code:expr, $element:ident => $body:expr) => {
        with_element!($code, $element => $body,
            Float f32, Half tilerun::f16, Int i32, Short i16, Uint u32, Ushort u16, Int8 i8, Uint8 u8,
            Double f64, Int64 i64, Bool tilerun::Bool)
    };
    ($code:expr, $element:ident => $body:expr, $($dtype:ident $ty:ty),*) => {
        match $crate::array::dtype($code)? {
            $(tilerun::DType::$dtype => {
                type $element = $ty;
                $body
            })*
            other => return Err($crate::status::invalid(format_args!("the C API has no {other}"))),
        }
    };
}
pub(crate) use with_element;

pub(crate) fn dtype(code: TilerunDType) -> Result<DType> {
    dtype_from_code(code).map_err(|_| invalid(format_args!("{code} is not a TilerunDType")))
}

/// Copies an array, but only once its count is known to be right.
pub(crate) unsafe fn copy<T: Copy>(name: &str, start: *const T, count: usize, needed: usize) -> Result<Vec<T>> {
    if count != needed {
        return Err(invalid(format_args!("{name} must have {needed} elements, not {count}")));
    }
    // SAFETY: the caller's promise.
    let elements = unsafe { slice(name, start, count) }?;
    let mut copy = Vec::new();
    copy.try_reserve_exact(count).map_err(|cause| Error::new(cause).at(name).with_kind(ErrorKind::OutOfMemory))?;
    copy.extend_from_slice(elements);
    Ok(copy)
}

impl TilerunTensor {
    unsafe fn outline(&self) -> Result<Outline> {
        let dtype = dtype(self.dtype)?;
        // SAFETY: the caller's promise.
        let shape = unsafe { dimensions(self.shape, self.rank) }?;
        match (self.block, shape) {
            (0, _) if self.offset_count == 0 && self.column_count == 0 => Ok(Outline::dense(dtype, shape)?),
            (0, _) => Err(invalid("a tensor with offsets or columns is sparse, so its block must be at least 1")),
            (block, &[rows, columns]) => {
                let shape = [rows, columns];
                limits::check_dimensions(&shape).and_then(|()| Pattern::check_block(shape, block))?;
                // SAFETY: the caller's promise.
                let offsets = unsafe { copy("offsets", self.offsets, self.offset_count, rows / block + 1) }?;
                let blocks = offsets[rows / block] as usize;
                // SAFETY: the caller's promise.
                let columns = unsafe { copy("columns", self.columns, self.column_count, blocks) }?;
                Ok(Outline::sparse(dtype, Pattern::new(shape, block, offsets, columns)?))
            }
            _ => Err(invalid(format_args!("a sparse matrix has rank 2, not {}", self.rank))),
        }
    }
}

/// Checks and copies a tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_array_new(
    tensor: Option<&TilerunTensor>,
    out: *mut *mut TilerunArray,
) -> TilerunStatus {
    // SAFETY: the header's rules.
    unsafe {
        make_handle(out, || {
            let tensor = required("tensor", tensor)?;
            let outline = tensor.outline()?;
            let values: Values = with_element!(tensor.dtype, T => {
                copy("values", tensor.values.cast::<T>(), tensor.value_count, outline.value_count())?.into()
            });
            Ok(TilerunArray::new(match outline.pattern() {
                Some(pattern) => Array::sparse(pattern.clone(), values)?,
                None => Array::dense(outline.shape(), values)?,
            }))
        })
    }
}

/// Describes an array. The pointers are valid until it is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tilerun_array_view(array: Option<&TilerunArray>, out: *mut TilerunTensor) -> TilerunStatus {
    guard(|| {
        let array = required("array", array)?.array();
        let shape = array.outline().shape();
        let pattern = array.outline().pattern().map(|pattern| pattern.view());
        let tensor = TilerunTensor {
            dtype: dtype_code(array.outline().dtype()),
            shape: shape.as_ptr(),
            rank: shape.len(),
            values: array.values().bytes().as_ptr().cast(),
            value_count: array.values().len(),
            block: pattern.map_or(0, |pattern| pattern.block()),
            offsets: pattern.map_or(null(), |pattern| pattern.offsets().as_ptr()),
            offset_count: pattern.map_or(0, |pattern| pattern.offsets().len()),
            columns: pattern.map_or(null(), |pattern| pattern.columns().as_ptr()),
            column_count: pattern.map_or(0, |pattern| pattern.block_count()),
        };
        // SAFETY: the header's rules.
        unsafe { put("out", out, tensor) }
    })
}

/// Frees an array.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_array_free(array: Option<Box<TilerunArray>>) {
    free(array);
}
