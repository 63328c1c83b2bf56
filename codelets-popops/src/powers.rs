//! Powers of integers. Each is `None` if it divides by zero, or if it does not fit and may not wrap.

use crate::number::{Integer, Number};

pub(crate) fn checked<T: Integer>(base: T, exponent: T) -> Option<T> {
    checked_wide(base.to_integer(), exponent.to_integer()).and_then(|power| T::exactly(power.into()))
}

pub(crate) fn wrapping<T: Integer>(base: T, exponent: T) -> Option<T> {
    wrapping_wide(base.to_integer(), exponent.to_integer()).map(|power| T::from_integer(power).0)
}

/// Exact for a whole exponent and for a square root. Any other power is worked out in `f64`, and cut toward zero.
pub(crate) fn real<T: Integer>(base: T, exponent: f32, wraps: bool) -> Option<T> {
    let (whole, is_in_range) = i64::from_real(exponent.into());
    if is_in_range && exponent.fract() == 0.0 {
        let raise = if wraps { wrapping_wide } else { checked_wide };
        let power = raise(base.to_integer(), whole)?;
        let (low_bits, fits) = T::from_integer(power);
        return (fits || wraps).then_some(low_bits);
    }
    if exponent == 0.5 {
        return T::exactly(base.to_integer().checked_isqrt()?.into());
    }
    let (power, fits) = T::from_real(base.to_real().powf(exponent.into()));
    fits.then_some(power)
}

fn checked_wide(base: i64, exponent: i64) -> Option<i64> {
    let can_overflow = exponent > 0 && base.unsigned_abs() > 1;
    if can_overflow { base.checked_pow(exponent.try_into().ok()?) } else { wrapping_wide(base, exponent) }
}

fn wrapping_wide(base: i64, exponent: i64) -> Option<i64> {
    match base {
        0 if exponent < 0 => return None,
        ..=-2 | 2.. if exponent < 0 => return Some(0),
        _ => {}
    }
    let mut power: i64 = 1;
    let bits = exponent.unsigned_abs();
    for place in (0..u64::BITS - bits.leading_zeros()).rev() {
        power = power.wrapping_mul(power);
        if (bits >> place) & 1 == 1 {
            power = power.wrapping_mul(base);
        }
    }
    Some(power)
}
