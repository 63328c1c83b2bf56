//! Writes a tensor in the format that a file's name asks for.

use crate::{
    checkpoint::{self, Checkpoint},
    format::{self, Format, Spelling},
    layout,
    message::excerpt,
    mtx, npy,
    npz::{Archive, Writer},
    raw::{Bundle, Encoding, buffered},
    scipy, smtx,
};
use flate2::{Compression, write::GzEncoder};
use std::{
    fs::File,
    io::{self, Seek, Write},
    path::Path,
};
use tilerun_model::{Array, Context, Error, Outline, Result, bail};

/// Refuses an output that [`write()`] would refuse whatever its values, so that this is known before a run.
pub fn check_writable(outline: &Outline, path: &Path) -> Result<()> {
    writable_format(outline, path).map(drop).context(|| path.display())
}

/// Saves a tensor to `file`, in the format that the extension of `path` names. `path` itself is not touched.
///
/// `name` is the tensor's key in a .safetensors file, or in an .npz file if it is dense.
pub fn write(array: &Array, name: &str, path: &Path, file: &mut File) -> Result<()> {
    write_with(array, spelling_of(array), name, path, Earlier::Nothing, file).context(|| path.display())
}

/// Like [`write()`], but `file` also gets the other arrays and the metadata of the .npz or .safetensors file that is at
/// `path` now. `path` is only read, and `file` must be another file.
pub fn write_keeping_others(array: &Array, name: &str, path: &Path, file: &mut File) -> Result<()> {
    write_among_others(array, spelling_of(array), name, path, file)
}

fn spelling_of(array: &Array) -> Spelling {
    Spelling::Numbers(Encoding::of(array.outline().dtype()))
}

pub(crate) fn write_among_others(
    array: &Array,
    spelling: Spelling,
    name: &str,
    path: &Path,
    file: &mut File,
) -> Result<()> {
    let earlier = Earlier::open(path).context(|| "cannot keep the other arrays of this file, so it is left as it is");
    earlier.and_then(|earlier| write_with(array, spelling, name, path, earlier, file)).context(|| path.display())
}

/// What is at an output's path, as far as any of it is to be kept.
enum Earlier {
    Nothing,
    Archive(Archive),
    Checkpoint(Checkpoint),
}

impl Earlier {
    /// A file that starts as its format does must be readable. Any other holds no arrays, and is simply replaced.
    fn open(path: &Path) -> Result<Self> {
        let start = || format::first_bytes(path).map_err(Error::new);
        let file = || File::open(path).map_err(Error::new);
        Ok(match Format::of(path) {
            Ok(Format::Npz) if start()?.starts_with(b"PK") => Self::Archive(Archive::new(file()?)?),
            Ok(Format::Safetensors) if start()?.get(checkpoint::LENGTH_FIELD) == Some(&b'{') => {
                Self::Checkpoint(Checkpoint::new(file()?)?)
            }
            _ => Self::Nothing,
        })
    }
}

fn writable_format(outline: &Outline, path: &Path) -> Result<Format> {
    let format = Format::of(path)?;
    match format {
        Format::Mtx => _ = mtx::shape(outline)?,
        Format::Smtx => _ = smtx::pattern(outline)?,
        Format::Npy | Format::Safetensors => layout::check_densifiable(outline).context(|| "use .npz or .mtx")?,
        Format::Npz => {}
        Format::ShardIndex => {
            bail!("a .json file is only ever read, as the index of a sharded checkpoint; write to a .safetensors file")
        }
    }
    Ok(format)
}

fn write_with(
    array: &Array,
    spelling: Spelling,
    name: &str,
    path: &Path,
    earlier: Earlier,
    file: &mut File,
) -> Result<()> {
    let encoding = match spelling {
        Spelling::Numbers(encoding) => encoding,
        Spelling::Ones => Encoding::of(array.outline().dtype()),
    };
    match (writable_format(array.outline(), path)?, earlier) {
        (Format::Mtx, _) => write_text(path, file, |out| mtx::write(array, spelling, out)),
        (Format::Smtx, _) => write_text(path, file, |out| smtx::write(array, out)),
        (Format::Npy, _) => buffered(file, |out| npy::write(array, encoding, out)),
        (Format::Npz, Earlier::Archive(earlier)) => write_archive(array, encoding, name, Some(earlier), file),
        (Format::Npz, _) => write_archive(array, encoding, name, None, file),
        (_, Earlier::Checkpoint(earlier)) => {
            buffered(file, |out| checkpoint::write(array, encoding, name, Some(&earlier), out))
        }
        (_, _) => buffered(file, |out| checkpoint::write(array, encoding, name, None, out)),
    }
}

fn write_text(path: &Path, file: &mut File, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if !format::is_gzipped(path) {
        return buffered(file, write);
    }
    let mut compressed = GzEncoder::new(file, Compression::default());
    buffered(&mut compressed, write)?;
    compressed.try_finish().map_err(Error::new)
}

fn write_archive(
    array: &Array,
    encoding: Encoding,
    name: &str,
    earlier: Option<Archive>,
    file: &mut File,
) -> Result<()> {
    // An archive's writer has to seek, which a pipe cannot.
    if file.stream_position().is_err() {
        let mut copy = tempfile::tempfile().map_err(Error::new)?;
        write_archive(array, encoding, name, earlier, &mut copy)?;
        return copy.rewind().and_then(|()| io::copy(&mut copy, file)).map(drop).map_err(Error::new);
    }
    let pattern = array.outline().pattern();
    let mut archive = Writer::new(file);
    if let Some(mut earlier) = earlier {
        let replaced = replaced_arrays(&earlier, name, pattern.is_some())?;
        archive.copy(&mut earlier, &replaced)?;
    }
    match pattern {
        Some(pattern) => scipy::write(pattern.view(), array.values(), encoding, &mut archive)?,
        None => archive.add(name, &|out| npy::write(array, encoding, out))?,
    }
    archive.finish()
}

/// The arrays of an archive whose place the tensor `name` takes. A SciPy matrix has no name, so any tensor replaces it.
fn replaced_arrays<'a>(earlier: &Archive, name: &'a str, is_sparse: bool) -> Result<Vec<&'a str>> {
    match (scipy::is_sparse(earlier), is_sparse) {
        (true, true) => Ok(scipy::PARTS.into()),
        (true, false) if !earlier.has(name) => Ok([&scipy::PARTS[..], &[scipy::ARRAY_MARK]].concat()),
        (_, false) => Ok(vec![name]),
        (false, true) => match earlier.names().iter().find(|other| *other != name) {
            Some(other) => bail!(
                "a sparse matrix needs an .npz file of its own, but this one holds other arrays, such as `{}`; \
                 choose another file, or make the tensor dense with `sparse = false`",
                excerpt(other)
            ),
            None => Ok(vec![name]),
        },
    }
}
