//! Dynamic sparsity on an IPU: one plan for a shape and a greatest density, whatever the pattern.

use crate::problem::{Headroom, Product, WeightGradient};
use tilerun_sdk::{Graph, Result, Tensor, bail};

pub(crate) fn plan_product(_: &mut Graph, _: &Product, _: &Headroom) -> Result<()> {
    bail!("not available on this target yet")
}

/// Returns the gradient's values: a variable with a row for each block that the headroom allows.
pub(crate) fn plan_weight_gradient(_: &mut Graph, _: &WeightGradient, _: &Headroom) -> Result<Tensor> {
    bail!("not available on this target yet")
}
