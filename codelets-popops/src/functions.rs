//! The element-wise functions: each one's name, cost and value for each type that it takes.
//!
//! A function without parameters is also the options of its op, so its doc comment is what `describe` prints.

use crate::{number::Integer, powers};
use std::fmt::Debug;
use tilerun_kernels::maths;
use tilerun_sdk::{
    DType, Element, Error, Float, Isa, Result, f16,
    simd::{self, Kernel, Simd},
};

/// What a function's loop costs a worker, in instructions.
pub(crate) struct Cost {
    /// Once, beyond what every function takes.
    pub setup: u64,
    /// For each step, on `float` and on `half`.
    pub step: [u64; 2],
    /// Whether a step does a whole vector rather than one element.
    pub vectorised: bool,
}

impl Cost {
    /// A compiled loop with one instruction of arithmetic. An IPU has no vectors of integers.
    pub const SCALAR_LOOP: Self = Self::element(5, 5);
    /// The same for an int64, whose two words a tile works on one after the other.
    const TWO_WORD_LOOP: Self = Self::element(10, 10);

    pub const fn vector(float: u64, half: u64) -> Self {
        Self { setup: 0, step: [float, half], vectorised: true }
    }

    pub const fn element(float: u64, half: u64) -> Self {
        Self { vectorised: false, ..Self::vector(float, half) }
    }

    /// Roughly what an element costs the host, in additions.
    pub fn host_work(&self) -> usize {
        if self.step[0] > Self::SCALAR_LOOP.step[0] { 4 } else { 1 }
    }
}

pub(crate) trait Function: Copy + 'static {
    const NAME: &str;
    /// On floating-point numbers.
    const COST: Cost;

    fn cost(dtype: DType) -> Cost {
        match dtype {
            DType::Float | DType::Half => Self::COST,
            DType::Int64 => Cost::TWO_WORD_LOOP,
            _ => Cost::SCALAR_LOOP,
        }
    }
}

/// A function of `N` slices of `T`, all as long as the result.
pub(crate) trait SliceFunction<T: Element, const N: usize>: Function {
    type Out: Element;

    fn fill(self, isa: Isa, inputs: [&[T]; N], out: &mut [Self::Out]) -> Result<()>;
}

/// A function of `N` vectors, which serves `float` and `half`.
pub(crate) trait VectorFunction<const N: usize>: Function {
    fn apply<S: Simd>(self, simd: S, operands: [S::Vector; N]) -> S::Vector;
}

macro_rules! vectors_serve {
    ($($float:ty),*) => {$(
        impl<F: VectorFunction<N>, const N: usize> SliceFunction<$float, N> for F {
            type Out = $float;

            fn fill(self, isa: Isa, inputs: [&[$float]; N], out: &mut [$float]) -> Result<()> {
                simd::dispatch(isa, Apply { function: self, inputs, out });
                Ok(())
            }
        }
    )*};
}
vectors_serve!(f32, f16);

pub(crate) struct Apply<'a, F, T, const N: usize> {
    pub function: F,
    pub inputs: [&'a [T]; N],
    pub out: &'a mut [T],
}

impl<F: VectorFunction<N>, T: Float, const N: usize> Kernel for Apply<'_, F, T, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut operands = [simd.zero(); N];
        let whole = self.out.len() / S::LANES * S::LANES;
        let (vectors, rest) = self.out.split_at_mut(whole);
        for (index, out) in vectors.chunks_exact_mut(S::LANES).enumerate() {
            for (operand, input) in operands.iter_mut().zip(self.inputs) {
                *operand = simd.load(&input[index * S::LANES..]);
            }
            simd.store(out, self.function.apply(simd, operands));
        }
        if !rest.is_empty() {
            for (operand, input) in operands.iter_mut().zip(self.inputs) {
                *operand = simd.load_partial(&input[whole..]);
            }
            simd.store_partial(rest, self.function.apply(simd, operands));
        }
    }
}

/// Sets each integer of `out` to what `function` gives. `None` is an error.
#[inline(always)]
fn fill_with_ints<T: Element, O: Element, const N: usize>(
    name: &str,
    inputs: [&[T]; N],
    out: &mut [O],
    function: impl Fn([T; N]) -> Option<O>,
) -> Result<()> {
    let inputs = inputs.map(|input| &input[..out.len()]);
    for (index, out) in out.iter_mut().enumerate() {
        let operands = inputs.map(|input| input[index]);
        *out = function(operands).ok_or_else(|| no_integer(name, &operands, O::DTYPE))?;
    }
    Ok(())
}

#[cold]
pub(crate) fn no_integer(name: &str, operands: &[impl Debug], dtype: DType) -> Error {
    let operands: Vec<_> = operands.iter().map(|operand| format!("{operand:?}")).collect();
    let name = name.trim_start_matches("wrapping_");
    Error::new(format_args!("{name} of {} divides by zero or does not fit {dtype}", operands.join(" and ")))
}

/// Declares functions. `floats` gives a vector, `ints` an `Option` of an int or an int64, and `test` a truth value for
/// the listed types.
macro_rules! functions {
    ($arity:literal, $operands:tt: $(
        $(#[$doc:meta])* $function:ident $name:literal, $cost:expr
        $(, floats |$simd:ident| $floats:expr)? $(, ints $ints:expr)? $(, test [$($tested:ty),+] $test:expr)?;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Default, serde::Deserialize, schemars::JsonSchema)]
        pub(crate) struct $function {}

        impl Function for $function {
            const NAME: &str = $name;
            const COST: Cost = $cost;
        }

        $(impl VectorFunction<$arity> for $function {
            #[inline(always)]
            fn apply<S: Simd>(self, $simd: S, $operands: [S::Vector; $arity]) -> S::Vector {
                $floats
            }
        })?
        $(functions!(@to_ints $function, $arity, $operands, [i32 => i32, i64 => i64], $ints);)?
        $(functions!(@to_ints $function, $arity, $operands, [$($tested => i32),+], Some(i32::from($test)));)?
    )*};
    (@to_ints $function:ident, $arity:literal, $operands:tt, [$($input:ty => $out:ty),+], $value:expr) => {$(
        impl SliceFunction<$input, $arity> for $function {
            type Out = $out;

            fn fill(self, _: Isa, inputs: [&[$input]; $arity], out: &mut [$out]) -> Result<()> {
                fill_with_ints(Self::NAME, inputs, out, |$operands| $value)
            }
        }
    )+};
}

functions! { 1, [x]:
    Neg "neg", Cost::vector(2, 2), floats |simd| simd.neg(x), ints x.checked_neg();
    Abs "abs", Cost::element(5, 5), floats |simd| simd.abs(x), ints x.checked_abs();
    WrappingNeg "wrapping_neg", Cost::SCALAR_LOOP, ints Some(x.wrapping_neg());
    WrappingAbs "wrapping_abs", Cost::SCALAR_LOOP, ints Some(x.wrapping_abs());
    /// max(x, 0), for floats or integers.
    Relu "relu", Cost::vector(3, 3), floats |simd| maths::relu(simd, x), ints Some(x.max(0));
    /// min(max(x, 0), 6)
    Relu6 "relu6", Relu::COST, floats |simd| maths::clip(simd, x, 0.0, 6.0);
    /// The square root; NaN for a negative number.
    Sqrt "sqrt", Cost::vector(10, 23), floats |simd| simd.sqrt(x);
    /// 1/x
    Reciprocal "reciprocal", Cost::vector(6, 15), floats |simd| simd.div(simd.splat(1.0), x);
    /// The greatest whole number that is not above x.
    Floor "floor", Cost::element(5, 5), floats |simd| simd.floor(x);
    /// The least whole number that is not below x.
    Ceil "ceil", Cost::element(5, 5), floats |simd| simd.neg(simd.floor(simd.neg(x)));
    /// The nearest whole number, or the even one of two.
    Round "round", Floor::COST, floats |simd| simd.round(x);
    /// -1, 0 or 1 as x is negative, zero or positive, for floats or integers. NaN stays NaN.
    Sign "sign", Cost::vector(5, 5), floats |simd| sign(simd, x), ints Some(x.signum());
    /// exp(x) - 1, which is accurate near zero too.
    Expm1 "expm1", Cost::vector(16, 12), floats |simd| exp_minus_one(simd, x);
    /// log(1 + exp(x)), which neither overflows nor loses a small result.
    Softplus "softplus", Cost::vector(24, 14), floats |simd| softplus(simd, x);
    /// e to the power x.
    Exp "exp", Cost { setup: 16, ..Cost::vector(6, 4) }, floats |simd| maths::exp(simd, x);
    /// The natural logarithm; NaN for a negative number.
    Log "log", Cost::vector(12, 4), floats |simd| maths::log(simd, x);
    /// The sine of x radians.
    Sin "sin", Cost::element(2300, 25), floats |simd| maths::lane_by_lane(simd, [x], |[x]| x.sin());
    /// The cosine of x radians.
    Cos "cos", Sin::COST, floats |simd| maths::lane_by_lane(simd, [x], |[x]| x.cos());
    /// The hyperbolic tangent.
    Tanh "tanh", Cost::vector(12, 4), floats |simd| maths::tanh(simd, x);
    /// The error function.
    Erf "erf", Cost::element(41, 13), floats |simd| maths::erf(simd, x);
    /// 1/(1 + exp(-x))
    Sigmoid "sigmoid", Cost::vector(12, 6), floats |simd| maths::sigmoid(simd, x);
    /// x·sigmoid(x), which is also called swish.
    Silu "silu", Cost::vector(11, 5), floats |simd| maths::silu(simd, x);
    /// x·clip(x/6 + 1/2, 0, 1)
    HardSwish "hard_swish", Cost::vector(6, 6), floats |simd| simd.mul(x, HardSigmoid::OF_SWISH.apply(simd, [x]));
    /// The Gaussian error linear unit in its exact form: x·(1 + erf(x/√2))/2.
    Gelu "gelu", Cost::element(22, 16), floats |simd| maths::gelu(simd, x);
    /// The Gaussian error linear unit in its tanh form: x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))/2.
    GeluTanh "gelu_tanh", Cost::vector(13, 8), floats |simd| maths::gelu_tanh(simd, x);
    /// An int that is 1 where x is NaN, and 0 elsewhere.
    IsNan "is_nan", Equal::COST, test [f32, f16] x.is_nan();
    /// 1 where the integer x is 0, and 0 elsewhere.
    Not "not", Cost::SCALAR_LOOP, test [i32, i64] x == 0;
}

/// Declares functions that have no vector form. They share one loop, which works in `f64`.
macro_rules! scalar_functions {
    ($($(#[$doc:meta])* $function:ident $name:literal, $value:expr;)*) => {$(
        functions! { 1, [x]: $(#[$doc])* $function $name, LIBRARY_CALL; }
        scalar_functions!(@serve $function, $value, f32, f16);
    )*};
    (@serve $function:ident, $value:expr, $($float:ty),+) => {$(
        impl SliceFunction<$float, 1> for $function {
            type Out = $float;

            fn fill(self, _: Isa, [x]: [&[$float]; 1], out: &mut [$float]) -> Result<()> {
                fill_one_by_one(x, out, $value);
                Ok(())
            }
        }
    )+};
}

#[inline(never)]
fn fill_one_by_one<T: Float>(x: &[T], out: &mut [T], function: fn(f64) -> f64) {
    out.iter_mut().zip(x).for_each(|(out, x)| *out = T::from_f32(function(x.to_f32().into()) as f32));
}

scalar_functions! {
    /// The tangent of x radians.
    Tan "tan", f64::tan;
    /// The inverse sine, in radians.
    Asin "asin", f64::asin;
    /// The inverse cosine, in radians.
    Acos "acos", f64::acos;
    /// The inverse tangent, in radians.
    Atan "atan", f64::atan;
    /// The hyperbolic sine.
    Sinh "sinh", f64::sinh;
    /// The hyperbolic cosine.
    Cosh "cosh", f64::cosh;
    /// The inverse hyperbolic sine.
    Asinh "asinh", f64::asinh;
    /// The inverse hyperbolic cosine.
    Acosh "acosh", f64::acosh;
    /// The inverse hyperbolic tangent.
    Atanh "atanh", f64::atanh;
}

functions! { 2, [a, b]:
    Add "add", Cost::vector(3, 3), floats |simd| simd.add(a, b), ints a.checked_add(b);
    Sub "sub", Cost::vector(3, 3), floats |simd| simd.sub(a, b), ints a.checked_sub(b);
    Mul "mul", Cost::vector(3, 3), floats |simd| simd.mul(a, b), ints a.checked_mul(b);
    Div "div", Cost::vector(10, 21), floats |simd| simd.div(a, b), ints a.checked_div(b);
    /// The lesser of a and b, or NaN if either is, for floats or integers, with NumPy's broadcasting.
    Min "min", Cost::vector(3, 4), floats |simd| maths::minimum(simd, a, b), ints Some(a.min(b));
    /// The greater of a and b, or NaN if either is, for floats or integers, with NumPy's broadcasting.
    Max "max", Cost::vector(3, 4), floats |simd| maths::maximum(simd, a, b), ints Some(a.max(b));
    /// As `popops.min`, but a NaN is passed over unless both are, as in C.
    Fmin "fmin", Cost::vector(3, 4), floats |simd| simd.select(simd.eq(b, b), simd.min(a, b), a), ints Some(a.min(b));
    /// As `popops.max`, but a NaN is passed over unless both are, as in C.
    Fmax "fmax", Cost::vector(3, 4), floats |simd| simd.select(simd.eq(b, b), simd.max(a, b), a), ints Some(a.max(b));
    Pow "pow", POWER, floats |simd| maths::pow(simd, a, b), ints powers::checked(a, b);
    WrappingAdd "wrapping_add", Cost::SCALAR_LOOP, ints Some(a.wrapping_add(b));
    WrappingSub "wrapping_sub", Cost::SCALAR_LOOP, ints Some(a.wrapping_sub(b));
    WrappingMul "wrapping_mul", Cost::SCALAR_LOOP, ints Some(a.wrapping_mul(b));
    WrappingDiv "wrapping_div", Cost::SCALAR_LOOP, ints (b != 0).then(|| a.wrapping_div(b));
    WrappingPow "wrapping_pow", POWER, ints powers::wrapping(a, b);
    /// The remainder that has the sign of a.
    Fmod "fmod", REMAINDER,
        floats |simd| maths::lane_by_lane(simd, [a, b], |[a, b]| a % b), ints (b != 0).then(|| a.wrapping_rem(b));
    /// The remainder that has the sign of b.
    Mod "mod", REMAINDER,
        floats |simd| maths::lane_by_lane(simd, [a, b], float_modulus), ints int_modulus(a, b);
    /// An int that is 1 where a = b and 0 elsewhere, for floats or integers, with NumPy's broadcasting.
    Equal "equal", Cost::vector(7, 9), test [f32, f16, i32, i64] a == b;
    /// An int that is 1 where a < b and 0 elsewhere, for floats or integers, with NumPy's broadcasting.
    Less "less", Equal::COST, test [f32, f16, i32, i64] a < b;
    /// An int that is 1 where a ≤ b and 0 elsewhere, for floats or integers, with NumPy's broadcasting.
    LessEqual "less_equal", Equal::COST, test [f32, f16, i32, i64] a <= b;
    /// An int that is 1 where a > b and 0 elsewhere, for floats or integers, with NumPy's broadcasting.
    Greater "greater", Equal::COST, test [f32, f16, i32, i64] a > b;
    /// An int that is 1 where a ≥ b and 0 elsewhere, for floats or integers, with NumPy's broadcasting.
    GreaterEqual "greater_equal", Equal::COST, test [f32, f16, i32, i64] a >= b;
    /// 1 where neither of the integers a and b is 0, and 0 elsewhere, with NumPy's broadcasting.
    And "and", Cost::SCALAR_LOOP, test [i32, i64] (a != 0) & (b != 0);
    /// 0 where both of the integers a and b are 0, and 1 elsewhere, with NumPy's broadcasting.
    Or "or", Cost::SCALAR_LOOP, test [i32, i64] (a | b) != 0;
}

/// A logarithm, a product and an exponential, and ten instructions for the sign and the special cases.
const POWER: Cost = Cost::element(6 + 1 + 3 + 10, 1 + 1 + 1 + 10);
/// A quotient, its rounding, a product and a difference, in a compiled loop.
const REMAINDER: Cost = Cost::element(12, 12);
/// A range reduction and a polynomial, in a compiled function.
const LIBRARY_CALL: Cost = Cost::element(100, 100);

#[inline(always)]
fn sign<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let unless_negative = simd.select(simd.lt(simd.zero(), x), simd.splat(1.0), x);
    simd.select(simd.lt(x, simd.zero()), simd.splat(-1.0), unless_negative)
}

#[inline(always)]
fn exp_minus_one<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    // Near zero the subtraction would cancel, so the Taylor series serves there.
    let mut series = simd.zero();
    for factorial in [40320.0, 5040.0, 720.0, 120.0, 24.0, 6.0, 2.0, 1.0] {
        series = simd.fma(series, x, simd.splat(1.0 / factorial));
    }
    let further_out = simd.sub(maths::exp(simd, x), simd.splat(1.0));
    simd.select(simd.lt(simd.abs(x), simd.splat(0.5)), simd.mul(x, series), further_out)
}

#[inline(always)]
fn softplus<S: Simd>(simd: S, x: S::Vector) -> S::Vector {
    let small = maths::exp(simd, simd.neg(simd.abs(x)));
    let sum = simd.add(simd.splat(1.0), small);
    let rounded_away = simd.sub(small, simd.sub(sum, simd.splat(1.0)));
    let log = simd.add(maths::log(simd, sum), simd.div(rounded_away, sum));
    simd.add(maths::relu(simd, x), log)
}

fn int_modulus<T: Integer>(a: T, b: T) -> Option<T> {
    let [a, b] = [a, b].map(T::to_integer);
    let rest = (b != 0).then(|| a.wrapping_rem(b))?;
    let modulus = if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest };
    Some(T::from_integer(modulus).0)
}

fn float_modulus([a, b]: [f32; 2]) -> f32 {
    match a % b {
        0.0 => 0f32.copysign(b),
        rest if (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    }
}

/// a + scale·b
#[derive(Clone, Copy)]
pub(crate) struct AddScaled(pub f32);

impl Function for AddScaled {
    const NAME: &str = "scaled_add";
    // The IPU has one instruction for it.
    const COST: Cost = Add::COST;
}

impl VectorFunction<2> for AddScaled {
    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, [a, b]: [S::Vector; 2]) -> S::Vector {
        simd.fma(simd.splat(self.0), b, a)
    }
}

/// Declares functions of x and two parameters.
macro_rules! parametric_functions {
    ($($function:ident $name:literal, $cost:expr, |$simd:ident, $x:ident, $parameters:pat_param| $value:expr;)*) => {$(
        #[derive(Clone, Copy)]
        pub(crate) struct $function([f32; 2]);

        impl From<[f32; 2]> for $function {
            fn from(parameters: [f32; 2]) -> Self {
                Self(parameters)
            }
        }

        impl Function for $function {
            const NAME: &str = $name;
            const COST: Cost = $cost;
        }

        impl VectorFunction<1> for $function {
            #[inline(always)]
            fn apply<S: Simd>(self, $simd: S, [$x]: [S::Vector; 1]) -> S::Vector {
                let $parameters = self.0;
                $value
            }
        }
    )*};
}

parametric_functions! {
    Clip "clip", Relu::COST, |simd, x, [least, most]| maths::clip(simd, x, least, most);
    LeakyRelu "leaky_relu", Cost::vector(5, 5),
        |simd, x, [slope, _]| simd.select(simd.lt(x, simd.zero()), simd.mul(x, simd.splat(slope)), x);
    HardSigmoid "hard_sigmoid", Cost::vector(5, 5),
        |simd, x, [slope, shift]| maths::clip(simd, simd.fma(x, simd.splat(slope), simd.splat(shift)), 0.0, 1.0);
}

impl HardSigmoid {
    const OF_SWISH: Self = Self([1.0 / 6.0, 0.5]);
}
