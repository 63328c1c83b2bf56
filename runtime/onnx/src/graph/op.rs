//! What a node of the op graph does. Each op but the leaves is one of the stock plugins' ops, with its options.

use super::{literal::Literal, weight::Weight};
use crate::Element;
use serde::Serialize;
use std::sync::Arc;

/// A tensor whose values are in the file.
#[derive(Debug, Clone)]
pub enum Known {
    Literal(Arc<Literal>),
    Weight(Weight),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Op {
    /// The model's input with this number.
    Input {
        number: usize,
        is_sparse: bool,
    },
    Literal(Arc<Literal>),
    /// Dense, in the node's element.
    Weight(Weight),
    /// As a sparse matrix, in the node's element.
    SparseWeight {
        weight: Weight,
        block: usize,
    },

    Unary(Unary),
    Binary(Binary),
    /// Of a condition, what it picks, and what it picks otherwise.
    Select,
    /// An integer keeps its low bits.
    Cast(Element),
    /// Makes an int64 an int32, and refuses one that does not fit.
    FitInt32,
    /// Of an integer and a float. The power has the integer's type.
    RealPower,
    Clip {
        min: Option<Real>,
        max: Option<Real>,
    },
    LeakyRelu {
        alpha: Real,
    },
    HardSigmoid {
        alpha: Real,
        beta: Real,
    },

    Reshape(Vec<usize>),
    Permute(Vec<usize>),
    Broadcast(Vec<usize>),
    Slice(Vec<Cut>),
    Concat {
        axis: usize,
    },
    Pad {
        before: Vec<usize>,
        after: Vec<usize>,
        value: Real,
    },

    /// Of a table and indices, which count from the end if they are negative, as in the next two.
    Rows,
    LastDim,
    /// Of data, indices and updates.
    Scatter(Combine),

    /// The axes are ascending, and stay with size 1, as that of `ArgMax` does.
    Reduce {
        axes: Vec<usize>,
        with: Combine,
    },
    ArgMax {
        axis: usize,
        last: bool,
    },
    /// The Euclidean norm of integers along the last axis, which stays with size 1.
    IntegerNorm,
    CumSum {
        axis: usize,
        exclusive: bool,
        reverse: bool,
    },
    Softmax {
        axis: usize,
        log: bool,
    },
    /// A layer norm, or if it is not `centred` an RMS norm. Of x, perhaps a scale, and perhaps a bias.
    Norm {
        centred: bool,
        axis: usize,
        epsilon: Real,
    },
    Pool {
        with: Combine,
        window: Window,
        ceil: bool,
        count_padding: bool,
    },
    /// Of q, k, v, perhaps a mask that is added, and perhaps one that is zero where the score is the first mask alone.
    Attention {
        scale: Real,
        zero_nan_weights: bool,
    },

    /// Of two factors and perhaps a bias, as are the next three. After its bias, a 2-D convolution may have a residual.
    MatMul {
        activation: Option<Unary>,
    },
    Conv {
        window: Window,
        groups: usize,
        activation: Option<Unary>,
    },
    SparseMatMul {
        /// The factor that is to be transposed, which is the sparse one.
        transposed: Option<usize>,
        activation: Option<Unary>,
    },
    SparseConv {
        window: Window,
        activation: Option<Unary>,
    },

    /// Of x, a scale and a zero point, as is the next. Here and below, scales and zero points are floats.
    Quantise(Element),
    Dequantise,
    /// The scale and the zero point of a tensor's own range, as a vector of two.
    ChooseCoding,
    /// Of two terms, each with its scale and zero point, and then the sum's.
    QuantisedAdd,
    Quantised(Quantised),

    /// Any plugin's op. The node itself is no tensor: [`Op::PluginResult`] reads it.
    Plugin(Arc<PluginCall>),
    PluginResult(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    Abs,
    Ceil,
    Cos,
    Erf,
    Exp,
    Floor,
    Gelu,
    GeluTanh,
    HardSwish,
    IsNan,
    Log,
    Neg,
    Not,
    Reciprocal,
    Relu,
    Relu6,
    Sigmoid,
    Silu,
    Sin,
    Sqrt,
    Tanh,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Min,
    Max,
    Pow,
    /// The remainder with the divisor's sign.
    Mod,
    /// The remainder with the dividend's sign.
    Fmod,
    And,
    Or,
    Equal,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

/// How several elements become one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Combine {
    Sum,
    Mean,
    Max,
    Min,
    Mul,
    Replace,
}

/// A product or a 2-D convolution of 8-bit integers. Its inputs are a, b and a's zero point; then, unless the result is
/// the sums themselves, the scales of a and b, and perhaps a bias; and for a result in bytes its scale and zero point.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Quantised {
    /// A convolution's window and groups.
    pub conv: Option<(Window, usize)>,
    pub weight_zero: i16,
    pub activation: Option<Unary>,
    pub result: Element,
}

/// What a slice takes of one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cut {
    pub start: usize,
    pub size: usize,
    pub step: i64,
}

/// How a convolution or a pool slides along each spatial axis.
pub type Window = Vec<Slide>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slide {
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PluginCall {
    pub op: String,
    pub options: serde_json::Map<String, serde_json::Value>,
    /// The type that each input is given in, whatever the precision.
    pub inputs: Vec<Element>,
    pub results: usize,
}

/// A finite number among an op's options, which can be compared and hashed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Real(u32);

impl Real {
    /// None if `number` is not finite as an `f32`, since options cross to plugins as JSON.
    pub fn new(number: f64) -> Option<Self> {
        Some(number as f32).filter(|number| number.is_finite()).map(|number| Self(number.to_bits()))
    }

    pub fn get(self) -> f64 {
        f32::from_bits(self.0).into()
    }
}

impl Serialize for Real {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.get())
    }
}

impl Op {
    pub fn is_leaf(&self) -> bool {
        matches!(self, Self::Input { .. } | Self::Literal(_) | Self::Weight(_) | Self::SparseWeight { .. })
    }

    /// Whether it is one of the ops whose floating-point inputs and results are always `float`.
    pub fn is_quantised(&self) -> bool {
        matches!(
            self,
            Self::Quantise(_) | Self::Dequantise | Self::ChooseCoding | Self::QuantisedAdd | Self::Quantised(_)
        )
    }

    /// Whether each element of the result depends only on those at its own place, after broadcasting.
    pub fn is_elementwise(&self) -> bool {
        use Op::{Binary, Cast, Clip, HardSigmoid, LeakyRelu, Select, Unary};
        matches!(self, Unary(_) | Binary(_) | Select | Cast(_) | Clip { .. } | LeakyRelu { .. } | HardSigmoid { .. })
            || matches!(self, Self::FitInt32 | Self::RealPower)
    }
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual | Self::Greater | Self::GreaterEqual)
    }
}

impl Cut {
    pub fn whole(size: usize) -> Self {
        Self::run(0, size)
    }

    pub fn run(start: usize, size: usize) -> Self {
        Self { start, size, step: 1 }
    }
}

impl Slide {
    /// Leaves an axis as it is.
    pub const STILL: Self = Self { kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// The inputs from a window's first to its last.
    pub fn extent(self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// The windows on an axis of `size`. With `ceil` the last may overhang, unless it would start in the padding.
    pub fn count(self, size: usize, ceil: bool) -> Option<usize> {
        let overhang = if ceil { self.stride - 1 } else { 0 };
        let last = (size + self.before + self.after + overhang).checked_sub(self.extent())? / self.stride;
        Some(if ceil && last * self.stride >= size + self.before { last } else { last + 1 })
    }
}
