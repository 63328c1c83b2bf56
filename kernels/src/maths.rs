//! Functions of vectors, each within a few units in the last place of `f32` over its whole range.
//!
//! Infinities, NaNs, subnormals and signed zeros come out as IEEE 754 has them. Nothing here relies on a fused
//! multiply-add, which the portable tokens lack.

use std::f32::consts::{FRAC_1_SQRT_2, LOG2_E};
use tilerun_simd::Simd;

/// ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
const EXPONENT_BIAS: f32 = 127.0;

/// The lesser, or NaN if either is. -0 is less than +0.
#[inline(always)]
pub fn minimum<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    // The two orders differ only for NaNs and zeros, and `or` keeps both a NaN and a minus sign.
    simd.or(simd.min(a, b), simd.min(b, a))
}

/// The greater, or NaN if either is.
#[inline(always)]
pub fn maximum<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    simd.neg(minimum(simd, simd.neg(a), simd.neg(b)))
}

/// max(x, 0), or NaN if x is.
#[inline(always)]
pub fn relu<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    simd.select(simd.le(x, simd.zero()), simd.zero(), x)
}

/// e to the power x.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // Beyond these bounds the result is zero or infinite anyway.
    let x = simd.min(simd.splat(89.0), simd.max(simd.splat(-104.0), x));
    let (exponent, rest) = split_off_powers_of_two(simd, x);
    scaled_exp(simd, exponent, rest)
}

/// The natural logarithm; NaN for a negative number.
#[inline(always)]
pub fn log<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let (zero, one, infinity) = (simd.zero(), simd.splat(1.0), simd.splat(f32::INFINITY));
    let subnormal = simd.lt(x, simd.splat(f32::MIN_POSITIVE));
    let normal = simd.select(subnormal, simd.mul(x, simd.splat((1 << MANTISSA_BITS) as f32)), x);
    let bias = simd.select(subnormal, simd.splat(EXPONENT_BIAS + MANTISSA_BITS as f32), simd.splat(EXPONENT_BIAS));

    // x = m·2^e with m between √½ and √2, and ln m = 2 artanh s.
    let shifted = simd.add_bits(normal, simd.splat_bits(1f32.to_bits() - FRAC_1_SQRT_2.to_bits()));
    let e = simd.sub(simd.int_to_float(simd.shift_right(shifted, MANTISSA_BITS)), bias);
    let m = simd.add_bits(simd.and(shifted, simd.splat_bits((1 << MANTISSA_BITS) - 1)), simd.splat(FRAC_1_SQRT_2));
    let s = simd.div(simd.sub(m, one), simd.add(m, one));
    let series = polynomial(simd, simd.mul(s, s), [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
    let log = simd.fma(e, simd.splat(LN_2[0]), simd.fma(s, series, simd.mul(e, simd.splat(LN_2[1]))));

    let log = simd.select(simd.lt(x, infinity), log, x);
    let undefined = simd.select(simd.eq(x, zero), simd.neg(infinity), simd.splat(f32::NAN));
    simd.select(simd.le(x, zero), undefined, log)
}

/// The hyperbolic tangent.
#[inline(always)]
pub fn tanh<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // With t = e^2|x| - 1 it is t/(t + 2), which cancels nothing near zero and is 1 from 10 on.
    let magnitude = simd.min(simd.splat(10.0), simd.abs(x));
    let (exponent, rest) = split_off_powers_of_two(simd, simd.add(magnitude, magnitude));
    let scale = power_of_two(simd, exponent);
    let t = simd.fma(scale, small_exp_minus_one(simd, rest), simd.sub(scale, simd.splat(1.0)));
    simd.or(simd.div(t, simd.add(t, simd.splat(2.0))), simd.and(x, simd.splat(-0.0)))
}

/// 1/(1 + exp(-x))
#[inline(always)]
pub fn sigmoid<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let (small, one) = (exp(simd, simd.neg(simd.abs(x))), simd.splat(1.0));
    simd.div(simd.select(simd.lt(x, simd.zero()), small, one), simd.add(one, small))
}

/// x·Φ(x), from the normal distribution's tail so that negative `x` cancels nothing.
#[inline(always)]
pub fn gelu<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    /// Φ(-a)·exp(a²/2)/t in powers of t = 3/(3 + a): a least-squares fit of the relative error for a from 0 to 15.
    const TAIL: [f32; 9] = [
        -0.022_844_33,
        0.129_794_4,
        -0.271_297_48,
        0.218_537_38,
        -0.052_794_33,
        0.119_557_47,
        0.112_534_88,
        0.133_555_89,
        0.132_956_13,
    ];
    let a = simd.min(simd.splat(15.0), simd.abs(x));
    let t = simd.div(simd.splat(3.0), simd.add(simd.splat(3.0), a));

    // Rounding a² would cost seven bits, so square a's first 12 bits exactly and add what that leaves out.
    let (head, minus_half) = (simd.and(a, simd.splat_bits(!0xfff)), simd.splat(-0.5));
    let (exponent, rest) = split_off_powers_of_two(simd, simd.mul(simd.mul(head, head), minus_half));
    let rest = simd.fma(simd.mul(simd.sub(a, head), simd.add(a, head)), minus_half, rest);

    let tail = simd.mul(simd.mul(simd.mul(a, t), polynomial(simd, t, TAIL)), scaled_exp(simd, exponent, rest));
    simd.sub(simd.select(simd.lt(x, simd.zero()), simd.splat(-0.0), x), tail)
}

/// The whole number n and the small r for which x = n·ln 2 + r.
#[inline(always)]
fn split_off_powers_of_two<S: Simd>(simd: S, x: S::Vector) -> (S::Vector, S::Vector) {
    let n = simd.round(simd.mul(x, simd.splat(LOG2_E)));
    (n, simd.fma(n, simd.splat(-LN_2[1]), simd.fma(n, simd.splat(-LN_2[0]), x)))
}

/// e^r - 1 by its Taylor series, for |r| up to 0.4.
#[inline(always)]
fn small_exp_minus_one<S: Simd>(simd: S, r: S::Vector) -> S::Vector {
    let series = polynomial(simd, r, [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5]);
    simd.fma(simd.mul(r, r), series, r)
}

/// 2^n·e^r. The power is applied in halves, since near underflow and overflow it is no `f32` itself.
#[inline(always)]
fn scaled_exp<S: Simd>(simd: S, n: S::Vector, r: S::Vector) -> S::Vector {
    let half = simd.floor(simd.mul(n, simd.splat(0.5)));
    let unscaled = simd.add(small_exp_minus_one(simd, r), simd.splat(1.0));
    simd.mul(simd.mul(unscaled, power_of_two(simd, half)), power_of_two(simd, simd.sub(n, half)))
}

/// 2^n for a whole number from -126 to 127.
#[inline(always)]
fn power_of_two<S: Simd>(simd: S, n: S::Vector) -> S::Vector {
    simd.shift_left(simd.float_to_int(simd.add(n, simd.splat(EXPONENT_BIAS))), MANTISSA_BITS)
}

/// The highest power's coefficient comes first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::Vector, coefficients: [f32; N]) -> S::Vector {
    let mut sum = simd.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = simd.fma(sum, x, simd.splat(coefficient));
    }
    sum
}
