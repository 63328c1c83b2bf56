//! What the host's vertices share: their names, their cost, and the forms of their scalar fields.

use tilerun_kernels::dense::{Axis, Sliding, Strategy};
use tilerun_sdk::{Cycles, DType, Result, Target, VertexBuilder, bail};

pub(in crate::host) fn name(family: &str, dtype: DType) -> String {
    format!("poplin::{family}<{}>", dtype.c_name())
}

/// On an IPU these vertices would be scalar code: an instruction for each product.
pub(super) fn scalar_cycles(target: &Target, outputs: usize, depth: usize) -> Cycles {
    Cycles::instructions(target, (outputs as u64).saturating_mul(depth as u64))
}

pub(in crate::host) fn strategy_code(strategy: Strategy) -> u32 {
    strategy as u32
}

pub(super) fn strategy_from_code(code: u32) -> Result<Strategy> {
    match [Strategy::Panels, Strategy::Dots, Strategy::Streams].into_iter().find(|&known| strategy_code(known) == code)
    {
        Some(strategy) => Ok(strategy),
        None => bail!("no strategy has code {code}"),
    }
}

/// Sets the fields that make a [`Sliding`].
pub(in crate::host) fn connect_axes<'a>(vertex: VertexBuilder<'a>, axes: &[Axis; 2]) -> VertexBuilder<'a> {
    let sliding = Sliding::of(axes);
    let vertex = sliding.fields().into_iter().fold(vertex, |vertex, (name, value)| vertex.scalar(name, value));
    vertex.scalar("flip_kernel", sliding.flip_kernel)
}
