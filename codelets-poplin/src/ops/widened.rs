//! 8-bit products as a chip without them must compute them: both operands are widened to floats, and multiplied as those.
//!
//! The host does the same where its integer kernels do not apply.

use crate::problem::Quantised;
use tilerun_kernels::epilogue::Activation;
use tilerun_sdk::{DType, Graph, Result, Tensor, ensure};

/// A float holds the sum of this many products of two numbers within ±255 exactly.
const EXACT_TERMS: usize = (1 << f32::MANTISSA_DIGITS) / (255 * 255);

pub(super) struct Widened {
    pub problem: Quantised,
    /// The axis of channels in each operand.
    pub summed_axes: [usize; 2],
    /// That of features in the second.
    pub feature_axis: usize,
    /// The terms that each channel adds to a sum.
    pub taps: usize,
}

impl Widened {
    /// `multiply` plans the product of two row-major float operands, with a bias and an activation.
    pub fn plan(
        &self,
        graph: &mut Graph,
        multiply: impl Fn(&mut Graph, [Tensor; 2], Option<Tensor>, Activation) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let Quantised { mut a, b, weight_zero, ref numbers, activation, result, .. } = self.problem;
        let a_zero = numbers[0];
        let b_zero = graph.constant("weight zero", &[f32::from(weight_zero)]);
        let out = if let [_, a_scale, b_scale, ref rest @ ..] = numbers[..] {
            if a.dtype() == DType::Float {
                a = quantise(graph, a, [a_scale, a_zero], DType::Uint8);
            }
            let mut along_features = vec![1; b.rank() - self.feature_axis];
            along_features[0] = b_scale.len();
            let operands =
                [widen(graph, a, [a_scale, a_zero]), widen(graph, b, [b_scale.reshape(&along_features), b_zero])];
            let real = multiply(graph, operands, rest.first().copied(), activation)?;
            if let [_, scale, zero] = *rest { quantise(graph, real, [scale, zero], result) } else { real }
        } else {
            self.exact_sums(graph, [a_zero, b_zero], multiply)?
        };
        let why = if graph.target().is_host() {
            "the integer kernels take no such operands"
        } else {
            "an IPU has no 8-bit products"
        };
        let flops = 2.0 * out.len() as f64 * (b.shape()[self.summed_axes[1]] * self.taps) as f64;
        graph.describe_plan(&format!("widened to float, since {why}"), flops);
        Ok(out)
    }

    /// Multiplies as many channels at a time as leave a float exact, and adds up those products as integers.
    fn exact_sums(
        &self,
        graph: &mut Graph,
        zeros: [Tensor; 2],
        multiply: impl Fn(&mut Graph, [Tensor; 2], Option<Tensor>, Activation) -> Result<Tensor>,
    ) -> Result<Tensor> {
        ensure!(
            self.taps <= EXACT_TERMS,
            "exact sums of floats take kernels of up to {EXACT_TERMS} weights, not {}",
            self.taps
        );
        let operands = [self.problem.a, self.problem.b];
        let one = graph.constant("one", &[1f32]);
        let channels = operands[1].shape()[self.summed_axes[1]];
        let step = EXACT_TERMS / self.taps;
        let part = |graph: &mut Graph, first: usize| -> Result<Tensor> {
            let own = |side: usize| operands[side].slice(self.summed_axes[side], first..channels.min(first + step));
            let floats = [0, 1].map(|side| widen(graph, own(side), [one, zeros[side]]));
            let product = multiply(graph, floats, None, Activation::None)?;
            Ok(element_wise(graph, "popops::Convert<float,int>", &[("x", product)], DType::Int))
        };
        let mut sums = part(graph, 0)?;
        for first in (step..channels).step_by(step) {
            let next = part(graph, first)?;
            sums = element_wise(graph, "popops::Binary<wrapping_add,int>", &[("a", sums), ("b", next)], DType::Int);
        }
        Ok(sums)
    }
}

/// (x - zero)·scale
fn widen(graph: &mut Graph, x: Tensor, [scale, zero]: [Tensor; 2]) -> Tensor {
    let mut floats = |vertex: &str, inputs: &[(&str, Tensor)]| element_wise(graph, vertex, inputs, DType::Float);
    if x.dtype() != DType::Int {
        return floats(
            &format!("popops::Dequantise<{}>", x.dtype().c_name()),
            &[("x", x), ("scale", scale), ("zero", zero)],
        );
    }
    let converted = floats("popops::Convert<int,float>", &[("x", x)]);
    let centred = floats("popops::Binary<sub,float>", &[("a", converted), ("b", zero)]);
    floats("popops::Binary<mul,float>", &[("a", centred), ("b", scale)])
}

pub(super) fn quantise(graph: &mut Graph, x: Tensor, [scale, zero]: [Tensor; 2], dtype: DType) -> Tensor {
    element_wise(
        graph,
        &format!("popops::Quantise<{}>", dtype.c_name()),
        &[("x", x), ("scale", scale), ("zero", zero)],
        dtype,
    )
}

/// Its superstep and its result are named after the vertex.
pub(super) fn element_wise(graph: &mut Graph, vertex: &str, inputs: &[(&str, Tensor)], dtype: DType) -> Tensor {
    graph.element_wise(vertex.trim_start_matches("popops::"), vertex, inputs, dtype)
}
