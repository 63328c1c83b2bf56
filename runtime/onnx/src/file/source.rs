//! The bytes of a model. A file is read in pieces and never mapped, since a mapped file that shrinks ends the process.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use tilerun::checkpoint;
use tilerun_formats::WatchedFile;
use tilerun_memory::check_memory;
use tilerun_model::Result;
use twox_hash::XxHash3_64;

/// A piece stays in the cache while it is worked on, and holds whole elements of any type.
pub const PIECE_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    File(&'a WatchedFile),
    Memory(&'a [u8]),
}

impl Source<'_> {
    pub fn length(self) -> u64 {
        match self {
            Self::File(file) => file.length(),
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    /// The place must be within its length.
    pub fn read_at(self, offset: u64, piece: &mut [u8]) -> Result<()> {
        checkpoint()?;
        match self {
            Self::File(file) => file.read_at(offset, piece)?,
            Self::Memory(bytes) => piece.copy_from_slice(&bytes[offset as usize..][..piece.len()]),
        }
        Ok(())
    }
}

/// Tells one model's content from another's. It is a sum, so the order in which threads add to it does not matter.
#[derive(Default)]
pub struct Digest(AtomicU64);

impl Digest {
    /// The hash of `bytes`, after whatever gave `earlier`.
    pub fn chain(earlier: u64, bytes: &[u8]) -> u64 {
        XxHash3_64::oneshot(bytemuck::bytes_of(&[earlier, XxHash3_64::oneshot(bytes)]))
    }

    pub fn add(&self, hash: u64) {
        self.0.fetch_add(hash, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// The little-endian elements of one tensor. Once all have been read, they count in the model's digest.
pub struct TensorBytes<'a> {
    pub source: Source<'a>,
    pub range: Range<u64>,
    /// The name of the external file, or nothing.
    pub location: &'a str,
    pub digest: &'a Digest,
}

impl TensorBytes<'_> {
    pub fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    /// Shows the pieces in turn, until `look` gives a verdict. They do not count in the digest.
    pub fn peek<T>(&self, mut look: impl FnMut(&[u8]) -> Result<Option<T>>) -> Result<Option<T>> {
        let mut buffer = vec![0; self.len().min(PIECE_BYTES)];
        for offset in self.range.clone().step_by(PIECE_BYTES) {
            let piece = &mut buffer[..PIECE_BYTES.min((self.range.end - offset) as usize)];
            self.source.read_at(offset, piece)?;
            if let Some(verdict) = look(piece)? {
                return Ok(Some(verdict));
            }
        }
        Ok(None)
    }

    /// Gives the pieces to `take` for as long as it wants more, and returns whether it took them all.
    pub fn stream(&self, mut take: impl FnMut(&[u8]) -> Result<bool>) -> Result<bool> {
        let mut hash = self.hash_of_place();
        let refusal = self.peek(|piece| {
            hash = Digest::chain(hash, piece);
            Ok((!take(piece)?).then_some(()))
        })?;
        if refusal.is_none() {
            self.digest.add(hash);
        }
        Ok(refusal.is_none())
    }

    /// All the elements. `look` sees each piece while it is in the cache.
    pub fn to_vec<T: bytemuck::Pod>(&self, mut look: impl FnMut(&[u8])) -> Result<Vec<T>> {
        check_memory(self.len() as u64, "the tensor")?;
        let mut elements: Vec<T> = bytemuck::zeroed_vec(self.len() / size_of::<T>());
        let mut hash = self.hash_of_place();
        let pieces = bytemuck::cast_slice_mut::<T, u8>(&mut elements).chunks_mut(PIECE_BYTES);
        for (offset, piece) in self.range.clone().step_by(PIECE_BYTES).zip(pieces) {
            self.source.read_at(offset, piece)?;
            hash = Digest::chain(hash, piece);
            look(piece);
        }
        self.digest.add(hash);
        Ok(elements)
    }

    fn hash_of_place(&self) -> u64 {
        Digest::chain(self.range.start, self.location.as_bytes())
    }
}
