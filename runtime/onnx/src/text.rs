//! A file's own words, made safe to print.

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
