//! Checks what can be checked of a caller's pointers. For the rest, each `unsafe fn` here relies on the header's rules.

use crate::status::{Result, TilerunStatus, guard, invalid};
use std::ffi::{CStr, c_char};
use tilerun_model::limits;

/// Borrows a pointer argument, which arrives as an `Option` of a reference.
pub fn required<T>(name: &str, argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| invalid(format_args!("{name} is NULL")))
}

pub unsafe fn text<'a>(name: &str, start: *const c_char) -> Result<&'a str> {
    required(name, (!start.is_null()).then_some(()))?;
    // SAFETY: it is not null, and the caller promises the closing zero.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|error| invalid(format_args!("{name} is not UTF-8: {error}")))
}

/// An array's address in a form that a slice can be made from.
pub fn checked<T>(name: &str, start: *const T, count: usize) -> Result<*mut [T]> {
    if count == 0 {
        return Ok(std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0));
    }
    required(name, (!start.is_null()).then_some(()))?;
    if !start.is_aligned() {
        return Err(invalid(format_args!("{name} is not aligned to {} bytes", align_of::<T>())));
    }
    if std::alloc::Layout::array::<T>(count).is_err() {
        return Err(invalid(format_args!("{name} cannot have {count} elements")));
    }
    Ok(std::ptr::slice_from_raw_parts_mut(start.cast_mut(), count))
}

pub unsafe fn slice<'a, T>(name: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    // SAFETY: it is aligned and not null, and the caller promises the elements.
    checked(name, start, count).map(|elements| unsafe { &*elements })
}

pub unsafe fn dimensions<'a>(shape: *const usize, rank: usize) -> Result<&'a [usize]> {
    if rank > limits::RANK {
        return Err(invalid(format_args!("rank is at most {}, not {rank}", limits::RANK)));
    }
    // SAFETY: the caller's promise.
    unsafe { slice("shape", shape, rank) }
}

/// Writes a result to where an argument points.
pub unsafe fn put<T>(name: &str, place: *mut T, value: T) -> Result<()> {
    // SAFETY: it is aligned and not null, and the caller promises the room.
    checked(name, place, 1).map(|place| unsafe { place.cast::<T>().write(value) })
}

/// The body of a function that makes something: writes it to `out`, or null on failure.
pub unsafe fn make<T>(out: *mut *mut T, body: impl FnOnce() -> Result<*mut T>) -> TilerunStatus {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        put("out", out, std::ptr::null_mut())?;
        put("out", out, body()?)
    })
}

/// [`make`], for a handle.
pub unsafe fn make_handle<T>(out: *mut *mut T, body: impl FnOnce() -> Result<T>) -> TilerunStatus {
    // SAFETY: the caller's promise.
    unsafe { make(out, || Ok(Box::into_raw(Box::new(body()?)))) }
}

pub fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}
