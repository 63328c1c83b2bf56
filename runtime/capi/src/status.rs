//! How a call ends.

use std::{
    cell::{Cell, RefCell},
    ffi::{CString, c_char},
    fmt::Display,
};
use tilerun::{Error, ErrorKind};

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

/// The class of a failure. Messages may be reworded, so match on this. Later versions may add kinds.
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum TilerunErrorKind {
    /// No call has failed on this thread.
    #[default]
    None = 0,
    /// An argument, shape, type, option, value or file's content is wrong, or the cause has no other kind.
    Invalid = 1,
    /// No op, option, tensor, key or the like has this name.
    UnknownName = 2,
    /// The program needs more memory than a tile of the target has.
    DoesNotFit = 3,
    /// This machine has too little memory left.
    OutOfMemory = 4,
    /// The system could not open or read a file, or start a thread.
    Io = 5,
    /// The input is well formed, but uses something that tilerun or a plugin does not have.
    Unsupported = 6,
    /// The work was asked to stop.
    Interrupted = 7,
    /// A plugin or tilerun itself has a bug.
    Panic = 8,
    /// A C++ file did not compile. The message has the compiler's own lines.
    Compiler = 9,
}

impl From<ErrorKind> for TilerunErrorKind {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::UnknownName => Self::UnknownName,
            ErrorKind::DoesNotFit => Self::DoesNotFit,
            ErrorKind::OutOfMemory => Self::OutOfMemory,
            ErrorKind::Io => Self::Io,
            ErrorKind::Unsupported => Self::Unsupported,
            ErrorKind::Interrupted => Self::Interrupted,
            ErrorKind::Panic => Self::Panic,
            ErrorKind::Compiler => Self::Compiler,
            _ => Self::Invalid,
        }
    }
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

/// The call keeps the header's rules, but does not suit the program, matrix or model.
pub(crate) fn refused(message: impl Display) -> Failure {
    Error::new(message).into()
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    static LAST_ERROR_KIND: Cell<TilerunErrorKind> = Cell::default();
}

/// Runs the body of a function of the API. No panic leaves it.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> TilerunStatus {
    let outcome = tilerun_sdk::__private::catch_panic(|| Ok(body()));
    let Err(Failure(status, error)) = outcome.unwrap_or_else(|panic| Err(Failure(TilerunStatus::InternalError, panic)))
    else {
        return TilerunStatus::Ok;
    };
    LAST_ERROR_KIND.set(error.kind().into());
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

/// The kind of the failure that `tilerun_last_error` describes.
#[unsafe(no_mangle)]
pub extern "C" fn tilerun_last_error_kind() -> TilerunErrorKind {
    LAST_ERROR_KIND.get()
}

/// The library's version, such as "0.3.0".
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
        assert_eq!(tilerun_last_error_kind(), TilerunErrorKind::Panic);
    }

    #[test]
    fn every_kind_of_error_has_its_own_in_c() {
        for &kind in ErrorKind::ALL {
            assert_eq!(format!("{:?}", TilerunErrorKind::from(kind)), format!("{kind:?}"));
        }
    }
}
