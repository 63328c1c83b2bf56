//! The graph of a weight gradient on the host.

use super::{
    rearrange::{split, transpose},
    vertices,
};
use crate::problem::{Headroom, WeightGradient, allowed_blocks};
use tilerun_kernels::sparse::Positions;
use tilerun_sdk::{Graph, Result, Tensor, simd::Registers};

/// Returns the gradient's values: a variable with a row for each block that the headroom allows.
pub(crate) fn plan_weight_gradient(graph: &mut Graph, problem: &WeightGradient, headroom: &Headroom) -> Result<Tensor> {
    /// A band is worth searching each row for if it holds about this many of the row's blocks.
    const BLOCKS_PER_BAND: usize = 8;
    let WeightGradient { sparse, dense, gradient, .. } = *problem;
    let target = graph.target();
    let pattern = graph.pattern(&sparse);
    let dtype = sparse.dtype();
    let max_density = headroom.max_density;
    let area = pattern.block().pow(2);
    let batch = dense.shape()[1];
    let capacity = allowed_blocks(pattern, Some(max_density))?;
    let values = graph.variable("gradient", dtype, &[capacity, area]);
    let positions =
        graph.pack(&sparse.into(), &format!("up to {max_density}"), move |encoding, positions: &mut Positions| {
            allowed_blocks(encoding.pattern(), Some(max_density))?;
            positions.copy_from(encoding.pattern());
            Ok(())
        });

    let lanes = Registers::of(target.simd).lanes;
    let [rows, columns] = pattern.grid();
    let depth = batch.max(1).next_multiple_of(lanes);
    let operands = transpose(graph, &[gradient.transpose(), dense.transpose()], depth);
    let fitting = (operands[1].len() * dtype.size()).div_ceil(target.l2_bytes / 2);
    let bands = fitting.min(pattern.block_count() * pattern.block() / rows.max(1) / BLOCKS_PER_BAND).max(1);
    let band = columns.div_ceil(bands).max(1);
    let plan = format!("dot products, {bands} bands");
    graph.describe_plan(&plan, 2.0 * pattern.value_count() as f64 * batch as f64);

    let set = graph.compute_set("sample");
    let vertex = vertices::name("Sample", dtype);
    for (tile, blocks) in split(graph, capacity, area * (depth / lanes + 4)) {
        (graph.vertex(set, tile, &vertex).prepared("positions", positions))
            .tensor("left", &operands[0])
            .tensor("right", &operands[1])
            .scalar("first", blocks.start)
            .tensor("values", &values.slice(0, blocks))
            .scalar("band", band)
            .add();
    }
    graph.execute(set);
    Ok(values)
}
