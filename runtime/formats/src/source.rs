//! Where a tensor comes from: a `[tensors.NAME]` table.

use crate::{
    convert::read_unless_wiped_out,
    format::{self, Contents, Stored},
    inline, layout,
    message::excerpt,
    random::Random,
    raw::Bundle,
    shards::{Shards, shards_of},
    sparsify,
    staging::is_same_file,
    watched::WatchedFile,
};
use std::path::{Path, PathBuf};
use tilerun_model::{Array, Context, DType, Outline, Result, bail, ensure};

/// An input tensor, read from a `file`, drawn at `random` or written out as `values`.
#[derive(Debug, Clone, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TensorSource {
    /// A .mtx, .mtx.gz, .mm, .smtx, .npy, .npz or .safetensors file, or the .json index of a sharded checkpoint.
    pub file: Option<PathBuf>,
    /// The array to read from an .npz or .safetensors file that holds several.
    pub key: Option<String>,
    /// The elements' type. The default is the file's own; for text, sparse files, `random` and `values` it is `float`.
    pub dtype: Option<DType>,
    /// Another shape for a dense file's elements, such as a column for a bias or a matrix for a convolution's weights.
    pub shape: Option<Vec<usize>>,
    /// The side of the square blocks that a sparse matrix is stored in. A block with any entry is kept whole.
    #[schemars(range(min = 1))]
    pub block: Option<usize>,
    /// `true` makes a dense matrix sparse by dropping its zeros; `false` makes a sparse one dense.
    pub sparse: Option<bool>,
    /// Prunes a dense file to this share of its blocks: those with the largest sum of magnitudes.
    #[schemars(range(min = 0, max = 1))]
    pub keep: Option<f64>,
    /// Draws the tensor from a seed.
    pub random: Option<Random>,
    /// A small tensor's elements, as lists within lists: `[[1, 2], [3, 4]]`. A lone number fills the whole `shape`.
    pub values: Option<serde_json::Value>,
    /// `true` says that the tensor never changes, so it may be packed once and shared by every step and session.
    #[serde(default)]
    pub constant: bool,
}

enum Origin<'a> {
    File(&'a Path),
    Random(&'a Random),
    Inline(&'a serde_json::Value),
}

impl TensorSource {
    /// Reads or draws the tensor. A relative `file` starts at `folder`.
    pub fn load(&self, folder: &Path) -> Result<Array> {
        match self.origin()? {
            Origin::Random(random) => self.densify_if_asked(random.fill(&self.random_outline(random)?)?),
            Origin::File(file) => self.open(&folder.join(file), |stored| self.read(stored)),
            Origin::Inline(values) => {
                let read = &mut |dtype| inline::read(values, dtype, self.shape.as_deref());
                self.read(Stored::Parsed(read_unless_wiped_out(self.dtype, read)?))
            }
        }
    }

    /// The outline of what [`load`](Self::load) gives, and the tensor too if its dtype is an integer.
    ///
    /// Floating-point values are never drawn, and are read from a binary file only if the pattern depends on them.
    pub fn load_outline(&self, folder: &Path) -> Result<(Outline, Option<Array>)> {
        let split = |array: Array| (array.outline().clone(), array.outline().dtype().steers().then_some(array));
        match self.origin()? {
            Origin::Random(random) => {
                let outline = self.random_outline(random)?;
                if outline.dtype().steers() {
                    Ok(split(self.densify_if_asked(random.fill(&outline)?)?))
                } else if self.sparse == Some(false) {
                    Ok((Outline::dense(outline.dtype(), outline.shape())?, None))
                } else {
                    Ok((outline, None))
                }
            }
            Origin::File(file) => self.open(&folder.join(file), |stored| {
                if let Stored::Raw(raw) = &stored
                    && let outline = raw.outline(self.dtype)?
                    && !outline.dtype().steers()
                    && !self.sparsifies()
                {
                    self.check_unblocked()?;
                    return Ok((outline.reshape(self.shape.as_deref().unwrap_or(outline.shape()))?, None));
                }
                self.read(stored).map(split)
            }),
            Origin::Inline(_) => self.load(folder).map(split),
        }
    }

    /// Whether this tensor is read from the regular file at `path`, be it a shard of its checkpoint.
    #[doc(hidden)]
    pub fn comes_from(&self, folder: &Path, path: &Path) -> bool {
        let is_its_file =
            self.file.as_ref().is_some_and(|file| path.is_file() && is_same_file(&folder.join(file), path));
        is_its_file || (path.is_file() && self.key_in(folder, path).is_some())
    }

    /// The name of the array that this tensor reads from the file at `path`, if it reads one from there.
    #[doc(hidden)]
    pub fn key_in(&self, folder: &Path, path: &Path) -> Option<String> {
        let file = folder.join(self.file.as_ref()?);
        let key = self.key.as_deref();
        if let Some(shards) = Shards::at(&file) {
            let name = format::pick(&shards.names(), key).ok()?;
            return is_same_file(&shards.path_of(&name)?, path).then_some(name);
        }
        if !is_same_file(&file, path) {
            return None;
        }
        format::pick(&format::array_names(&file, key)?, key).ok()
    }

    fn origin(&self) -> Result<Origin<'_>> {
        let keep = self.keep.unwrap_or(1.0);
        ensure!((0.0..=1.0).contains(&keep), "keep is a share from 0 to 1, not {keep}");
        match (&self.file, &self.random, &self.values) {
            (Some(file), None, None) => Ok(Origin::File(file)),
            (None, None, Some(values)) => {
                ensure!(self.key.is_none(), "`key` picks an array of a file, so it does not go with `values`");
                Ok(Origin::Inline(values))
            }
            (None, Some(random), None) => {
                ensure!(self.key.is_none(), "`key` picks an array of a file, so it does not go with `random`");
                ensure!(self.shape.is_none(), "`shape` reshapes a file; `random` has a `shape` of its own");
                ensure!(self.keep.is_none(), "`keep` prunes a file; give `random` a `density` instead");
                Ok(Origin::Random(random))
            }
            (None, None, None) => bail!("a tensor needs `values`, or else `file` or `random`"),
            (.., None) => bail!("a tensor takes either `file` or `random`, not both"),
            (.., Some(_)) => bail!("a tensor with `values` takes neither `file` nor `random`"),
        }
    }

    fn block(&self) -> usize {
        self.block.unwrap_or(1)
    }

    fn sparsifies(&self) -> bool {
        self.keep.is_some() || self.sparse == Some(true)
    }

    fn check_unblocked(&self) -> Result<()> {
        let block = self.block();
        let remedy = if self.random.is_none() { "`sparse = true` or `keep`" } else { "a `density`" };
        ensure!(block == 1, "block = {block} is for sparse matrices, but this tensor is dense; add {remedy}");
        Ok(())
    }

    fn random_outline(&self, random: &Random) -> Result<Outline> {
        let density = random.density.or(self.sparsifies().then_some(1.0));
        if density.is_none() {
            self.check_unblocked()?;
        }
        Random { density, ..random.clone() }.outline(self.dtype, self.block())
    }

    fn open<T>(&self, path: &Path, read: impl FnOnce(Stored<'_>) -> Result<T>) -> Result<T> {
        let key = self.key.as_deref();
        // What cannot be watched is a pipe, or is refused below.
        let own = WatchedFile::open(path).ok();
        let watch = |shard: PathBuf| Some(WatchedFile::open(&shard).ok()?.version().clone());
        let shards: Vec<_> = shards_of(path).into_iter().filter_map(watch).collect();
        let result = match format::open(path, key, self.dtype) {
            Ok(Contents::One(stored)) => read(stored),
            Ok(Contents::Named(mut bundle)) => format::pick(&bundle.names(), key).and_then(|name| {
                bundle.open(&name).and_then(|raw| read(Stored::Raw(raw))).context(|| format!("`{}`", excerpt(&name)))
            }),
            Err(error) => Err(error),
        };
        let unchanged = own.iter().try_for_each(WatchedFile::check_unchanged);
        let unchanged = unchanged.and_then(|()| shards.iter().try_for_each(|shard| shard.check_current()));
        unchanged.and(result).context(|| path.display())
    }

    fn read(&self, stored: Stored<'_>) -> Result<Array> {
        let array = match stored {
            Stored::Parsed(array) => array,
            Stored::Raw(raw) => raw.read(self.dtype)?,
        };
        let array = if let Some(shape) = &self.shape { array.reshape(shape)? } else { array };
        self.densify_if_asked(match (array.outline().pattern(), self.keep) {
            (Some(_), Some(_)) => bail!("`keep` prunes a dense file, but this one is sparse already"),
            (Some(_), None) if self.block() == 1 => array,
            (Some(pattern), None) => layout::to_blocks(pattern.view(), array.values(), self.block())?,
            (None, Some(share)) => sparsify::prune(&array, self.block(), share)?,
            (None, None) if self.sparsifies() => sparsify::drop_zeros(&array, self.block())?,
            (None, None) => self.check_unblocked().map(|()| array)?,
        })
    }

    fn densify_if_asked(&self, array: Array) -> Result<Array> {
        if self.sparse == Some(false) { layout::to_dense(&array) } else { Ok(array) }
    }
}
