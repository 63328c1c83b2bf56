//! A sparse operand as it lies on the tiles. Every step that can work with one partition of it shares one.

use super::{
    partition::{Partition, even_part},
    partitioner::{MatMul, reorder},
    reduce::Terms,
};
use std::sync::{Arc, Mutex, PoisonError};
use tilerun_sdk::{DType, Element, Encoding, Graph, Result, Selection, Sparse, Tensor, f16};

/// The rows of S that a tile receives.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Range(usize, usize),
    Selection(Selection),
}

pub(super) struct Resident {
    pub partition: Arc<Partition>,
    /// R's values in device order, a row for each block.
    pub values: Tensor,
    pub row_lengths: Tensor,
    pub columns: Tensor,
    /// One for each tile of a slice.
    pub wanted: Vec<Wanted>,
    pub terms: Terms,
}

impl Resident {
    /// The operand as an earlier step has it, if that suits this product well enough, and otherwise in a new partition.
    pub fn for_product(graph: &mut Graph, sparse: Sparse, matmul: MatMul) -> Result<Arc<Self>> {
        let MatMul { dtype, batch, dense_first, partials, available_memory } = matmul;
        graph.memo(&(sparse.key(), dtype, batch, dense_first, partials, available_memory.to_bits()), |graph| {
            let key = (sparse.key(), dense_first);
            let known: Arc<Mutex<Vec<Arc<Self>>>> = graph.memo(&key, |_| Ok(Arc::default()))?;
            let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
            let partitions: Vec<_> = known.iter().map(|resident| resident.partition.clone()).collect();
            let partition = matmul.partition(graph.pattern(&sparse), graph.target(), &partitions)?;
            if let Some(resident) = known.iter().find(|resident| Arc::ptr_eq(&resident.partition, &partition)) {
                return Ok(resident.clone());
            }
            let resident = Arc::new(Self::new(graph, sparse, matmul.dense_first, partition));
            known.push(resident.clone());
            Ok(resident)
        })
    }

    fn new(graph: &mut Graph, sparse: Sparse, transposed: bool, partition: Arc<Partition>) -> Self {
        let pattern = graph.pattern(&sparse);
        Self {
            values: place_values(graph, sparse, transposed, &partition),
            row_lengths: graph.constant("row lengths", &partition.row_lengths),
            columns: graph.constant("columns", &partition.local_columns),
            wanted: wanted_rows(graph, &partition),
            terms: Terms::new(graph, &partition, pattern.grid()[usize::from(transposed)], pattern.block()),
            partition,
        }
    }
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
fn place_values(graph: &mut Graph, sparse: Sparse, transposed: bool, partition: &Arc<Partition>) -> Tensor {
    let dtype = sparse.dtype();
    let block = graph.pattern(&sparse).block();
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
    let flipped = variable(graph);
    let set = graph.compute_set("transpose blocks");
    let name = format!("popops::Transpose<{dtype}>");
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
