//! Moving rows and blocks between `f32` and `f16` storage.

use crate::{MAX_LANES, Simd};
use tilerun_model::Float;

/// Copies `from` to `to`, converting the elements. Panics if their lengths differ.
#[inline(always)]
pub fn convert<S: Simd, A: Float, B: Float>(simd: S, from: &[A], to: &mut [B]) {
    assert_eq!(from.len(), to.len());
    let mut from = from.chunks_exact(S::LANES);
    let mut to = to.chunks_exact_mut(S::LANES);
    for (from, to) in from.by_ref().zip(to.by_ref()) {
        simd.store(to, simd.load(from));
    }
    if !from.remainder().is_empty() {
        simd.store_partial(to.into_remainder(), simd.load_partial(from.remainder()));
    }
}

/// Sets `to[column * to_stride + row]` to `from[row * from_stride + column]` over `shape`, which is
/// `[rows, columns]` of `from`, converting the elements. Panics if a slice is too short.
#[inline(always)]
pub fn transpose<S: Simd, A: Float, B: Float>(
    simd: S,
    shape: [usize; 2],
    from: &[A],
    from_stride: usize,
    to: &mut [B],
    to_stride: usize,
) {
    let [rows, columns] = shape;
    if rows == 0 || columns == 0 {
        return;
    }
    let span = |count: usize, stride: usize, width: usize| (count - 1).saturating_mul(stride).saturating_add(width);
    assert!(span(rows, from_stride, columns) <= from.len() && span(columns, to_stride, rows) <= to.len());
    // SAFETY: both blocks lie inside their slices, as just checked.
    unsafe { transpose_raw(simd, shape, from.as_ptr(), from_stride, to.as_mut_ptr(), to_stride) }
}

/// [`transpose`] for blocks whose rows have other threads' elements between them, so that no slice can span them.
///
/// # Safety
/// The block at `from` must be readable, the one at `to` writable, and they must not overlap.
#[inline(always)]
pub unsafe fn transpose_raw<S: Simd, A: Float, B: Float>(
    simd: S,
    [rows, columns]: [usize; 2],
    from: *const A,
    from_stride: usize,
    to: *mut B,
    to_stride: usize,
) {
    for top in (0..rows).step_by(S::LANES) {
        for left in (0..columns).step_by(S::LANES) {
            let height = S::LANES.min(rows - top);
            let width = S::LANES.min(columns - left);
            let mut square = [simd.zero(); MAX_LANES];
            // SAFETY: only `height` by `width` elements are touched, and they lie inside the caller's blocks.
            unsafe {
                let from = from.add(top * from_stride + left);
                let to = to.add(left * to_stride + top);
                if height == S::LANES && width == S::LANES {
                    for (row, vector) in square[..S::LANES].iter_mut().enumerate() {
                        *vector = simd.read(from.add(row * from_stride));
                    }
                    simd.transpose_square(&mut square);
                    for (column, vector) in square[..S::LANES].iter().enumerate() {
                        simd.write(to.add(column * to_stride), *vector);
                    }
                } else {
                    let mut edge = square;
                    for (row, vector) in edge[..height].iter_mut().enumerate() {
                        *vector = simd.load_partial(std::slice::from_raw_parts(from.add(row * from_stride), width));
                    }
                    simd.transpose_square(&mut edge);
                    for (column, vector) in edge[..width].iter().enumerate() {
                        simd.store_partial(std::slice::from_raw_parts_mut(to.add(column * to_stride), height), *vector);
                    }
                }
            }
        }
    }
}
