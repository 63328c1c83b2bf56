//! The keys that a sweep varies, and their combinations.

use crate::job::setting;
use std::collections::HashSet;
use tilerun::Result;
use tilerun_model::ensure;

const MOST_COMBINATIONS: usize = 100_000;

/// One `--vary KEY=A,B,C`, or one with several keys that vary together.
#[derive(Clone)]
pub struct Varied {
    pub keys: Vec<String>,
    /// Each choice has a value for each key.
    pub choices: Vec<Vec<String>>,
}

impl Varied {
    pub fn parse(text: &str) -> Result<Self> {
        let (keys, list) = setting(text)?;
        let keys = split_keys(&keys);
        // With one key a parenthesis is ordinary text, as in a file's name.
        let is_tied = keys.len() > 1;
        let choice = |text: String| {
            let values = match text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
                Some(inner) if is_tied => split(inner, true)?,
                _ => vec![text.clone(); keys.len()],
            };
            ensure!(
                values.len() == keys.len(),
                "there are {} keys, but {text} has {} values",
                keys.len(),
                values.len()
            );
            ensure!(values.iter().all(|value| !value.is_empty()), "one of the values is empty");
            Ok(values)
        };
        let choices = split(&list, is_tied)?.into_iter().map(choice).collect::<Result<_>>()?;
        Ok(Self { keys, choices })
    }
}

/// Splits at the commas outside quotes. A quote can open only at the start of a part of a dotted key.
fn split_keys(keys: &str) -> Vec<String> {
    let mut quote = None;
    let mut previous = ',';
    let separates = |character: char| {
        match quote {
            Some(open) if character == open => quote = None,
            None if matches!((previous, character), (',' | '.' | ' ', '"' | '\'')) => quote = Some(character),
            _ => {}
        }
        previous = character;
        quote.is_none() && character == ','
    };
    keys.split(separates).map(|key| key.trim().into()).collect()
}

/// Splits at the commas outside TOML's brackets and quotes, and outside parentheses if they `group`.
fn split(list: &str, group: bool) -> Result<Vec<String>> {
    let mut values = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
    let mut quote = None;
    let mut characters = list.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some('"'), '\\') => _ = characters.next(),
            (Some(open), _) => quote = quote.filter(|_| character != open),
            // An apostrophe within a bare string opens nothing.
            (None, '"' | '\'') if depth > 0 || list[start..at].trim().is_empty() => quote = Some(character),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth = depth.saturating_sub(1),
            (None, '(') if group => depth += 1,
            (None, ')') if group => depth = depth.saturating_sub(1),
            (None, ',') if depth == 0 => {
                values.push(list[start..at].trim().into());
                start = at + 1;
            }
            _ => {}
        }
    }
    ensure!(depth == 0 && quote.is_none(), "a bracket or a quote is not closed");
    values.push(list[start..].trim().into());
    Ok(values)
}

/// A value for each key, in every combination. The last `--vary` changes fastest.
pub fn combinations(varied: &[Varied]) -> Result<Vec<Vec<&str>>> {
    let count = varied.iter().fold(1usize, |count, varied| count.saturating_mul(varied.choices.len()));
    ensure!(count <= MOST_COMBINATIONS, "a sweep has at most {MOST_COMBINATIONS} combinations, not {count}");
    let mut combinations = vec![Vec::new()];
    let mut seen = HashSet::new();
    for Varied { keys, choices } in varied {
        for key in keys {
            ensure!(seen.insert(key), "`{key}` is varied twice; list its values once");
        }
        combinations = (combinations.iter())
            .flat_map(|start| choices.iter().map(move |choice| (start, choice)))
            .map(|(start, choice)| start.iter().copied().chain(choice.iter().map(String::as_str)).collect())
            .collect();
    }
    Ok(combinations)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_within_a_value_do_not_split_it() {
        for values in [
            &["1", "2.5", "half"][..],
            &["[1,2]", "[[3],[4, 5]]"],
            &["{ shape = [1,2], name = \"a},\" }", "{}"],
            &["\"a,\\\",b\"", "'c,\\'", "bob's.mtx", "é]", "(a", "b)"],
        ] {
            assert_eq!(Varied::parse(&format!("key={}", values.join(", "))).unwrap().choices.concat(), values);
        }
        for broken in ["key", "key=", "key=1,,2", "key=[1,2", "key=\"a,b", "a,b=(1,2,3)", "a,b=(1,2", "a,b=(1,)"] {
            assert!(Varied::parse(broken).is_err(), "{broken}");
        }
    }

    #[test]
    fn tied_keys_share_a_value_or_have_one_each() {
        let varied = ["a, t.\"b,c\".d=[1,2], (3, [4,5])", "e=6,7"].map(|text| Varied::parse(text).unwrap());
        assert_eq!(varied[0].keys, ["a", "t.\"b,c\".d"]);
        let expected = [["[1,2]", "[1,2]", "6"], ["[1,2]", "[1,2]", "7"], ["3", "[4,5]", "6"], ["3", "[4,5]", "7"]];
        assert_eq!(combinations(&varied).unwrap(), expected);
    }
}
