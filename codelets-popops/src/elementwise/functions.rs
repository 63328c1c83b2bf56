//! The element-wise functions: each one's name, value and cost. Each is also the op of that name.

use super::{Binary, Unary};
use crate::ops;
use tilerun_kernels::maths;
use tilerun_sdk::{Graph, Op, Operand, Result, f16, simd::Simd};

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
    pub const fn vector(float: u64, half: u64) -> Self {
        Self { setup: 0, step: [float, half], vectorised: true }
    }

    const fn element(float: u64, half: u64) -> Self {
        Self { vectorised: false, ..Self::vector(float, half) }
    }
}

/// A function of `N` vectors.
pub(crate) trait Function<const N: usize>: Copy + 'static {
    const NAME: &str;
    const COST: Cost;

    fn apply<S: Simd>(self, simd: S, operands: [S::Vector; N]) -> S::Vector;
}

macro_rules! functions {
    ($vertex:ident, $arity:literal: $(
        $(#[$doc:meta])* $function:ident $name:literal, $cost:expr, |$simd:ident, $($operand:ident),+| $value:expr;
    )*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Default, serde::Deserialize, schemars::JsonSchema)]
            pub(crate) struct $function {}

            impl Function<$arity> for $function {
                const NAME: &str = $name;
                const COST: Cost = $cost;

                #[inline(always)]
                fn apply<S: Simd>(self, $simd: S, [$($operand),+]: [S::Vector; $arity]) -> S::Vector {
                    $value
                }
            }

            impl Op for $function {
                const NAME: &str = concat!("popops.", $name);
                const INPUTS: &[&str] = &[$(stringify!($operand)),+];

                fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
                    ops::plan_function(graph, stringify!($vertex), $name, <Self as Op>::INPUTS, inputs)
                }
            }
        )*
        tilerun_sdk::register!(vertices: $($vertex<$function, f32>, $vertex<$function, f16>),*);
        tilerun_sdk::register!(ops: $($function),*);
    };
}

functions! { Unary, 1:
    /// -x
    Neg "neg", Cost::vector(2, 2), |simd, x| simd.neg(x);
    /// |x|
    Abs "abs", Cost::element(5, 5), |simd, x| simd.abs(x);
    /// The square root; NaN for a negative number.
    Sqrt "sqrt", Cost::vector(10, 23), |simd, x| simd.sqrt(x);
    /// e to the power x.
    Exp "exp", Cost { setup: 16, ..Cost::vector(6, 4) }, |simd, x| maths::exp(simd, x);
    /// The natural logarithm; NaN for a negative number.
    Log "log", Cost::vector(12, 4), |simd, x| maths::log(simd, x);
    /// The hyperbolic tangent.
    Tanh "tanh", Cost::vector(12, 4), |simd, x| maths::tanh(simd, x);
    /// 1/(1 + exp(-x))
    Sigmoid "sigmoid", Cost::vector(12, 6), |simd, x| maths::sigmoid(simd, x);
    /// max(x, 0)
    Relu "relu", Cost::vector(3, 3), |simd, x| maths::relu(simd, x);
    /// The Gaussian error linear unit in its exact form: x·(1 + erf(x/√2))/2.
    Gelu "gelu", Cost::element(22, 16), |simd, x| maths::gelu(simd, x);
}

functions! { Binary, 2:
    /// a + b, with NumPy's broadcasting.
    Add "add", Cost::vector(3, 3), |simd, a, b| simd.add(a, b);
    /// a - b, with NumPy's broadcasting.
    Sub "sub", Cost::vector(3, 3), |simd, a, b| simd.sub(a, b);
    /// a·b, with NumPy's broadcasting.
    Mul "mul", Cost::vector(3, 3), |simd, a, b| simd.mul(a, b);
    /// a/b, with NumPy's broadcasting.
    Div "div", Cost::vector(10, 21), |simd, a, b| simd.div(a, b);
    /// The lesser of a and b, or NaN if either is, with NumPy's broadcasting.
    Min "min", Cost::vector(3, 4), |simd, a, b| maths::minimum(simd, a, b);
    /// The greater of a and b, or NaN if either is, with NumPy's broadcasting.
    Max "max", Cost::vector(3, 4), |simd, a, b| maths::maximum(simd, a, b);
}

/// a + scale·b
#[derive(Clone, Copy)]
pub(crate) struct AddScaled(pub f32);

impl Function<2> for AddScaled {
    const NAME: &str = "scaled_add";
    // The IPU has one instruction for it.
    const COST: Cost = Add::COST;

    #[inline(always)]
    fn apply<S: Simd>(self, simd: S, [a, b]: [S::Vector; 2]) -> S::Vector {
        simd.fma(simd.splat(self.0), b, a)
    }
}
