//! The element-wise ops, and the types that each takes.

use super::{
    cast::{convert, promoted},
    common::{ARITHMETIC, FLOATS, Given, INTEGERS, Overflow, check_dtype, scalar},
    map::Map,
};
use crate::{
    elementwise::{Binary, Unary},
    functions::{self, Function, SliceFunction},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{DType, Element, Graph, Op, Operand, Result, Tensor, bail, ensure, f16};

tilerun_sdk::register!(ops: Neg, Abs, Add, Sub, Mul, Div, Pow, Mod, Select, ScaledAdd, Clip, LeakyRelu, HardSigmoid);

/// A function whose vertices are registered.
trait Registered: Function {
    /// `Unary` or `Binary`.
    const FAMILY: &str;
    /// The fields of the operands, and then the result's.
    const FIELDS: &[&str];
    /// The types that it takes, and what it makes of each.
    const TYPES: &[[DType; 2]];

    fn map(graph: &mut Graph, inputs: &[Operand]) -> Result<Tensor> {
        let call = Call { name: Self::NAME, family: Self::FAMILY, fields: Self::FIELDS, types: Self::TYPES };
        call.plan(graph, inputs, Self::COST.host_work())
    }
}

/// A [`Registered`] function with its type erased, so that its planner is compiled once.
struct Call {
    name: &'static str,
    family: &'static str,
    fields: &'static [&'static str],
    types: &'static [[DType; 2]],
}

impl Call {
    fn plan(self, graph: &mut Graph, inputs: &[Operand], work_each: usize) -> Result<Tensor> {
        let inputs = &promoted(graph, inputs)?;
        let operands = inputs.iter().map(Operand::dense).collect::<Result<Vec<_>>>()?;
        let taken: Vec<_> = self.types.iter().map(|&[taken, _]| taken).collect();
        let dtype = common_dtype(self.fields, inputs, &taken)?;
        let result = self.types.iter().find(|[taken, _]| *taken == dtype).map_or(dtype, |&[_, result]| result);
        let vertex = format!("popops::{}<{},{}>", self.family, self.name, dtype.c_name());
        Map { work_each, ..Map::new(self.name, vertex, self.fields, result) }.plan(graph, &operands)
    }
}

/// Registers each function's vertices for these types and, if it is given a name, the op that applies it.
macro_rules! register_functions {
    ($family:ident $arity:literal $operands:tt, $types:tt: $($function:ident $($op:literal)?),+) => {$(
        register_functions!(@vertices $family $arity $operands, $types: $function);
        $(register_functions!(@op $operands: $function $op);)?
    )+};
    (@vertices $family:ident $arity:literal [$($operand:literal),+], [$($input:ty),+]: $function:ident) => {
        tilerun_sdk::register!(vertices: $($family<functions::$function, $input>),+);

        impl Registered for functions::$function {
            const FAMILY: &str = stringify!($family);
            const FIELDS: &[&str] = &[$($operand,)+ "out"];
            const TYPES: &[[DType; 2]] = &[$([<$input>::DTYPE, <Self as SliceFunction<$input, $arity>>::Out::DTYPE]),+];
        }
    };
    (@op $operands:tt: $function:ident $op:literal) => {
        tilerun_sdk::register!(ops: functions::$function);

        impl Op for functions::$function {
            const NAME: &str = concat!("popops.", $op);
            const INPUTS: &[&str] = &$operands;
            const TAKES_VIEWS: bool = true;
            const SHARES_PLANS: bool = true;

            fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
                Ok(vec![Self::map(graph, inputs)?.into()])
            }
        }
    };
}

register_functions!(Unary 1 ["x"], [f32, f16, i32, i64]: Neg, Abs, Relu "relu");
register_functions!(Unary 1 ["x"], [f32, f16]:
    Sqrt "sqrt", Reciprocal "reciprocal", Floor "floor", Ceil "ceil", Exp "exp", Log "log", Sin "sin", Cos "cos",
    Tanh "tanh", Erf "erf", Sigmoid "sigmoid", Silu "silu", HardSwish "hard_swish", Gelu "gelu", GeluTanh "gelu_tanh",
    Relu6 "relu6", IsNan "is_nan"
);
register_functions!(Unary 1 ["x"], [i32, i64]: Not "not", WrappingNeg, WrappingAbs);
register_functions!(Binary 2 ["a", "b"], [f32, f16, i32, i64]:
    Add, Sub, Mul, Div, Min "min", Max "max", Pow, Mod, Fmod,
    Equal "equal", Less "less", LessEqual "less_equal", Greater "greater", GreaterEqual "greater_equal"
);
register_functions!(Binary 2 ["a", "b"], [i32, i64]:
    And "and", Or "or", WrappingAdd, WrappingSub, WrappingMul, WrappingDiv, WrappingPow
);

/// Declares ops whose integers may overflow. Each has a function that refuses that, and one that wraps.
macro_rules! arithmetic_ops {
    ($($(#[$doc:meta])* $op:ident $name:literal $operands:tt, $wrapping:ident $(, or $special:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Deserialize, JsonSchema)]
        struct $op {
            /// Whether an integer that overflows is an error, or keeps its low bits.
            #[serde(default)]
            overflow: Overflow,
        }

        impl Op for $op {
            const NAME: &str = concat!("popops.", $name);
            const INPUTS: &[&str] = &$operands;
            const TAKES_VIEWS: bool = true;
            const SHARES_PLANS: bool = true;

            fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
                let wraps = self.overflow.wraps(inputs[0].dtype());
                $(if let Some(result) = $special(graph, inputs, wraps)? {
                    return Ok(vec![result.into()]);
                })?
                let map = if wraps { functions::$wrapping::map } else { functions::$op::map };
                Ok(vec![map(graph, inputs)?.into()])
            }
        }
    )*};
}

arithmetic_ops! {
    /// -x, for floats or integers.
    Neg "neg" ["x"], WrappingNeg;
    /// |x|, for floats or integers.
    Abs "abs" ["x"], WrappingAbs;
    /// a + b, for floats or integers, with NumPy's broadcasting.
    Add "add" ["a", "b"], WrappingAdd;
    /// a - b, for floats or integers, with NumPy's broadcasting.
    Sub "sub" ["a", "b"], WrappingSub;
    /// a·b, for floats or integers, with NumPy's broadcasting.
    Mul "mul" ["a", "b"], WrappingMul;
    /// a/b, for floats or integers, with NumPy's broadcasting. An integer is cut toward zero, and dividing it by zero is
    /// an error.
    Div "div" ["a", "b"], WrappingDiv;
    /// a to the power b, for floats or integers, with NumPy's broadcasting. An integer may also be raised to a float.
    /// Its power is an integer too, and is cut toward zero.
    Pow "pow" ["a", "b"], WrappingPow, or real_power;
}

/// The powers, if the bases are integers and the exponents floats.
fn real_power(graph: &mut Graph, inputs: &[Operand], wraps: bool) -> Result<Option<Tensor>> {
    let operands @ [bases, exponents] = [inputs[0].dense()?, inputs[1].dense()?];
    if !INTEGERS.contains(&bases.dtype()) || exponents.dtype() != DType::Float {
        return Ok(None);
    }
    let vertex = format!("popops::RealPower<{}>", bases.dtype().c_name());
    let map = Map::new("pow", vertex, &["a", "b", "out"], bases.dtype());
    let work_each = functions::Pow::COST.host_work();
    Map { scalars: &[("wraps", wraps.into())], work_each, ..map }.plan(graph, &operands).map(Some)
}

/// The type that all operands have, which must be one of those `taken`.
fn common_dtype(names: &[&str], inputs: &[Operand], taken: &[DType]) -> Result<DType> {
    let dtype = inputs[0].dtype();
    for (name, other) in names.iter().zip(inputs.iter().map(Operand::dtype)) {
        check_dtype(name, other, taken)?;
        ensure!(other == dtype, "{} is {dtype} but {name} is {other}; popops.cast converts one", names[0]);
    }
    Ok(dtype)
}

fn as_float(name: &str, value: f64) -> Result<f32> {
    ensure!((value as f32).is_finite(), "{name} = {value:e} is too large for float");
    Ok(value as f32)
}

/// The remainder of a/b, for floats or integers, with NumPy's broadcasting. Dividing an integer by zero is an error.
#[derive(Deserialize, JsonSchema)]
struct Mod {
    /// Whether the remainder has the sign of a, as in C, and not that of b, as in Python.
    #[serde(default)]
    fmod: bool,
}

impl Op for Mod {
    const NAME: &str = "popops.mod";
    const INPUTS: &[&str] = &["a", "b"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let map = if self.fmod { functions::Fmod::map } else { functions::Mod::map };
        Ok(vec![map(graph, inputs)?.into()])
    }
}

/// a where the integer condition is not 0, and b elsewhere, for floats or integers, with NumPy's broadcasting.
#[derive(Deserialize, JsonSchema)]
struct Select {}

impl Op for Select {
    const NAME: &str = "popops.select";
    const INPUTS: &[&str] = &["condition", "a", "b"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let flags = if inputs[0].dtype() == DType::Int64 { convert(graph, inputs[0], DType::Bool)? } else { inputs[0] };
        let condition = promoted(graph, &[flags])?[0].dense()?;
        let choices = promoted(graph, &inputs[1..])?;
        let [a, b] = [choices[0].dense()?, choices[1].dense()?];
        check_dtype("condition", condition.dtype(), &[DType::Int])?;
        let result = common_dtype(&Self::INPUTS[1..], &choices, ARITHMETIC)?;
        let vertex = format!("popops::Select<{}>", result.c_name());
        // The condition comes last, so that the result lies where the values do.
        let map = Map { flops_each: 0, ..Map::new("select", vertex, &["a", "b", "condition", "out"], result) };
        Ok(vec![map.plan(graph, &[a, b, condition])?.into()])
    }
}

/// a + scale·b. Both are dense, with NumPy's broadcasting, or both are sparse on one pattern.
#[derive(Deserialize, JsonSchema)]
struct ScaledAdd {
    /// What b is multiplied by.
    #[serde(default = "default_scale")]
    scale: f64,
}

fn default_scale() -> f64 {
    1.0
}

impl Op for ScaledAdd {
    const NAME: &str = "popops.scaled_add";
    const INPUTS: &[&str] = &["a", "b"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let result = common_dtype(Self::INPUTS, inputs, FLOATS)?;
        let scalars = &[("scale", as_float("scale", self.scale)?.into())];
        let vertex = format!("popops::ScaledAdd<{}>", result.c_name());
        let map = Map { scalars, flops_each: 2, ..Map::new("scaled_add", vertex, &["a", "b", "out"], result) };
        Ok(vec![match *inputs {
            [Operand::Dense(a), Operand::Dense(b)] => map.plan(graph, &[a, b])?.into(),
            [Operand::Sparse(a), Operand::Sparse(b)] => map.plan_sparse(graph, &[a, b])?.into(),
            _ => bail!("a and b must be both dense or both sparse, but only one is sparse"),
        }])
    }
}

fn plan_parametric(graph: &mut Graph, name: &str, x: Tensor, [alpha, beta]: [f32; 2]) -> Result<Vec<Operand>> {
    check_dtype("x", x.dtype(), FLOATS)?;
    let vertex = format!("popops::Parametric<{name},{}>", x.dtype().c_name());
    let scalars = &[("alpha", alpha.into()), ("beta", beta.into())];
    Ok(vec![Map { scalars, ..Map::new(name, vertex, &["x", "out"], x.dtype()) }.plan(graph, &[x])?.into()])
}

/// min(max(x, `min`), `max`), for floats or integers. NaN stays NaN.
#[derive(Deserialize, JsonSchema)]
struct Clip {
    /// The lower bound.
    #[schemars(with = "Option<f64>")]
    min: Option<Given>,
    /// The upper bound.
    #[schemars(with = "Option<f64>")]
    max: Option<Given>,
}

impl Op for Clip {
    const NAME: &str = "popops.clip";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = promoted(graph, inputs)?[0].dense()?;
        check_dtype("x", x.dtype(), ARITHMETIC)?;
        let least = self.min.unwrap_or(Given::Real(f64::NEG_INFINITY));
        let most = self.max.unwrap_or(Given::Real(f64::INFINITY));
        if x.dtype().is_float() {
            return plan_parametric(graph, "clip", x, [least, most].map(|bound| bound.to_real() as f32));
        }
        // A bound beyond the type's own binds nothing.
        let [lowest, greatest] =
            if x.dtype() == DType::Int { [i32::MIN, i32::MAX].map(i64::from) } else { [i64::MIN, i64::MAX] };
        let least = match least {
            Given::Integer(integer) => Given::Integer(integer.max(lowest)),
            Given::Real(real) => Given::Real(real.max(lowest as f64)),
        };
        let most = match most {
            Given::Integer(integer) => Given::Integer(integer.min(greatest)),
            Given::Real(real) if real >= greatest as f64 => Given::Integer(greatest),
            real => real,
        };
        let least = scalar(graph, "min", x.dtype(), least)?;
        let most = scalar(graph, "max", x.dtype(), most)?;
        let raised = functions::Max::map(graph, &[x.into(), least.into()])?;
        Ok(vec![functions::Min::map(graph, &[raised.into(), most.into()])?.into()])
    }
}

/// alpha·x where x is negative, and x elsewhere.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct LeakyRelu {
    /// The slope below zero.
    alpha: f64,
}

impl Default for LeakyRelu {
    fn default() -> Self {
        Self { alpha: 0.01 }
    }
}

impl Op for LeakyRelu {
    const NAME: &str = "popops.leaky_relu";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        plan_parametric(graph, "leaky_relu", inputs[0].dense()?, [as_float("alpha", self.alpha)?, 0.0])
    }
}

/// clip(alpha·x + beta, 0, 1)
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct HardSigmoid {
    /// The slope.
    alpha: f64,
    /// The value at zero.
    beta: f64,
}

impl Default for HardSigmoid {
    fn default() -> Self {
        Self { alpha: 0.2, beta: 0.5 }
    }
}

impl Op for HardSigmoid {
    const NAME: &str = "popops.hard_sigmoid";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let parameters = [as_float("alpha", self.alpha)?, as_float("beta", self.beta)?];
        plan_parametric(graph, "hard_sigmoid", inputs[0].dense()?, parameters)
    }
}
