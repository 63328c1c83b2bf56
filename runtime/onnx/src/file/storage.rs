//! Where a tensor's bytes are: in one of its fields, or in a file beside the model.

use super::{mapped::Mapped, proto::TensorProto};
use crate::{Element, text::quoted};
use bytes::Bytes;
use std::{
    collections::HashMap,
    path::{Component, Path, PathBuf},
    sync::{Mutex, PoisonError},
};
use tilerun_model::{Context, Result, bail, ensure};

/// The files of one model.
#[derive(Default)]
pub struct Storage {
    /// The model's own file, and the folder that external data is in. A model given as bytes has neither.
    home: Option<(Mapped, PathBuf)>,
    external: Mutex<HashMap<String, Mapped>>,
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
pub fn check_not_pointer(content: &[u8]) -> Result<()> {
    ensure!(
        !content.starts_with(b"version https://git-lfs"),
        "it is a git-LFS pointer, not the file itself; fetch that with `git lfs pull`"
    );
    Ok(())
}

impl Storage {
    pub fn beside(model: Mapped, path: &Path) -> Self {
        Self { home: Some((model, path.parent().unwrap_or(path).into())), ..Self::default() }
    }

    /// Whether any tensor so far was read from a file beside the model.
    pub fn has_read_external_data(&self) -> bool {
        !self.external.lock().unwrap_or_else(PoisonError::into_inner).is_empty()
    }

    /// Calls `read` with the little-endian bytes of a tensor of `count` elements, once they are known to exist.
    pub fn read<T>(
        &self,
        tensor: &TensorProto,
        element: Element,
        count: usize,
        read: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        let needed = count * stored_size(element);
        let (bytes, file) = if tensor.data_location == 1 {
            let (bytes, file) = self.external_bytes(tensor, needed)?;
            (bytes, Some(file))
        } else {
            (inline_bytes(tensor, element), self.home.as_ref().map(|(file, _)| file.clone()))
        };
        ensure!(bytes.len() == needed, "its shape {:?} needs {needed} bytes, but it has {}", tensor.dims, bytes.len());
        let result = read(&bytes);
        file.inspect(|file| file.release(&bytes));
        result
    }

    fn external_bytes(&self, tensor: &TensorProto, needed: usize) -> Result<(Bytes, Mapped)> {
        let entry = |key| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key, default| match entry(key) {
            Some(text) => text.parse::<usize>().context(|| format!("{key} {}", quoted(text))),
            None => Ok(default),
        };
        let Some(location) = entry("location") else { bail!("its data is external, but has no location") };
        let find = || {
            let (offset, length) = (number("offset", 0)?, number("length", needed)?);
            let file = self.open(location)?;
            let (all, end) = (file.bytes(), offset.saturating_add(length));
            ensure!(end <= all.len(), "it has {} bytes, but the tensor is at {offset}..{end}", all.len());
            Ok((all.slice(offset..end), file))
        };
        find().context(|| format!("external data {}", quoted(location)))
    }

    /// Only the location's own text is confined to the folder. Links are followed, since hub caches are made of them.
    fn open(&self, location: &str) -> Result<Mapped> {
        let stays_inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        ensure!(
            Path::new(location).components().all(stays_inside),
            "a location must be relative to the model's folder, with no `..`"
        );
        let Some((_, folder)) = &self.home else {
            bail!("a model that is given as bytes has no folder; give its path")
        };
        let mut opened = self.external.lock().unwrap_or_else(PoisonError::into_inner);
        if !opened.contains_key(location) {
            let file = Mapped::open(&folder.join(location))?;
            check_not_pointer(file.as_ref())?;
            opened.insert(location.into(), file);
        }
        Ok(opened[location].clone())
    }
}

fn inline_bytes(tensor: &TensorProto, element: Element) -> Bytes {
    let narrowed = |size| tensor.int32_data.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size)).collect();
    match element {
        _ if !tensor.raw_data.is_empty() => tensor.raw_data.clone(),
        Element::Float => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.float_data)),
        Element::Int64 => Bytes::copy_from_slice(bytemuck::cast_slice(&tensor.int64_data)),
        _ => narrowed(stored_size(element)),
    }
}
