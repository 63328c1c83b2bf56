//! The arithmetic of the static vertices on this CPU.
//!
//! S is first packed into a panel of `f32` rows, each a whole number of vectors, so that the inner loops are the same
//! for every type and layout.

use crate::held_panel;
use std::ops::Range;
use tilerun_sdk::{
    DType, Float, View,
    simd::{Kernel, MAX_LANES, Simd, convert, prefetch},
};

/// Rows of a block that are summed side by side, sharing each load of S. It divides every block side.
const BLOCK_ROWS: usize = 4;
/// How far ahead packing asks for S, whose rows lie too far apart for the CPU to see them coming.
const PREFETCH_ROWS: usize = 16;

/// Some rows of Q = R·S, in blocks of side `block`.
pub(super) struct Rows<'a, T, P> {
    pub block: usize,
    /// How many blocks each row has.
    pub lengths: &'a [u16],
    /// The row of `dense` that each block multiplies.
    pub columns: &'a [u16],
    pub values: &'a [T],
    /// S, as `[Y, Z]` or `[Y/b, b, Z]`.
    pub dense: View<'a, T>,
    /// Q's rows, each `width` long. Only the columns `z` are set; those past S's last are padding.
    pub out: &'a mut [P],
    pub width: usize,
    pub z: Range<usize>,
    /// At least [`scratch_len`] floats, and the tag that lets workers and tiles with the same S pack it once.
    pub scratch: (&'a mut [f32], &'a mut u64),
}

/// The floats of scratch memory for this many values and an S of `rows` rows, padded to `width`.
pub(super) fn scratch_len(rows: usize, width: usize, values: usize) -> usize {
    held_panel::LABEL_LEN + rows * width.next_multiple_of(MAX_LANES) + MAX_LANES + values
}

impl<T: Float, P: Float> Kernel for Rows<'_, T, P> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { block, lengths, columns, values, dense, out, width, z, scratch } = self;
        let depth = dense.shape()[0];
        let stride = width.next_multiple_of(S::LANES);
        let (scratch, is_held) = held_panel::claim(scratch, dense, stride);
        // A strip that starts between vectors reads up to one vector past the last row.
        let (panel, rest) = scratch.split_at_mut(depth * block * stride + MAX_LANES);
        if !is_held {
            pack(simd, dense, panel, stride);
        }
        let floats = &mut rest[..values.len()];
        convert(simd, values, floats);
        let highest = columns.iter().fold(0, |highest, &column| column.max(highest));
        assert!(columns.is_empty() || usize::from(highest) < depth, "column {highest} is outside the {depth} of S");
        assert!(z.end <= width);

        let mut start = z.start;
        while start < z.end {
            let strip = Strip { panel: &panel[start..], stride, block, lengths, columns, values: floats, width };
            let out = &mut *out;
            let left = start..z.end;
            let vectors = left.len().div_ceil(S::LANES);
            // SAFETY: every column is a row of the panel, as just checked, and each arm takes at most `vectors` vectors.
            start += unsafe {
                match (block, vectors) {
                    (1, 1) => strip.elements::<S, P, 1, 4>(simd, out, left),
                    (1, 2) => strip.elements::<S, P, 2, 2>(simd, out, left),
                    (1, 3) => strip.elements::<S, P, 3, 2>(simd, out, left),
                    (1, 4..8) => strip.elements::<S, P, 4, 2>(simd, out, left),
                    (1, _) => strip.elements::<S, P, 8, 1>(simd, out, left),
                    (_, 1) => strip.blocks::<S, P, 1>(simd, out, left),
                    (_, 2 | 4) => strip.blocks::<S, P, 2>(simd, out, left),
                    (_, _) => strip.blocks::<S, P, 3>(simd, out, left),
                }
            };
        }
    }
}

/// Copies S to rows `stride` apart, padding them with zeros.
#[inline(always)]
fn pack<S: Simd, T: Float>(simd: S, dense: View<T>, panel: &mut [f32], stride: usize) {
    let ([block, len], [row_step, step]) = match (dense.shape(), dense.strides()) {
        (&[_, len], &[_, step]) => ([1, len], [0, step]),
        (&[_, block, len], &[_, row_step, step]) => ([block, len], [row_step, step]),
        (shape, _) => panic!("S cannot have the shape {shape:?}"),
    };
    for (index, rows) in (0..dense.shape()[0]).zip(panel.chunks_exact_mut(block * stride)) {
        let first = dense.at(index).as_ptr();
        let ahead = dense.at((index + PREFETCH_ROWS.div_ceil(block)).min(dense.shape()[0] - 1)).as_ptr();
        for (row, to) in rows.chunks_exact_mut(stride).enumerate() {
            let from = first.wrapping_add(row * row_step);
            let ahead = ahead.wrapping_add(row * row_step);
            prefetch(ahead);
            prefetch(ahead.wrapping_add(len.saturating_sub(1) * step));
            if step == 1 && len > 0 {
                let (used, padding) = to.split_at_mut(len);
                // SAFETY: the row's elements follow one another.
                convert(simd, unsafe { std::slice::from_raw_parts(from, len) }, used);
                padding.iter_mut().for_each(|element| *element = 0.0);
                continue;
            }
            for (start, to) in (0..).step_by(S::LANES).zip(to.chunks_exact_mut(S::LANES)) {
                let mut lanes = [T::default(); MAX_LANES];
                for (lane, column) in lanes[..S::LANES].iter_mut().zip(start..len) {
                    // SAFETY: the row has `len` elements, `step` apart.
                    *lane = unsafe { *from.add(column * step) };
                }
                simd.store(to, simd.load(&lanes));
            }
        }
    }
}

/// The product with a few vectors' worth of S's columns, whose sums stay in registers along a row of R.
#[derive(Clone, Copy)]
struct Strip<'a> {
    /// The panel, from the strip's first column on.
    panel: &'a [f32],
    stride: usize,
    block: usize,
    lengths: &'a [u16],
    columns: &'a [u16],
    values: &'a [f32],
    width: usize,
}

impl Strip<'_> {
    /// Sets the first `VECTORS` vectors of the columns `z`, and returns how many columns they span. `CHAINS` sums take
    /// turns, so that no multiply-add waits for the one before.
    ///
    /// # Safety
    /// The panel must hold that many vectors in the row of every column.
    #[inline(always)]
    unsafe fn elements<S: Simd, P: Float, const VECTORS: usize, const CHAINS: usize>(
        self,
        simd: S,
        out: &mut [P],
        z: Range<usize>,
    ) -> usize {
        simd.outlined(
            #[inline(always)]
            move || {
                let mut columns = self.columns;
                let mut values = self.values;
                for (&length, out) in self.lengths.iter().zip(out.chunks_exact_mut(self.width)) {
                    let (row_columns, row_values);
                    (row_columns, columns) = columns.split_at(length.into());
                    (row_values, values) = values.split_at(length.into());
                    let (row_columns, last_columns) = row_columns.as_chunks::<CHAINS>();
                    let (row_values, last_values) = row_values.as_chunks::<CHAINS>();
                    let mut sums = [[simd.zero(); VECTORS]; CHAINS];
                    for (columns, values) in row_columns.iter().zip(row_values) {
                        for chain in 0..CHAINS {
                            // SAFETY: the caller's promise.
                            let dense = unsafe { self.load(simd, columns[chain].into()) };
                            multiply_add(simd, values[chain], dense, &mut sums[chain]);
                        }
                    }
                    let mut total = sums[0];
                    for (&column, &value) in last_columns.iter().zip(last_values) {
                        // SAFETY: the caller's promise.
                        multiply_add(simd, value, unsafe { self.load(simd, column.into()) }, &mut total);
                    }
                    for chain in &sums[1..] {
                        for (total, &sum) in total.iter_mut().zip(chain) {
                            *total = simd.add(*total, sum);
                        }
                    }
                    store(simd, total, &mut out[z.clone()]);
                }
            },
        );
        VECTORS * S::LANES
    }

    /// [`elements`](Self::elements) for blocks. Half sums are rounded after each block, as the IPU stores them.
    ///
    /// # Safety
    /// The panel must hold `VECTORS` vectors in the rows of every block column.
    #[inline(always)]
    unsafe fn blocks<S: Simd, P: Float, const VECTORS: usize>(self, simd: S, out: &mut [P], z: Range<usize>) -> usize {
        simd.outlined(
            #[inline(always)]
            move || {
                let block = self.block;
                let mut first = 0;
                for (&length, out) in self.lengths.iter().zip(out.chunks_exact_mut(block * self.width)) {
                    let row = first..first + usize::from(length);
                    first = row.end;
                    for top in (0..block).step_by(BLOCK_ROWS) {
                        let mut sums = [[simd.zero(); VECTORS]; BLOCK_ROWS];
                        for (index, &column) in row.clone().zip(&self.columns[row.clone()]) {
                            let weights = &self.values[(index * block + top) * block..][..BLOCK_ROWS * block];
                            for inner in 0..block {
                                // SAFETY: the caller's promise.
                                let dense = unsafe { self.load(simd, usize::from(column) * block + inner) };
                                for (within, sums) in sums.iter_mut().enumerate() {
                                    // SAFETY: `weights` has `BLOCK_ROWS` rows of `block`.
                                    let weight = unsafe { *weights.get_unchecked(within * block + inner) };
                                    multiply_add(simd, weight, dense, sums);
                                }
                            }
                            if P::DTYPE == DType::Half {
                                for sum in sums.as_flattened_mut() {
                                    let mut rounded = [P::default(); MAX_LANES];
                                    simd.store(&mut rounded, *sum);
                                    *sum = simd.load(&rounded);
                                }
                            }
                        }
                        for (within, sums) in sums.into_iter().enumerate() {
                            store(simd, sums, &mut out[(top + within) * self.width..][z.clone()]);
                        }
                    }
                }
            },
        );
        VECTORS * S::LANES
    }

    /// # Safety
    /// The panel must hold `VECTORS` vectors in this row.
    #[inline(always)]
    unsafe fn load<S: Simd, const VECTORS: usize>(self, simd: S, row: usize) -> [S::Vector; VECTORS] {
        let mut vectors = [simd.zero(); VECTORS];
        for (index, vector) in vectors.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *vector = unsafe { simd.read(self.panel.as_ptr().add(row * self.stride + index * S::LANES)) };
        }
        vectors
    }
}

#[inline(always)]
fn multiply_add<S: Simd, const N: usize>(simd: S, weight: f32, dense: [S::Vector; N], sums: &mut [S::Vector; N]) {
    let weight = simd.splat(weight);
    for index in 0..N {
        sums[index] = simd.fma(weight, dense[index], sums[index]);
    }
}

/// Stores the vectors, of which only the last may reach past `out`.
#[inline(always)]
fn store<S: Simd, P: Float, const N: usize>(simd: S, sums: [S::Vector; N], out: &mut [P]) {
    for index in 0..N - 1 {
        simd.store(&mut out[index * S::LANES..], sums[index]);
    }
    simd.store_partial(&mut out[(N - 1) * S::LANES..], sums[N - 1]);
}
