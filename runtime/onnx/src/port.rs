//! The types and shapes of a model's inputs and outputs.

use crate::text::quoted;
use std::fmt;
use tilerun_model::{DType, Fact, Outline, Result, ensure};

/// The type of a tensor's elements, as the model declares it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// `f32`
    Float,
    /// IEEE binary16
    Half,
    /// `i32`
    Int32,
    /// `i64`
    Int64,
    /// 0 or 1
    Bool,
    /// `i8`
    Int8,
    /// `u8`
    Uint8,
}

impl Element {
    /// The type of an input or an output that has it.
    pub fn dtype(self) -> DType {
        match self {
            Self::Float => DType::Float,
            Self::Half => DType::Half,
            Self::Int32 => DType::Int,
            Self::Int64 => DType::Int64,
            Self::Bool => DType::Bool,
            Self::Int8 => DType::Int8,
            Self::Uint8 => DType::Uint8,
        }
    }

    /// The type that steps compute it in. Their truth values are the ints 0 and 1.
    pub(crate) fn held(self) -> DType {
        if self == Self::Bool { DType::Int } else { self.dtype() }
    }

    /// That of a node of an op graph, if a model can have it.
    pub(crate) fn of(fact: &Fact) -> Option<Self> {
        let all = [Self::Float, Self::Half, Self::Int32, Self::Int64, Self::Int8, Self::Uint8];
        if fact.is_flag { Some(Self::Bool) } else { all.into_iter().find(|element| element.dtype() == fact.dtype) }
    }

    /// Its name in messages, such as `int64`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Float => "float",
            Self::Half => "half",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Bool => "bool",
            Self::Int8 => "int8",
            Self::Uint8 => "uint8",
        }
    }

    pub(crate) fn is_float(self) -> bool {
        self.dtype().is_float()
    }

    pub(crate) fn is_byte(self) -> bool {
        matches!(self, Self::Int8 | Self::Uint8)
    }

    /// The element with this number in ONNX's `DataType`, or else the name of that type.
    pub(crate) fn from_onnx(number: i64) -> Result<Self, String> {
        const NAMES: &str = "undefined float uint8 int8 uint16 int16 int32 int64 string bool half double uint32 \
            uint64 complex64 complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 \
            float4e2m1 float8e8m0 uint2 int2 float6e2m3 float6e3m2";
        match number {
            1 => Ok(Self::Float),
            2 => Ok(Self::Uint8),
            3 => Ok(Self::Int8),
            6 => Ok(Self::Int32),
            7 => Ok(Self::Int64),
            9 => Ok(Self::Bool),
            10 => Ok(Self::Half),
            _ => {
                let name = usize::try_from(number).ok().and_then(|number| NAMES.split(' ').nth(number));
                Err(name.map_or_else(|| format!("number {number}"), str::to_owned))
            }
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// One dimension of a [`Port`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Dim {
    /// Always this size.
    Size(usize),
    /// Any size, under a name such as `batch`.
    Named(String),
    /// Any size.
    Unknown,
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => write!(f, "{size}"),
            Self::Named(name) => write!(f, "{}", name.escape_debug()),
            Self::Unknown => f.write_str("?"),
        }
    }
}

/// An input or an output of a model. It is displayed as its type and shape: `float [batch, 64]`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the model.
    pub name: String,
    /// The type that the model declares.
    pub element: Element,
    /// Its dimensions, unless the model leaves even their number open.
    pub shape: Option<Vec<Dim>>,
}

impl Port {
    /// The type of its arrays. Any integers also serve for an integer or bool input that their values fit.
    pub fn dtype(&self) -> DType {
        self.element.dtype()
    }

    pub(crate) fn has_fixed_shape(&self) -> bool {
        self.shape.as_ref().is_some_and(|dims| dims.iter().all(|dim| matches!(dim, Dim::Size(_))))
    }

    /// Checks that a tensor can serve as this input. Like other runtimes it does not compare dimensions of one name,
    /// which exporters give to sizes that differ.
    pub(crate) fn check(&self, given: &Outline) -> Result<()> {
        let allows = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Size(fixed) if fixed != size);
        let fits = |dims: &Vec<Dim>| dims.len() == given.shape().len() && dims.iter().zip(given.shape()).all(allows);
        let are_integers = !given.dtype().is_real() && !self.dtype().is_real();
        ensure!(
            (given.dtype() == self.dtype() || are_integers) && self.shape.as_ref().is_none_or(fits),
            "input {} is {self}, not {} {:?}",
            quoted(&self.name),
            given.dtype(),
            given.shape()
        );
        Ok(())
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = &self.shape else { return write!(f, "{} of any shape", self.element) };
        write!(f, "{} [{}]", self.element, dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
    }
}
