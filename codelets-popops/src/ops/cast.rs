//! Changes of type: those that a step asks for, and those that let integers of different types meet.

use super::map::Map;
use crate::rules::casts;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, Rule};

tilerun_sdk::register!(ops: Cast);

/// Converts a dense tensor or a sparse matrix to any other type. Fractions are cut toward zero, and every number but
/// zero is true, as in NumPy.
#[derive(Deserialize, JsonSchema)]
struct Cast {
    /// The result's type.
    dtype: DType,
    /// What becomes of a value that the new type cannot hold. With `infinity` a floating-point result becomes infinite,
    /// and with `wrap` an integer keeps its low bits, as in NumPy and ONNX. Any other such value is an error.
    #[serde(default)]
    overflow: Overflow,
}

#[derive(Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Overflow {
    #[default]
    Error,
    Infinity,
    Wrap,
}

impl Op for Cast {
    const NAME: &str = "popops.cast";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = casts::RULES;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let mut result = Fact::new(self.dtype, &inputs[0].shape);
        result.is_sparse = inputs[0].is_sparse;
        result.is_flag = (inputs[0].dtype, self.dtype) == (DType::Bool, DType::Int);
        Ok(vec![result])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        use DType::{Bool, Double, Float, Half, Int, Int64};
        let x = inputs[0];
        let from = x.dtype();
        let to = self.dtype;
        let result = match (from, to, self.overflow) {
            _ if from == to => convert(graph, x, to),
            (Float, Half, Overflow::Infinity) => apply(graph, "Cast", &["from", "to"], x, to),
            (Double, Float, Overflow::Infinity) | (_, Half, Overflow::Infinity) => narrow(graph, x, to),
            (_, Int64 | Bool, _) | (_, _, Overflow::Error | Overflow::Infinity) => convert(graph, x, to),
            _ if from.is_real() || to.is_real() || (to == Int && from.size() < Int.size()) => convert(graph, x, to),
            _ => narrow(graph, x, to),
        };
        Ok(vec![result?])
    }
}

/// Refuses a value that `to` cannot hold.
pub(super) fn convert(graph: &mut Graph, x: Operand, to: DType) -> Result<Operand> {
    apply(graph, "Convert", &["x", "out"], x, to)
}

/// Lets a value overflow. Only the widest types have vertices for that.
fn narrow(graph: &mut Graph, mut x: Operand, to: DType) -> Result<Operand> {
    if !matches!(x.dtype(), DType::Double | DType::Int64) {
        x = convert(graph, x, DType::Int64)?;
    }
    apply(graph, "Narrow", &["x", "out"], x, to)
}

fn apply(graph: &mut Graph, family: &str, fields: &[&str], x: Operand, to: DType) -> Result<Operand> {
    let vertex = format!("popops::{family}<{},{}>", x.dtype().c_name(), to.c_name());
    let map = Map { flops_each: 0, ..Map::new("cast", vertex, fields, to) };
    Ok(match x {
        Operand::Sparse(x) => map.plan_sparse(graph, &[x])?.into(),
        x => map.plan(graph, &[x.dense()?])?.into(),
    })
}

/// The types with each bool as an int, and each of those as an int64 if another is. So a model's outputs can meet a
/// config's ints.
pub(super) fn promoted_types(dtypes: impl Iterator<Item = DType> + Clone) -> Vec<DType> {
    let widest = if dtypes.clone().any(|dtype| dtype == DType::Int64) { DType::Int64 } else { DType::Int };
    dtypes.map(|dtype| if matches!(dtype, DType::Bool | DType::Int) { widest } else { dtype }).collect()
}

/// The [promoted](promoted_types) type of an op's only operand.
pub(super) fn promoted_type(x: &Fact) -> DType {
    promoted_types(std::iter::once(x.dtype))[0]
}

/// The operands in their [promoted](promoted_types) types.
pub(super) fn promoted(graph: &mut Graph, operands: &[Operand]) -> Result<Vec<Operand>> {
    let promote = |(&operand, dtype): (&Operand, DType)| {
        if operand.dtype() == dtype { Ok(operand) } else { convert(graph, operand, dtype) }
    };
    operands.iter().zip(promoted_types(operands.iter().map(Operand::dtype))).map(promote).collect()
}
