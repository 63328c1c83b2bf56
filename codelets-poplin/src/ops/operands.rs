//! What every op here does with its inputs.

use tilerun_finish::DENSE;
use tilerun_kernels::epilogue::Activation;
use tilerun_sdk::{Fact, Graph, Operand, Precision, Result, Tensor, ensure};

/// Checks that two factors and any bias are all of one floating-point type that suits `precision`.
pub(super) fn check_types(inputs: &[Fact], precision: &Precision) -> Result<()> {
    let dtype = inputs[0].dtype;
    let other = inputs[1].dtype;
    ensure!(dtype.is_float() && dtype == other, "the inputs must both be float or both half, not {dtype} and {other}");
    if let Some(bias) = inputs.get(2) {
        ensure!(bias.dtype == dtype, "the bias must be {dtype}, as the other inputs are, not {}", bias.dtype);
    }
    precision.partials(dtype)?;
    precision.available_memory().map(drop)
}

/// Two factors, and perhaps a bias.
pub(super) fn dense(inputs: &[Operand]) -> Result<(Tensor, Tensor, Option<Tensor>)> {
    Ok((inputs[0].dense()?, inputs[1].dense()?, inputs.get(2).map(Operand::dense).transpose()?))
}

/// The result where there is nothing to add up. `bias` is shaped as `out`.
pub(super) fn plan_empty_sums(graph: &mut Graph, out: &Tensor, bias: Option<Tensor>, activation: Activation) {
    let set = graph.compute_set("zero");
    let name = format!("popops::Zero<{}>", out.dtype().c_name());
    for piece in graph.pieces(out) {
        graph.vertex(set, piece.tile, &name).list("out", [out.window(&piece.ranges)]).add();
    }
    graph.execute(set);
    tilerun_finish::plan::<DENSE>(graph, out, bias, activation);
    graph.describe_plan("an operand is empty", 0.0);
}
