//! Static sparsity on an IPU: a plan made for one pattern.
//!
//! For Q = R·S with sparse R, the columns of S are cut into *slices*, each with its own tiles and all of R. R's columns
//! are cut into *bands*, and a band's non-zeros are dealt to its tiles in equal runs, so the load is even for any
//! pattern. A tile receives the rows of S that it uses and multiplies; then the partial rows are exchanged and summed.

mod census;
mod kernels;
mod multiply;
mod partition;
mod partitioner;
mod reduce;
mod resident;
mod search;
mod vertices;

pub use partitioner::{MatMul, Partitioner};

use crate::problem::Product;
use resident::Resident;
use std::ops::Range;
use tilerun_sdk::{Graph, Part, Result};

pub(crate) fn plan_product(graph: &mut Graph, product: &Product) -> Result<()> {
    let Product { sparse, transposed, dense, result, partials, available_memory, .. } = *product;
    if result.is_empty() {
        return Ok(());
    }
    let pattern = graph.pattern(&sparse);
    let batch = dense.shape()[1];
    let matmul = MatMul { dtype: sparse.dtype(), batch, dense_first: transposed, partials, available_memory };
    let resident = Resident::for_product(graph, sparse, matmul)?;
    let partition = &resident.partition;
    let partials = multiply::multiply(graph, product, &resident);
    reduce::reduce(graph, partition, &resident.terms, &partials, &result);

    let slices = partials.len();
    let width = partition.width(batch);
    let bands = partition.bands.len();
    let tiles = partition.runs.len();
    let plan = format!("static: {slices} slices of {width} columns, each in {bands} bands on {tiles} tiles");
    graph.describe_plan(&plan, 2.0 * pattern.value_count() as f64 * batch as f64);
    let cuts: Vec<usize> = partition.bands[1..].iter().map(|band| band.columns.start * pattern.block()).collect();
    let (rows, columns) = if transposed { (&cuts[..], &[][..]) } else { (&[][..], &cuts[..]) };
    graph.describe_partition(&sparse, rows, columns);
    let part = |([rows, columns], values): ([Range<usize>; 2], usize)| {
        if transposed { Part::new(columns, rows) } else { Part::new(rows, columns) }.holding(values)
    };
    let parts: Vec<_> = partition.boxes(pattern.block()).map(part).collect();
    graph.describe_parts(&sparse, &parts, "");
    Ok(())
}
