//! Every element type as a number.

use std::fmt::Debug;
use tilerun_sdk::{Element, Error, Result, f16};

/// An element type. An `f64` holds every value of each exactly.
pub(crate) trait Number: Element {
    fn to_exact(self) -> f64;
    fn from_exact(value: f64) -> Option<Self>;
    /// Its values, for a message.
    fn range() -> String;

    /// [`from_exact`](Self::from_exact), or an error that shows the value as `shown`.
    fn holding(value: f64, shown: impl Debug) -> Result<Self> {
        let refusal =
            || Error::new(format_args!("{shown:?} does not fit {}, which holds {}", Self::DTYPE, Self::range()));
        Self::from_exact(value).ok_or_else(refusal)
    }
}

macro_rules! floats {
    ($($float:ty),*) => {$(
        impl Number for $float {
            fn to_exact(self) -> f64 {
                self.into()
            }

            fn from_exact(value: f64) -> Option<Self> {
                // Nothing is rounded twice: `f32` rounds only integers that are far too large for `half`.
                let rounded = <Self as tilerun_sdk::Float>::from_f32(value as f32);
                (rounded.is_finite() || !value.is_finite()).then_some(rounded)
            }

            fn range() -> String {
                format!("magnitudes up to {}", Self::MAX)
            }
        }
    )*};
}
floats!(f32, f16);

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Number for $integer {
            fn to_exact(self) -> f64 {
                self.into()
            }

            fn from_exact(value: f64) -> Option<Self> {
                Some(value as Self).filter(|whole| whole.to_exact() == value.trunc())
            }

            fn range() -> String {
                format!("whole numbers from {} to {}", Self::MIN, Self::MAX)
            }
        }
    )*};
}
integers!(i32, i16, u32, u16, i8, u8);
