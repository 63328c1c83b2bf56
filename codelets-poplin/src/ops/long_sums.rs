//! Keeps the sums of the host's integer kernels within 32 bits, by scaling and adding up the parts of a longer one.

use super::{
    quantised::contiguous,
    widened::{element_wise, quantise},
};
use crate::{host, problem::Quantised};
use tilerun_kernels::{dense::Axis, epilogue::Activation};
use tilerun_sdk::{DType, Graph, Result, Tensor};

/// An int holds the sum of this many products of two numbers within ±255.
pub(crate) const MOST_TERMS: usize = i32::MAX as usize / (255 * 255);

/// As [`host::plan_quantised`], for any number of channels. A scaled result's kernel has at most [`MOST_TERMS`] weights.
pub(super) fn plan(graph: &mut Graph, problem: &Quantised, axes: Option<[Axis; 2]>) -> Result<Tensor> {
    let Quantised { a, b, ref numbers, activation, result, .. } = *problem;
    let channels = b.shape()[1];
    let channels_each = MOST_TERMS / (b.shape()[2] * b.shape()[3]);
    if channels <= channels_each || result == DType::Int {
        return host::plan_quantised(graph, problem, axes);
    }

    let part = |graph: &mut Graph, first: usize| {
        let own = first..channels.min(first + channels_each);
        // The zero point and the two scales, and for the first part any bias.
        let numbers = numbers.iter().copied().take(if first == 0 { 4 } else { 3 }).collect();
        let a = contiguous(graph, a.slice(1, own.clone()));
        let b = b.slice(1, own);
        let part = Quantised { a, b, numbers, activation: Activation::None, result: DType::Float, ..*problem };
        host::plan_quantised(graph, &part, axes)
    };
    let mut out = part(graph, 0)?;
    for first in (channels_each..channels).step_by(channels_each) {
        let next = part(graph, first)?;
        out = element_wise(graph, "popops::Binary<add,float>", &[("a", out), ("b", next)], DType::Float);
    }
    if activation != Activation::None {
        let function = format!("{activation:?}").to_lowercase();
        out = element_wise(graph, &format!("popops::Unary<{function},float>"), &[("x", out)], DType::Float);
    }
    if let [_, _, _, _, scale, zero] = numbers[..] {
        out = quantise(graph, out, [scale, zero], result);
    }
    let plan = format!("8-bit integers, in {} parts", channels.div_ceil(channels_each));
    graph.describe_plan(&plan, 2.0 * out.len() as f64 * (b.len() / b.shape()[0]) as f64);
    Ok(out)
}
