//! The element-wise ops, and the types that each takes.

use super::{
    cast::{convert, promoted, promoted_type, promoted_types},
    common::{ARITHMETIC, FLOATS, Given, INTEGERS, Overflow, check_dtype, common_dtype, of_each_element, scalar},
    map::Map,
};
use crate::{
    elementwise::{Binary, Unary},
    functions::{self, Function, SliceFunction},
    rules::{arithmetic, formulas},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{DType, Element, Fact, Graph, Op, Operand, Result, Rule, Tensor, bail, ensure, f16};

tilerun_sdk::register!(ops: Neg, Abs, Add, Sub, Mul, Div, Pow, Mod, Select, ScaledAdd, Clip, LeakyRelu, HardSigmoid);

/// A function whose vertices are registered.
trait Registered: Function {
    /// `Unary` or `Binary`.
    const FAMILY: &str;
    /// The fields of the operands, and then the result's.
    const FIELDS: &[&str];
    /// The types that it takes, and what it makes of each.
    const TYPES: &[[DType; 2]];

    const CALL: Call = Call { name: Self::NAME, family: Self::FAMILY, fields: Self::FIELDS, types: Self::TYPES };

    fn map(graph: &mut Graph, inputs: &[Operand]) -> Result<Tensor> {
        Self::CALL.plan(graph, inputs, Self::COST.host_work())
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
    /// The type that operands of these types are computed in, and the result's.
    fn types_for(&self, dtypes: impl Iterator<Item = DType> + Clone) -> Result<[DType; 2]> {
        let taken: Vec<_> = self.types.iter().map(|&[taken, _]| taken).collect();
        let dtype = common_dtype(self.fields, &promoted_types(dtypes), &taken)?;
        Ok(self.types.iter().copied().find(|&[taken, _]| taken == dtype).unwrap_or([dtype; 2]))
    }

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let [_, dtype] = self.types_for(inputs.iter().map(|input| input.dtype))?;
        let mut result = of_each_element(dtype, inputs)?;
        let is_test = self.types.iter().all(|&[_, result]| result == DType::Int);
        let picks_flags = matches!(self.name, "min" | "max") && inputs.iter().all(|input| input.is_flag);
        result.is_flag = is_test || picks_flags;
        Ok(vec![result])
    }

    fn plan(&self, graph: &mut Graph, inputs: &[Operand], work_each: usize) -> Result<Tensor> {
        let operands = promoted(graph, inputs)?.iter().map(Operand::dense).collect::<Result<Vec<_>>>()?;
        let [dtype, result] = self.types_for(operands.iter().map(Tensor::dtype))?;
        let vertex = format!("popops::{}<{},{}>", self.family, self.name, dtype.c_name());
        Map { work_each, ..Map::new(self.name, vertex, self.fields, result) }.plan(graph, &operands)
    }
}

/// Registers each function's vertices for these types and, if it is given a name, the op that applies it. The ONNX
/// operator that the op serves, and its formulas, follow in brackets.
macro_rules! register_functions {
    ($family:ident $arity:literal $operands:tt, $types:tt: $($function:ident $($op:literal $declared:tt)?),+) => {$(
        register_functions!(@vertices $family $arity $operands, $types: $function);
        $(register_functions!(@op $operands: $function $op $declared);)?
    )+};
    (@vertices $family:ident $arity:literal [$($operand:literal),+], [$($input:ty),+]: $function:ident) => {
        tilerun_sdk::register!(vertices: $($family<functions::$function, $input>),+);

        impl Registered for functions::$function {
            const FAMILY: &str = stringify!($family);
            const FIELDS: &[&str] = &[$($operand,)+ "out"];
            const TYPES: &[[DType; 2]] = &[$([<$input>::DTYPE, <Self as SliceFunction<$input, $arity>>::Out::DTYPE]),+];
        }
    };
    (@op $operands:tt: $function:ident $op:literal [$($operator:literal)? $(fuses $formulas:expr)?]) => {
        tilerun_sdk::register!(ops: functions::$function);

        impl Op for functions::$function {
            const NAME: &str = concat!("popops.", $op);
            const INPUTS: &[&str] = &$operands;
            const TAKES_VIEWS: bool = true;
            const SHARES_PLANS: bool = true;
            const ONNX: &[&str] = &[$($operator)?];
            $(const FUSES: &[&str] = $formulas;)?

            fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
                Self::CALL.outputs(inputs)
            }

            fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
                Ok(vec![Self::map(graph, inputs)?.into()])
            }
        }
    };
}

register_functions!(Unary 1 ["x"], [f32, f16, i32, i64]: Neg, Abs, Relu "relu" ["Relu-6"], Sign "sign" ["Sign-9"]);
register_functions!(Unary 1 ["x"], [f32, f16]:
    Sqrt "sqrt" ["Sqrt-6"],
    Reciprocal "reciprocal" ["Reciprocal-6"],
    Floor "floor" ["Floor-6"],
    Ceil "ceil" ["Ceil-6"],
    Round "round" ["Round-11"],
    Exp "exp" ["Exp-6"],
    Expm1 "expm1" [],
    Softplus "softplus" ["Softplus"],
    Log "log" ["Log-6"],
    Sin "sin" ["Sin-7"],
    Cos "cos" ["Cos-7"],
    Tan "tan" ["Tan-7"],
    Asin "asin" ["Asin-7"],
    Acos "acos" ["Acos-7"],
    Atan "atan" ["Atan-7"],
    Sinh "sinh" ["Sinh-9"],
    Cosh "cosh" ["Cosh-9"],
    Asinh "asinh" ["Asinh-9"],
    Acosh "acosh" ["Acosh-9"],
    Atanh "atanh" ["Atanh-9"],
    Tanh "tanh" ["Tanh-6"],
    Erf "erf" ["Erf-9"],
    Sigmoid "sigmoid" ["Sigmoid-6"],
    Silu "silu" [fuses formulas::SILU],
    HardSwish "hard_swish" ["HardSwish-14" fuses formulas::HARD_SWISH],
    Gelu "gelu" [fuses formulas::GELU],
    GeluTanh "gelu_tanh" [fuses formulas::GELU_TANH],
    Relu6 "relu6" [fuses formulas::RELU6],
    IsNan "is_nan" ["IsNaN-9"]
);
register_functions!(Unary 1 ["x"], [i32, i64]: Not "not" ["Not"], WrappingNeg, WrappingAbs);
register_functions!(Binary 2 ["a", "b"], [f32, f16, i32, i64]:
    Add, Sub, Mul, Div, Min "min" [], Max "max" [], Fmin "fmin" [], Fmax "fmax" [], Pow, Mod, Fmod,
    Equal "equal" ["Equal-7"],
    Less "less" ["Less-7"],
    LessEqual "less_equal" ["LessOrEqual-12"],
    Greater "greater" ["Greater-7"],
    GreaterEqual "greater_equal" ["GreaterOrEqual-12"]
);
register_functions!(Binary 2 ["a", "b"], [i32, i64]:
    And "and" ["And-7"], Or "or" ["Or-7"], WrappingAdd, WrappingSub, WrappingMul, WrappingDiv, WrappingPow
);

/// Declares ops whose integers may overflow. Each has a function that refuses that, and one that wraps.
macro_rules! arithmetic_ops {
    ($($(#[$doc:meta])* $op:ident $name:literal $operands:tt, $wrapping:ident, serves $operators:tt
        $(, rules $rules:expr)?;)*) => {$(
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
            const ONNX: &[&str] = &$operators;
            $(const RULES: &[Rule] = $rules;)?

            fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
                functions::$op::CALL.outputs(inputs)
            }

            fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
                let wraps = self.overflow.wraps(inputs[0].dtype());
                let map = if wraps { functions::$wrapping::map } else { functions::$op::map };
                Ok(vec![map(graph, inputs)?.into()])
            }
        }
    )*};
}

arithmetic_ops! {
    /// -x, for floats or integers.
    Neg "neg" ["x"], WrappingNeg, serves ["Neg-6"];
    /// |x|, for floats or integers.
    Abs "abs" ["x"], WrappingAbs, serves ["Abs-6"];
    /// a + b, for floats or integers, with NumPy's broadcasting.
    Add "add" ["a", "b"], WrappingAdd, serves ["Add-7"];
    /// a - b, for floats or integers, with NumPy's broadcasting.
    Sub "sub" ["a", "b"], WrappingSub, serves ["Sub-7"];
    /// a·b, for floats or integers, with NumPy's broadcasting.
    Mul "mul" ["a", "b"], WrappingMul, serves ["Mul-7"], rules arithmetic::OF_PRODUCTS;
    /// a/b, for floats or integers, with NumPy's broadcasting. An integer is cut toward zero, and dividing it by zero is
    /// an error.
    Div "div" ["a", "b"], WrappingDiv, serves ["Div-7"], rules arithmetic::OF_QUOTIENTS;
}

/// a to the power b, for floats or integers, with NumPy's broadcasting. An integer may also be raised to a float.
/// Its power is an integer too, and is cut toward zero.
#[derive(Deserialize, JsonSchema)]
struct Pow {
    /// Whether an integer that overflows is an error, or keeps its low bits.
    #[serde(default)]
    overflow: Overflow,
}

fn is_real_power(base: DType, exponent: DType) -> bool {
    INTEGERS.contains(&base) && exponent == DType::Float
}

impl Op for Pow {
    const NAME: &str = "popops.pow";
    const INPUTS: &[&str] = &["a", "b"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = arithmetic::OF_POWERS;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        if is_real_power(inputs[0].dtype, inputs[1].dtype) {
            return Ok(vec![of_each_element(inputs[0].dtype, inputs)?]);
        }
        functions::Pow::CALL.outputs(inputs)
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let operands @ [bases, exponents] = [inputs[0].dense()?, inputs[1].dense()?];
        let wraps = self.overflow.wraps(bases.dtype());
        if !is_real_power(bases.dtype(), exponents.dtype()) {
            let map = if wraps { functions::WrappingPow::map } else { functions::Pow::map };
            return Ok(vec![map(graph, inputs)?.into()]);
        }
        let vertex = format!("popops::RealPower<{}>", bases.dtype().c_name());
        let map = Map::new("pow", vertex, &["a", "b", "out"], bases.dtype());
        let work_each = functions::Pow::COST.host_work();
        Ok(vec![Map { scalars: &[("wraps", wraps.into())], work_each, ..map }.plan(graph, &operands)?.into()])
    }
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
    const ONNX: &[&str] = &["Mod-10"];

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        functions::Mod::CALL.outputs(inputs)
    }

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
    const ONNX: &[&str] = &["Where-9"];

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        if inputs[0].dtype != DType::Int64 {
            check_dtype("condition", promoted_type(&inputs[0]), &[DType::Int])?;
        }
        let choices = promoted_types(inputs[1..].iter().map(|choice| choice.dtype));
        let mut result = of_each_element(common_dtype(&Self::INPUTS[1..], &choices, ARITHMETIC)?, inputs)?;
        result.is_flag = inputs[1].is_flag && inputs[2].is_flag;
        Ok(vec![result])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let flags = if inputs[0].dtype() == DType::Int64 { convert(graph, inputs[0], DType::Bool)? } else { inputs[0] };
        let condition = promoted(graph, &[flags])?[0].dense()?;
        let choices = promoted(graph, &inputs[1..])?;
        let a = choices[0].dense()?;
        let b = choices[1].dense()?;
        let (result, _) = graph.result_of(&self, inputs)?;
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

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let dtype = common_dtype(Self::INPUTS, &[inputs[0].dtype, inputs[1].dtype], FLOATS)?;
        Ok(vec![if inputs[0].is_sparse { inputs[0].clone() } else { of_each_element(dtype, inputs)? }])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (result, _) = graph.result_of(&self, inputs)?;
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

fn parametric_result(inputs: &[Fact]) -> Result<Vec<Fact>> {
    check_dtype("x", inputs[0].dtype, FLOATS)?;
    Ok(vec![of_each_element(inputs[0].dtype, inputs)?])
}

fn plan_parametric(graph: &mut Graph, name: &str, x: Tensor, [alpha, beta]: [f32; 2]) -> Result<Vec<Operand>> {
    parametric_result(&graph.facts(&[x.into()]))?;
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

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let dtype = promoted_type(&inputs[0]);
        check_dtype("x", dtype, ARITHMETIC)?;
        Ok(vec![of_each_element(dtype, inputs)?])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = promoted(graph, inputs)?[0].dense()?;
        graph.result_of(&self, inputs)?;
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
    const ONNX: &[&str] = &["LeakyRelu-6"];

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        parametric_result(inputs)
    }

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
    const ONNX: &[&str] = &["HardSigmoid-6"];

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        parametric_result(inputs)
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let parameters = [as_float("alpha", self.alpha)?, as_float("beta", self.beta)?];
        plan_parametric(graph, "hard_sigmoid", inputs[0].dense()?, parameters)
    }
}
