//! Tensors in files: Matrix Market, `.smtx`, NumPy's `.npy` and `.npz`, SciPy's `.npz` and `.safetensors`.
//!
//! [`TensorSource`] reads or generates a tensor, [`write()`] saves one, and [`Staging`] makes several files appear
//! together or not at all.
#![forbid(unsafe_code)]

mod beside;
mod checkpoint;
mod convert;
mod decimal;
mod element;
mod entries;
mod format;
mod inline;
mod inspect;
mod layout;
mod message;
mod mtx;
mod npy;
mod npz;
mod original;
mod output;
mod random;
mod raw;
mod repeats;
mod scipy;
mod shards;
mod smtx;
mod source;
mod sparsify;
mod staging;
mod text;
mod threads;
mod watched;

pub use beside::resolve_beside;
pub use convert::convert;
pub use format::{readable_endings, writable_endings};
pub use inspect::inspect;
pub use layout::{to_blocks, to_dense};
pub use original::Original;
pub use output::{check_writable, write, write_keeping_others};
pub use random::{Random, random};
pub use shards::shards_of;
pub use source::TensorSource;
pub use sparsify::to_sparse;
pub use staging::{Staging, abandon_outputs, is_same_file};
use tilerun_memory as memory;
pub use watched::{FileVersion, WatchedFile};

const _: () =
    assert!(cfg!(target_endian = "little"), "elements are copied to and from little-endian files as they are");
