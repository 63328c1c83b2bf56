//! The first superstep: places S and has each tile multiply its run of R.

use super::{
    partition::even_part,
    resident::{Resident, Wanted},
    vertices,
};
use crate::problem::Product;
use tilerun_sdk::{Graph, Tensor};

/// Returns each slice's partial sums: partial rows × block side × the slice's padded width.
pub(super) fn multiply(graph: &mut Graph, product: &Product, resident: &Resident) -> Vec<Tensor> {
    let Resident { partition, values, row_lengths, columns, wanted, .. } = resident;
    let block = graph.pattern(&product.sparse).block();
    let tiles = partition.runs.len();
    let batch = product.dense.shape()[1];
    let set = graph.compute_set("multiply");
    let name = vertices::name(values.dtype(), product.partials, block);
    // The element-wise vertex has no axis for the block.
    let operand = |tensor: Tensor| if block == 1 { tensor.at(1, 0) } else { tensor };

    let mut all_partials = Vec::new();
    for (slice, z) in partition.slice_ranges(batch).enumerate() {
        let dense = product.dense.slice(1, z.clone());
        for band in &partition.bands {
            for (part, tile) in band.tiles.clone().enumerate() {
                let rows = even_part(band.columns.start * block..band.columns.end * block, part, band.tiles.len());
                graph.map(&dense.slice(0, rows), slice * tiles + tile);
            }
        }
        let dense = operand(dense.reshape(&[dense.shape()[0] / block, block, z.len()]));
        let shape = [partition.partial_rows.len(), block, partition.width(batch)];
        let partials = graph.variable("partials", product.partials, &shape);
        for ((run, wanted), tile) in partition.runs.iter().zip(wanted).zip(slice * tiles..) {
            if run.entries.is_empty() {
                continue;
            }
            let q = partials.slice(0, run.partial_rows.clone());
            let s = match *wanted {
                Wanted::Range(start, end) => dense.slice(0, start..end),
                Wanted::Selection(selection) => dense.select(selection),
            };
            graph.map(&q, tile);
            graph
                .vertex(set, tile, &name)
                .tensor("q", &operand(q))
                .tensor("r", &values.slice(0, run.entries.clone()))
                .tensor("s", &s)
                .tensor("row_lengths", &row_lengths.slice(0, run.partial_rows.clone()))
                .tensor("columns", &columns.slice(0, run.entries.clone()))
                .add();
        }
        all_partials.push(partials);
    }
    graph.execute(set);
    all_partials
}
