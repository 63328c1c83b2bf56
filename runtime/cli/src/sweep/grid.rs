//! The keys that a sweep varies, and their combinations.

use crate::job::setting;
use tilerun::Result;
use tilerun_model::ensure;

const MOST_COMBINATIONS: usize = 100_000;

/// One `--vary KEY=A,B,C`.
#[derive(Clone)]
pub struct Varied {
    pub key: String,
    pub values: Vec<String>,
}

impl Varied {
    pub fn parse(text: &str) -> Result<Self> {
        let (key, list) = setting(text)?;
        let values = split(&list)?;
        ensure!(values.iter().all(|value| !value.is_empty()), "one of the values is empty");
        Ok(Self { key, values })
    }
}

/// Splits at the commas outside TOML's brackets and quotes.
fn split(list: &str) -> Result<Vec<String>> {
    let (mut values, mut start, mut depth, mut quote) = (Vec::new(), 0, 0usize, None);
    let mut characters = list.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some('"'), '\\') => _ = characters.next(),
            (Some(open), _) => quote = quote.filter(|_| character != open),
            // An apostrophe within a bare string opens nothing.
            (None, '"' | '\'') if depth > 0 || list[start..at].trim().is_empty() => quote = Some(character),
            (None, '[' | '{') => depth += 1,
            (None, ']' | '}') => depth = depth.saturating_sub(1),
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

/// A value for each key, in every combination. The last key changes fastest.
pub fn combinations(varied: &[Varied]) -> Result<Vec<Vec<&str>>> {
    let count = varied.iter().fold(1usize, |count, varied| count.saturating_mul(varied.values.len()));
    ensure!(count <= MOST_COMBINATIONS, "a sweep has at most {MOST_COMBINATIONS} combinations, not {count}");
    let mut combinations = vec![Vec::new()];
    for (place, Varied { key, values }) in varied.iter().enumerate() {
        ensure!(varied[..place].iter().all(|other| other.key != *key), "`{key}` is varied twice; list its values once");
        combinations = (combinations.iter())
            .flat_map(|start| values.iter().map(move |value| [start.as_slice(), &[value.as_str()]].concat()))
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
            &["\"a,\\\",b\"", "'c,\\'", "bob's.mtx", "é]"],
        ] {
            assert_eq!(Varied::parse(&format!("key={}", values.join(", "))).unwrap().values, values);
        }
        for broken in ["key", "key=", "key=1,,2", "key=[1,2", "key=\"a,b"] {
            assert!(Varied::parse(broken).is_err(), "{broken}");
        }
    }
}
