//! The innermost kernel of the packed product: a block of sums that stays in registers.

use crate::matrix::{Matrix, MatrixMut};
use tilerun_model::{Float, Target};
use tilerun_simd::{Registers, Simd, prefetch};

/// The rows of a full register block.
pub(super) const ROWS: usize = 6;

/// The columns of a full register block, and so of a panel: with a row of the panel and one broadcast, the block fills
/// the registers.
#[inline]
pub(crate) const fn panel_width(lanes: usize, registers: usize) -> usize {
    lanes * if registers >= 32 { 4 } else { 2 }
}

/// [`panel_width`] for the target's instruction set.
pub(super) fn panel_width_for(target: &Target) -> usize {
    let registers = Registers::of(target.simd);
    panel_width(registers.lanes, registers.count)
}

/// Rows of memory to fetch into the cache while a sliver is multiplied. They need not exist.
#[derive(Clone, Copy)]
pub(super) struct Upcoming {
    first: *const u8,
    stride: usize,
    bytes: usize,
}

impl Upcoming {
    /// The rows below a sliver.
    #[inline(always)]
    pub fn below<T: Float>(sliver: Matrix<T>) -> Self {
        let (first, stride) = sliver.raw_rows();
        let bytes = if sliver.has_contiguous_rows() { sliver.shape()[1] * size_of::<T>() } else { 0 };
        Self { first: first.wrapping_add(ROWS * stride).cast(), stride: stride * size_of::<T>(), bytes }
    }
}

/// Sets `sums` to `sliver` times `panels`, or with `add` adds that to them.
///
/// A *sliver* is up to [`ROWS`] contiguous rows of the left operand. Each row of `panels` is `[depth][panel width]`.
#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    sliver: Matrix<f32>,
    panels: Matrix<f32>,
    mut sums: MatrixMut<f32>,
    add: bool,
    upcoming: Upcoming,
) {
    let [rows, depth] = sliver.shape();
    let columns = sums.shape()[1];
    let width = panel_width(S::LANES, S::REGISTERS);
    assert!(sliver.has_contiguous_rows() && sums.shape()[0] == rows);
    assert!(panels.has_contiguous_rows() && panels.shape() == [columns.div_ceil(width), depth * width]);
    let (left, left_stride) = sliver.raw_rows();
    let (right, panel_stride) = panels.raw_rows();
    let (out, out_stride) = sums.raw_rows();
    let mut row = 0;
    while row < rows {
        let left = left.wrapping_add(row * left_stride);
        let out = out.wrapping_add(row * out_stride);
        let block = RegisterBlock { left, left_stride, right, panel_stride, out, out_stride, depth, add };
        // SAFETY: the assertions cover these rows of the sliver and of the sums, and every panel.
        row += unsafe {
            match rows - row {
                ROWS.. => sweep::<S, ROWS>(simd, block, columns, upcoming),
                4.. => sweep::<S, 4>(simd, block, columns, upcoming),
                2.. => sweep::<S, 2>(simd, block, columns, upcoming),
                _ => sweep::<S, 1>(simd, block, columns, upcoming),
            }
        };
    }
}

#[derive(Clone, Copy)]
struct RegisterBlock {
    left: *const f32,
    left_stride: usize,
    right: *const f32,
    panel_stride: usize,
    out: *mut f32,
    out_stride: usize,
    depth: usize,
    add: bool,
}

/// Computes `R` rows of `columns` sums, and returns `R`.
///
/// # Safety
/// The block's pointers must reach that many rows, and whole panels for the columns.
#[inline(always)]
unsafe fn sweep<S: Simd, const R: usize>(simd: S, first: RegisterBlock, columns: usize, upcoming: Upcoming) -> usize {
    simd.outlined(
        #[inline(always)]
        move || {
            let width = panel_width(S::LANES, S::REGISTERS);
            let mut column = 0;
            let mut fetched = 0;
            let rows_per_block = ROWS.div_ceil(columns.div_ceil(width));
            while column < columns {
                for _ in 0..rows_per_block.min(ROWS - fetched) {
                    let row = upcoming.first.wrapping_add(fetched * upcoming.stride);
                    (0..upcoming.bytes).step_by(64).for_each(|byte| prefetch(row.wrapping_add(byte)));
                    fetched += 1;
                }
                let right = first.right.wrapping_add(column / width * first.panel_stride + column % width);
                let block = RegisterBlock { right, out: first.out.wrapping_add(column), ..first };
                let left_over = columns - column;
                // SAFETY: the caller's promise; the vectors lie within one panel.
                column += unsafe {
                    if width == 4 * S::LANES && left_over > 3 * S::LANES {
                        compute::<S, R, 4>(simd, block, left_over)
                    } else if left_over > S::LANES {
                        compute::<S, R, 2>(simd, block, left_over)
                    } else {
                        compute::<S, R, 1>(simd, block, left_over)
                    }
                };
            }
        },
    );
    R
}

/// Computes `R` rows of `V` vectors, stores at most `columns` of each, and returns the columns covered.
///
/// # Safety
/// As for [`sweep`]; only the last vector may reach past `columns`.
#[inline(always)]
unsafe fn compute<S: Simd, const R: usize, const V: usize>(simd: S, block: RegisterBlock, columns: usize) -> usize {
    const UNROLL: usize = 4;
    let RegisterBlock { out, out_stride, depth, add, .. } = block;
    for row in 0..R {
        prefetch(out.wrapping_add(row * out_stride));
        prefetch(out.wrapping_add(row * out_stride + V * S::LANES - 1));
    }
    let mut sums = [[simd.zero(); V]; R];
    // SAFETY: the caller's promise.
    unsafe {
        for round in 0..depth / UNROLL {
            for index in 0..UNROLL {
                accumulate(simd, &mut sums, &block, round * UNROLL + index);
            }
        }
        for index in depth / UNROLL * UNROLL..depth {
            accumulate(simd, &mut sums, &block, index);
        }
        if columns >= V * S::LANES {
            for (row, sums) in sums.into_iter().enumerate() {
                for (vector, sum) in sums.into_iter().enumerate() {
                    let out = out.add(row * out_stride + vector * S::LANES);
                    simd.write(out, if add { simd.add(sum, simd.read(out)) } else { sum });
                }
            }
        } else {
            let edge = sums;
            for (row, sums) in edge.iter().enumerate() {
                let out = std::slice::from_raw_parts_mut(out.add(row * out_stride), columns);
                for (out, &sum) in out.chunks_mut(S::LANES).zip(sums) {
                    let sum = if add { simd.add(sum, simd.load_partial(out)) } else { sum };
                    simd.store_partial(out, sum);
                }
            }
        }
    }
    V * S::LANES
}

/// # Safety
/// As for [`compute`], and `index` must be below the depth.
#[inline(always)]
unsafe fn accumulate<S: Simd, const R: usize, const V: usize>(
    simd: S,
    sums: &mut [[S::Vector; V]; R],
    block: &RegisterBlock,
    index: usize,
) {
    let mut right = [simd.zero(); V];
    // SAFETY: the caller's promise.
    unsafe {
        for (vector, right) in right.iter_mut().enumerate() {
            *right = simd.read(block.right.add(index * panel_width(S::LANES, S::REGISTERS) + vector * S::LANES));
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            let left = simd.splat(*block.left.add(row * block.left_stride).add(index));
            for (sum, &right) in sums.iter_mut().zip(&right) {
                *sum = simd.fma(left, right, *sum);
            }
        }
    }
}
