//! The ops that go between floats and the bytes that stand for them.

use super::{
    common::{check_dtype, describe, of_each_element},
    map::Map,
};
use crate::rules::quantised;
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Result, Rule, Tensor, ensure};

tilerun_sdk::register!(ops: Quantise, Dequantise, QuantisedAdd, ChooseCoding);

const BYTES: &[DType] = &[DType::Int8, DType::Uint8];

/// Checks that the inputs which are named in `bytes` have the first one's type, and that the others are float.
fn check_inputs(names: &[&str], inputs: &[Fact], bytes: &[&str]) -> Result<()> {
    for (name, input) in names.iter().zip(inputs) {
        check_dtype(name, input.dtype, &[if bytes.contains(name) { inputs[0].dtype } else { DType::Float }])?;
    }
    Ok(())
}

/// Plans the vertex of this family for `bytes`, whose fields are named as the op's inputs are.
fn plan_map<O: Op>(op: &O, graph: &mut Graph, inputs: &[Operand], family: &str, bytes: DType) -> Result<Vec<Operand>> {
    let tensors = inputs.iter().map(Operand::dense).collect::<Result<Vec<_>>>()?;
    let (result, _) = graph.result_of(op, inputs)?;
    let vertex = format!("popops::{family}<{}>", bytes.c_name());
    let fields = [O::INPUTS, &["out"]].concat();
    let map = Map::new(O::NAME.trim_start_matches("popops."), vertex, &fields, result);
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

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        ensure!(BYTES.contains(&self.dtype), "dtype must be int8 or uint8, not {}", self.dtype);
        check_inputs(Self::INPUTS, inputs, &[])?;
        Ok(vec![of_each_element(self.dtype, inputs)?])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        plan_map(&self, graph, inputs, "Quantise", self.dtype)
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

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_dtype("x", inputs[0].dtype, BYTES)?;
        check_inputs(Self::INPUTS, inputs, &["x"])?;
        Ok(vec![of_each_element(DType::Float, inputs)?])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        plan_map(&self, graph, inputs, "Dequantise", inputs[0].dtype())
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
    const RULES: &[Rule] = quantised::RULES;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let terms = ["a", "b"];
        check_dtype("a", inputs[0].dtype, BYTES)?;
        for (name, number) in Self::INPUTS.iter().zip(inputs).filter(|(name, _)| !terms.contains(name)) {
            ensure!(number.elements() == 1, "{name} must be one number, but its shape is {:?}", number.shape);
        }
        check_inputs(Self::INPUTS, inputs, &terms)?;
        Ok(vec![of_each_element(inputs[0].dtype, inputs)?])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        plan_map(&self, graph, inputs, "QuantisedAdd", inputs[0].dtype())
    }
}

/// The scale and the zero with which uint8 just covers the float x and the number 0, as a vector of two floats.
#[derive(Deserialize, JsonSchema)]
struct ChooseCoding {}

impl Op for ChooseCoding {
    const NAME: &str = "popops.choose_coding";
    const INPUTS: &[&str] = &["x"];
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_inputs(Self::INPUTS, inputs, &[])?;
        Ok(vec![Fact::new(DType::Float, [2])])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let pieces = graph.pieces(&x);
        let extremes = graph.variable("extremes", DType::Float, &[pieces.len(), 2]);
        let set = graph.compute_set("extremes");
        for (number, piece) in pieces.iter().enumerate() {
            add_vertex(graph, (set, piece.tile), "popops::Extremes", x.window(&piece.ranges), extremes.at(0, number));
        }
        graph.execute(set);

        let coding = graph.variable("coding", dtype, &shape);
        let set = graph.compute_set("coding");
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
