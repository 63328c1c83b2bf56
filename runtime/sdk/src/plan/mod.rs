//! Ops: planners that build a step's part of the graph.

mod connect;
mod encoding;
mod graph;
mod packing;
mod parts;
mod precision;
mod sparse;
mod tensor;

pub use connect::{VertexBuilder, scalar_from_connection};
pub use encoding::{Encoded, Encoding};
pub use graph::{ComputeSet, Graph, Piece};
pub use parts::Part;
pub use precision::Precision;
pub use sparse::{Sparse, pattern_from_parts, pattern_parts};
pub(crate) use tensor::row_major_strides;
pub use tensor::{Selection, Tensor};

use crate::{DType, Error, Evidence, Result};
use tilerun_abi::NONE;

/// What a step of a config can name. The type is the op's options; its doc comments and defaults are what
/// `tilerun describe` prints. The runtime refuses an option that the type does not have.
pub trait Op: serde::de::DeserializeOwned + schemars::JsonSchema {
    /// The name that steps use, starting with the plugin's: `demo.scale`.
    const NAME: &'static str;
    /// A word or two on each input. The runtime checks that a step gives this many, but for the next two.
    const INPUTS: &'static [&'static str];
    /// How many of the last inputs a step may leave out.
    const OPTIONAL_INPUTS: usize = 0;
    /// Whether a step may give the last input any number of times.
    const VARIADIC: bool = false;
    /// Whether a dense input may be a view with any offset and strides, zero among them. If not, the runtime first
    /// copies such a view to a whole row-major variable.
    const TAKES_VIEWS: bool = false;
    /// Whether the plan depends on nothing but the options, the inputs and the target.
    ///
    /// If so, a step that is like an earlier one in its options and in its inputs' types, layouts, tiles and patterns
    /// runs that one's vertices on its own tensors. It costs no call of [`plan`](Self::plan) and almost no memory.
    const SHARES_PLANS: bool = false;
    /// The op that does the same for a sparse matrix, which the error suggests when a step gives this one a sparse
    /// input. Its plugin need not be loaded.
    const SPARSE_COUNTERPART: Option<&'static str> = None;
    /// What the op's cycles have been compared with. Reports print it beside them.
    const COMPARED_WITH: Evidence = Evidence::Nothing;

    /// Adds the step to the graph and returns its outputs. A dense output may be any view that selects no rows, of an
    /// input too: then nothing is copied until a later step needs it to be.
    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>>;
}

/// An op's input or output.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Operand {
    /// A tensor: row-major, unless it is an output or the op [takes views](Op::TAKES_VIEWS).
    Dense(Tensor),
    /// A sparse matrix.
    Sparse(Sparse),
}

impl Operand {
    /// The tensor, or an error if this is sparse.
    pub fn dense(&self) -> Result<Tensor> {
        match self {
            Self::Dense(tensor) => Ok(*tensor),
            Self::Sparse(_) => Err(not_dense()),
        }
    }

    /// The sparse matrix, or an error if this is dense.
    pub fn sparse(&self) -> Result<Sparse> {
        match self {
            Self::Sparse(sparse) => Ok(*sparse),
            Self::Dense(tensor) => Err(not_sparse(tensor.shape())),
        }
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Dense(tensor) => tensor.dtype(),
            Self::Sparse(sparse) => sparse.dtype(),
        }
    }

    pub(crate) fn from_abi(operand: &tilerun_abi::Operand) -> Result<Self> {
        let values = Tensor::from_region(dtype_from_code(operand.dtype)?, operand.values);
        Ok(if operand.pattern == NONE { values.into() } else { Sparse { pattern: operand.pattern, values }.into() })
    }

    pub(crate) fn to_abi(self) -> tilerun_abi::Operand {
        let (pattern, values) = match self {
            Self::Dense(tensor) => (NONE, tensor),
            Self::Sparse(sparse) => (sparse.pattern, sparse.values),
        };
        tilerun_abi::Operand { dtype: dtype_code(values.dtype()), pattern, values: *values.region() }
    }
}

/// The error of [`Operand::dense`]. Only the runtime knows the tensor's name, which it adds on seeing these words.
/// Plugins that are already built use them too, so they must not change.
pub fn not_dense() -> Error {
    Error::new("expected a dense tensor, but got a sparse one")
}

/// The error of [`Operand::sparse`], whose words are fixed as those of [`not_dense`] are.
pub fn not_sparse(shape: &[usize]) -> Error {
    Error::new(format_args!(
        "expected a sparse matrix, but got a dense tensor of shape {shape:?}; `sparse = true` drops a file's zeros"
    ))
}

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Self {
        Self::Dense(tensor)
    }
}

impl From<Sparse> for Operand {
    fn from(sparse: Sparse) -> Self {
        Self::Sparse(sparse)
    }
}

/// A type's number in the ABI.
pub fn dtype_code(dtype: DType) -> u32 {
    DType::ALL.iter().position(|&known| known == dtype).map_or(NONE, |code| code as u32)
}

/// The type with this number in the ABI.
pub fn dtype_from_code(code: u32) -> Result<DType> {
    let unknown = || Error::new(format_args!("element type {code} is newer than this build"));
    DType::ALL.get(code as usize).copied().ok_or_else(unknown)
}
