//! Softmax and norms. A tile takes whole rows along the axis, so each op is one compute set.

use super::common::{check_floats, dense, describe, ordered_like};
use crate::rules::norms;
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_kernels::{pieces, shapes};
use tilerun_sdk::{Fact, Graph, Op, Operand, Result, Rule, Tensor, VertexBuilder, ensure, simd::MAX_LANES};

tilerun_sdk::register!(ops: Softmax, LayerNorm, RmsNorm);

/// The arithmetic on an element, for sizing pieces and for the profile.
const OPERATIONS_EACH: usize = 5;

fn last_axis() -> i64 {
    -1
}

fn default_epsilon() -> f64 {
    1e-5
}

/// exp(x) over the sum of those along an axis. A row that is all -∞, or that holds +∞ or NaN, gives NaN.
#[derive(Deserialize, JsonSchema)]
struct Softmax {
    /// The axis; -1 is the last.
    #[serde(default = "last_axis")]
    axis: i64,
    /// Whether the result is the softmax's logarithm.
    #[serde(default)]
    log: bool,
}

impl Op for Softmax {
    const NAME: &str = "popnn.softmax";
    const INPUTS: &[&str] = &["x"];
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const ONNX: &[&str] = &["Softmax-13"];

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_floats(Self::INPUTS, inputs)?;
        inputs[0].axis(self.axis)?;
        Ok(vec![inputs[0].clone()])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let x = inputs[0].dense()?;
        graph.result_of(&self, inputs)?;
        let axis = graph.facts(inputs)[0].axis(self.axis)?;
        Ok(vec![plan_rows(graph, ["softmax", "Softmax"], x, axis, &|vertex| vertex.scalar("log", self.log)).into()])
    }
}

#[derive(Deserialize, JsonSchema)]
struct NormOptions {
    /// The axis; -1 is the last.
    #[serde(default = "last_axis")]
    axis: i64,
    /// What is added under the root.
    #[serde(default = "default_epsilon")]
    epsilon: f64,
}

/// (x - mean)/√(variance + `epsilon`)·scale + bias, with the mean and the variance taken along an axis. The scale and
/// the bias are vectors along that axis, and may be left out.
#[derive(Deserialize, JsonSchema)]
struct LayerNorm {
    #[serde(flatten)]
    options: NormOptions,
}

impl Op for LayerNorm {
    const NAME: &str = "popnn.layer_norm";
    const INPUTS: &[&str] = &["x", "scale", "bias"];
    const OPTIONAL_INPUTS: usize = 2;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const FUSES: &[&str] = norms::LAYER_NORM;
    const RULES: &[Rule] = norms::RULES;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        self.options.outputs(inputs)
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        self.options.plan(graph, "layer_norm", true, inputs)
    }
}

/// x/√(mean(x²) + `epsilon`)·scale, with the mean taken along an axis. The scale is a vector along that axis, and may
/// be left out.
#[derive(Deserialize, JsonSchema)]
struct RmsNorm {
    #[serde(flatten)]
    options: NormOptions,
}

impl Op for RmsNorm {
    const NAME: &str = "popnn.rms_norm";
    const INPUTS: &[&str] = &["x", "scale"];
    const OPTIONAL_INPUTS: usize = 1;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const FUSES: &[&str] = norms::RMS_NORM;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        self.options.outputs(inputs)
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        self.options.plan(graph, "rms_norm", false, inputs)
    }
}

impl NormOptions {
    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        check_floats(LayerNorm::INPUTS, inputs)?;
        let x = &inputs[0];
        let axis = x.axis(self.axis)?;
        let epsilon = self.epsilon as f32;
        ensure!(epsilon >= 0.0 && epsilon.is_finite(), "epsilon must be a float from 0 up, not {:e}", self.epsilon);
        let wanted = &x.shape[axis..=axis];
        for (name, vector) in LayerNorm::INPUTS.iter().zip(inputs).skip(1) {
            let fits = vector.may_have_shape(wanted);
            ensure!(fits, "{name} must be {wanted:?} to match axis {axis} of {:?}, not {:?}", x.shape, vector.shape);
        }
        Ok(vec![x.clone()])
    }

    fn plan(self, graph: &mut Graph, name: &str, centre: bool, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let tensors = dense(inputs)?;
        let axis = self.outputs(&graph.facts(inputs))?[0].axis(self.axis)?;
        let x = tensors[0];
        let weights = &tensors[1..];
        let epsilon = self.epsilon as f32;
        let out = plan_rows(graph, [name, "Norm"], x, axis, &|vertex| {
            vertex.list("weights", weights.iter().copied()).scalar("centre", centre).scalar("epsilon", epsilon)
        });
        Ok(vec![out.into()])
    }
}

/// Gives rows to vertices of `family`, whose other fields `finish` sets.
fn plan_rows(
    graph: &mut Graph,
    [name, family]: [&str; 2],
    x: Tensor,
    axis: usize,
    finish: &dyn Fn(VertexBuilder) -> VertexBuilder,
) -> Tensor {
    let out = ordered_like(graph, name, &x, x.shape());
    let [rows, out_rows] = as_rows([x, out], axis);
    let target = graph.target();
    let last = rows.rank() - 1;
    // Where each lane takes a row, the host's pieces hold whole vectors of rows.
    let row_grain = if target.is_host() && rows.strides()[last - 1] == 1 { MAX_LANES } else { 1 };
    let grain = |axis: usize| [rows.shape()[last], row_grain].get(last - axis).copied().unwrap_or(1);
    let boxes = pieces::cut(rows.shape(), pieces::count(target, OPERATIONS_EACH * x.len()), grain);

    let set = graph.compute_set(name);
    let vertex = format!("popnn::{family}<{}>", x.dtype().c_name());
    for (tile, ranges) in boxes.iter().enumerate() {
        let x = rows.window(ranges);
        let out = out_rows.window(ranges);
        graph.map(&x, tile);
        graph.map(&out, tile);
        finish(graph.vertex(set, tile, &vertex).tensor("x", &x).tensor("out", &out)).add();
    }
    graph.execute(set);
    describe(graph, &format!("{name} along axis {axis} of {:?}", x.shape()), boxes.len(), OPERATIONS_EACH * x.len());
    out
}

/// Tensors of one shape with `axis` last, and before it at least one more: the others, as few as their strides allow.
fn as_rows(tensors: [Tensor; 2], axis: usize) -> [Tensor; 2] {
    let mut order = shapes::memory_order(tensors[0].shape(), tensors[0].strides());
    order.retain(|&other| other != axis);
    order.push(axis);
    let tensors = tensors.map(|tensor| tensor.permute(&order));
    let (leading, columns) = tensors[0].shape().split_at(order.len() - 1);
    let mut shape = shapes::joined_shape(leading, &[tensors[0].strides(), tensors[1].strides()]);
    if shape.is_empty() {
        shape.push(1);
    }
    shape.extend(columns);
    tensors.map(|tensor| tensor.reshape(&shape))
}
