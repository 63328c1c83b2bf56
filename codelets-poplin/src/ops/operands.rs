//! What every op here does with its inputs.

use crate::finish;
use tilerun_kernels::epilogue::Activation;
use tilerun_sdk::{Graph, Operand, Precision, Result, Tensor, ensure};

/// Two dense tensors and perhaps a bias, all of one floating-point type that suits `precision`.
pub(super) fn checked(inputs: &[Operand], precision: &Precision) -> Result<(Tensor, Tensor, Option<Tensor>)> {
    let (first, second, bias) =
        (inputs[0].dense()?, inputs[1].dense()?, inputs.get(2).map(Operand::dense).transpose()?);
    let (dtype, other) = (first.dtype(), second.dtype());
    ensure!(dtype.is_float() && dtype == other, "the inputs must both be float or both half, not {dtype} and {other}");
    if let Some(bias) = bias {
        ensure!(bias.dtype() == dtype, "the bias must be {dtype}, as the other inputs are, not {}", bias.dtype());
    }
    precision.partials(dtype)?;
    precision.available_memory()?;
    Ok((first, second, bias))
}

/// The result where there is nothing to add up. `bias` is shaped as `out`.
pub(super) fn plan_empty_sums(graph: &mut Graph, out: &Tensor, bias: Option<Tensor>, activation: Activation) {
    let (set, name) = (graph.compute_set("zero"), format!("popops::Zero<{}>", out.dtype().c_name()));
    for piece in graph.pieces(out) {
        graph.vertex(set, piece.tile, &name).list("out", [out.window(&piece.ranges)]).add();
    }
    graph.execute(set);
    finish::plan(graph, out, bias, activation);
    graph.describe_plan("an operand is empty", 0.0);
}
