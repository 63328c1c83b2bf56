//! Every element type as a number.

use std::fmt::Debug;
use tilerun_sdk::{Bool, DType, Element, Error, f16};

/// An element type. An `f64` holds every value of a real one exactly, and an `i64` every value of another.
pub(crate) trait Number: Element {
    fn to_real(self) -> f64;
    fn to_integer(self) -> i64;
    /// The nearest value, or for an integer the next toward zero; and whether the type's range holds it.
    fn from_real(value: f64) -> (Self, bool);
    /// The nearest value, or for an integer the low bits; and whether the type's range holds it.
    fn from_integer(value: i64) -> (Self, bool);
    /// Its values, for a message.
    fn range() -> String;

    #[cold]
    fn refusal(value: &dyn Debug) -> Error {
        Error::new(format_args!("{value:?} does not fit {}, which holds {}", Self::DTYPE, Self::range()))
    }
}

/// A type that has integer arithmetic.
pub(crate) trait Integer: Number + Ord {
    const LEAST: Self;
    const GREATEST: Self;

    fn exactly(value: i128) -> Option<Self> {
        let (integer, fits) = Self::from_integer(value.try_into().ok()?);
        fits.then_some(integer)
    }
}

impl Integer for i32 {
    const LEAST: Self = Self::MIN;
    const GREATEST: Self = Self::MAX;
}

impl Integer for i64 {
    const LEAST: Self = Self::MIN;
    const GREATEST: Self = Self::MAX;
}

/// Something to do with numbers of any one type.
pub(crate) trait ForNumber {
    type Output;

    fn call<T: Number>(self) -> Self::Output;
}

pub(crate) fn dispatch<A: ForNumber>(dtype: DType, action: A) -> tilerun_sdk::Result<A::Output> {
    Ok(match dtype {
        DType::Float => action.call::<f32>(),
        DType::Half => action.call::<f16>(),
        DType::Double => action.call::<f64>(),
        DType::Int => action.call::<i32>(),
        DType::Short => action.call::<i16>(),
        DType::Uint => action.call::<u32>(),
        DType::Ushort => action.call::<u16>(),
        DType::Int8 => action.call::<i8>(),
        DType::Uint8 => action.call::<u8>(),
        DType::Int64 => action.call::<i64>(),
        DType::Bool => action.call::<Bool>(),
        other => tilerun_sdk::bail!("{other} is not a type of number"),
    })
}

/// Rounds once. The float on the way is rounded to odd, which keeps it on the right side of every tie between halves.
fn nearest_half(value: f64) -> f16 {
    let nearest = value as f32;
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f16::from_f32(f32::from_bits(toward_zero | u32::from(f64::from(nearest) != value)))
}

macro_rules! reals {
    ($($real:ty: $from_real:expr, $from_integer:expr;)*) => {$(
        impl Number for $real {
            fn to_real(self) -> f64 {
                self.widen()
            }

            fn to_integer(self) -> i64 {
                self.widen() as i64
            }

            fn from_real(value: f64) -> (Self, bool) {
                let rounded: Self = $from_real(value);
                (rounded, rounded.is_finite() || !value.is_finite())
            }

            fn from_integer(value: i64) -> (Self, bool) {
                let rounded: Self = $from_integer(value);
                (rounded, rounded.is_finite())
            }

            fn range() -> String {
                format!("magnitudes up to {}", Self::MAX)
            }
        }
    )*};
}
reals! {
    f64: std::convert::identity, |integer| integer as f64;
    f32: |real| real as f32, |integer| integer as f32;
    f16: nearest_half, |integer| nearest_half(integer as f64);
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number for $integer {
            fn to_real(self) -> f64 {
                self as f64
            }

            fn to_integer(self) -> i64 {
                self as i64
            }

            fn from_real(value: f64) -> (Self, bool) {
                // The least `i64` is the same `f64` as the number below it.
                let is_high_enough = value > Self::MIN as f64 - 1.0 || value == Self::MIN as f64;
                (value as Self, is_high_enough && value < Self::MAX as f64 + 1.0)
            }

            fn from_integer(value: i64) -> (Self, bool) {
                let low_bits = value as Self;
                (low_bits, low_bits.to_integer() == value)
            }

            fn range() -> String {
                format!("whole numbers from {} to {}", Self::MIN, Self::MAX)
            }
        }
    )*};
}
integers!(i64, i32, i16, u32, u16, i8, u8);

impl Number for Bool {
    fn to_real(self) -> f64 {
        self.get().into()
    }

    fn to_integer(self) -> i64 {
        self.get().into()
    }

    fn from_real(value: f64) -> (Self, bool) {
        ((value != 0.0).into(), true)
    }

    fn from_integer(value: i64) -> (Self, bool) {
        ((value != 0).into(), true)
    }

    fn range() -> String {
        "0 and 1".into()
    }
}
