//! Elements of any dtype as plain bits, so that no reader or writer is generic, and the rules for converting to them.

use crate::memory;
use bytemuck::{Pod, allocation::cast_vec, cast_slice, cast_slice_mut};
use std::{fmt, ops};
use tilerun_model::{DType, Error, Result, Values, f16};

/// The bits of one element; a narrower dtype uses the low ones. Zero bits are zero in every dtype.
pub(crate) type Bits = u64;

/// Room for the [`Bits`] of an element, where a reader holds many: `u64` only for the dtypes that need it.
pub(crate) trait Word: Pod + Into<Bits> + Send + Sync {
    fn holding(bits: Bits) -> Self;
}

impl Word for u32 {
    #[inline(always)]
    fn holding(bits: Bits) -> Self {
        bits as Self
    }
}

impl Word for u64 {
    #[inline(always)]
    fn holding(bits: Bits) -> Self {
        bits
    }
}

/// A number as a file gives it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Integer(i128),
    Real(f64),
}

impl Number {
    pub fn is_zero(self) -> bool {
        self == Self::Integer(0) || self == Self::Real(0.0)
    }

    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }
}

impl ops::Add for Number {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a.saturating_add(b)),
            _ => Self::Real(self.to_f64() + other.to_f64()),
        }
    }
}

impl ops::Neg for Number {
    type Output = Self;

    fn neg(self) -> Self {
        match self {
            Self::Integer(value) => Self::Integer(value.saturating_neg()),
            Self::Real(value) => Self::Real(-value),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Real(value) => write!(f, "{value:?}"),
        }
    }
}

/// Turns a file's numbers into elements, and refuses those that the dtype cannot hold.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Conversion {
    pub dtype: DType,
    /// Only a dtype that the user chose may round integers.
    chosen: bool,
}

impl Conversion {
    pub fn new(chosen: Option<DType>, default: DType) -> Self {
        Self { dtype: chosen.unwrap_or(default), chosen: chosen.is_some() }
    }

    #[inline(always)]
    pub fn apply(self, number: Number) -> Result<Bits> {
        self.element(number).ok_or_else(|| self.refusal(number))
    }

    /// The element for a number, if the dtype can hold it.
    #[inline(always)]
    pub fn element(self, number: Number) -> Option<Bits> {
        match number {
            Number::Real(value) => encode(self.dtype, value),
            Number::Integer(value) => match i32::try_from(value) {
                Ok(small) => self.integer(small.into()),
                Err(_) => self.wide_integer(value),
            },
        }
    }

    /// The element for an integer that `f64` holds exactly.
    #[inline(always)]
    pub fn integer(self, value: f64) -> Option<Bits> {
        encode(self.dtype, value).filter(|&bits| self.chosen || decode(self.dtype, bits) == value)
    }

    /// The element for a real number that is known only by its bounds, if they settle it.
    #[inline(always)]
    pub fn between(self, [low, high]: [f64; 2]) -> Option<Bits> {
        encode(self.dtype, low).filter(|&bits| encode(self.dtype, high) == Some(bits))
    }

    #[inline(never)]
    fn wide_integer(self, value: i128) -> Option<Bits> {
        if self.dtype == DType::Int64 {
            return i64::try_from(value).ok().map(|value| value as Bits);
        }
        encode(self.dtype, value as f64).filter(|&bits| self.chosen || decode(self.dtype, bits) as i128 == value)
    }

    #[cold]
    fn refusal(self, number: Number) -> Error {
        let dtype = self.dtype;
        Error::new(match (number, dtype) {
            (Number::Integer(value), DType::Float | DType::Double) => {
                let exact = if i32::try_from(value).is_ok() { DType::Int } else { DType::Int64 };
                format!(
                    "{dtype} would round the integer {number}; set dtype = \"{exact}\", \
                     or dtype = \"{dtype}\" to allow rounding"
                )
            }
            (_, DType::Float) => {
                format!("{number} is too large for float, which ends at {:e}; set dtype = \"double\"", f32::MAX)
            }
            (_, DType::Half) => format!("{number} is too large for half, which ends at 65504; set dtype = \"float\""),
            _ => {
                let (min, max) = integer_range(dtype);
                format!("{number} does not fit {dtype}, which holds whole numbers from {min} to {max}")
            }
        })
    }
}

#[inline(always)]
fn integer_range(dtype: DType) -> (i64, i64) {
    let width = 8 * dtype.size();
    match dtype {
        DType::Int64 => (i64::MIN, i64::MAX),
        DType::Bool => (0, 1),
        DType::Int | DType::Short | DType::Int8 => (-1 << (width - 1), (1 << (width - 1)) - 1),
        _ => (0, (1 << width) - 1),
    }
}

/// The nearest element, unless that would turn a finite value infinite or change an integer dtype's value.
#[inline(always)]
pub(crate) fn encode(dtype: DType, value: f64) -> Option<Bits> {
    match dtype {
        DType::Float => ((value as f32).is_finite() || !value.is_finite()).then_some((value as f32).to_bits().into()),
        DType::Double => Some(value.to_bits()),
        DType::Half => {
            let half = nearest_half(value);
            (half.is_finite() || !value.is_finite()).then_some(half.to_bits().into())
        }
        _ => {
            let (min, max) = integer_range(dtype);
            let whole = value as i64;
            let mask = Bits::MAX >> (64 - 8 * dtype.size());
            // 2⁶³ saturates to a number that rounds back to it.
            let is_exact = whole as f64 == value && whole != i64::MAX;
            (is_exact && (min..=max).contains(&whole)).then_some(whole as Bits & mask)
        }
    }
}

/// Rounds once, where `f16::from_f64` rounds twice on some CPUs: the bits that `f32` drops are kept as a sticky bit.
fn nearest_half(value: f64) -> f16 {
    const DROPPED: u64 = (1 << (f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS)) - 1;
    let sticky = if value.to_bits() & DROPPED == 0 { 0 } else { DROPPED + 1 };
    f16::from_f32(f64::from_bits(value.to_bits() & !DROPPED | sticky) as f32)
}

/// An element's value, which `f64` holds exactly unless it is a large int64.
#[inline(always)]
pub(crate) fn decode(dtype: DType, bits: Bits) -> f64 {
    match dtype {
        DType::Float => f32::from_bits(bits as u32).into(),
        DType::Double => f64::from_bits(bits),
        DType::Int64 => bits as i64 as f64,
        DType::Bool => f64::from(bits != 0),
        DType::Half => f16::from_bits(bits as u16).to_f32().into(),
        DType::Int => (bits as i32).into(),
        DType::Short => (bits as i16).into(),
        DType::Int8 => (bits as i8).into(),
        _ => (bits as u32).into(),
    }
}

/// An element's exact value.
#[inline(always)]
pub(crate) fn number_of(dtype: DType, bits: Bits) -> Number {
    match dtype {
        DType::Int64 => Number::Integer((bits as i64).into()),
        _ if dtype.is_real() => Number::Real(decode(dtype, bits)),
        _ => Number::Integer((decode(dtype, bits) as i64).into()),
    }
}

/// Borrowed elements.
#[derive(Clone, Copy)]
pub(crate) struct Elements<'a> {
    pub dtype: DType,
    bytes: &'a [u8],
}

impl<'a> Elements<'a> {
    pub fn of(values: &'a Values) -> Self {
        Self::in_bytes(values.dtype(), values.bytes())
    }

    pub fn in_bytes(dtype: DType, bytes: &'a [u8]) -> Self {
        Self { dtype, bytes }
    }

    #[inline(always)]
    pub fn bits(self, index: usize) -> Bits {
        match self.dtype.size() {
            1 => self.bytes[index].into(),
            2 => u16::from_ne_bytes(self.bytes.as_chunks().0[index]).into(),
            4 => u32::from_ne_bytes(self.bytes.as_chunks().0[index]).into(),
            _ => u64::from_ne_bytes(self.bytes.as_chunks().0[index]),
        }
    }

    pub fn len(self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    #[inline(always)]
    pub fn value(self, index: usize) -> f64 {
        decode(self.dtype, self.bits(index))
    }

    #[inline(always)]
    pub fn number(self, index: usize) -> Number {
        number_of(self.dtype, self.bits(index))
    }
}

/// Elements under construction.
pub(crate) struct Buffer {
    dtype: DType,
    words: Words,
}

enum Words {
    Bytes(Vec<u8>),
    Narrow(Vec<u16>),
    Wide(Vec<u32>),
    Widest(Vec<u64>),
}

macro_rules! any_width {
    ($words:expr, $name:ident => $body:expr) => {
        match $words {
            Words::Bytes($name) => $body,
            Words::Narrow($name) => $body,
            Words::Wide($name) => $body,
            Words::Widest($name) => $body,
        }
    };
}

impl Buffer {
    pub fn zeroed(dtype: DType, count: usize) -> Result<Self> {
        let words = match dtype.size() {
            1 => Words::Bytes(memory::zeroed(count)?),
            2 => Words::Narrow(memory::zeroed(count)?),
            4 => Words::Wide(memory::zeroed(count)?),
            _ => Words::Widest(memory::zeroed(count)?),
        };
        Ok(Self { dtype, words })
    }

    pub fn from_fn(dtype: DType, count: usize, mut element: impl FnMut(usize) -> Bits) -> Result<Self> {
        let mut buffer = Self::zeroed(dtype, count)?;
        (0..count).for_each(|index| buffer.set(index, element(index)));
        Ok(buffer)
    }

    pub fn from_words<W: Word>(dtype: DType, words: Vec<W>) -> Result<Self> {
        match (dtype.size(), size_of::<W>()) {
            (4, 4) => Ok(Self { dtype, words: Words::Wide(cast_vec(words)) }),
            (8, 8) => Ok(Self { dtype, words: Words::Widest(cast_vec(words)) }),
            _ => Self::from_fn(dtype, words.len(), |index| words[index].into()),
        }
    }

    /// Adds zeros up to `count` elements, growing as [`memory::reserve`] does.
    pub fn grow(&mut self, count: usize, claimed: usize) -> Result<()> {
        any_width!(&mut self.words, words => {
            let more = count - words.len();
            memory::reserve(words, more, claimed).map(|()| words.resize(count, 0))
        })
    }

    #[inline(always)]
    pub fn set(&mut self, index: usize, bits: Bits) {
        any_width!(&mut self.words, words => words[index] = bits as _)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        any_width!(&mut self.words, words => cast_slice_mut(words))
    }
}

impl From<Buffer> for Values {
    fn from(buffer: Buffer) -> Self {
        match (buffer.dtype, buffer.words) {
            (DType::Float, Words::Wide(words)) => Self::Float(cast_vec(words)),
            (DType::Int, Words::Wide(words)) => Self::Int(cast_vec(words)),
            (DType::Uint, Words::Wide(words)) => Self::Uint(words),
            (DType::Half, Words::Narrow(words)) => Self::Half(cast_vec(words)),
            (DType::Short, Words::Narrow(words)) => Self::Short(cast_vec(words)),
            (DType::Int8, Words::Bytes(words)) => Self::Int8(cast_vec(words)),
            (DType::Uint8, Words::Bytes(words)) => Self::Uint8(words),
            (DType::Bool, Words::Bytes(words)) => Self::Bool(cast_vec(words)),
            (DType::Double, Words::Widest(words)) => Self::Double(cast_vec(words)),
            (DType::Int64, Words::Widest(words)) => Self::Int64(cast_vec(words)),
            (dtype, words) => any_width!(&words, words => Self::from_bytes(dtype, cast_slice(words))),
        }
    }
}
