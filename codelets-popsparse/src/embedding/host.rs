//! Embeddings on `host`, straight from the table's CSR form.

use super::lookup::Lookup;
use crate::{
    dynamic_sparsity::vertices::convert,
    problem::{block_capacity, check_capacity},
};
use std::ops::Range;
use tilerun_sdk::{
    Cycles, DType, Fields, Float, Graph, Input, Output, Result, Target, Tensor, Vertex, VertexBuilder, Worker, cycles,
    ensure, f16,
};

tilerun_sdk::register!(vertices: SliceRows<f32>, SliceRows<f16>, UpdateRows<f32>, UpdateRows<f16>);

/// Each piece of an update reads every index, so there are only enough pieces to keep the threads evenly busy.
const PIECES_PER_THREAD: usize = 4;

pub(super) fn plan_slice(graph: &mut Graph, lookup: &Lookup, result: Tensor) -> Result<()> {
    let table = Table::new(graph, lookup)?;
    let set = graph.compute_set("slice");
    let vertex = format!("popsparse::HostSliceRows<{}>", result.dtype());
    let pieces = pieces(graph.target(), result);
    graph.describe_plan(&format!("{} pieces of the indices", pieces.len()), 0.0);
    for (tile, rows) in pieces.enumerate() {
        (table.connect(graph.vertex(set, tile, &vertex)))
            .tensor("values", &table.values)
            .tensor("indices", &table.indices.slice(0, rows.clone()))
            .tensor("out", &result.slice(0, rows))
            .add();
    }
    graph.execute(set);
    Ok(())
}

pub(super) fn plan_update(graph: &mut Graph, lookup: &Lookup, updates: Tensor, scale: f32) -> Result<Tensor> {
    let table = Table::new(graph, lookup)?;
    // An earlier step may have left more spare rows or fewer than this one allows.
    let capacity = table.columns.len().min(table.values.shape()[0]);
    let result = graph.variable("updated table", updates.dtype(), &[capacity, table.block.pow(2)]);
    let set = graph.compute_set("update");
    let vertex = format!("popsparse::HostUpdateRows<{}>", result.dtype());
    let pieces = pieces(graph.target(), result);
    graph.describe_plan(&format!("{} pieces of the table", pieces.len()), lookup.update_flops(graph));
    for (tile, blocks) in pieces.enumerate() {
        (table.connect(graph.vertex(set, tile, &vertex)))
            .tensor("values", &table.values.slice(0, blocks.clone()))
            .tensor("indices", &table.indices)
            .tensor("updates", &updates)
            .tensor("out", &result.slice(0, blocks.clone()))
            .scalar("first_block", blocks.start)
            .scalar("scale", scale)
            .add();
    }
    graph.execute(set);
    Ok(result)
}

/// Cuts a matrix's rows into pieces that are worth a thread's while.
fn pieces(target: &Target, matrix: Tensor) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
    let rows = matrix.shape()[0];
    let worthwhile = (matrix.len() * matrix.dtype().size()).div_ceil(target.l1_bytes);
    let count = worthwhile.min(PIECES_PER_THREAD * target.threads).min(target.tiles).min(rows);
    (0..count).map(move |piece| rows * piece / count..rows * (piece + 1) / count)
}

/// The table in block CSR, and the checked indices.
struct Table {
    offsets: Tensor,
    columns: Tensor,
    values: Tensor,
    indices: Tensor,
    block: usize,
}

impl Table {
    fn new(graph: &mut Graph, lookup: &Lookup) -> Result<Self> {
        let table = &lookup.table;
        let max_density = lookup.headroom.max_density;
        let pattern = graph.pattern(table);
        check_capacity(pattern.grid(), pattern.block_count(), max_density)?;
        let [offsets, columns, values] = graph.memo(&("table", *table, max_density.to_bits()), |graph| {
            let capacity = block_capacity(pattern.grid(), max_density);
            let offsets = graph.variable("row offsets", DType::Uint, &[pattern.offsets().len()]);
            let columns = graph.variable("columns", DType::Uint, &[capacity]);
            graph.encode(table, &[offsets, columns], move |encoding| {
                let pattern = encoding.pattern();
                check_capacity(pattern.grid(), pattern.block_count(), max_density)?;
                for (output, numbers) in [pattern.offsets(), pattern.columns()].into_iter().enumerate() {
                    encoding
                        .output::<u32>(output)
                        .into_iter()
                        .for_each(|to| to[..numbers.len()].copy_from_slice(numbers));
                }
                Ok(())
            });
            Ok([offsets, columns, graph.values_of(table, capacity)])
        })?;
        let set = graph.compute_set("check indices");
        let indices = graph.variable("indices", DType::Uint, lookup.indices.shape());
        lookup.check(graph, set, 0, lookup.indices, indices);
        graph.execute(set);
        Ok(Self { offsets, columns, values, indices, block: pattern.block() })
    }

    fn connect<'a>(&self, vertex: VertexBuilder<'a>) -> VertexBuilder<'a> {
        vertex.tensor("offsets", &self.offsets).tensor("columns", &self.columns).scalar("block", self.block)
    }
}

/// The blocks that hold a row of the table.
fn blocks_of(offsets: &[u32], side: usize, row: u32) -> Range<usize> {
    let row = row as usize / side;
    offsets[row] as usize..offsets[row + 1] as usize
}

/// The columns of a matrix that has a row for each index.
fn row_len(shape: &[usize], indices: usize) -> Result<usize> {
    ensure!(matches!(*shape, [rows, _] if rows == indices), "{indices} indices need as many dense rows, not {shape:?}");
    Ok(shape[1])
}

/// Sets row `i` of `out` to row `indices[i]` of a table in block CSR.
#[derive(Fields)]
struct SliceRows<T: Float> {
    /// Where each block row starts in `columns`, and where the last ends.
    offsets: Input<u32>,
    /// The block column of each block.
    columns: Input<u32>,
    /// The blocks' values.
    values: Input<T>,
    /// Rows of the table.
    indices: Input<u32>,
    /// `[indices, columns]`
    out: Output<T>,
    /// The side of a block.
    block: usize,
}

impl<T: Float> Vertex for SliceRows<T> {
    fn name() -> String {
        format!("popsparse::HostSliceRows<{}>", T::DTYPE)
    }

    fn compute(&mut self, _: &mut Worker) -> Result<()> {
        let side = self.block;
        let len = row_len(self.out.shape(), self.indices.len())?;
        for (out, &index) in self.out.chunks_mut(len.max(1)).zip(self.indices.iter()) {
            out.fill(T::default());
            let blocks = blocks_of(&self.offsets, side, index);
            let columns = &self.columns[blocks.clone()];
            let values = &self.values[blocks.start * side * side..];
            if side == 1 {
                columns.iter().zip(values).for_each(|(&column, &value)| out[column as usize] = value);
                continue;
            }
            for (&column, block) in columns.iter().zip(values.chunks_exact(side * side)) {
                out[column as usize * side..][..side].copy_from_slice(&block[index as usize % side * side..][..side]);
            }
        }
        Ok(())
    }

    /// Zeroing, then a load of the column, a load of the value and a store for each value.
    fn cycles(&self, target: &Target) -> Cycles {
        let blocks: usize = self.indices.iter().map(|&index| blocks_of(&self.offsets, self.block, index).len()).sum();
        let copying = Cycles::instructions(target, (10 * self.indices.len() + 3 * blocks * self.block) as u64);
        Cycles::new(cycles::zero(target, self.out.len() * size_of::<T>())) + copying
    }
}

/// Adds `scale` times row `i` of `updates` to row `indices[i]` of a table in block CSR, for a run of its blocks. Sums
/// are float, and rounded once.
#[derive(Fields)]
struct UpdateRows<T: Float> {
    /// Where each block row starts in `columns`, and where the last ends.
    offsets: Input<u32>,
    /// The block column of each block of the whole table.
    columns: Input<u32>,
    /// The values of this run of blocks.
    values: Input<T>,
    /// Rows of the table.
    indices: Input<u32>,
    /// `[indices, columns]`
    updates: Input<T>,
    /// The new values.
    out: Output<T>,
    /// The number of the run's first block.
    first_block: usize,
    /// What the updates are multiplied by.
    scale: f32,
    /// The side of a block.
    block: usize,
}

impl<T: Float> UpdateRows<T> {
    /// The blocks of this run that hold a row, counted from its first.
    fn own_blocks(&self, row: u32) -> Range<usize> {
        let blocks = blocks_of(&self.offsets, self.block, row);
        let count = self.values.len() / self.block.pow(2);
        let local = |block: usize| block.saturating_sub(self.first_block).min(count);
        local(blocks.start)..local(blocks.end)
    }
}

impl<T: Float> Vertex for UpdateRows<T> {
    fn name() -> String {
        format!("popsparse::HostUpdateRows<{}>", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let side = self.block;
        let len = row_len(self.updates.shape(), self.indices.len())?;
        let isa = worker.isa();
        let columns = &self.columns[self.first_block..];
        let sums = &mut worker.scratch::<f32>()[..self.values.len()];
        convert(isa, &self.values, sums);
        for (updates, &index) in self.updates.chunks(len.max(1)).zip(self.indices.iter()) {
            let within = index as usize % side;
            for block in self.own_blocks(index) {
                let sums = &mut sums[(block * side + within) * side..][..side];
                let updates = &updates[columns[block] as usize * side..];
                sums.iter_mut().zip(updates).for_each(|(sum, update)| *sum += self.scale * update.to_f32());
            }
        }
        convert(isa, sums, &mut self.out);
        Ok(())
    }

    /// Two casts, then three loads, a multiply-add and a store for each value.
    fn cycles(&self, target: &Target) -> Cycles {
        let blocks: usize = self.indices.iter().map(|&index| self.own_blocks(index).len()).sum();
        let adding = Cycles::instructions(target, (10 * self.indices.len() + 5 * blocks * self.block) as u64);
        Cycles::new(2 * cycles::cast(target, self.out.len())) + adding
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.values.len() * size_of::<f32>()
    }
}
