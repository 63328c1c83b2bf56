//! The one error type: a message written for the person who has to fix the cause, and a kind for programs to match.

use std::{
    any::TypeId,
    fmt::{self, Display},
};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, outermost context first: `step 0 (demo.scale): x has 3 rows, not 4`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    /// The operand that a planner refused, by a number of the SDK's.
    subject: Option<u32>,
    message: Box<str>,
}

/// The class of an [`Error`]. Messages may be reworded between releases, so match on this.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape, type, option, value or file's content is wrong, or the cause has no other kind.
    #[default]
    Invalid,
    /// No op, option, tensor, key or the like has this name.
    UnknownName,
    /// The program needs more memory than a tile of the target has.
    DoesNotFit,
    /// This machine has too little memory left.
    OutOfMemory,
    /// The system could not open, read or write a file, or start a thread.
    Io,
    /// The input is well formed, but uses something that tilerun or a plugin does not have.
    Unsupported,
    /// The caller asked for the work to stop.
    Interrupted,
    /// A plugin or tilerun itself has a bug.
    Panic,
    /// A C++ file did not compile. The message has the compiler's own lines.
    Compiler,
}

impl ErrorKind {
    /// Every kind. A kind's place here is its number in the plugin ABI, so new ones go at the end.
    pub const ALL: &[Self] = &[
        Self::Invalid,
        Self::UnknownName,
        Self::DoesNotFit,
        Self::OutOfMemory,
        Self::Io,
        Self::Unsupported,
        Self::Interrupted,
        Self::Panic,
        Self::Compiler,
    ];

    /// A name that never changes, such as `does_not_fit`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::UnknownName => "unknown_name",
            Self::DoesNotFit => "does_not_fit",
            Self::OutOfMemory => "out_of_memory",
            Self::Io => "io",
            Self::Unsupported => "unsupported",
            Self::Interrupted => "interrupted",
            Self::Panic => "panic",
            Self::Compiler => "compiler",
        }
    }
}

impl Error {
    /// An error with this message. Made from another `Error` it keeps that one's kind, and from an I/O error it is
    /// [`ErrorKind::Io`].
    #[allow(unsafe_code, reason = "`Any` cannot downcast a type that may borrow")]
    pub fn new<D: Display>(message: D) -> Self {
        // The released signatures take every `Display`, so the type is found by its id.
        let id = typeid::of::<D>();
        if id == TypeId::of::<Self>() {
            // SAFETY: `D` is `Error`, which has no lifetimes for the ids to have overlooked.
            return unsafe { &*std::ptr::from_ref(&message).cast::<Self>() }.clone();
        }
        let kind = if id == TypeId::of::<std::io::Error>() { ErrorKind::Io } else { ErrorKind::Invalid };
        Self { kind, subject: None, message: message.to_string().into() }
    }

    #[doc(hidden)]
    pub fn subject(&self) -> Option<u32> {
        self.subject
    }

    #[doc(hidden)]
    #[must_use]
    pub fn about(self, subject: u32) -> Self {
        Self { subject: Some(subject), ..self }
    }

    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same message with another kind.
    #[must_use]
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// The same error with `place` and a colon before its message.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {self}").into(), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Says where a failure happened.
pub trait Context<T> {
    /// Puts `place` and a colon before the error's message. The kind is as [`Error::new`] finds it.
    fn context<D: Display>(self, place: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context<D: Display>(self, place: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error::new(cause).at(place()))
    }
}

/// Returns an [`Error`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($($message:tt)+) => { return ::core::result::Result::Err($crate::Error::new(::core::format_args!($($message)+))) };
}

/// Returns an [`Error`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => { if $condition {} else { $crate::bail!($($message)+) } };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_outlasts_any_context() {
        let misfit: Result<()> = Err(Error::new("too large").with_kind(ErrorKind::DoesNotFit));
        let placed = misfit.context(|| "step 3").map_err(Error::new).context(|| "job.toml").unwrap_err();
        assert_eq!(
            (placed.kind(), placed.to_string().as_str()),
            (ErrorKind::DoesNotFit, "job.toml: step 3: too large")
        );
        assert_eq!(std::fs::read("").context(|| "x.npy").unwrap_err().kind(), ErrorKind::Io);
        assert_eq!("x".parse::<u8>().context(|| "tiles").unwrap_err().kind(), ErrorKind::Invalid);
    }

    #[test]
    fn kinds_are_listed_by_their_numbers() {
        assert!(ErrorKind::ALL.iter().enumerate().all(|(number, &kind)| kind as usize == number));
    }
}
