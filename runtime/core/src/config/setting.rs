//! Overrides of a config's keys, as `--set KEY=VALUE` gives them.

use crate::{
    Error, Result,
    keys::{Key, dotted},
};
use tilerun_model::bail;
use toml::{Table, Value};

/// Sets a dotted key, adding it if it is absent, and returns its path. The value is TOML, or else a bare string.
pub(super) fn apply(root: &mut Value, key: &str, value: &str) -> Result<Vec<Key>> {
    let mut path = Vec::new();
    let mut place = root;
    for name in split(key)? {
        place = match place {
            Value::Table(table) => {
                path.push(name.as_str().into());
                table.entry(name).or_insert_with(|| Table::new().into())
            }
            Value::Array(array) => match name.parse::<usize>() {
                Ok(index) if index < array.len() => {
                    path.push(Key::Index(index));
                    &mut array[index]
                }
                _ => bail!("`{}` has {} entries, numbered from 0, so none is `{name}`", dotted(&path), array.len()),
            },
            other => bail!("`{}` is a {}, which has no key `{name}`", dotted(&path), other.type_str()),
        };
    }
    let parsed = value.trim().parse::<Value>().ok().filter(|parsed| !parsed.is_datetime());
    *place = parsed.unwrap_or_else(|| value.trim().into());
    Ok(path)
}

/// The parts of a dotted key, by TOML's rules, so that a part with a dot in it can be quoted.
fn split(key: &str) -> Result<Vec<String>> {
    let Ok(mut table) = format!("{key} = 0").parse::<Table>() else {
        let parts: Vec<String> = key.split('.').map(|part| part.trim().into()).collect();
        return if parts.contains(&String::new()) { Err(Error::new("the key has an empty part")) } else { Ok(parts) };
    };
    let mut parts = Vec::new();
    while let Some((name, value)) = table.into_iter().next() {
        parts.push(name);
        table = if let Value::Table(inner) = value { inner } else { Table::new() };
    }
    Ok(parts)
}
