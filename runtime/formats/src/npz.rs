//! NumPy's .npz: a zip archive of .npy files.

use crate::{
    npy,
    raw::{Bundle, RawTensor},
};
use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
};
use tilerun_model::{Context, Error, Result};
use zip::{
    CompressionMethod, ZipArchive, ZipWriter,
    write::{SimpleFileOptions, StreamWriter},
};

const SUFFIX: &str = ".npy";

pub(crate) struct Archive(ZipArchive<BufReader<File>>);

impl Archive {
    pub fn new(file: File) -> Result<Self> {
        ZipArchive::new(BufReader::new(file)).map(Self).context(|| "expected a whole zip archive of NumPy arrays")
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.index_for_name(&format!("{name}{SUFFIX}")).is_some()
    }

    /// The bytes of an array's .npy file, and how many the archive claims there are.
    pub fn member(&mut self, name: &str) -> Result<(Box<dyn Read + '_>, u64)> {
        let member = self.0.by_name(&format!("{name}{SUFFIX}")).map_err(Error::new)?;
        let length = member.size();
        Ok((Box::new(member), length))
    }
}

impl Bundle for Archive {
    fn names(&self) -> Vec<String> {
        let arrays = self.0.file_names().flatten().filter(|name| !name.starts_with("__MACOSX/"));
        arrays.filter_map(|name| name.strip_suffix(SUFFIX).map(str::to_owned)).collect()
    }

    fn open(&mut self, name: &str) -> Result<RawTensor<'_>> {
        let (data, length) = self.member(name)?;
        npy::open(data, Some(length))
    }
}

/// Writes an archive without compression, which would cost far more time than it saves space.
pub(crate) struct Writer<'a>(ZipWriter<StreamWriter<FailsOnce<'a>>>);

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Write) -> Self {
        Self(ZipWriter::new_stream(FailsOnce(Some(out))))
    }

    pub fn add(&mut self, name: &str, write: &dyn Fn(&mut dyn Write) -> Result<()>) -> Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        self.0.start_file(format!("{name}{SUFFIX}"), options).map_err(Error::new)?;
        let mut out = BufWriter::new(&mut self.0);
        write(&mut out)?;
        out.flush().map_err(Error::new)
    }

    pub fn finish(self) -> Result<()> {
        self.0.finish().map(drop).map_err(Error::new)
    }
}

/// Discards everything after its first error. A dropped `ZipWriter` tries to finish, and prints if it cannot.
struct FailsOnce<'a>(Option<&'a mut dyn Write>);

impl Write for FailsOnce<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(out) = self.0.take() {
            out.write_all(bytes)?;
            self.0 = Some(out);
        }
        Ok(bytes.len())
    }

    /// The owner of the output flushes it.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
