//! Checks what can be checked of a caller's pointers. For the rest, each `unsafe fn` here relies on the header's rules.

use crate::status::{Result, TilerunStatus, guard, invalid};
use std::ffi::{CStr, c_char};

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

/// The body of a function that makes something: writes it to `out`, or null on failure.
pub unsafe fn make<T>(out: *mut *mut T, body: impl FnOnce() -> Result<*mut T>) -> TilerunStatus {
    guard(|| {
        let out = checked("out", out, 1)?.cast::<*mut T>();
        // SAFETY: it is aligned and not null, and the caller promises the room.
        unsafe { out.write(std::ptr::null_mut()) };
        let made = body()?;
        // SAFETY: as above.
        unsafe { out.write(made) };
        Ok(())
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
