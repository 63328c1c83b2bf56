//! Files mapped into memory. A mapping lasts only while a model loads, so the file may change afterwards.

use bytes::Bytes;
use memmap2::Mmap;
use std::{fs, io, path::Path, sync::Arc};
use tilerun_model::{Error, ErrorKind, Result, ensure};

#[derive(Clone)]
pub struct Mapped(Arc<Mmap>);

impl Mapped {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |error: io::Error| Error::new(error).with_kind(ErrorKind::Io);
        // Opening a pipe would wait for a writer.
        ensure!(fs::metadata(path).map_err(failed)?.is_file(), "it is not a regular file");
        let file = fs::File::open(path).map_err(failed)?;
        // SAFETY: as with any mapped file, nothing may write to it meanwhile, which docs/models.md states.
        let mapping = unsafe { Mmap::map(&file) }.map_err(failed)?;
        Ok(Self(Arc::new(mapping)))
    }

    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// Gives back the pages of `part`, if it lies in this file, so that a weight and its copy are not both resident.
    pub fn release(&self, part: &[u8]) {
        #[cfg(unix)]
        if !part.is_empty() && self.0.as_ptr_range().contains(&part.as_ptr()) {
            let offset = part.as_ptr().addr() - self.0.as_ptr().addr();
            // SAFETY: the mapping is shared and read-only, so a dropped page is read again with the same contents.
            // The advice only saves memory, so it may fail.
            let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, part.len()) };
        }
    }
}

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
