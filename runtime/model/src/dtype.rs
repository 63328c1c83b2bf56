//! Element types, at run time ([`DType`]) and at compile time ([`Element`]).

use crate::{Error, Result, Values, f16, unknown_name};
use std::{fmt, str::FromStr};

/// The type of a tensor's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// `f32`
    Float,
    /// IEEE binary16
    Half,
    /// `i32`
    Int,
    /// `i16`
    Short,
    /// `u32`
    Uint,
    /// `u16`
    Ushort,
    /// `i8`
    Int8,
    /// `u8`
    Uint8,
    /// `f64`
    Double,
    /// `i64`
    Int64,
    /// One byte that is 0 or 1: see [`Bool`]
    Bool,
}

impl DType {
    /// Every type. A type's place here is its number in the plugin ABI, so new ones go at the end.
    pub const ALL: &[Self] = &[
        Self::Float,
        Self::Half,
        Self::Int,
        Self::Short,
        Self::Uint,
        Self::Ushort,
        Self::Int8,
        Self::Uint8,
        Self::Double,
        Self::Int64,
        Self::Bool,
    ];

    /// The types of plugin ABI 1.0. A plugin that does not list its own has these, and is handed no other.
    pub(crate) fn of_first_abi() -> Vec<Self> {
        vec![Self::Float, Self::Half, Self::Int, Self::Short, Self::Uint, Self::Ushort]
    }

    /// Calls `action` with this type as a Rust type. Code that goes through here is right for every type to come.
    pub fn dispatch<A: ForElement>(self, action: A) -> A::Output {
        match self {
            Self::Float => action.call::<f32>(),
            Self::Half => action.call::<f16>(),
            Self::Int => action.call::<i32>(),
            Self::Short => action.call::<i16>(),
            Self::Uint => action.call::<u32>(),
            Self::Ushort => action.call::<u16>(),
            Self::Int8 => action.call::<i8>(),
            Self::Uint8 => action.call::<u8>(),
            Self::Double => action.call::<f64>(),
            Self::Int64 => action.call::<i64>(),
            Self::Bool => action.call::<Bool>(),
        }
    }

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Double | Self::Int64 => 8,
            Self::Float | Self::Int | Self::Uint => 4,
            Self::Half | Self::Short | Self::Ushort => 2,
            Self::Int8 | Self::Uint8 | Self::Bool => 1,
        }
    }

    /// Whether this is `float` or `half`, the types that the SIMD layer and an IPU compute in.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Half)
    }

    /// Whether it holds fractions: `float`, `half` or `double`.
    pub const fn is_real(self) -> bool {
        matches!(self, Self::Float | Self::Half | Self::Double)
    }

    /// Whether values of this type may steer a program, as indices, counts and flags do: they decide its loops and its
    /// cycles, so an estimate computes them. Every other type is payload, which only a run computes.
    pub const fn steers(self) -> bool {
        match self {
            Self::Int | Self::Short | Self::Uint | Self::Ushort | Self::Int64 | Self::Bool => true,
            Self::Float | Self::Half | Self::Int8 | Self::Uint8 | Self::Double => false,
        }
    }

    /// The name used in configs, such as `uint`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Float => "float",
            Self::Half => "half",
            Self::Int => "int",
            Self::Short => "short",
            Self::Uint => "uint",
            Self::Ushort => "ushort",
            Self::Int8 => "int8",
            Self::Uint8 => "uint8",
            Self::Double => "double",
            Self::Int64 => "int64",
            Self::Bool => "bool",
        }
    }

    /// The name used in vertex names, such as `unsigned int`.
    pub const fn c_name(self) -> &'static str {
        match self {
            Self::Uint => "unsigned int",
            Self::Ushort => "unsigned short",
            Self::Int8 => "signed char",
            Self::Uint8 => "unsigned char",
            Self::Int64 => "long long",
            other => other.name(),
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().copied().find(|dtype| dtype.name() == name);
        found.ok_or_else(|| unknown_name("dtype", name, Self::ALL.iter().map(|dtype| dtype.name())))
    }
}

/// Something to do with elements of any one type: see [`DType::dispatch`].
pub trait ForElement {
    /// What it gives.
    type Output;

    /// Does it with `T`s.
    fn call<T: Element>(self) -> Self::Output;
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a tensor can hold.
pub trait Element: sealed::Sealed + bytemuck::Pod + Default + PartialOrd + fmt::Debug + Send + Sync {
    /// This type at run time.
    const DTYPE: DType;

    #[doc(hidden)]
    fn into_values(elements: Vec<Self>) -> Values;

    /// The nearest `f64`, which is exact for every type but `i64`.
    #[doc(hidden)]
    fn widen(self) -> f64;
}

macro_rules! elements {
    ($($element:ty => $dtype:ident, $widen:expr;)*) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
            fn into_values(elements: Vec<Self>) -> Values {
                Values::$dtype(elements)
            }
            fn widen(self) -> f64 {
                $widen(self)
            }
        }
    )*};
}
elements! {
    f32 => Float, f64::from;
    f16 => Half, f64::from;
    i32 => Int, f64::from;
    i16 => Short, f64::from;
    u32 => Uint, f64::from;
    u16 => Ushort, f64::from;
    i8 => Int8, f64::from;
    u8 => Uint8, f64::from;
    f64 => Double, f64::from;
    i64 => Int64, |int| int as f64;
    Bool => Bool, |flag: Bool| f64::from(flag.get());
}

/// An element of a `bool` tensor. Unlike Rust's `bool` it may hold any byte, and every byte but 0 is true.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl Bool {
    /// Its truth.
    pub const fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Bool {
    fn from(flag: bool) -> Self {
        Self(flag.into())
    }
}

/// `f32` or [`f16`](struct@f16). Arithmetic is done in `f32`.
pub trait Float: Element {
    /// The same value as an `f32`.
    fn to_f32(self) -> f32;
    /// The nearest value of this type.
    fn from_f32(value: f32) -> Self;
}

impl Float for f32 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }
    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value
    }
}

impl Float for f16 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        f16::to_f32(self)
    }
    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        f16::from_f32(value)
    }
}
