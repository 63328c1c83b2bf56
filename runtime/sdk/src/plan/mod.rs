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

use crate::{DType, Error, Evidence, Fact, Layer, Result, Rule, ViewKind, bail};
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
    /// Like [`TAKES_VIEWS`](Self::TAKES_VIEWS), but only on the host.
    const TAKES_VIEWS_ON_HOST: bool = false;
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
    /// The ONNX operators that it serves, such as `TopK` or `com.example.Scale`. The first plugin found wins.
    ///
    /// A node's attributes become the options of the same names. `Gelu-20` serves opset 20 and later ones.
    /// `TopK(x, k)` names the node's inputs, and one that has an option's name gives its values to that option.
    const ONNX: &'static [&'static str] = &[];
    /// The formulas that it takes the place of wherever a model has them, such as `x * sigmoid(x)`: see
    /// `find` of [`OpGraph`](crate::OpGraph). Their tensors are its inputs, in the order in which they are first
    /// named, and each `$name` sets that option.
    const FUSES: &'static [&'static str] = &[];
    /// Its rules for what a formula cannot say.
    const RULES: &'static [Rule] = &[];
    /// How its result looks at its input, if it copies nothing. A model then keeps no copy of such a view of a weight.
    const VIEW: Option<ViewKind> = None;

    /// The shape rule: the type and shape of each result, or an error if the op cannot take these inputs.
    ///
    /// With one, a model is prepared once for all sizes, and the op is folded and merged like any other: so the same
    /// inputs must give the same results. With the default, which gives no facts, the op is planned to find them.
    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let _ = inputs;
        Ok(Vec::new())
    }

    /// About how long the op would take on the host. A model uses it to choose between a layer's dense and sparse forms.
    fn host_seconds(&self, layer: &Layer) -> Option<f64> {
        let _ = layer;
        None
    }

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
            Self::Sparse(_) => Err(Error::new("expected a dense tensor, but got a sparse one").about(self.subject())),
        }
    }

    /// The sparse matrix, or an error if this is dense.
    pub fn sparse(&self) -> Result<Sparse> {
        match self {
            Self::Sparse(sparse) => Ok(*sparse),
            Self::Dense(tensor) => {
                let message = format!("expected a sparse matrix, but got a dense tensor of shape {:?}", tensor.shape());
                Err(Error::new(message).about(self.subject()))
            }
        }
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        match self {
            Self::Dense(tensor) => tensor.dtype(),
            Self::Sparse(sparse) => sparse.dtype(),
        }
    }

    /// What an error carries to say that it is about this operand, whose name only the runtime knows.
    pub(crate) fn subject(&self) -> u32 {
        match self {
            Self::Dense(tensor) => tensor.region().variable.wrapping_mul(2),
            Self::Sparse(sparse) => sparse.pattern.wrapping_mul(2) | 1,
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

impl Graph<'_> {
    /// The type and shape of the op's first result, by its [shape rule](Op::outputs). So a planner need not work them out
    /// again, nor repeat the rule's checks.
    pub fn result_of(&self, op: &impl Op, inputs: &[Operand]) -> Result<(DType, Vec<usize>)> {
        let results = op.outputs(&self.facts(inputs))?;
        let Some(result) = results.first() else { bail!("the op has no shape rule") };
        Ok((result.dtype, result.fixed_shape()?))
    }

    /// What a shape rule would be given for these inputs.
    pub fn facts(&self, inputs: &[Operand]) -> Vec<Fact> {
        inputs.iter().map(|input| self.fact(input)).collect()
    }

    fn fact(&self, operand: &Operand) -> Fact {
        match operand {
            Operand::Dense(tensor) => Fact::new(tensor.dtype(), tensor.shape().iter().copied()),
            Operand::Sparse(sparse) => {
                let mut fact = Fact::new(sparse.dtype(), self.pattern(sparse).shape());
                fact.is_sparse = true;
                fact
            }
        }
    }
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
