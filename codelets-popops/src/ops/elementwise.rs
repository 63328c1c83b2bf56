//! The element-wise ops, and the types that each takes.

use super::{
    common::{ARITHMETIC, FLOATS, check_dtype, scalar},
    map::Map,
};
use crate::{
    elementwise::{Binary, Unary},
    functions::{self, Function, SliceFunction},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tilerun_sdk::{DType, Element, Graph, Op, Operand, Result, Tensor, bail, ensure, f16};

tilerun_sdk::register!(ops: Mod, Select, ScaledAdd, Clip, LeakyRelu, HardSigmoid, Cast);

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

register_functions!(Unary 1 ["x"], [f32, f16, i32]: Neg "neg", Abs "abs", Relu "relu");
register_functions!(Unary 1 ["x"], [f32, f16]:
    Sqrt "sqrt", Reciprocal "reciprocal", Floor "floor", Ceil "ceil", Exp "exp", Log "log", Sin "sin", Cos "cos",
    Tanh "tanh", Erf "erf", Sigmoid "sigmoid", Silu "silu", HardSwish "hard_swish", Gelu "gelu", GeluTanh "gelu_tanh",
    Relu6 "relu6", IsNan "is_nan"
);
register_functions!(Unary 1 ["x"], [i32]: Not "not");
register_functions!(Binary 2 ["a", "b"], [f32, f16, i32]:
    Add "add", Sub "sub", Mul "mul", Div "div", Min "min", Max "max", Pow "pow", Mod, Fmod,
    Equal "equal", Less "less", LessEqual "less_equal", Greater "greater", GreaterEqual "greater_equal"
);
register_functions!(Binary 2 ["a", "b"], [i32]: And "and", Or "or");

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

/// The remainder of a/b, for float, half or int, with NumPy's broadcasting. Dividing an int by zero is an error.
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

/// a where the int condition is not 0, and b elsewhere, for float, half or int, with NumPy's broadcasting.
#[derive(Deserialize, JsonSchema)]
struct Select {}

impl Op for Select {
    const NAME: &str = "popops.select";
    const INPUTS: &[&str] = &["condition", "a", "b"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let [condition, a, b] = [inputs[0].dense()?, inputs[1].dense()?, inputs[2].dense()?];
        check_dtype("condition", condition.dtype(), &[DType::Int])?;
        let result = common_dtype(&Self::INPUTS[1..], &inputs[1..], ARITHMETIC)?;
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
        let scalars = &[("scale", as_float("scale", self.scale)?)];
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
    let scalars = &[("alpha", alpha), ("beta", beta)];
    Ok(vec![Map { scalars, ..Map::new(name, vertex, &["x", "out"], x.dtype()) }.plan(graph, &[x])?.into()])
}

/// min(max(x, `min`), `max`), for float, half or int. NaN stays NaN.
#[derive(Deserialize, JsonSchema)]
struct Clip {
    /// The lower bound.
    min: Option<f64>,
    /// The upper bound.
    max: Option<f64>,
}

impl Op for Clip {
    const NAME: &str = "popops.clip";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        check_dtype("x", x.dtype(), ARITHMETIC)?;
        let [least, most] = [self.min.unwrap_or(f64::NEG_INFINITY), self.max.unwrap_or(f64::INFINITY)];
        if x.dtype().is_float() {
            return plan_parametric(graph, "clip", x, [least as f32, most as f32]);
        }
        let least = scalar(graph, "min", DType::Int, least.max(i32::MIN.into()))?;
        let most = scalar(graph, "max", DType::Int, most.min(i32::MAX.into()))?;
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

/// Converts a dense tensor or a sparse matrix to another type. A value outside an integer type's range is an error.
/// Fractions are cut toward zero, as in NumPy.
#[derive(Deserialize, JsonSchema)]
struct Cast {
    /// The result's type.
    dtype: DType,
    /// What becomes of a finite float that is too large for half. NumPy and ONNX make it an infinity.
    #[serde(default)]
    overflow: Overflow,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Overflow {
    #[default]
    Error,
    Infinity,
}

impl Op for Cast {
    const NAME: &str = "popops.cast";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (from, to) = (inputs[0].dtype(), self.dtype);
        let (family, fields) = match (from, to, self.overflow) {
            (DType::Float, DType::Half, Overflow::Infinity) => ("Cast", &["from", "to"]),
            _ => ("Convert", &["x", "out"]),
        };
        let vertex = format!("popops::{family}<{},{}>", from.c_name(), to.c_name());
        let map = Map { flops_each: 0, ..Map::new("cast", vertex, fields, to) };
        Ok(vec![match inputs[0] {
            Operand::Sparse(x) => map.plan_sparse(graph, &[x])?.into(),
            x => map.plan(graph, &[x.dense()?])?.into(),
        }])
    }
}
