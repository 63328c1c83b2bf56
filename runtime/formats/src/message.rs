//! Pieces of messages. Text from a file passes through here, so it cannot steer a terminal or flood it.

/// `text` with control and other invisible characters written as escapes.
pub(crate) fn printable(text: &str) -> String {
    let escape = |c: char| if matches!(c, '\\' | '\'' | '"') { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(escape).collect()
}

/// The printable start of `text`.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 120;
    match text.char_indices().nth(LONGEST) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}

/// A shape as people write it: `3x4`.
pub(crate) fn dimensions(shape: &[usize]) -> String {
    if shape.is_empty() { "scalar".into() } else { shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x") }
}
