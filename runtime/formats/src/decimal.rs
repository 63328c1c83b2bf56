//! Numbers in text. The `take_` functions are quick, and give up on anything unusual, the last bytes of a chunk
//! included; the others are careful, and decide what is an error.

use crate::{element::Number, message::excerpt};
use tilerun_model::{Result, bail, ensure};

/// Powers of ten from `-REACH` to `REACH`: exact from 0 to 22, and otherwise off by one rounding for each step.
const POWERS: [f64; 2 * REACH + 1] = {
    let mut powers = [1.0; _];
    let mut step = 1;
    while step <= REACH {
        powers[REACH + step] = powers[REACH + step - 1] * 10.0;
        powers[REACH - step] = 1.0 / powers[REACH + step];
        step += 1;
    }
    powers
};
const REACH: usize = 100;
/// Up to this many digits, `f64` holds a whole number exactly.
const EXACT_DIGITS: usize = f64::DIGITS as usize;

/// Takes up to eight digits at once, with no branch on how many there are. Gives their value and their count.
#[inline(always)]
fn take_eight(text: &mut &[u8]) -> Option<(u32, usize)> {
    const ONES: u64 = u64::MAX / 255;

    let digits = u64::from_le_bytes(*text.first_chunk()?) ^ (ONES * b'0' as u64);
    let others = (digits.wrapping_add(ONES * (0x80 - 10)) | digits) & (ONES * 0x80);
    let count = others.trailing_zeros() / 8;
    let digits = digits.unbounded_shl(64 - 8 * count);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    *text = &text[count as usize..];
    Some(((fours.wrapping_mul(10_000 << 32 | 1) >> 32) as u32, count as usize))
}

/// Takes a lone digit. Where that is the rule, as before a point, the CPU predicts it and need not wait for a count.
#[inline(always)]
fn take_single(text: &mut &[u8]) -> Option<u32> {
    let &[digit, next] = text.first_chunk()?;
    (digit.is_ascii_digit() && !next.is_ascii_digit()).then(|| {
        *text = &text[1..];
        u32::from(digit - b'0')
    })
}

/// Takes all digits, appends them to `value`, and counts them.
#[inline(always)]
fn take_run(text: &mut &[u8], value: &mut f64) -> Option<usize> {
    let mut total = 0;
    loop {
        let (digits, count) = take_eight(text)?;
        *value = *value * POWERS[REACH + count] + f64::from(digits);
        total += count;
        if count < 8 {
            return Some(total);
        }
    }
}

/// Takes a sign if there is one, and says whether it was a minus.
#[inline(always)]
fn take_sign(text: &mut &[u8]) -> Option<bool> {
    let first = *text.first()?;
    *text = &text[usize::from((first == b'-') | (first == b'+'))..];
    Some(first == b'-')
}

#[inline(always)]
pub(crate) fn take_size(text: &mut &[u8]) -> Option<u32> {
    match take_eight(text)? {
        (_, 0) => None,
        (high, 8) => {
            take_eight(text).and_then(|(low, more)| high.checked_mul(10u32.pow(more as u32))?.checked_add(low))
        }
        (value, _) => Some(value),
    }
}

#[inline(always)]
pub(crate) fn take_integer(text: &mut &[u8]) -> Option<f64> {
    let negative = take_sign(text)?;
    let mut value = 0.0;
    // Adding zero turns -0 into 0.
    (1..=EXACT_DIGITS).contains(&take_run(text, &mut value)?).then_some(signed(value, negative) + 0.0)
}

/// Takes a finite number and gives two between which it lies. They are so close that they almost always round to
/// the same element, which is then the right one, at a fraction of the cost of the nearest `f64`.
#[inline(always)]
pub(crate) fn take_real(text: &mut &[u8]) -> Option<[f64; 2]> {
    const MOST_DIGITS: usize = 64;
    /// Well above the error of `REACH` roundings in the power and of two for every eight digits.
    const MARGIN: f64 = 256.0 * f64::EPSILON;

    let negative = take_sign(text)?;
    let mut value = 0.0;
    let mut exponent = 0;
    let mut digits = match take_single(text) {
        Some(digit) => {
            value = digit.into();
            1
        }
        None => take_run(text, &mut value)?,
    };
    if let [b'.', rest @ ..] = *text {
        *text = rest;
        let fraction = take_run(text, &mut value)?;
        digits += fraction;
        exponent = -(fraction as isize);
    }
    if let [b'e' | b'E' | b'd' | b'D', rest @ ..] = *text {
        *text = rest;
        let direction = 1 - 2 * isize::from(take_sign(text)?);
        exponent += direction * take_single(text).or_else(|| take_size(text))? as isize;
    }
    let value = signed(value, negative) * POWERS.get(REACH.wrapping_add_signed(exponent))?;
    let margin = if exponent == 0 && digits <= EXACT_DIGITS { 0.0 } else { MARGIN };
    (1..=MOST_DIGITS).contains(&digits).then_some([value * (1.0 - margin), value * (1.0 + margin)])
}

/// Takes a finite number as the nearest `f64`.
#[inline]
pub(crate) fn take_double(text: &mut &[u8]) -> Option<f64> {
    let (word, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
    *text = rest;
    str::from_utf8(word).ok()?.parse().ok().filter(|value: &f64| value.is_finite())
}

/// Signs are as good as random, so a branch on them would be mispredicted.
#[inline(always)]
fn signed(magnitude: f64, negative: bool) -> f64 {
    f64::from_bits(magnitude.to_bits() | u64::from(negative) << 63)
}

/// A real number in any common spelling, Fortran's `.15D+01` included.
pub(crate) fn real(word: &str) -> Result<Number> {
    let Ok(value) = word.replace(['d', 'D'], "e").parse::<f64>() else {
        let hint = if word.contains(',') { "; write a decimal point, and no separator of thousands" } else { "" };
        bail!("expected a number, found `{}`{hint}", excerpt(word))
    };
    let overflowed = value.is_infinite() && word.contains(|c: char| c.is_ascii_digit());
    ensure!(!overflowed, "{} is too large for float, double or any other dtype", excerpt(word));
    Ok(Number::Real(value))
}

/// A whole number, also where a program has written it as `2.0` or `2.000e+00`.
pub(crate) fn integer(word: &str) -> Option<i128> {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    word.parse().ok().or_else(|| match real(word) {
        Ok(Number::Real(value)) if value.fract() == 0.0 && value.abs() < EXACT => Some(value as i128),
        _ => None,
    })
}

/// A count or a dimension.
pub(crate) fn size(word: &str) -> Option<usize> {
    integer(word)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 4000,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn the_quick_bounds_hold_the_careful_value(word in "[-+]?[0-9]{0,20}(\\.[0-9]{0,30})?([eEdD][-+]?[0-9]{0,2})?") {
            let padded = format!("{word}\n        ");
            match (take_real(&mut padded.as_bytes()), real(&word)) {
                (Some([a, b]), Ok(Number::Real(value))) => prop_assert!(a.min(b) <= value && value <= a.max(b)),
                (Some(_), _) => prop_assert!(false, "only the quick way took it"),
                (None, careful) => prop_assert!(careful.is_err() || word.contains(char::is_alphabetic)),
            }
        }

        #[test]
        fn quick_sizes_are_exact(word in "[0-9]{1,12}") {
            prop_assert_eq!(take_size(&mut format!("{word}:        ").as_bytes()), word.parse().ok());
        }
    }
}
