//! `poplin.quantised_matmul` and `poplin.quantised_conv2d`.

use super::{
    conv::{CommonOptions, WindowOptions},
    long_sums::{self, MOST_TERMS},
    matmul::{Matmul, product_shape},
    widened::Widened,
};
use crate::{problem::Quantised, rules};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_kernels::{epilogue::Activation, integer::Storage};
use tilerun_sdk::{DType, Fact, Graph, Op, Operand, Precision, Result, Rule, Size, Tensor, bail, ensure};

tilerun_sdk::register!(ops: QuantisedMatmul, QuantisedConv2d);

/// Multiplies 8-bit matrices, or batches of them: (a - a_zero)·(b - `weight_zero`). With three inputs the result is those
/// exact sums, as int, which keeps the low bits of one that overflows. With the two scales it is the float
/// sum·a_scale·b_scale + bias, after the activation, for sums of any size. With y_scale and y_zero that is quantised
/// again. A float a is first quantised to uint8.
#[derive(Deserialize, JsonSchema)]
struct QuantisedMatmul {
    #[serde(flatten)]
    options: Options,
}

/// Convolves 8-bit N×C×H×W images with 8-bit O×(C/groups)×KH×KW weights. Its inputs and its result are otherwise those
/// of `poplin.quantised_matmul`. The padding stands for zero.
#[derive(Deserialize, JsonSchema)]
struct QuantisedConv2d {
    #[serde(flatten)]
    options: Options,
    #[serde(flatten)]
    window: WindowOptions,
    /// How many independent convolutions share the channels.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    groups: usize,
}

fn one() -> usize {
    1
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Options {
    /// The value of b that stands for zero, and so marks a pruned weight.
    weight_zero: i16,
    /// What is applied to each result, after the bias.
    activation: Activation,
    /// The type of a result that is quantised again: int8 or uint8.
    dtype: DType,
    /// Whether this CPU skips the pruned weights of a constant b. `auto` does so wherever it is quicker.
    weights: Storage,
}

impl Default for Options {
    fn default() -> Self {
        Self { weight_zero: 0, activation: Activation::None, dtype: DType::Uint8, weights: Storage::Auto }
    }
}

const NUMBERS: [&str; 6] = ["a_zero", "a_scale", "b_scale", "bias", "y_scale", "y_zero"];

const fn inputs(a: &'static str, b: &'static str) -> [&'static str; 8] {
    [
        a,
        b,
        "a_zero, one float",
        "a_scale, one float",
        "b_scale, one float or one for each feature",
        "bias, likewise",
        "y_scale, one float",
        "y_zero, one float",
    ]
}

impl Options {
    fn result_type(&self, inputs: &[Fact], features: &Size) -> Result<DType> {
        use DType::{Float, Int, Int8, Uint8};
        let a = inputs[0].dtype;
        let b = inputs[1].dtype;
        let result = match inputs.len() {
            3 => Int,
            5 | 6 => Float,
            8 => self.dtype,
            count => bail!("{} must be followed by {}", NUMBERS[count - 3], NUMBERS[count - 2]),
        };
        ensure!(matches!(self.dtype, Int8 | Uint8), "dtype must be int8 or uint8, not {}", self.dtype);
        ensure!(result != Int || self.activation == Activation::None, "an activation needs a_scale and b_scale");
        ensure!((-128..=255).contains(&self.weight_zero), "weight_zero must be -128 to 255, not {}", self.weight_zero);
        ensure!(matches!(b, Int8 | Uint8 | Int), "b must be int8, uint8 or int, not {b}");
        ensure!(
            matches!(a, Int8 | Uint8 | Int) || a == Float && result != Int,
            "a must be int8, uint8 or int, or with a_scale float, not {a}"
        );
        for (name, number) in NUMBERS.into_iter().zip(&inputs[2..]) {
            let may_vary = matches!(name, "b_scale" | "bias");
            ensure!(number.dtype == Float, "{name} must be float, not {}; popops.cast converts it", number.dtype);
            let wanted = if may_vary { format!("one number or a vector of {features}") } else { "one number".into() };
            let fits = number.elements() == 1 || may_vary && number.may_have_shape(std::slice::from_ref(features));
            ensure!(fits, "{name} must be {wanted}, but its shape is {:?}", number.shape);
        }
        Ok(result)
    }

    fn problem(&self, graph: &mut Graph, inputs: &[Operand], result: DType) -> Result<Quantised> {
        let a = inputs[0].dense()?;
        let b = inputs[1].dense()?;
        let flat = |number: &Operand| Ok(contiguous(graph, number.dense()?).flatten());
        let numbers = inputs[2..].iter().map(flat).collect::<Result<_>>()?;
        Ok(Quantised {
            a,
            b,
            weight_zero: self.weight_zero,
            numbers,
            activation: self.activation,
            storage: self.weights,
            result,
        })
    }
}

pub(super) fn contiguous(graph: &mut Graph, tensor: Tensor) -> Tensor {
    if tensor.is_contiguous() {
        return tensor;
    }
    let copy = graph.variable("row-major", tensor.dtype(), tensor.shape());
    graph.copy("rearrange", &[(tensor, copy)]);
    copy
}

/// The integer kernels need weights that can be packed beforehand.
fn suits_integers(graph: &Graph, problem: &Quantised) -> bool {
    graph.is_constant(&problem.b.into())
        && problem.a.dtype() != DType::Int
        && !problem.a.is_empty()
        && !problem.b.is_empty()
}

impl Op for QuantisedMatmul {
    const NAME: &str = "poplin.quantised_matmul";
    const INPUTS: &[&str] = &inputs("a, […, m, k]", "b, […, k, n]");
    const OPTIONAL_INPUTS: usize = 5;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = rules::quantised::RULES;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let shape = product_shape(&inputs[0].shape, &inputs[1].shape)?;
        Ok(vec![Fact::new(self.options.result_type(inputs, &shape[shape.len() - 1])?, shape)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let a = inputs[0].dense()?;
        let b = inputs[1].dense()?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let depth = a.shape()[a.rank() - 1];
        let features = shape[shape.len() - 1];
        let problem = self.options.problem(graph, inputs, dtype)?;
        if suits_integers(graph, &problem) && b.rank() == 2 {
            let tokens = contiguous(graph, a).reshape(&[a.len() / depth, depth]);
            let weights = b.transpose().reshape(&[features, depth, 1, 1]);
            let result = long_sums::plan(graph, &Quantised { a: tokens, b: weights, ..problem }, None)?;
            return Ok(vec![result.reshape(&shape).into()]);
        }
        let widened =
            Widened { problem, summed_axes: [a.rank() - 1, b.rank() - 2], feature_axis: b.rank() - 1, taps: 1 };
        let result = widened.plan(graph, |graph, [a, b], bias, activation| {
            let inputs: Vec<_> = [a, b].into_iter().chain(bias).map(Operand::from).collect();
            Matmul { precision: Precision::default(), activation }.plan(graph, &inputs)?[0].dense()
        })?;
        Ok(vec![result.into()])
    }
}

impl Op for QuantisedConv2d {
    const NAME: &str = "poplin.quantised_conv2d";
    const INPUTS: &[&str] = &inputs("a, the images", "b, the weights");
    const OPTIONAL_INPUTS: usize = 5;
    const TAKES_VIEWS: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let shape = self.window.result_shape(&inputs[0].shape, &inputs[1].shape, self.groups)?;
        Ok(vec![Fact::new(self.options.result_type(inputs, &shape[1])?, shape)])
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let images = inputs[0].dense()?;
        let weights = inputs[1].dense()?;
        let groups = self.groups;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let axes @ [down, across] = self.window.axes_of(&images, &weights, false)?;
        let batch = images.shape()[0];
        let filters = weights.shape()[0];
        let channels = weights.shape()[1];
        let problem = Quantised { a: contiguous(graph, images), ..self.options.problem(graph, inputs, dtype)? };
        let taps = down.kernel * across.kernel;
        let can_be_cut = taps <= MOST_TERMS || problem.result == DType::Int;
        if suits_integers(graph, &problem) && groups == 1 && can_be_cut && images.dtype() != DType::Float {
            let result = long_sums::plan(graph, &problem, Some(axes))?;
            return Ok(vec![result.reshape(&shape).into()]);
        }
        let problem = Quantised { a: problem.a.reshape(&[batch, groups, channels, down.size, across.size]), ..problem };
        let widened = Widened { problem, summed_axes: [2, 1], feature_axis: 0, taps };
        let result = widened.plan(graph, |graph, [images, weights], bias, activation| {
            let images = images.reshape(&[batch, groups * weights.shape()[1], down.size, across.size]);
            let bias = bias.map(|bias| contiguous(graph, bias.broadcast(&[filters])));
            CommonOptions { groups, activation, ..CommonOptions::default() }.plan(
                graph,
                images,
                weights,
                [bias, None],
                axes,
            )
        })?;
        Ok(vec![result.into()])
    }
}
