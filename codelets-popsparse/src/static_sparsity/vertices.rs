//! The static vertices and their estimators. Each sets Q = R·S for the rows of R that its tile has a part of.

use super::kernels::{Rows, scratch_len};
use crate::workers::sharing_columns;
use std::ops::Range;
use tilerun_sdk::{
    Cycles, DType, Fields, Float, Input, Output, Result, Strided, Target, Vertex, VertexKind, Worker, cycles, ensure,
    f16, simd::dispatch,
};

tilerun_sdk::register!(vertices: ElementWise<f32, f32>, ElementWise<f16, f32>, ElementWise<f16, f16>);
tilerun_sdk::register!(vertices: Block<f32, f32, 4>, Block<f16, f32, 4>, Block<f16, f16, 4>);
tilerun_sdk::register!(vertices: Block<f32, f32, 8>, Block<f16, f32, 8>, Block<f16, f16, 8>);
tilerun_sdk::register!(vertices: Block<f32, f32, 16>, Block<f16, f32, 16>, Block<f16, f16, 16>);

/// The name of the vertex for these types and this block side.
pub(super) fn name(input: DType, partials: DType, block: usize) -> String {
    match block {
        1 => format!("popsparse::StaticSparseDenseElementWise<{input},{partials}>"),
        _ => format!("popsparse::StaticSparseDenseMatMulBlock<{input},{partials},{block},{block}>"),
    }
}

/// Sets Q = R·S for element-wise sparse R. It sums in float and rounds once.
#[derive(Fields)]
pub(super) struct ElementWise<T: Float, P: Float> {
    /// Q: rows × Z, where Z may be padded.
    q: Output<P>,
    /// R's non-zeros, row after row.
    r: Input<T>,
    /// S: Y × Z.
    s: Strided<Input<T>>,
    /// How many non-zeros each row has.
    row_lengths: Input<u16>,
    /// The row of S that each non-zero multiplies.
    columns: Input<u16>,
}

/// What one worker of [`ElementWise`] does.
struct Share {
    rows: Range<usize>,
    entries: Range<usize>,
    z: Range<usize>,
}

impl<T: Float, P: Float> ElementWise<T, P> {
    /// Workers take runs of rows with about equal non-zeros. If there are two workers for each row, they halve Z.
    fn share(&self, worker: usize, workers: usize) -> Share {
        let lengths = &self.row_lengths[..];
        let width = self.q.shape()[1];
        let count = |rows: &[u16]| rows.iter().map(|&length| usize::from(length)).sum::<usize>();
        let (rows, z) = if 2 * lengths.len() <= workers {
            let row = (worker / 2).min(lengths.len());
            let middle = width.div_ceil(2).next_multiple_of(Target::vector_width(T::DTYPE)).min(width);
            (row..(row + 1).min(lengths.len()), if worker.is_multiple_of(2) { 0..middle } else { middle..width })
        } else {
            // A row goes to the worker whose even part holds its middle.
            let start = |worker: usize| {
                let goal = (2 * self.columns.len() * worker).div_ceil(workers);
                let mut twice_before = 0;
                let found = lengths.iter().position(|&length| {
                    twice_before += 2 * usize::from(length);
                    twice_before - usize::from(length) >= goal
                });
                found.filter(|_| worker < workers).unwrap_or(lengths.len())
            };
            (start(worker)..start(worker + 1), 0..width)
        };
        let first = count(&lengths[..rows.start]);
        Share { entries: first..first + count(&lengths[rows.clone()]), rows, z }
    }
}

impl<T: Float, P: Float> Vertex for ElementWise<T, P> {
    const KIND: VertexKind = VertexKind::Multi;

    fn name() -> String {
        name(T::DTYPE, P::DTYPE, 1)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let id = worker.id();
        let isa = worker.isa();
        if id == 0 {
            check(&[], self.q.shape(), self.s.shape(), &self.row_lengths, self.columns.len(), self.r.len())?;
        }
        let Share { rows, entries, z } = self.share(id, worker.count());
        let width = self.q.shape()[1];
        if !rows.is_empty() && !z.is_empty() {
            let kernel = Rows {
                block: 1,
                lengths: &self.row_lengths[rows.clone()],
                columns: &self.columns[entries.clone()],
                values: &self.r[entries],
                dense: self.s.view(),
                out: &mut self.q[rows.start * width..rows.end * width],
                width,
                z,
                scratch: worker.tagged_scratch(),
            };
            dispatch(isa, kernel);
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        Cycles::busiest((0..target.workers).map(|worker| {
            let Share { rows, entries, z } = self.share(worker, target.workers);
            element_wise_cycles(target, T::DTYPE, rows.len(), entries.len(), z.len())
        }))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        scratch_bytes(self.q.shape(), self.s.shape(), self.r.len())
    }
}

/// The tile cycles of a worker that multiplies `entries` non-zeros in `rows` rows by `z` columns.
pub(super) fn element_wise_cycles(target: &Target, input: DType, rows: usize, entries: usize, z: usize) -> u64 {
    let half = input == DType::Half;
    let either = |for_float: usize, for_half: usize| if half { for_half } else { for_float };
    let [start, per_row, per_entry] = match z.div_ceil(Target::vector_width(input)) {
        0 => [either(29, 31), 0, 0],
        1 => [either(29, 31), either(3, 5), 2],
        2 => [either(30, 31), either(3, 5), 3],
        vectors => {
            let pairs = vectors / 2;
            let odd = vectors % 2;
            [either(31, 33), either(12 + 7 * pairs + 8 * odd, 11 + 11 * pairs + 7 * odd), 3 * pairs + 2 * odd]
        }
    };
    (target.workers * (start + rows * per_row + entries * per_entry)) as u64
}

/// Sets Q = R·S for R in square blocks, each of which is loaded as AMP weights while the workers split Z.
#[derive(Fields)]
pub(super) struct Block<T: Float, P: Float, const SIDE: usize> {
    /// Q: block rows × side × Z, where Z may be padded. Half partials are rounded after each block.
    q: Output<P>,
    /// R's blocks, row after row, each row-major.
    r: Input<T>,
    /// S: block rows × side × Z.
    s: Strided<Input<T>>,
    /// How many blocks each block row has.
    row_lengths: Input<u16>,
    /// The block row of S that each block multiplies.
    columns: Input<u16>,
}

impl<T: Float, P: Float, const SIDE: usize> Vertex for Block<T, P, SIDE> {
    const KIND: VertexKind = VertexKind::Supervisor;

    fn name() -> String {
        name(T::DTYPE, P::DTYPE, SIDE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        check(&[SIDE], self.q.shape(), self.s.shape(), &self.row_lengths, self.columns.len(), self.r.len())?;
        let isa = worker.isa();
        let width = self.q.shape()[2];
        if !self.q.is_empty() {
            let kernel = Rows {
                block: SIDE,
                lengths: &self.row_lengths,
                columns: &self.columns,
                values: &self.r,
                dense: self.s.view(),
                out: &mut self.q,
                width,
                z: 0..width,
                scratch: worker.tagged_scratch(),
            };
            dispatch(isa, kernel);
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        let rows = self.row_lengths.len();
        let blocks = self.columns.len();
        let z = self.q.shape()[2];
        let zeroing = if T::DTYPE == DType::Float && SIDE >= 8 { cycles::zero(target, 4 * self.q.len()) } else { 0 };
        let work = |columns| block_cycles(target, [T::DTYPE, P::DTYPE], SIDE, rows, blocks, columns);
        Cycles::new(zeroing) + sharing_columns(target, z, work)
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        scratch_bytes(self.q.shape(), self.s.shape(), self.r.len())
    }
}

/// The tile cycles for `blocks` blocks in `rows` rows, where the busiest worker has `z` columns. Zeroing is extra.
pub(super) fn block_cycles(
    target: &Target,
    [input, partials]: [DType; 2],
    side: usize,
    rows: usize,
    blocks: usize,
    z: usize,
) -> u64 {
    // Each of a block's rows needs an AMP unit, so with too few of them the columns pass by again.
    let passes = side.div_ceil(target.amp_units(input, partials));
    let [start, per_row, per_block] = match (input, side) {
        (DType::Half, 4) => [17, 1, 7 + z + if z > 2 { 6 } else { 0 }],
        (DType::Half, 8) => [13, 1, 12 + 2 * z],
        (DType::Half, _) => [13, 1, passes * (15 + 4 * z)],
        (_, 4) => [13, 1, 8 + 4 * z],
        (_, 8) => [13, 4, 11 + 8 * z],
        (_, _) => [16, 4, passes * (58 + if z > 1 { 16 * z } else { 0 })],
    };
    let supervisor = 30 + 17 * rows + blocks * (16 + side * side * input.size() / 8);
    (supervisor + target.workers * (start + rows * per_row + blocks * per_block)) as u64
}

fn scratch_bytes(q: &[usize], s: &[usize], values: usize) -> usize {
    let rows = s.iter().rev().skip(1).product();
    size_of::<f32>() * scratch_len(rows, q.last().copied().unwrap_or(0), values)
}

/// Checks that the fields agree. `side` is the axis of a block, if there is one.
fn check(side: &[usize], q: &[usize], s: &[usize], lengths: &[u16], columns: usize, values: usize) -> Result<()> {
    let rank = side.len() + 2;
    let rows = lengths.len();
    let shaped = |shape: &[usize]| shape.len() == rank && shape[1..rank - 1] == *side;
    ensure!(
        shaped(q) && shaped(s) && q[0] == rows && q[rank - 1] >= s[rank - 1],
        "q of shape {q:?} does not suit {rows} rows and s of shape {s:?}"
    );
    let entries: usize = lengths.iter().map(|&length| usize::from(length)).sum();
    let needed = entries * side.iter().product::<usize>().pow(2);
    ensure!(
        columns == entries && values == needed,
        "the rows need {entries} columns and {needed} values, not {columns} and {values}"
    );
    Ok(())
}

#[cfg(test)]
mod tests;
