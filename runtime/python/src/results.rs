//! The memory of products' results.
//!
//! NumPy aligns an array to 16 bytes, which makes many vector stores straddle two cache lines. And a large one comes
//! fresh from the system, which can take longer to clear its pages than a sparse product takes to fill them. So a large
//! result is an aligned view of a storage, which is used again once nothing else refers to it.

use crate::buffer::{Buffer, CACHE_LINE, Order, byte_count};
use pyo3::prelude::*;
use std::{
    collections::VecDeque,
    ops::RangeInclusive,
    sync::{Mutex, MutexGuard, PoisonError},
};
use tilerun::DType;

/// A smaller result does not repay a second array, and a larger one is too much memory to hold on to.
const STORED_BYTES: RangeInclusive<usize> = 64 << 10..=256 << 20;
/// In a loop of `y = a @ x`, the last result is still alive while the next is made.
const KEPT_STORAGES: usize = 2;

/// A new array, whose elements the caller must write before Python sees it.
pub fn empty<'py>(py: Python<'py>, dtype: DType, shape: &[usize], order: Order) -> PyResult<Buffer<'py>> {
    let bytes = byte_count(dtype, shape);
    if !STORED_BYTES.contains(&bytes) {
        return Buffer::empty(py, dtype, shape, order);
    }
    let room = bytes + CACHE_LINE;
    let storage = unused_storage(py, room).map_or_else(|| new_storage(py, room), Ok)?;
    Buffer::within(storage, dtype, shape, order)
}

/// The oldest comes first. Only a thread that has the GIL locks them, so a `fork` never finds them locked.
fn kept_storages(_: Python<'_>) -> MutexGuard<'static, VecDeque<Py<PyAny>>> {
    static STORAGES: Mutex<VecDeque<Py<PyAny>>> = Mutex::new(VecDeque::new());
    STORAGES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unused_storage(py: Python<'_>, room: usize) -> Option<Buffer<'_>> {
    // SAFETY: the pointer is to a live object.
    let is_unused = |storage: &&Py<PyAny>| unsafe { pyo3::ffi::Py_REFCNT(storage.as_ptr()) } == 1;
    let storages = kept_storages(py);
    let mut unused = storages.iter().filter(is_unused).filter_map(|storage| Buffer::of(storage.bind(py)));
    unused.find(|storage| storage.byte_count() == room && storage.is_writable())
}

fn new_storage(py: Python<'_>, room: usize) -> PyResult<Buffer<'_>> {
    let storage = Buffer::empty(py, DType::Uint8, &[room], Order::RowMajor)?;
    let mut storages = kept_storages(py);
    let oldest = if storages.len() == KEPT_STORAGES { storages.pop_front() } else { None };
    storages.push_back(storage.as_any().clone().unbind());
    // Freeing an array can run Python code.
    drop(storages);
    drop(oldest);
    Ok(storage)
}
