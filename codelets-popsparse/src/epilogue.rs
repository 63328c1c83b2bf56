//! The bias and the activation that may follow a product.

use tilerun_kernels::epilogue::Activation;
use tilerun_sdk::{Graph, Operand, Result, Tensor, bail, ensure};

/// What is done to a result's sums. The host's kernels do it as they store them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Finish {
    /// Broadcast to the result's shape.
    pub bias: Option<Tensor>,
    pub activation: Activation,
}

impl Finish {
    /// Checks that `bias` suits `result`.
    pub fn new(bias: Option<&Operand>, activation: Activation, result: &Tensor) -> Result<Self> {
        let Some(bias) = bias.map(Operand::dense).transpose()? else { return Ok(Self { bias: None, activation }) };
        let (dtype, shape) = (result.dtype(), result.shape());
        ensure!(bias.dtype() == dtype, "the result is {dtype} but the bias is {}; give them one `dtype`", bias.dtype());
        let mut sizes = bias.shape().iter().rev().zip(shape.iter().rev());
        ensure!(
            bias.rank() <= shape.len() && sizes.all(|(&size, &wanted)| size == wanted || size == 1),
            "a bias of shape {:?} cannot be broadcast to the result's, {shape:?}",
            bias.shape()
        );
        Ok(Self { bias: Some(bias.broadcast(shape)), activation })
    }

    /// The same for the transposed result.
    pub fn transposed(self) -> Self {
        Self { bias: self.bias.map(Tensor::transpose), ..self }
    }

    /// Adds supersteps that finish `sums` on the tiles where they lie, and returns the result.
    pub fn plan_supersteps(self, graph: &mut Graph, mut sums: Tensor) -> Result<Tensor> {
        let (dtype, c_name) = (sums.dtype(), sums.dtype().c_name());
        if let Some(bias) = self.bias {
            sums = graph.element_wise(
                "bias",
                &format!("popops::Binary<add,{c_name}>"),
                &[("a", sums), ("b", bias)],
                dtype,
            );
        }
        let function = match self.activation {
            Activation::None => return Ok(sums),
            Activation::Relu => "relu",
            Activation::Gelu => "gelu",
            Activation::Relu6 => "relu6",
            other => bail!("an IPU has no vertex for the activation {other:?}"),
        };
        Ok(graph.element_wise(function, &format!("popops::Unary<{function},{c_name}>"), &[("x", sums)], dtype))
    }
}
