//! A checkpoint in several .safetensors files, with a JSON index that says which of them holds each tensor.

use crate::{
    beside::resolve_beside,
    checkpoint::Checkpoint,
    format::{self, Format},
    message::{excerpt, printable},
    raw::{Bundle, RawTensor},
    text,
};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};
use tilerun_model::{Context, Error, Result, bail, ensure};

#[derive(serde::Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

pub(crate) struct Shards {
    /// For each tensor, its shard's name within the index's folder.
    shard_names: BTreeMap<String, String>,
    index: PathBuf,
    /// The shard that was read last, and its path. No other is opened, so the rest need not be there.
    current: Option<(PathBuf, Checkpoint)>,
}

impl Shards {
    pub fn new(index: File, path: &Path) -> Result<Self> {
        let index: Index = serde_json::from_reader(BufReader::new(text::decoded(index)))
            .map_err(|error| printable(&error.to_string()))
            .context(|| "expected the index of a sharded checkpoint, whose `weight_map` gives each tensor's file")?;
        Ok(Self { shard_names: index.weight_map, index: path.into(), current: None })
    }

    /// The index at `path`, if that is a readable one.
    pub fn at(path: &Path) -> Option<Self> {
        let is_index = path.is_file() && Format::of(path) == Ok(Format::ShardIndex);
        Self::new(is_index.then(|| File::open(path))?.ok()?, path).ok()
    }

    /// The file that holds a tensor.
    pub fn path_of(&self, tensor: &str) -> Option<PathBuf> {
        self.shard_names.get(tensor).map(|name| self.path_of_shard(name))
    }

    fn path_of_shard(&self, name: &str) -> PathBuf {
        self.index.parent().unwrap_or(&self.index).join(name)
    }

    fn open_shard(&mut self, name: &str) -> Result<&mut Checkpoint> {
        ensure!(Format::of(Path::new(name))? == Format::Safetensors, "expected a .safetensors file");
        let path = resolve_beside(&self.index, name)?;
        let shard = match self.current.take() {
            Some((current, shard)) if current == path => shard,
            _ => {
                let file = File::open(&path).map_err(Error::new)?;
                Checkpoint::new(file).map_err(|error| format::with_guess(error, &path, Format::Safetensors))?
            }
        };
        Ok(&mut self.current.insert((path, shard)).1)
    }
}

impl Bundle for Shards {
    fn names(&self) -> Vec<String> {
        self.shard_names.keys().cloned().collect()
    }

    fn open(&mut self, name: &str) -> Result<RawTensor<'_>> {
        let Some(shard) = self.shard_names.get(name).cloned() else { bail!("there is no such tensor") };
        self.open_shard(&shard).and_then(|shard| shard.open(name)).context(|| format!("shard {}", excerpt(&shard)))
    }
}

/// The files that the index of a sharded checkpoint names. Any other file names none.
#[doc(hidden)]
pub fn shards_of(path: &Path) -> BTreeSet<PathBuf> {
    let Some(index) = Shards::at(path) else { return BTreeSet::new() };
    index.shard_names.values().map(|name| index.path_of_shard(name)).collect()
}
