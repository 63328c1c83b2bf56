//! The bias and the activation that may follow a product.

use tilerun_kernels::epilogue::Activation;
use tilerun_sdk::{Fact, Operand, Result, Tensor, ensure};

/// What is done to a result's sums. The host's kernels do it as they store them.
#[derive(Clone, Copy, Default)]
pub(crate) struct Finish {
    /// Broadcast to the result's shape.
    pub bias: Option<Tensor>,
    pub activation: Activation,
}

pub(crate) fn check_bias(bias: &Fact, result: &Fact) -> Result<()> {
    let Fact { dtype, shape, .. } = result;
    ensure!(bias.dtype == *dtype, "the result is {dtype} but the bias is {}; give them one `dtype`", bias.dtype);
    ensure!(
        bias.may_stretch_to(shape),
        "a bias of shape {:?} cannot be broadcast to the result's, {shape:?}",
        bias.shape
    );
    Ok(())
}

impl Finish {
    /// For a bias that has been [checked](check_bias).
    pub fn new(bias: Option<&Operand>, activation: Activation, result: &Tensor) -> Result<Self> {
        let bias = bias.map(Operand::dense).transpose()?;
        Ok(Self { bias: bias.map(|bias| bias.broadcast(result.shape())), activation })
    }

    /// The same for the transposed result.
    pub fn transposed(self) -> Self {
        Self { bias: self.bias.map(Tensor::transpose), ..self }
    }
}
