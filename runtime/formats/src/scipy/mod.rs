//! Sparse matrices as `scipy.sparse.save_npz` lays them out in an .npz archive.

mod read;
mod write;

pub(crate) use read::read;
pub(crate) use write::write;

use crate::npz::Archive;

/// The arrays that make up a matrix, in any of SciPy's formats.
pub(crate) const PARTS: [&str; 9] = ["format", "shape", "data", "indptr", "indices", "row", "col", "coords", "offsets"];
/// The array that makes SciPy load a `csr_array` and not a `csr_matrix`.
pub(crate) const ARRAY_MARK: &str = "_is_array";

pub(crate) fn is_sparse(archive: &Archive) -> bool {
    ["format", "shape", "data"].iter().all(|name| archive.has(name))
}
