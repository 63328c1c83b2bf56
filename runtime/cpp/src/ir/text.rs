//! Cuts IR into names, words and parts.

/// Cuts `text` at each `separator` that is outside all brackets and quotes. It leaves out empty pieces.
pub fn split_outside_brackets(text: &str, separator: u8) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    let mut is_quoted = false;
    for (place, byte) in text.bytes().enumerate() {
        match byte {
            b'"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'(' | b'[' | b'{' | b'<' => depth += 1,
            b')' | b']' | b'}' | b'>' => depth -= 1,
            _ if byte == separator && depth == 0 => {
                pieces.push(text[start..place].trim());
                start = place + 1;
            }
            _ => {}
        }
    }
    pieces.push(text[start..].trim());
    pieces.retain(|piece| !piece.is_empty());
    pieces
}

pub fn words(text: &str) -> Vec<&str> {
    split_outside_brackets(text, b' ')
}

/// The name that `text` starts with, its sigil included.
fn leading_name(text: &str) -> &str {
    let is_in_name = |character: char| character.is_ascii_alphanumeric() || "-$._".contains(character);
    let len = match text[1..].strip_prefix('"') {
        Some(quoted) => quoted.find('"').map(|end| end + 2),
        None => text[1..].find(|character| !is_in_name(character)),
    };
    len.map_or(text, |len| &text[..=len])
}

/// Each name that has this sigil, `@` or `%`, and where it starts.
pub fn names(text: &str, sigil: char) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices(sigil).map(|(start, _)| (start, leading_name(&text[start..])))
}

/// `text` with other local names in place of some.
pub fn rename(text: &str, mut new_name: impl FnMut(&str) -> Option<String>) -> String {
    let mut renamed = String::new();
    let mut done = 0;
    for (start, name) in names(text, '%') {
        if let Some(new) = (start >= done).then(|| new_name(name)).flatten() {
            renamed += &text[done..start];
            renamed += &new;
            done = start + name.len();
        }
    }
    renamed + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_and_quotes_keep_their_separators() {
        let text = r#"gep %"a<b, c", <2 x i8> <i8 1, i8 2>, [ %x, %y ]"#;
        assert_eq!(split_outside_brackets(text, b','), [r#"gep %"a<b, c""#, "<2 x i8> <i8 1, i8 2>", "[ %x, %y ]"]);
    }

    #[test]
    fn only_whole_names_are_replaced() {
        let renamed = rename(r#"add %i, %i.next, %"i", %i"#, |name| (name == "%i").then(|| "0".into()));
        assert_eq!(renamed, r#"add 0, %i.next, %"i", 0"#);
    }
}
