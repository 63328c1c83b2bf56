//! The memory of NumPy's arrays.

use crate::error::OrRaise;
use numpy::{
    PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods,
    npyffi::{self, NPY_ARRAY_F_CONTIGUOUS, NPY_ARRAY_WRITEABLE, NPY_TYPES, NpyTypes, PY_ARRAY_API, npy_intp},
};
use pyo3::{exceptions::PyMemoryError, prelude::*};
use std::{
    ffi::{c_int, c_long},
    ops::Range,
    ptr,
};
use tilerun::{DType, Error, ErrorKind};

pub const CACHE_LINE: usize = 64;

/// The C type that NumPy calls int64. It keeps `long long` apart from an equally wide `long`.
const INT64: NPY_TYPES = if size_of::<c_long>() == 8 { NPY_TYPES::NPY_LONG } else { NPY_TYPES::NPY_LONGLONG };

const TYPES: [(DType, NPY_TYPES); 12] = [
    (DType::Float, NPY_TYPES::NPY_FLOAT),
    (DType::Half, NPY_TYPES::NPY_HALF),
    (DType::Int, NPY_TYPES::NPY_INT),
    (DType::Short, NPY_TYPES::NPY_SHORT),
    (DType::Uint, NPY_TYPES::NPY_UINT),
    (DType::Ushort, NPY_TYPES::NPY_USHORT),
    (DType::Int8, NPY_TYPES::NPY_BYTE),
    (DType::Uint8, NPY_TYPES::NPY_UBYTE),
    (DType::Double, NPY_TYPES::NPY_DOUBLE),
    (DType::Bool, NPY_TYPES::NPY_BOOL),
    (DType::Int64, INT64),
    (DType::Int64, NPY_TYPES::NPY_LONGLONG),
];

/// Which index of an array changes fastest in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    RowMajor,
    ColumnMajor,
}

/// A NumPy array that the runtime can use in place: of one of its types, aligned, and without gaps.
pub struct Buffer<'py> {
    array: Bound<'py, PyUntypedArray>,
    pub dtype: DType,
}

impl<'py> Buffer<'py> {
    /// `None` unless `value` is such an array. A subclass may give its elements another meaning, so it is not.
    pub fn of(value: &Bound<'py, PyAny>) -> Option<Self> {
        let array = value.cast_exact::<PyUntypedArray>().ok()?;
        let element = array.dtype();
        let &(dtype, _) = TYPES.iter().find(|&&(_, number)| number as c_int == element.num())?;
        // Single bytes have no order.
        (element.is_native_byteorder() != Some(false) && array.is_aligned() && array.is_contiguous())
            .then(|| Self { array: array.clone(), dtype })
    }

    /// A new array, whose elements the caller must write before Python sees it.
    pub fn empty(py: Python<'py>, dtype: DType, shape: &[usize], order: Order) -> PyResult<Self> {
        // SAFETY: NumPy allocates the elements.
        unsafe { Self::new(py, dtype, shape, order, ptr::null_mut()) }
    }

    /// Like [`empty`](Self::empty), but in the memory of a writable `storage`, from its first cache line on.
    pub fn within(storage: Self, dtype: DType, shape: &[usize], order: Order) -> PyResult<Self> {
        let py = storage.array.py();
        let start = storage.addresses().start;
        let skipped = start.addr().next_multiple_of(CACHE_LINE) - start.addr();
        assert!(storage.is_writable() && skipped + byte_count(dtype, shape) <= storage.byte_count());
        // SAFETY: the elements lie in the storage, which lives as long as an array whose base it is. NumPy takes over
        // the reference to the base, even if it fails.
        unsafe {
            let view = Self::new(py, dtype, shape, order, start.add(skipped))?;
            match PY_ARRAY_API.PyArray_SetBaseObject(py, view.array.as_array_ptr(), storage.array.into_ptr()) {
                0 => Ok(view),
                _ => Err(PyErr::fetch(py)),
            }
        }
    }

    /// # Safety
    /// `elements` must be null, or else aligned and writable memory of this size that outlives the array.
    unsafe fn new(py: Python<'py>, dtype: DType, shape: &[usize], order: Order, elements: *mut u8) -> PyResult<Self> {
        let order_flag = if order == Order::ColumnMajor { NPY_ARRAY_F_CONTIGUOUS } else { 0 };
        // When NumPy allocates, any flag at all means column-major.
        let flags = if elements.is_null() { order_flag } else { order_flag | NPY_ARRAY_WRITEABLE };
        let found = TYPES.iter().find(|&&(known, _)| known == dtype);
        let &(_, number) = found.ok_or_else(|| Error::new(format_args!("NumPy has no {dtype}"))).or_raise()?;
        // SAFETY: NumPy only reads the `shape.len()` sizes, which are as wide as its own. It refuses any that are too
        // large, and takes over the reference to the description.
        let made = unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                PY_ARRAY_API.PyArray_DescrFromType(py, number as c_int),
                shape.len() as c_int,
                shape.as_ptr().cast::<npy_intp>().cast_mut(),
                ptr::null_mut(),
                elements.cast(),
                flags,
                ptr::null_mut(),
            );
            Bound::from_owned_ptr_or_err(py, array).map(|array| array.cast_into_unchecked())
        };
        match made {
            Ok(array) => Ok(Self { array, dtype }),
            Err(error) => {
                let kind =
                    if error.is_instance_of::<PyMemoryError>(py) { ErrorKind::OutOfMemory } else { ErrorKind::Invalid };
                Err(Error::new(error.value(py)).at("the result").with_kind(kind)).or_raise()
            }
        }
    }

    /// A new row-major array of these bytes.
    pub fn copy_of(py: Python<'py>, dtype: DType, shape: &[usize], bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
        let mut buffer = Self::empty(py, dtype, shape, Order::RowMajor)?;
        // SAFETY: nobody else has the array yet.
        unsafe { buffer.bytes_mut() }.copy_from_slice(bytes);
        Ok(buffer.into_any())
    }

    pub fn shape(&self) -> &[usize] {
        self.array.shape()
    }

    /// A vector, or a matrix of one row or column, is in both orders.
    pub fn is_in(&self, order: Order) -> bool {
        match order {
            Order::RowMajor => self.array.is_c_contiguous(),
            Order::ColumnMajor => self.array.is_fortran_contiguous(),
        }
    }

    pub fn is_writable(&self) -> bool {
        // SAFETY: the pointer is to a live array.
        unsafe { (*self.array.as_array_ptr()).fields.flags & NPY_ARRAY_WRITEABLE != 0 }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let ours = self.addresses();
        let theirs = other.addresses();
        ours.start < theirs.end && theirs.start < ours.end
    }

    fn addresses(&self) -> Range<*mut u8> {
        // SAFETY: the pointer is to a live array.
        let start = unsafe { (*self.array.as_array_ptr()).fields.data }.cast::<u8>();
        start..start.wrapping_add(self.byte_count())
    }

    pub fn byte_count(&self) -> usize {
        self.array.len() * self.dtype.size()
    }

    /// The elements, in the array's own order.
    pub fn bytes(&self) -> &[u8] {
        if self.byte_count() == 0 {
            return &[];
        }
        // SAFETY: the array has no gaps, and our reference keeps NumPy from freeing or resizing it. As with NumPy's
        // own functions, a caller who writes to it from another thread meanwhile gets meaningless numbers.
        unsafe { std::slice::from_raw_parts(self.addresses().start, self.byte_count()) }
    }

    /// # Safety
    /// The array must be writable, and overlap no other that is borrowed.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        if self.byte_count() == 0 {
            return &mut [];
        }
        // SAFETY: as in `bytes`, and the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.addresses().start, self.byte_count()) }
    }

    pub fn as_any(&self) -> &Bound<'py, PyAny> {
        self.array.as_any()
    }

    pub fn into_any(self) -> Bound<'py, PyAny> {
        self.array.into_any()
    }
}

/// The size of an array, or the greatest `usize` if it has none.
pub fn byte_count(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size))
}
