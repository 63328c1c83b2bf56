//! How lists, text, handles and errors cross to C++.

use std::{
    cell::{Cell, RefCell},
    ffi::{CStr, CString, c_char},
};
use tilerun::{DType, Error, ErrorKind, Result, f16};
use tilerun_sdk::__private::catch_panic;

thread_local! {
    static ERROR: Cell<Option<Error>> = const { Cell::new(None) };
    /// The last text that this thread was given.
    static TEXT: RefCell<CString> = RefCell::default();
}

/// Defines functions for C. If a body fails, its function keeps the error and returns zero.
macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $ty:ty),* $(,)?) -> $result:ty $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $ty),*) -> $result {
            $crate::boundary::attempt(|| $body)
        }
    )*};
}
pub(crate) use functions;

pub fn attempt<T: Default>(body: impl FnOnce() -> Result<T>) -> T {
    catch_panic(body).unwrap_or_else(|error| {
        ERROR.set(Some(error));
        T::default()
    })
}

/// What C++ frees later. It is null after a failure.
pub type Handle<T> = Option<Box<T>>;

pub fn handle<T>(value: T) -> Handle<T> {
    Some(Box::new(value))
}

/// Text from C++.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

impl Text {
    pub fn get(self) -> String {
        // SAFETY: only the headers make one, of text that outlives the call.
        unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into_owned()
    }
}

/// A list of sizes, in either direction.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sizes {
    first: *const usize,
    count: usize,
}

impl Sizes {
    pub fn of(sizes: &[usize]) -> Self {
        Self { first: sizes.as_ptr(), count: sizes.len() }
    }

    pub fn get(&self) -> &[usize] {
        // SAFETY: only the headers give one, of a list that outlives the call.
        unsafe { list(self.first, self.count) }
    }
}

/// # Safety
/// Unless `count` is zero, `first` must lead to so many entries that outlive `'a`.
pub unsafe fn list<'a, T>(first: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } }
}

/// # Safety
/// As for [`list`], and nothing else may use the bytes meanwhile.
pub unsafe fn bytes_mut<'a>(first: *mut u8, count: usize) -> &'a mut [u8] {
    // SAFETY: the caller's promise.
    if count == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(first, count) } }
}

/// Keeps some text until this thread's next.
pub fn lend(text: &str) -> *const c_char {
    TEXT.set(CString::new(text.replace('\0', " ")).unwrap_or_default());
    TEXT.with_borrow(|kept| kept.as_ptr())
}

pub fn dtype(code: usize) -> Result<DType> {
    DType::ALL.get(code).copied().ok_or_else(|| Error::new("tensors of 8-bit floats are not supported"))
}

#[unsafe(no_mangle)]
pub extern "C" fn tr_take_error(does_not_fit: &mut bool) -> *const c_char {
    let Some(error) = ERROR.take() else { return std::ptr::null() };
    *does_not_fit = error.kind() == ErrorKind::DoesNotFit;
    lend(&error.to_string())
}

#[unsafe(no_mangle)]
pub extern "C" fn tr_float_to_half(value: f32) -> u16 {
    f16::from_f32(value).to_bits()
}

#[unsafe(no_mangle)]
pub extern "C" fn tr_half_to_float(bits: u16) -> f32 {
    f16::from_bits(bits).to_f32()
}
