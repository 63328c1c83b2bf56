//! How large globals are, and what parameters point to.

use super::{instruction::Type, text};

/// The first global that a constant names.
pub fn global_in(constant: &str) -> Option<&str> {
    text::names(constant, '@').next().map(|(_, name)| name)
}

/// `None` unless the line defines a variable or a constant, since a declaration may understate its size.
pub fn type_of_global(line: &str) -> Option<Type<'_>> {
    let words = text::words(line.strip_prefix('@')?);
    let kind = words.iter().position(|word| matches!(*word, "global" | "constant"))?;
    let is_declared = words[..kind].iter().any(|word| word.starts_with("extern"));
    words.get(kind + 1).filter(|_| !is_declared).map(|&ty| Type(ty))
}

/// The size of the object that a reference among a function's parameters names, with the padding at its end.
pub fn parameter_bytes(function: &str, name: &str) -> Option<u64> {
    let (before, _) = function.lines().next()?.split_once(name)?;
    let number_after = |label: &str| -> Option<u64> {
        let (_, rest) = before.rsplit_once(label)?;
        rest.split([')', ' ']).next()?.parse().ok()
    };
    Some(number_after("dereferenceable(")?.next_multiple_of(number_after(" align ")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_defined_has_a_size() {
        let table = r#"@"a global" = private unnamed_addr constant [2 x i8] c" \00", align 1"#;
        assert_eq!(type_of_global(table).map(|ty| ty.0), Some("[2 x i8]"));
        assert!(type_of_global("@table = external global [0 x i32]").is_none());
        let function = "define i1 @f(ptr noalias nonnull align 8 dereferenceable(20) %self, i32 %id) {";
        assert_eq!(parameter_bytes(function, "%self"), Some(24));
    }
}
