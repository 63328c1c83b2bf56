//! Functions of vectors, each within a few units in the last place of `f32` over its whole range unless it says
//! otherwise.
//!
//! Infinities, NaNs, subnormals and signed zeros come out as IEEE 754 has them. Nothing here relies on a fused
//! multiply-add, which the portable tokens lack.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E, SQRT_2};
use tilerun_simd::{MAX_LANES, Simd};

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

/// e to the power x for x up to zero, as a softmax needs it. It is quicker than [`exp`], and gives zero in place of a
/// subnormal result, which would cost some CPUs a hundred cycles for each masked score.
#[inline(always)]
pub fn exp_of_negative<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let least = simd.splat(-87.0);
    let (exponent, rest) = split_off_powers_of_two(simd, simd.max(least, x));
    let scale = power_of_two(simd, exponent);
    simd.select(simd.lt(x, least), simd.zero(), simd.fma(scale, small_exp_minus_one(simd, rest), scale))
}

/// The natural logarithm; NaN for a negative number.
#[inline(always)]
pub fn log<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let zero = simd.zero();
    let one = simd.splat(1.0);
    let infinity = simd.splat(f32::INFINITY);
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
    let small = exp(simd, simd.neg(simd.abs(x)));
    let one = simd.splat(1.0);
    simd.div(simd.select(simd.lt(x, simd.zero()), small, one), simd.add(one, small))
}

/// x·sigmoid(x)
#[inline(always)]
pub fn silu<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    simd.mul(x, sigmoid(simd, x))
}

/// x held between two bounds, or `most` if they cross. NaN stays.
#[inline(always)]
pub fn clip<S: Simd>(simd: S, x: S::Vector, least: f32, most: f32) -> S::Vector {
    simd.min(simd.splat(most), simd.max(simd.splat(least), x))
}

/// x·Φ(x), from the normal distribution's tail so that negative `x` cancels nothing.
#[inline(always)]
pub fn gelu<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let a = simd.min(simd.splat(15.0), simd.abs(x));
    let (ratio, bell) = normal_tail(simd, a);
    let tail = simd.mul(simd.mul(a, ratio), bell);
    simd.sub(times_step(simd, x), tail)
}

/// x times 0 if it is negative, and else times 1. So -∞ gives NaN, as it does in gelu's formula.
#[inline(always)]
fn times_step<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    simd.select(simd.lt(x, simd.zero()), simd.mul(x, simd.zero()), x)
}

/// [`gelu`] in half the instructions, to within 2e-7 of |x| rather than of the result, which is as near as a sum is known.
#[inline(always)]
pub fn quick_gelu<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    /// log₂ Φ(-a) for a from 0 to 12, and 2^r for |r| up to ½: minimax fits.
    const LOG_TAIL: [f32; 9] = [
        -6.825_921_4e-7,
        1.432_537_6e-5,
        -7.135_438_5e-5,
        -4.019_142_7e-4,
        7.389_937e-3,
        -0.052_705_996,
        -0.459_144_83,
        -1.151_112_2,
        -0.999_999_9,
    ];
    const POWER: [f32; 6] = [1.327_648_8e-3, 9.675_547e-3, 0.055_507_13, 0.240_221_2, 0.693_146_94, 1.000_000_1];
    /// Adding this rounds a small number, and leaves that whole number in the low bits.
    const ROUNDER: f32 = (3 << (MANTISSA_BITS - 1)) as f32;
    let a = simd.min(simd.abs(x), simd.splat(12.0));
    let log = polynomial(simd, a, LOG_TAIL);
    let rounded = simd.add(log, simd.splat(ROUNDER));
    let rest = simd.sub(log, simd.sub(rounded, simd.splat(ROUNDER)));
    let tail = simd.add_bits(polynomial(simd, rest, POWER), simd.shift_left(rounded, MANTISSA_BITS));
    simd.sub(times_step(simd, x), simd.mul(a, tail))
}

/// The tanh form of [`gelu`]. Written with a sigmoid, it cancels nothing for negative `x`.
#[inline(always)]
pub fn gelu_tanh<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    const SLOPE: f32 = SQRT_2 * FRAC_2_SQRT_PI;
    let twice_argument = simd.mul(x, polynomial(simd, simd.mul(x, x), [0.044_715 * SLOPE, SLOPE]));
    simd.mul(x, sigmoid(simd, twice_argument))
}

/// The error function.
#[inline(always)]
pub fn erf<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    const TAYLOR: [f32; 6] = [-1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0];
    let magnitude = simd.min(simd.splat(4.0), simd.abs(x));
    let series = polynomial(simd, simd.mul(magnitude, magnitude), TAYLOR);
    let near_zero = simd.mul(magnitude, simd.mul(series, simd.splat(FRAC_2_SQRT_PI)));
    let (ratio, bell) = normal_tail(simd, simd.mul(magnitude, simd.splat(SQRT_2)));
    let further_out = simd.fma(simd.mul(ratio, bell), simd.splat(-2.0), simd.splat(1.0));
    let unsigned = simd.select(simd.lt(magnitude, simd.splat(0.5)), near_zero, further_out);
    simd.or(unsigned, simd.and(x, simd.splat(-0.0)))
}

/// a to the power b. Squares and cubes, which are most of the powers in networks, take no longer than products.
#[inline(always)]
pub fn pow<S: Simd>(simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
    let square = simd.mul(a, a);
    if all_equal(simd, b, 2.0) {
        return square;
    }
    if all_equal(simd, b, 3.0) {
        return simd.mul(square, a);
    }
    // The same products, so that no result depends on its neighbours.
    lane_by_lane(simd, [a, b], |[a, b]| match b {
        2.0 => a * a,
        3.0 => a * a * a,
        _ => a.powf(b),
    })
}

/// Applies a function that has no vector form.
#[inline(always)]
pub fn lane_by_lane<S: Simd, const N: usize>(
    simd: S,
    operands: [S::Vector; N],
    function: fn([f32; N]) -> f32,
) -> S::Vector {
    let mut lanes = [[0.0; MAX_LANES]; N];
    let mut results = [0.0; MAX_LANES];
    for (lanes, operand) in lanes.iter_mut().zip(operands) {
        simd.store(lanes, operand);
    }
    for (lane, result) in results[..S::LANES].iter_mut().enumerate() {
        *result = function(std::array::from_fn(|operand| lanes[operand][lane]));
    }
    simd.load(&results)
}

#[inline(always)]
fn all_equal<S: Simd>(simd: S, x: S::Vector, value: f32) -> bool {
    let differs = simd.select(simd.eq(x, simd.splat(value)), simd.zero(), simd.splat(1.0));
    !simd.any(simd.lt(simd.zero(), differs))
}

/// Two factors of Φ(-a), for a from 0 to 15. The second is exp(-a²/2), which may be subnormal, so apply it last.
#[inline(always)]
fn normal_tail<S: Simd>(simd: S, a: S::Vector) -> (S::Vector, S::Vector) {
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
    let t = simd.div(simd.splat(3.0), simd.add(simd.splat(3.0), a));

    // Rounding a² would cost seven bits, so square a's first 12 bits exactly and add what that leaves out.
    let head = simd.and(a, simd.splat_bits(!0xfff));
    let minus_half = simd.splat(-0.5);
    let (exponent, rest) = split_off_powers_of_two(simd, simd.mul(simd.mul(head, head), minus_half));
    let rest = simd.fma(simd.mul(simd.sub(a, head), simd.add(a, head)), minus_half, rest);

    (simd.mul(t, polynomial(simd, t, TAIL)), scaled_exp(simd, exponent, rest))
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
