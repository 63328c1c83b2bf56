//! The general kernel. A block of the right operand is laid out as panels that stay in the L2 cache, unless it was
//! packed so beforehand, and the left operand passes over them a sliver at a time, straight from where it lies.

use super::{
    product::{DenseProduct, Left, Right, finish},
    register_block::{self, ROWS, Upcoming, panel_width},
};
use crate::matrix::{Matrix, MatrixMut};
use std::ops::Range;
use tilerun_model::{DType, Float, Target};
use tilerun_simd::{MAX_LANES, Simd, prefetch};

/// The depth of a block. A sliver takes a third of the L1 cache, and every block but the last has whole vectors.
pub(super) fn block_depth(target: &Target, depth: usize) -> usize {
    let deepest = (target.l1_bytes / 3 / (ROWS * size_of::<f32>())).max(1);
    depth.div_ceil(depth.div_ceil(deepest)).next_multiple_of(MAX_LANES).min(depth)
}

/// The most columns of a block, which takes half of the L2 cache.
pub(super) fn most_columns(target: &Target, depth: usize) -> usize {
    /// Shallow blocks are as narrow as if they were this deep, so that the rows of sums stay short too.
    const SHALLOW: usize = 16;
    (target.l2_bytes / 2 / (block_depth(target, depth).max(SHALLOW) * size_of::<f32>())).max(1)
}

/// The lengths of a block's panels, of a sliver and, for halves, of the sums as floats.
pub(super) fn scratch_lens(
    target: &Target,
    width: usize,
    dtype: DType,
    [rows, depth, columns]: [usize; 3],
) -> [usize; 3] {
    let block = block_depth(target, depth);
    [block * columns.next_multiple_of(width), ROWS * block, if dtype == DType::Float { 0 } else { rows * columns }]
}

#[inline(always)]
pub(super) fn multiply<S: Simd, T: Float>(simd: S, target: &Target, product: DenseProduct<T>, mut scratch: &mut [f32]) {
    let DenseProduct { left, right, epilogue, mut out } = product;
    let [rows, columns] = out.shape();
    let depth = right.depth();
    let width = panel_width(S::LANES, S::REGISTERS);
    let [panel_room, sliver_room, waiting] = scratch_lens(target, width, T::DTYPE, [rows, depth, columns])
        .map(|len| scratch.split_off_mut(..len).expect("the scratch memory is too short"));
    let block_depth = block_depth(target, depth);
    for start in (0..depth).step_by(block_depth) {
        let block = start..depth.min(start + block_depth);
        let panels = panels_of(simd, right, block.clone(), columns, panel_room);
        for top in (0..rows).step_by(ROWS) {
            let sliver_rows = top..rows.min(top + ROWS);
            let (sliver, upcoming) = sliver_of(simd, left, sliver_rows.clone(), block.clone(), sliver_room);
            let sums = out
                .rows(sliver_rows.clone())
                .into_floats()
                .unwrap_or_else(|| MatrixMut::row_major(&mut waiting[top * columns..], [sliver_rows.len(), columns]));
            register_block::multiply(simd, sliver, panels, sums, start > 0, upcoming);

            let waiting = (T::DTYPE != DType::Float).then(|| &waiting[top * columns..]);
            if block.end == depth && (waiting.is_some() || !epilogue.is_empty()) {
                finish(simd, &epilogue, waiting, &mut out, sliver_rows);
            }
        }
    }
}

/// A sliver as contiguous rows of floats, copied to `room` unless it is that already, and where the next one lies.
#[inline(always)]
fn sliver_of<'a, S: Simd, T: Float>(
    simd: S,
    left: Left<'a, T>,
    rows: Range<usize>,
    block: Range<usize>,
    room: &'a mut [f32],
) -> (Matrix<'a, f32>, Upcoming) {
    let sliver = left.window(rows, block);
    let upcoming = Upcoming::below(sliver);
    if let Some(floats) = sliver.as_floats().filter(|floats| floats.has_contiguous_rows()) {
        return (floats, upcoming);
    }
    sliver.copy_to(simd, room, sliver.shape()[1]);
    (Matrix::row_major(room, sliver.shape()), upcoming)
}

/// Some rows of the right operand, with a row of the result for each panel. They are laid out in `room` unless packed.
#[inline(always)]
fn panels_of<'a, S: Simd, T: Float>(
    simd: S,
    right: Right<'a, T>,
    block: Range<usize>,
    columns: usize,
    room: &'a mut [f32],
) -> Matrix<'a, f32> {
    let width = panel_width(S::LANES, S::REGISTERS);
    let shape = [columns.div_ceil(width), block.len() * width];
    match right {
        Right::Packed { panels, .. } => return panels.window(0..shape[0], block.start * width..block.end * width),
        Right::Patches(patches) => patches.copy_to_panels(simd, block, columns, room),
        Right::Plain(matrix) if matrix.has_contiguous_rows() => simd.outlined(
            #[inline(always)]
            || deal_rows(simd, matrix.window(block, 0..columns), room),
        ),
        Right::Plain(matrix) => {
            for (panel, start) in room.chunks_mut(shape[1]).zip((0..columns).step_by(width)) {
                // What scratch memory held past the last column might be denormal, which is slow to multiply.
                if start + width > columns {
                    panel.fill(0.0);
                }
                matrix.window(block.clone(), start..columns.min(start + width)).copy_to(simd, panel, width);
            }
        }
    }
    Matrix::row_major(room, shape)
}

/// Reads each row once, from end to end, and gives every panel its part.
#[inline(always)]
fn deal_rows<S: Simd, T: Float>(simd: S, matrix: Matrix<T>, panels: &mut [f32]) {
    /// Rows ahead to fetch: each is too short for the hardware to notice in time.
    const AHEAD: usize = 4;
    let width = panel_width(S::LANES, S::REGISTERS);
    let rows = matrix.shape()[0];
    let ahead = AHEAD * matrix.raw_rows().1;
    for row in 0..rows {
        let mut chunks = matrix.row(row).chunks_exact(width);
        let mut at = row * width;
        for from in &mut chunks {
            prefetch(from.as_ptr().wrapping_add(ahead));
            let to = &mut panels[at..at + width];
            for lane in (0..width).step_by(S::LANES) {
                simd.store(&mut to[lane..], simd.load(&from[lane..]));
            }
            at += rows * width;
        }
        for (vector, from) in chunks.remainder().chunks(S::LANES).enumerate() {
            prefetch(from.as_ptr().wrapping_add(ahead));
            simd.store(&mut panels[at + vector * S::LANES..], simd.load_partial(from));
        }
    }
}
