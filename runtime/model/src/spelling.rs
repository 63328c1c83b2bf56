//! The error for a name that nothing has.

use crate::{Error, ErrorKind};

/// With no near name to suggest, up to this many are listed.
const MOST_LISTED: usize = 8;

/// The error for a misspelt name: it quotes `name`, and suggests the nearest of `known` if any is near.
pub fn unknown_name<S: AsRef<str>>(what: &str, name: &str, known: impl IntoIterator<Item = S>) -> Error {
    let known: Vec<_> = known.into_iter().collect();
    let advice = advice(name, known.iter().map(AsRef::as_ref).collect());
    Error::new(format_args!("unknown {what} `{name}`{advice}")).with_kind(ErrorKind::UnknownName)
}

fn advice(name: &str, mut known: Vec<&str>) -> String {
    let typed = name.to_lowercase();
    let near = known.iter().filter_map(|candidate| Some((remoteness(&typed, &candidate.to_lowercase())?, candidate)));
    if let Some((_, nearest)) = near.min_by_key(|(remoteness, _)| *remoteness) {
        return format!("; did you mean `{nearest}`?");
    }
    known.sort_unstable();
    known.dedup();
    match known[..] {
        [] => "; there are none to choose from".into(),
        [only] => format!("; expected `{only}`"),
        _ if known.len() <= MOST_LISTED => format!("; expected one of `{}`", known.join("`, `")),
        _ => String::new(),
    }
}

/// Orders the candidates that `typed` may have been meant as. The right name in the wrong plugin, or without its
/// template arguments, comes before a slip of the fingers.
fn remoteness(typed: &str, candidate: &str) -> Option<(bool, usize)> {
    /// One slip is allowed for this many letters, and at least one.
    const LETTERS_PER_SLIP: usize = 4;

    let slips = strsim::damerau_levenshtein(typed, candidate);
    let typed_name = own_name(typed);
    let candidate_name = own_name(candidate);
    let is_same_name = typed_name == candidate_name || typed == candidate_name || typed_name == candidate;
    // A plugin's name that both share says nothing about how alike they are.
    let shares_plugin = split_plugin(typed).0 == split_plugin(candidate).0;
    let compared =
        if shares_plugin { [split_plugin(typed).1, split_plugin(candidate).1] } else { [typed_name, candidate_name] };
    let letters = compared.iter().map(|name| name.chars().count()).max().unwrap_or(0);
    let is_slip = slips < letters && slips <= (letters / LETTERS_PER_SLIP).max(1);
    (is_same_name || is_slip).then_some((!is_same_name, slips))
}

/// `popops` and `cast<float>` of `popops::cast<float>`.
fn split_plugin(name: &str) -> (&str, &str) {
    name.split_once("::").or(name.split_once('.')).unwrap_or(("", name))
}

/// `cast` of `popops::cast<float>`.
fn own_name(name: &str) -> &str {
    let (_, rest) = split_plugin(name);
    rest.split_once('<').map_or(rest, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPS: [&str; 9] = [
        "popops.max",
        "popops.cast",
        "popops.relu",
        "popops.tanh",
        "popops.log",
        "popnn.log_softmax",
        "poplin.matmul",
        "popsparse.static_matmul",
        "popops::Zero<half>",
    ];

    #[test]
    fn a_near_name_is_suggested() {
        for (typed, meant) in [
            ("popops.rellu", "popops.relu"),
            ("popops.tahn", "popops.tanh"),
            ("POPOPS.MAX", "popops.max"),
            ("popop.relu", "popops.relu"),
            ("relu", "popops.relu"),
            ("popops.log_softmax", "popnn.log_softmax"),
            ("popsparse.staticmatmull", "popsparse.static_matmul"),
            ("popops::Zero", "popops::Zero<half>"),
        ] {
            assert_eq!(advice(typed, OPS.into()), format!("; did you mean `{meant}`?"));
        }
    }

    #[test]
    fn a_far_name_is_not() {
        for typed in ["popops.softmax", "popops.concat", "popops.histogram", "popops.sin", "softmax", ""] {
            assert_eq!(unknown_name("op", typed, OPS).to_string(), format!("unknown op `{typed}`"));
        }
    }

    #[test]
    fn a_few_far_names_are_listed() {
        assert_eq!(advice("z", vec!["y", "x", "y"]), "; expected one of `x`, `y`");
        assert_eq!(advice("float16", vec!["float", "half"]), "; expected one of `float`, `half`");
        assert_eq!(advice("z", vec!["y"]), "; expected `y`");
    }
}
