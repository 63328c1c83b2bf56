//! Chooses the reader or writer by a file's extension.

use crate::{layout, npy, raw::RawTensor};
use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
};
use tilerun_model::{Array, Context, DType, Error, Outline, Result, bail};

pub(crate) enum Stored<'a> {
    Parsed(Array),
    Raw(RawTensor<'a>),
}

pub(crate) struct Contents(Option<Stored<'static>>);

impl Contents {
    pub fn pick(&mut self, _: Option<&str>) -> Result<Stored<'_>> {
        self.0.take().ok_or_else(|| Error::new("the tensor was read already"))
    }
}

fn check_npy(path: &Path) -> Result<()> {
    if path.extension().is_some_and(|extension| extension == "npy") { Ok(()) } else { bail!("only .npy is supported") }
}

pub(crate) fn open(path: &Path, _: Option<&str>, _: Option<DType>) -> Result<Contents> {
    check_npy(path)?;
    let file = File::open(path).map_err(Error::new)?;
    let length = file.metadata().map_err(Error::new)?.len();
    Ok(Contents(Some(Stored::Raw(npy::open(Box::new(file), Some(length))?))))
}

/// Refuses an output that [`write()`] would refuse whatever its values.
pub fn check_writable(outline: &Outline, path: &Path) -> Result<()> {
    check_npy(path).and_then(|()| layout::check_densifiable(outline)).context(|| path.display())
}

/// Saves a tensor to `file`, in the format that the extension of `path` names.
pub fn write(array: &Array, _name: &str, path: &Path, file: &mut File) -> Result<()> {
    check_writable(array.outline(), path)?;
    let mut out = BufWriter::new(file);
    npy::write(array, &mut out).and_then(|()| out.flush().map_err(Error::new)).context(|| path.display())
}

pub(crate) fn excerpt(text: &str, longest: usize) -> String {
    text.chars().take(longest).collect()
}
