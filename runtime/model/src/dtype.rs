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
}

impl DType {
    /// Every type. A type's place here is its number in the plugin ABI, so new ones go at the end.
    pub const ALL: &[Self] =
        &[Self::Float, Self::Half, Self::Int, Self::Short, Self::Uint, Self::Ushort, Self::Int8, Self::Uint8];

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
        }
    }

    /// Bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::Float | Self::Int | Self::Uint => 4,
            Self::Half | Self::Short | Self::Ushort => 2,
            Self::Int8 | Self::Uint8 => 1,
        }
    }

    /// Whether this is `float` or `half`.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Half)
    }

    /// Whether values of this type may steer a program, as indices, counts and flags do: they decide its loops and its
    /// cycles, so an estimate computes them. Every other type is payload, which only a run computes.
    pub const fn steers(self) -> bool {
        match self {
            Self::Int | Self::Short | Self::Uint | Self::Ushort => true,
            Self::Float | Self::Half | Self::Int8 | Self::Uint8 => false,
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
        }
    }

    /// The name used in vertex names, such as `unsigned int`.
    pub const fn c_name(self) -> &'static str {
        match self {
            Self::Uint => "unsigned int",
            Self::Ushort => "unsigned short",
            Self::Int8 => "signed char",
            Self::Uint8 => "unsigned char",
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

    /// Every element is exact in an `f64`.
    #[doc(hidden)]
    fn widen(self) -> f64;
}

macro_rules! elements {
    ($($element:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $element {}
        impl Element for $element {
            const DTYPE: DType = DType::$dtype;
            fn into_values(elements: Vec<Self>) -> Values {
                Values::$dtype(elements)
            }
            fn widen(self) -> f64 {
                self.into()
            }
        }
    )*};
}
elements!(f32 => Float, f16 => Half, i32 => Int, i16 => Short, u32 => Uint, u16 => Ushort, i8 => Int8, u8 => Uint8);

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
