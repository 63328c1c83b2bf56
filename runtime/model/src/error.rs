//! The one error type: a message written for the person who has to fix the cause.

use std::fmt::{self, Display};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, outermost context first: `step 0 (demo.scale): x has 3 rows, not 4`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(Box<str>);

impl Error {
    /// An error with this message.
    pub fn new(message: impl Display) -> Self {
        Self(message.to_string().into())
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Says where a failure happened.
pub trait Context<T> {
    /// Puts `place` and a colon before the error's message.
    fn context<D: Display>(self, place: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context<D: Display>(self, place: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| Error::new(format_args!("{}: {cause}", place())))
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

/// The error for a misspelt name: it quotes `name` and suggests the nearest of `known`.
pub fn unknown_name<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> Error {
    let wanted = name.to_lowercase();
    let distance = |candidate: &S| strsim::damerau_levenshtein(&wanted, &candidate.as_ref().to_lowercase());
    match known.into_iter().min_by_key(distance) {
        Some(nearest) => Error::new(format_args!("unknown {what} `{name}`; did you mean `{}`?", nearest.as_ref())),
        None => Error::new(format_args!("unknown {what} `{name}`; there are none to choose from")),
    }
}
