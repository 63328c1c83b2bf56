//! Names that differ only in their numbers, as those of a model's layers do.

/// What such names have in common: their parts, with `None` for each number.
pub fn likeness(name: &str) -> Vec<Option<&str>> {
    parts(name).map(|part| (!is_number(part)).then_some(part)).collect()
}

/// One name for several that are alike, with `*` for each number that differs.
pub fn common_name<'a>(names: impl Iterator<Item = &'a str>) -> Option<String> {
    let merge = |common: Vec<&'a str>, next: Vec<&'a str>| {
        let pairs = common.into_iter().zip(next);
        pairs.map(|(ours, theirs)| if ours == theirs { ours } else { "*" }).collect()
    };
    let common = names.map(|name| parts(name).collect()).reduce(merge)?;
    Some(common.concat())
}

/// A name that `number` tells from others like it.
pub fn numbered(name: &str, number: usize) -> String {
    format!("{name}#{number}")
}

/// A name without what [`numbered`] added, and without anything after that.
pub fn unnumbered(name: &str) -> &str {
    name.rsplit_once('#').filter(|(_, suffix)| is_number(suffix)).map_or(name, |(stem, _)| stem)
}

/// A name cut into its numbers and the text between them.
fn parts(mut name: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = name.find(|c: char| c.is_ascii_digit() != is_number(name)).unwrap_or(name.len());
        let part;
        (part, name) = name.split_at(end);
        (!part.is_empty()).then_some(part)
    })
}

fn is_number(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_that_differ_become_stars() {
        let names = ["/é/layer.9/fc1/MatMul", "/é/layer.10/fc1/MatMul", "/é/layer.9/fc1/MatMul"];
        assert_eq!(common_name(names.into_iter()).unwrap(), "/é/layer.*/fc1/MatMul");
        assert_eq!(common_name(["7", "12"].into_iter()).unwrap(), "*");
    }

    #[test]
    fn a_name_loses_only_its_own_number() {
        assert_eq!(unnumbered(&numbered("a#1", 34)), "a#1");
        assert_eq!(unnumbered("C#"), "C#");
    }
}
