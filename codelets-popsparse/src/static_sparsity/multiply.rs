//! The first superstep: places the operands and has each tile multiply its run of R.

use super::{
    partition::{Partition, even_part},
    partitioner::reorder,
    vertices,
};
use crate::problem::Product;
use std::sync::Arc;
use tilerun_sdk::{DType, Element, Encoding, Graph, Selection, Tensor, f16};

/// The rows of S that a tile receives.
#[derive(Clone, Copy)]
enum Wanted {
    Range(usize, usize),
    Selection(Selection),
}

/// Returns each slice's partial sums: partial rows × block side × the slice's padded width.
pub(super) fn multiply(graph: &mut Graph, product: &Product, partition: &Arc<Partition>) -> Vec<Tensor> {
    let (block, tiles) = (graph.pattern(&product.sparse).block(), partition.runs.len());
    let values = place_values(graph, product, partition);
    let row_lengths = graph.constant("row lengths", &partition.row_lengths);
    let columns = graph.constant("columns", &partition.local_columns);
    let wanted = wanted_rows(graph, partition);
    let (set, name) = (graph.compute_set("multiply"), vertices::name(values.dtype(), product.partials, block));
    // The element-wise vertex has no axis for the block.
    let operand = |tensor: Tensor| if block == 1 { tensor.at(1, 0) } else { tensor };

    let mut all_partials = Vec::new();
    for (slice, z) in partition.slice_ranges(product.dense.shape()[1]).enumerate() {
        let dense = product.dense.slice(1, z.clone());
        for band in &partition.bands {
            for (part, tile) in band.tiles.clone().enumerate() {
                let rows = even_part(band.columns.start * block..band.columns.end * block, part, band.tiles.len());
                graph.map(&dense.slice(0, rows), slice * tiles + tile);
            }
        }
        let dense = operand(dense.reshape(&[dense.shape()[0] / block, block, z.len()]));
        let shape = [partition.partial_rows.len(), block, partition.width];
        let partials = graph.variable("partials", product.partials, &shape);
        for ((run, wanted), tile) in partition.runs.iter().zip(&wanted).zip(slice * tiles..) {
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

fn wanted_rows(graph: &mut Graph, partition: &Partition) -> Vec<Wanted> {
    let mut wanted = Vec::new();
    for alike in partition.runs.chunk_by(|a, b| a.columns == b.columns) {
        let columns = &alike[0].columns;
        let [first, last] = [columns.first(), columns.last()].map(|end| end.map_or(0, |&column| column as usize));
        let rows = if last + 1 - first == columns.len() {
            Wanted::Range(first, last + 1)
        } else {
            Wanted::Selection(graph.selection(columns))
        };
        wanted.extend(alike.iter().map(|_| rows));
    }
    wanted
}

/// R's values in device order, a row for each block. Each run is spread over the tiles that multiply it.
fn place_values(graph: &mut Graph, product: &Product, partition: &Arc<Partition>) -> Tensor {
    let Product { sparse, transposed, .. } = *product;
    let (dtype, block) = (sparse.dtype(), graph.pattern(&sparse).block());
    let homes: Vec<_> = (0..partition.slices)
        .flat_map(|slice| partition.runs.iter().map(move |run| even_part(run.entries.clone(), slice, partition.slices)))
        .enumerate()
        .filter(|(_, entries)| !entries.is_empty())
        .collect();
    let variable = |graph: &mut Graph| {
        let values = graph.variable("values", dtype, &[partition.sources.len(), block * block]);
        homes.iter().for_each(|(tile, entries)| graph.map(&values.slice(0, entries.clone()), *tile));
        values
    };
    let values = variable(graph);
    let Some(computed) = sparse.values() else {
        let partition = partition.clone();
        let encode = if dtype == DType::Half { encode::<f16> } else { encode::<f32> };
        graph.encode(&sparse, &[values], move |encoding| {
            encode(encoding, &partition.sources, transposed);
            Ok(())
        });
        return values;
    };
    let sources = graph.constant("sources", &partition.sources);
    graph.copy_rows("order values", &computed, &sources, &values);
    if !transposed || block == 1 {
        return values;
    }
    let (flipped, set, name) =
        (variable(graph), graph.compute_set("transpose blocks"), format!("popops::Transpose<{dtype}>"));
    for (tile, entries) in &homes {
        let [from, to] =
            [values, flipped].map(|all| all.slice(0, entries.clone()).reshape(&[entries.len(), block, block]));
        graph.vertex(set, *tile, &name).tensor("from", &from).tensor("to", &to).add();
    }
    graph.execute(set);
    flipped
}

fn encode<T: Element>(encoding: &mut Encoding, sources: &[u32], transposed: bool) {
    if let (Some(values), Some(ordered)) = (encoding.values::<T>(), encoding.output::<T>(0)) {
        ordered.copy_from_slice(&reorder(values, encoding.pattern().block(), sources, transposed));
    }
}
