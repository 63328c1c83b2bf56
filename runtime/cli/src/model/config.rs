//! A model in place of a config. It stands for a config of one model step, so every flag and key applies to it.

use crate::plugins::search_plugins;
use std::path::{Path, PathBuf};
use tilerun::{Config, Engine, Error, Result};
use tilerun_model::{Context, bail, ensure, unknown_name};
use tilerun_onnx::{Dim, Model, Options, Port};
use toml::{Table, Value};

/// Parses `--dim NAME=SIZE`. A name may itself hold an equals sign.
pub fn dimension(text: &str) -> Result<(String, u32)> {
    let (name, size) = text.rsplit_once('=').ok_or_else(|| Error::new("expected NAME=SIZE"))?;
    Ok((name.trim().into(), size.trim().parse().context(|| "the size must be a whole number")?))
}

/// A model's file, and what it takes and gives.
pub struct ModelSource {
    path: PathBuf,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl ModelSource {
    /// Loads the model to check it, with the plugins that `settings` name, and keeps only its ports.
    pub fn open(path: &Path, settings: &[(String, String)]) -> Result<Self> {
        let of_plugins: Vec<_> = settings.iter().filter(|(key, _)| key.starts_with("plugins")).cloned().collect();
        let bare = Config::from_table(Table::new(), config_path(path), &of_plugins)?;
        let engine = Engine::shared(search_plugins(&bare.plugin_search())?);
        let model = Model::open(&engine, path, bare.target, &Options::default())?;
        Ok(Self { path: path.into(), inputs: model.inputs().into(), outputs: model.outputs().into() })
    }

    /// The config that runs the model on made-up inputs, but for those that `settings` give a file or values.
    pub fn config(&self, sizes: &[(String, u32)], settings: &[(String, String)]) -> Result<Config> {
        let table = self.table(sizes, settings).context(|| self.path.display())?;
        Config::from_table(table, config_path(&self.path), settings)
    }

    fn table(&self, sizes: &[(String, u32)], settings: &[(String, String)]) -> Result<Table> {
        let made_up: Vec<_> = self.inputs.iter().filter(|port| !is_given(&port.name, settings)).collect();
        check_sizes(&self.inputs, &made_up, sizes)?;
        let mut tensors = Table::new();
        for (seed, port) in (1..).zip(&self.inputs) {
            let mut tensor = if made_up.contains(&port) { made_up_tensor(port, sizes, seed)? } else { Table::new() };
            // Even a file is converted to the model's type.
            tensor.insert("dtype".into(), port.dtype().name().into());
            tensors.insert(port.name.clone(), tensor.into());
        }

        let Some(file) = self.path.to_str() else { bail!("a model's path must be UTF-8") };
        let names = |ports: &[Port]| Value::from(ports.iter().map(|port| &*port.name).collect::<Vec<_>>());
        let step = table([("model", file.into()), ("inputs", names(&self.inputs)), ("outputs", names(&self.outputs))]);
        Ok(table([("tensors", tensors.into()), ("steps", vec![step].into())]))
    }
}

/// Where the config is taken to be. It has no folder, so paths start at the working folder and not at the model's.
fn config_path(model: &Path) -> &Path {
    model.file_name().map_or(model, Path::new)
}

fn table<const N: usize>(entries: [(&str, Value); N]) -> Table {
    entries.into_iter().map(|(key, value)| (key.into(), value)).collect()
}

fn is_given(input: &str, settings: &[(String, String)]) -> bool {
    let table = format!("tensors.{input}");
    settings.iter().any(|(key, _)| {
        let key = key.replace(['"', '\''], "");
        matches!(key.strip_prefix(&table), Some("" | ".file" | ".values"))
    })
}

/// What `--dim` calls one dimension of an input. One that the model leaves unnamed is `INPUT.AXIS`.
fn open_dimension(port: &Port, axis: usize, dimension: &Dim) -> Option<String> {
    match dimension {
        Dim::Size(_) => None,
        Dim::Named(name) => Some(name.trim().into()),
        _ => Some(format!("{}.{axis}", port.name)),
    }
}

/// The names that `--dim` takes for these inputs, each once.
fn open_dimensions<'a>(inputs: impl IntoIterator<Item = &'a Port>) -> Vec<String> {
    let mut names = Vec::new();
    for port in inputs {
        for (axis, dimension) in port.shape.iter().flatten().enumerate() {
            let new = open_dimension(port, axis, dimension).filter(|name| !names.contains(name));
            names.extend(new);
        }
    }
    names
}

fn check_sizes(inputs: &[Port], made_up: &[&Port], sizes: &[(String, u32)]) -> Result<()> {
    let known = open_dimensions(inputs);
    if let Some((name, _)) = sizes.iter().find(|(name, _)| !known.contains(name)) {
        return Err(unknown_name("dimension", name, &known));
    }
    let mut missing = open_dimensions(made_up.iter().copied());
    missing.retain(|name| sizes.iter().all(|(given, _)| given != name));
    let flags: Vec<_> = missing.iter().map(|name| format!("--dim {}=SIZE", for_shell(name))).collect();
    ensure!(missing.is_empty(), "the model leaves sizes of its inputs open; add {}", flags.join(" "));
    Ok(())
}

/// With the quotes that a shell needs to take it as one word.
fn for_shell(text: &str) -> String {
    let is_plain = text.chars().all(|character| character.is_ascii_alphanumeric() || "_-./:".contains(character));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Random floating-point values, or else ones, which are a valid index and a mask that hides nothing.
fn made_up_tensor(port: &Port, sizes: &[(String, u32)], seed: i64) -> Result<Table> {
    let name = &port.name;
    let Some(dimensions) = &port.shape else {
        let is_bare = name.chars().all(|character| character.is_ascii_alphanumeric() || "_-".contains(character));
        let key = if is_bare { format!("tensors.{name}.file") } else { format!("tensors.{name:?}.file") };
        bail!("the model gives no shape for input `{name}`; add --set {}=FILE", for_shell(&key))
    };
    let size = |(axis, dimension): (usize, &Dim)| match dimension {
        Dim::Size(size) => i64::try_from(*size).unwrap_or(i64::MAX),
        open => {
            let name = open_dimension(port, axis, open);
            sizes.iter().rfind(|(given, _)| Some(given) == name.as_ref()).map_or(0, |&(_, size)| size.into())
        }
    };
    let shape = Value::from(dimensions.iter().enumerate().map(size).collect::<Vec<_>>());
    Ok(if port.dtype().is_float() {
        table([("random", table([("shape", shape), ("seed", seed.into())]).into())])
    } else {
        table([("values", 1.into()), ("shape", shape)])
    })
}
