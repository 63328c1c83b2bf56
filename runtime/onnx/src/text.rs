//! A file's own words, made safe to print.

use std::fmt::Display;
use tilerun_model::{Error, Result};

/// Names the file in an error that is leaving the crate. Other crates may have quoted the file's words as they are.
pub(crate) fn in_file<T>(outcome: Result<T>, file: impl Display) -> Result<T> {
    outcome.map_err(|error| Error::new(printable(&format!("{file}: {error}"))).with_kind(error.kind()))
}

/// `text` in backquotes, with control characters escaped and any great length cut.
pub(crate) fn quoted(text: &str) -> String {
    const LONGEST: usize = 200;

    let shown = printable(&text.chars().take(LONGEST).collect::<String>());
    let ellipsis = if text.chars().nth(LONGEST).is_some() { "…" } else { "" };
    format!("`{shown}{ellipsis}`")
}

/// `text` with its control characters escaped.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}
