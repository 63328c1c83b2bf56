//! How a call ends.

use std::{
    cell::RefCell,
    ffi::{CString, c_char},
    fmt::Display,
};
use tilerun::Error;

/// How a call ended. Later versions may add kinds of failure.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TilerunStatus {
    /// It succeeded.
    Ok = 0,
    /// An argument breaks the rules of this header: it is NULL or misaligned, overlaps another, and so on.
    InvalidArgument = 1,
    /// The runtime refused: a bad config or file, an unknown name, a size that the program does not have, or an error
    /// or a panic in a plugin. Every handle stays usable.
    Failed = 2,
    /// A bug in tilerun itself. Free the handles that the call was given.
    InternalError = 3,
}

pub(crate) struct Failure(TilerunStatus, Error);

pub(crate) type Result<T> = std::result::Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(TilerunStatus::Failed, error)
    }
}

pub(crate) fn invalid(message: impl Display) -> Failure {
    Failure(TilerunStatus::InvalidArgument, Error::new(message))
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of a function of the API. No panic leaves it.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> TilerunStatus {
    let outcome = tilerun_sdk::__private::catch_panic(|| Ok(body()));
    let Err(Failure(status, error)) = outcome.unwrap_or_else(|panic| Err(Failure(TilerunStatus::InternalError, panic)))
    else {
        return TilerunStatus::Ok;
    };
    // A thread that is exiting has nowhere to keep the message.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_string(&error.to_string())));
    status
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Why this thread's last failed call failed, or "" if none has. It is valid until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(guard(|| panic!("a\0bug")), TilerunStatus::InternalError);
        assert!(LAST_ERROR.take().to_str().unwrap().ends_with("a\\0bug"));
    }
}
