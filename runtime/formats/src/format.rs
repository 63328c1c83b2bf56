//! Chooses the reader or writer by a file's extension.

use crate::{
    checkpoint::{self, Checkpoint},
    layout,
    message::{excerpt, printable},
    mtx, npy, npz,
    raw::{Bundle, RawTensor},
    scipy, smtx,
};
use std::{
    fs::File,
    io::{BufWriter, Read, Write},
    path::Path,
};
use tilerun_model::{Array, Context, DType, Error, Outline, Result, bail, ensure, unknown_name};

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Mtx,
    Smtx,
    Npy,
    Npz,
    Safetensors,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let advice = match extension.as_str() {
            "mtx" => return Ok(Self::Mtx),
            "smtx" => return Ok(Self::Smtx),
            "npy" => return Ok(Self::Npy),
            "npz" => return Ok(Self::Npz),
            "safetensors" => return Ok(Self::Safetensors),
            "pt" | "pth" | "ckpt" | "bin" => "; convert a PyTorch checkpoint with safetensors.torch.save_file",
            "gz" | "tgz" | "bz2" | "xz" | "zst" | "tar" | "zip" => "; archives and compressed files are not unpacked",
            _ => "",
        };
        bail!("expected a name that ends in .mtx, .smtx, .npy, .npz or .safetensors{advice}")
    }
}

/// What a file holds.
pub(crate) enum Contents {
    One(Stored<'static>),
    Named(Box<dyn Bundle>),
}

/// One tensor of a file.
pub(crate) enum Stored<'a> {
    Parsed(Array),
    Raw(RawTensor<'a>),
}

/// Opens a file. A tensor that cannot be described without parsing it is read as `dtype` at once.
pub(crate) fn open(path: &Path, key: Option<&str>, dtype: Option<DType>) -> Result<Contents> {
    ensure!(!path.is_dir(), "this is a folder, not a file");
    let format = Format::of(path)?;
    ensure!(
        key.is_none() || matches!(format, Format::Npz | Format::Safetensors),
        "`key` picks an array of an .npz or .safetensors file, but this format holds one tensor; remove it"
    );
    let file = File::open(path).map_err(Error::new)?;
    // A pipe has no length, and cannot be looked at again.
    let length = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    let parsed = |array| Contents::One(Stored::Parsed(array));
    let contents = match format {
        Format::Mtx => mtx::read(file, length.unwrap_or(0), dtype).map(parsed),
        Format::Smtx => smtx::read(file, dtype).map(parsed),
        Format::Npy => npy::open(Box::new(file), length).map(|raw| Contents::One(Stored::Raw(raw))),
        Format::Npz => npz::Archive::new(file).and_then(|archive| match key {
            None if scipy::is_sparse(&archive) => scipy::read(archive, dtype).map(parsed),
            _ => Ok(Contents::Named(Box::new(archive))),
        }),
        Format::Safetensors => Checkpoint::new(file, length.unwrap_or(0)).map(|file| Contents::Named(Box::new(file))),
    };
    contents.map_err(|error| match length.and_then(|_| impostor(path, format)) {
        Some(what) => Error::new(format_args!("{error}; it looks like {what}")),
        None => error,
    })
}

/// What a file that could not be read seems to be instead, going by its first bytes.
fn impostor(path: &Path, named: Format) -> Option<&'static str> {
    const SIGNS: [(&[u8], Option<Format>, &str); 7] = [
        (b"version ", None, "a Git LFS pointer, so fetch the real file with `git lfs pull`"),
        (b"<!doctype html", None, "a web page, so download the raw file"),
        (b"<html", None, "a web page, so download the raw file"),
        (b"\x1f\x8b", None, "a gzip file, so unpack it"),
        (b"pk\x03\x04", Some(Format::Npz), "a zip archive, such as an .npz file"),
        (b"\x93numpy", Some(Format::Npy), "an .npy file"),
        (b"%%matrixmarket", Some(Format::Mtx), "an .mtx file"),
    ];
    let mut start = Vec::new();
    File::open(path).ok()?.take(64).read_to_end(&mut start).ok()?;
    let start = start.trim_ascii_start().to_ascii_lowercase();
    SIGNS.iter().find(|(sign, format, _)| start.starts_with(sign) && *format != Some(named)).map(|(.., what)| *what)
}

/// The name that `key` picks, or without a key the only one.
pub(crate) fn pick(names: &[String], key: Option<&str>) -> Result<String> {
    const SHOWN: usize = 5;

    match (key, names) {
        (_, []) => bail!("the file holds no arrays"),
        (None, [only]) => Ok(only.clone()),
        (None, _) => {
            let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("`{}`", excerpt(name))).collect();
            let more = if names.len() > SHOWN { ", … (`tilerun inspect` lists them)" } else { "" };
            bail!("the file holds {} arrays, so pick one with `key`: {}{more}", names.len(), shown.join(", "))
        }
        (Some(key), _) if names.iter().any(|name| name == key) => Ok(key.into()),
        (Some(key), _) => Err(unknown_name("key", &printable(key), names.iter().map(|name| excerpt(name)))),
    }
}

/// Refuses an output that [`write()`] would refuse whatever its values, so that this is known before a run.
pub fn check_writable(outline: &Outline, path: &Path) -> Result<()> {
    writable_format(outline, path).map(drop).context(|| path.display())
}

fn writable_format(outline: &Outline, path: &Path) -> Result<Format> {
    let format = Format::of(path)?;
    match format {
        Format::Mtx => _ = mtx::shape(outline)?,
        Format::Smtx => _ = smtx::pattern(outline)?,
        Format::Npy | Format::Safetensors => layout::check_densifiable(outline).context(|| "use .npz or .mtx")?,
        Format::Npz => {}
    }
    Ok(format)
}

/// Saves a tensor to `file`, in the format that the extension of `path` names. `path` itself is not touched.
///
/// `name` is the tensor's key in a .safetensors file, or in an .npz file if it is dense.
pub fn write(array: &Array, name: &str, path: &Path, file: &mut File) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, file);
    let written = writable_format(array.outline(), path).and_then(|format| match format {
        Format::Mtx => mtx::write(array, &mut out),
        Format::Smtx => smtx::write(array, &mut out),
        Format::Npy => npy::write(array, &mut out),
        Format::Safetensors => checkpoint::write(array, name, &mut out),
        Format::Npz => {
            let mut archive = npz::Writer::new(&mut out);
            match array.outline().pattern() {
                Some(pattern) => scipy::write(pattern.view(), array.values(), &mut archive)?,
                None => archive.add(name, &|out| npy::write(array, out))?,
            }
            archive.finish()
        }
    });
    written.and_then(|()| out.flush().map_err(Error::new)).context(|| path.display())
}
