//! NumPy's .npz: a zip archive of .npy files.

use crate::{
    npy,
    raw::{Bundle, RawTensor, buffered},
};
use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
};
use tilerun_model::{Context, Error, Result};
use zip::{CompressionMethod, ZipArchive, ZipWriter, write::SimpleFileOptions};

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
        npy::open(data, length)
    }
}

/// Writes an archive without compression, which would cost far more time than it saves space.
///
/// It seeks back to put each member's size before its data, since readers that stream an archive need it there.
pub(crate) struct Writer<'a>(ZipWriter<FailsOnce<'a>>);

impl<'a> Writer<'a> {
    pub fn new(file: &'a mut File) -> Self {
        Self(ZipWriter::new(FailsOnce { file: Some(file), position: 0 }))
    }

    pub fn add(&mut self, name: &str, write: &dyn Fn(&mut dyn Write) -> Result<()>) -> Result<()> {
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
        self.0.start_file(format!("{name}{SUFFIX}"), options).map_err(Error::new)?;
        buffered(&mut self.0, write)
    }

    /// Copies an archive's comment and its members, byte for byte, except for the arrays that are `left_out`.
    pub fn copy(&mut self, Archive(earlier): &mut Archive, left_out: &[&str]) -> Result<()> {
        self.0.set_raw_comment(earlier.comment().into()).map_err(Error::new)?;
        for index in 0..earlier.len() {
            let member = earlier.by_index_raw(index).map_err(Error::new)?;
            let array = member.name().ok().and_then(|name| name.strip_suffix(SUFFIX).map(str::to_owned));
            if array.is_none_or(|array| !left_out.contains(&array.as_str())) {
                self.0.raw_copy_file(member).map_err(Error::new)?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.0.finish().map(drop).map_err(Error::new)
    }
}

/// Only pretends to write after its first error. A dropped `ZipWriter` tries to finish, and prints if it cannot.
struct FailsOnce<'a> {
    file: Option<&'a mut File>,
    position: u64,
}

impl Write for FailsOnce<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(file) = self.file.take() {
            file.write_all(bytes)?;
            self.file = Some(file);
        }
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for FailsOnce<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        if let Some(file) = self.file.take() {
            self.position = file.seek(to)?;
            self.file = Some(file);
        } else if let SeekFrom::Start(position) = to {
            self.position = position;
        }
        Ok(self.position)
    }
}
