//! The ops that go between floats and the bytes that stand for them.

use super::{
    common::{check_dtype, describe},
    map::Map,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{DType, Graph, Op, Operand, Result, Tensor, ensure};

tilerun_sdk::register!(ops: Quantise, Dequantise, QuantisedAdd, ChooseCoding);

const BYTES: &[DType] = &[DType::Int8, DType::Uint8];

/// Plans a vertex of this family. The `fields` named in `bytes` have the type `dtype`, and the other inputs are float.
fn plan_map(graph: &mut Graph, inputs: &[Operand], map: Map, (bytes, dtype): (&[&str], DType)) -> Result<Vec<Operand>> {
    let tensors = inputs.iter().map(Operand::dense).collect::<Result<Vec<_>>>()?;
    for (field, tensor) in map.fields.iter().zip(&tensors) {
        check_dtype(field, tensor.dtype(), &[if bytes.contains(field) { dtype } else { DType::Float }])?;
    }
    Ok(vec![Map { work_each: 2, ..map }.plan(graph, &tensors)?.into()])
}

/// round(x/scale) + zero, held to the range of int8 or uint8, with NumPy's broadcasting. Ties go to the even number. All
/// three inputs are float.
#[derive(Deserialize, JsonSchema)]
struct Quantise {
    /// The result's type: int8 or uint8.
    dtype: DType,
}

impl Op for Quantise {
    const NAME: &str = "popops.quantise";
    const INPUTS: &[&str] = &["x", "scale", "zero"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        ensure!(BYTES.contains(&self.dtype), "dtype must be int8 or uint8, not {}", self.dtype);
        let vertex = format!("popops::Quantise<{}>", self.dtype.c_name());
        plan_map(
            graph,
            inputs,
            Map::new("quantise", vertex, &["x", "scale", "zero", "out"], self.dtype),
            (&[], self.dtype),
        )
    }
}

/// (x - zero)·scale, with NumPy's broadcasting. x is int8 or uint8, and the other inputs and the result are float.
#[derive(Deserialize, JsonSchema)]
struct Dequantise {}

impl Op for Dequantise {
    const NAME: &str = "popops.dequantise";
    const INPUTS: &[&str] = &["x", "scale", "zero"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let dtype = inputs[0].dtype();
        check_dtype("x", dtype, BYTES)?;
        let vertex = format!("popops::Dequantise<{}>", dtype.c_name());
        plan_map(
            graph,
            inputs,
            Map::new("dequantise", vertex, &["x", "scale", "zero", "out"], DType::Float),
            (&["x"], dtype),
        )
    }
}

/// Dequantises a and b, adds them with NumPy's broadcasting, and quantises the sum, all in one pass. a, b and the result
/// are all int8 or all uint8. Each scale and each zero is one float.
#[derive(Deserialize, JsonSchema)]
struct QuantisedAdd {}

impl Op for QuantisedAdd {
    const NAME: &str = "popops.quantised_add";
    const INPUTS: &[&str] = &["a", "a_scale", "a_zero", "b", "b_scale", "b_zero", "scale", "zero"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (dtype, terms, fields) = (inputs[0].dtype(), ["a", "b"], [Self::INPUTS, &["out"]].concat());
        check_dtype("a", dtype, BYTES)?;
        for (name, input) in Self::INPUTS.iter().zip(inputs).filter(|(name, _)| !terms.contains(name)) {
            let number = input.dense()?;
            ensure!(number.len() == 1, "{name} must be one number, but its shape is {:?}", number.shape());
        }
        let vertex = format!("popops::QuantisedAdd<{}>", dtype.c_name());
        plan_map(graph, inputs, Map::new("quantised_add", vertex, &fields, dtype), (&terms, dtype))
    }
}

/// The scale and the zero with which uint8 just covers the float x and the number 0, as a vector of two floats.
#[derive(Deserialize, JsonSchema)]
struct ChooseCoding {}

impl Op for ChooseCoding {
    const NAME: &str = "popops.choose_coding";
    const INPUTS: &[&str] = &["x"];
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        check_dtype("x", x.dtype(), &[DType::Float])?;
        let pieces = graph.pieces(&x);
        let (extremes, set) =
            (graph.variable("extremes", DType::Float, &[pieces.len(), 2]), graph.compute_set("extremes"));
        for (number, piece) in pieces.iter().enumerate() {
            add_vertex(graph, (set, piece.tile), "popops::Extremes", x.window(&piece.ranges), extremes.at(0, number));
        }
        graph.execute(set);

        let (coding, set) = (graph.variable("coding", DType::Float, &[2]), graph.compute_set("coding"));
        add_vertex(graph, (set, 0), "popops::ChooseCoding", extremes, coding);
        graph.execute(set);
        describe(graph, &format!("the extremes of {:?}", x.shape()), &pieces, 2 * x.len());
        Ok(vec![coding.into()])
    }
}

fn add_vertex(graph: &mut Graph, (set, tile): (tilerun_sdk::ComputeSet, usize), name: &str, x: Tensor, out: Tensor) {
    graph.map(&out, tile);
    graph.vertex(set, tile, name).tensor("x", &x).tensor("out", &out).add();
}
