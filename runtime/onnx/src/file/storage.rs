//! Where a tensor's bytes are: in one of its fields, or in a file beside the model.

use super::{
    proto::TensorProto,
    skim,
    source::{Digest, Source, TensorBytes},
};
use crate::{Element, text::quoted};
use std::{
    borrow::Cow,
    collections::BTreeMap,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
};
use tilerun_formats::{FileVersion, WatchedFile, resolve_beside};
use tilerun_memory::check_memory;
use tilerun_model::{Context, Result, bail, ensure};

/// The model's own bytes.
pub enum Home {
    File(WatchedFile),
    Memory(Vec<u8>),
}

impl Home {
    pub fn source(&self) -> Source<'_> {
        match self {
            Self::File(file) => Source::File(file),
            Self::Memory(bytes) => Source::Memory(bytes),
        }
    }
}

/// The files of one model.
pub struct Storage {
    home: Home,
    /// By location. They are not kept open, since a model may have a file for each of thousands of tensors.
    external: Mutex<BTreeMap<String, FileVersion>>,
    digest: Digest,
}

/// What a model was loaded from.
pub struct Provenance {
    /// Of its graph, and of every tensor that was read.
    pub digest: u64,
    /// Its own file, and then those beside it.
    pub files: Vec<FileVersion>,
}

/// Bytes in one element, as ONNX stores it.
fn stored_size(element: Element) -> usize {
    match element {
        Element::Bool | Element::Int8 | Element::Uint8 => 1,
        Element::Half => 2,
        Element::Float | Element::Int32 => 4,
        Element::Int64 => 8,
    }
}

/// Refuses the text file that git leaves in place of a large one.
pub fn check_not_pointer(source: Source) -> Result<()> {
    const START: &[u8] = b"version https://git-lfs";

    let mut start = [0; START.len()];
    if source.length() >= START.len() as u64 {
        source.read_at(0, &mut start)?;
    }
    ensure!(start != START, "it is a git-LFS pointer, not the file itself; fetch that with `git lfs pull`");
    Ok(())
}

impl Storage {
    pub fn new(home: Home, skimmed: &[u8]) -> Self {
        let digest = Digest::default();
        digest.add(Digest::chain(0, skimmed));
        Self { home, external: Mutex::default(), digest }
    }

    /// Where all that was read so far came from. It fails if that may be a mixture of several versions of the files.
    pub fn provenance(&self) -> Result<Provenance> {
        let mut files = Vec::new();
        if let Home::File(file) = &self.home {
            let external = self.external();
            // A model that is all in one file may be replaced whole, but a new one may have new data beside it.
            if external.is_empty() { file.check_unchanged() } else { file.version().check_current() }?;
            files.push(file.version().clone());
            for (location, version) in external.iter() {
                version.check_current().context(|| describe(location))?;
                files.push(version.clone());
            }
        }
        Ok(Provenance { digest: self.digest.get(), files })
    }

    /// Calls `read` with the bytes of a tensor of `count` elements, once they are known to exist.
    pub fn read<T>(
        &self,
        tensor: &TensorProto,
        element: Element,
        count: usize,
        read: impl FnOnce(&TensorBytes) -> Result<T>,
    ) -> Result<T> {
        let needed = (count * stored_size(element)) as u64;
        let read_from = |source: Source, range: Range<u64>, location: &str| {
            let length = range.end - range.start;
            ensure!(length == needed, "its shape {:?} needs {needed} bytes, but it has {length}", tensor.dims);
            read(&TensorBytes { source, range, location, digest: &self.digest })
        };
        if tensor.data_location == 1 {
            let Some(location) = entry(tensor, "location") else { bail!("its data is external, but has no location") };
            let found = self.find_external(tensor, location, needed);
            let outcome = found.and_then(|(file, range)| read_from(Source::File(&file), range, location));
            outcome.context(|| describe(location))
        } else if let Some(range) = skim::place(tensor) {
            read_from(self.home.source(), range, "")
        } else {
            let bytes = listed_bytes(tensor, element)?;
            read_from(Source::Memory(&bytes), 0..bytes.len() as u64, "")
        }
    }

    fn find_external(&self, tensor: &TensorProto, location: &str, needed: u64) -> Result<(WatchedFile, Range<u64>)> {
        let number = |key, default| match entry(tensor, key) {
            Some(text) => text.parse::<u64>().context(|| format!("{key} {}", quoted(text))),
            None => Ok(default),
        };
        let offset = number("offset", 0)?;
        let end = offset.saturating_add(number("length", needed)?);
        let file = self.open(location)?;
        ensure!(end <= file.length(), "it has {} bytes, but the tensor is at {offset}..{end}", file.length());
        Ok((file, offset..end))
    }

    fn open(&self, location: &str) -> Result<WatchedFile> {
        let Home::File(model) = &self.home else {
            bail!("a model that is given as bytes has no folder; give its path")
        };
        let mut external = self.external();
        if let Some(version) = external.get(location) {
            return version.reopen();
        }
        let file = WatchedFile::open(&resolve_beside(model.version().path(), location)?)?;
        check_not_pointer(Source::File(&file))?;
        external.insert(location.into(), file.version().clone());
        Ok(file)
    }

    fn external(&self) -> MutexGuard<'_, BTreeMap<String, FileVersion>> {
        self.external.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn describe(location: &str) -> String {
    format!("external data {}", quoted(location))
}

fn entry<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

/// The bytes of a tensor that lists its values in the field for their type.
fn listed_bytes(tensor: &TensorProto, element: Element) -> Result<Cow<'_, [u8]>> {
    Ok(match element {
        Element::Float => bytemuck::cast_slice(&tensor.float_data).into(),
        Element::Int64 => bytemuck::cast_slice(&tensor.int64_data).into(),
        _ => {
            check_memory(size_of_val(&tensor.int32_data[..]) as u64, "the tensor")?;
            let narrowed = |word: &i32| word.to_le_bytes().into_iter().take(stored_size(element));
            tensor.int32_data.iter().flat_map(narrowed).collect()
        }
    })
}
