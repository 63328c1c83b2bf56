//! Tells a file's format by its name, and opens it with that format's reader.

use crate::{
    checkpoint::Checkpoint,
    convert::read_unless_wiped_out,
    message::{excerpt, printable},
    mtx, npy, npz,
    raw::{Bundle, Encoding, RawTensor},
    scipy,
    shards::Shards,
    smtx,
    text::TextFile,
};
use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
};
use tilerun_model::{Array, Context, DType, Error, Result, bail, ensure, unknown_name};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Mtx,
    Smtx,
    Npy,
    Npz,
    Safetensors,
    ShardIndex,
}

const ENDINGS: [(&str, Format); 10] = [
    (".mtx", Format::Mtx),
    (".mtx.gz", Format::Mtx),
    (".mm", Format::Mtx),
    (".mm.gz", Format::Mtx),
    (".smtx", Format::Smtx),
    (".smtx.gz", Format::Smtx),
    (".npy", Format::Npy),
    (".npz", Format::Npz),
    (".safetensors", Format::Safetensors),
    (".json", Format::ShardIndex),
];

/// How the name of a file that can be read may end, in lower case.
#[doc(hidden)]
pub fn readable_endings() -> impl Iterator<Item = &'static str> {
    ENDINGS.iter().map(|(ending, _)| *ending)
}

/// How the name of a file that can be written may end, in lower case.
#[doc(hidden)]
pub fn writable_endings() -> impl Iterator<Item = &'static str> {
    ENDINGS.iter().filter(|(_, format)| *format != Format::ShardIndex).map(|(ending, _)| *ending)
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if let Some(&(_, format)) = ENDINGS.iter().find(|(ending, _)| name.ends_with(ending)) {
            return Ok(format);
        }
        let advice = match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
            "pt" | "pth" | "ckpt" | "bin" => "; convert a PyTorch checkpoint with safetensors.torch.save_file",
            "gz" | "tgz" | "bz2" | "xz" | "zst" | "tar" | "zip" => "; unpack this file first",
            _ => "",
        };
        bail!("expected a name that ends in .mtx, .mtx.gz, .mm, .smtx, .npy, .npz or .safetensors{advice}")
    }

    fn names_its_tensors(self) -> bool {
        matches!(self, Self::Npz | Self::Safetensors | Self::ShardIndex)
    }
}

pub(crate) fn is_gzipped(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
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
        key.is_none() || format.names_its_tensors(),
        "`key` picks an array of an .npz or .safetensors file, but this format holds one tensor; remove it"
    );
    let file = open_seekable(path).map_err(Error::new)?;
    let length = file.metadata().map_err(Error::new)?.len();
    let text = |file| TextFile { file, length, is_gzipped: is_gzipped(path) };
    let parsed = |array| Contents::One(Stored::Parsed(array));
    let contents = match format {
        Format::Mtx => {
            let text = text(file);
            read_unless_wiped_out(dtype, &mut |dtype| mtx::read(&text, dtype)).map(parsed)
        }
        Format::Smtx => smtx::read(text(file).read_from_start()?, dtype).map(parsed),
        Format::Npy => npy::open(Box::new(file), length).map(|raw| Contents::One(Stored::Raw(raw))),
        Format::Npz => npz::Archive::new(file).and_then(|mut archive| match key {
            None if scipy::is_sparse(&archive) => {
                read_unless_wiped_out(dtype, &mut |dtype| scipy::read(&mut archive, dtype)).map(parsed)
            }
            _ => Ok(Contents::Named(Box::new(archive))),
        }),
        Format::Safetensors => Checkpoint::new(file).map(|file| Contents::Named(Box::new(file))),
        Format::ShardIndex => Shards::new(file, path).map(|shards| Contents::Named(Box::new(shards))),
    };
    contents.map_err(|error| with_guess(error, path, format))
}

/// How a file gives a tensor's values.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Spelling {
    /// Text counts as float64 or int64.
    Numbers(Encoding),
    /// Not at all: it has only a pattern.
    Ones,
}

/// How a regular file gives the values of the tensor that `key` picks. Only headers are read.
pub(crate) fn spelling(path: &Path, key: Option<&str>) -> Result<Spelling> {
    let format = Format::of(path)?;
    let file = File::open(path).map_err(Error::new)?;
    let of_array = |bundle: &mut dyn Bundle, name: &str| {
        let encoding = bundle.open(name).context(|| format!("`{}`", excerpt(name)))?.encoding;
        Ok(Spelling::Numbers(encoding))
    };
    match format {
        Format::Smtx => return Ok(Spelling::Ones),
        Format::Mtx => {
            let length = file.metadata().map_err(Error::new)?.len();
            let text = TextFile { file, length, is_gzipped: is_gzipped(path) };
            return mtx::spelling(&text).map_err(|error| with_guess(error, path, format));
        }
        Format::Npz if key.is_none() => {
            if let Some(mut archive) = npz::Archive::new(file).ok().filter(scipy::is_sparse) {
                return of_array(&mut archive, "data");
            }
        }
        _ => {}
    }
    match open(path, key, None)? {
        Contents::One(Stored::Raw(raw)) => Ok(Spelling::Numbers(raw.encoding)),
        Contents::One(Stored::Parsed(_)) => bail!("the file changed while it was being read"),
        Contents::Named(mut bundle) => {
            let name = pick(&bundle.names(), key)?;
            of_array(&mut *bundle, &name)
        }
    }
}

/// The names that [`open`] would find, if it would find any, without parsing a tensor.
pub(crate) fn array_names(path: &Path, key: Option<&str>) -> Option<Vec<String>> {
    let file = File::open(path).ok()?;
    match Format::of(path).ok()? {
        Format::Npz => {
            let archive = npz::Archive::new(file).ok()?;
            (key.is_some() || !scipy::is_sparse(&archive)).then(|| archive.names())
        }
        Format::Safetensors => Some(Checkpoint::new(file).ok()?.names()),
        _ => None,
    }
}

/// Readers jump about in a file or read it twice, so what comes through a pipe is first copied to a nameless file.
fn open_seekable(path: &Path) -> io::Result<File> {
    let mut file = File::open(path)?;
    if file.stream_position().is_ok() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

/// Adds to the error from reading a file what that file seems to be instead.
pub(crate) fn with_guess(error: Error, path: &Path, named: Format) -> Error {
    match guess_content(path, named) {
        Some(what) => Error::new(format_args!("{error}; it looks like {what}")),
        None => error,
    }
}

/// What a file's first bytes say that it is, unless its name says the same.
fn guess_content(path: &Path, named: Format) -> Option<&'static str> {
    let is_named = |format| named == format && !is_gzipped(path);
    let signs: [(&[u8], bool, &str); 7] = [
        (b"version ", false, "a Git LFS pointer, so fetch the real file with `git lfs pull`"),
        (b"<!doctype html", false, "a web page, so download the raw file"),
        (b"<html", false, "a web page, so download the raw file"),
        (b"\x1f\x8b", is_gzipped(path), "a gzip file, so unpack it or, if it holds text, add .gz to its name"),
        (b"pk\x03\x04", is_named(Format::Npz), "a zip archive, such as an .npz file"),
        (b"\x93numpy", is_named(Format::Npy), "an .npy file"),
        (b"%%matrixmarket", is_named(Format::Mtx), "a plain .mtx file"),
    ];
    let start = first_bytes(path).ok()?.trim_ascii_start().to_ascii_lowercase();
    signs.iter().find(|(sign, is_expected, _)| start.starts_with(sign) && !is_expected).map(|(.., what)| *what)
}

/// Enough of a file to tell what it is. A pipe or a device gives nothing, since looking would take its bytes.
pub(crate) fn first_bytes(path: &Path) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    if path.is_file() {
        File::open(path)?.take(64).read_to_end(&mut start)?;
    }
    Ok(start)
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
