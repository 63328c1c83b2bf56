//! The innermost kernel of the packed product: a tile of sums that stays in registers.

use std::marker::PhantomData;
use tilerun_sdk::{
    Float, ViewMut,
    simd::{Simd, prefetch},
};

/// The rows of a full tile.
pub(super) const ROWS: usize = 6;

/// The columns of a full tile, and so of a panel: with a row of the panel and one broadcast, it fills the registers.
pub(super) const fn panel_width(lanes: usize, registers: usize) -> usize {
    lanes * if registers >= 32 { 4 } else { 2 }
}

/// A matrix of sums. Other threads may own what lies between its rows.
pub(super) struct Sums<'a> {
    first: *mut f32,
    shape: [usize; 2],
    stride: usize,
    exclusive: PhantomData<&'a mut f32>,
}

impl<'a> Sums<'a> {
    pub fn in_slice(elements: &'a mut [f32], [rows, columns]: [usize; 2]) -> Self {
        let first = elements[..rows * columns].as_mut_ptr();
        Self { first, shape: [rows, columns], stride: columns, exclusive: PhantomData }
    }

    /// The matrix itself, if it is made of rows of `f32`.
    pub fn in_view<T: Float>(view: &'a mut ViewMut<T>) -> Option<Self> {
        let (&[rows, columns], &[stride, step]) = (view.shape(), view.strides()) else { return None };
        let plain =
            size_of::<T>() == size_of::<f32>() && (step == 1 || columns == 1) && view.view().selection().is_none();
        plain.then(|| Self { first: view.as_mut_ptr().cast(), shape: [rows, columns], stride, exclusive: PhantomData })
    }
}

/// Up to [`ROWS`] rows of the left operand.
pub(super) struct Sliver<'a> {
    pub elements: &'a [f32],
    pub stride: usize,
    pub rows: usize,
    pub depth: usize,
}

/// Rows of memory to fetch into the cache while a sliver is multiplied. They need not exist.
#[derive(Clone, Copy)]
pub(super) struct Upcoming {
    pub first: *const u8,
    pub stride: usize,
    pub bytes: usize,
}

/// Sets the rows of `sums` from `top` on to `sliver` times `panels`, or with `add` adds that to them.
///
/// `panels` is `[panels][depth][panel width]`.
#[inline(always)]
pub(super) fn multiply<S: Simd>(
    simd: S,
    sliver: &Sliver,
    panels: &[f32],
    sums: &mut Sums,
    top: usize,
    add: bool,
    upcoming: Upcoming,
) {
    let Sliver { elements, stride, rows, depth } = *sliver;
    let (columns, width) = (sums.shape[1], panel_width(S::LANES, S::REGISTERS));
    assert!(rows > 0 && top + rows <= sums.shape[0] && (rows - 1) * stride + depth <= elements.len());
    assert!(columns.next_multiple_of(width) * depth <= panels.len());
    let mut row = 0;
    while row < rows {
        let left = elements.as_ptr().wrapping_add(row * stride);
        let out = sums.first.wrapping_add((top + row) * sums.stride);
        let tile = Tile { left, left_stride: stride, right: panels.as_ptr(), out, out_stride: sums.stride, depth, add };
        // SAFETY: the assertions cover these rows of the sliver and of the sums, and every panel.
        row += unsafe {
            match rows - row {
                ROWS.. => sweep::<S, ROWS>(simd, tile, columns, upcoming),
                4.. => sweep::<S, 4>(simd, tile, columns, upcoming),
                2.. => sweep::<S, 2>(simd, tile, columns, upcoming),
                _ => sweep::<S, 1>(simd, tile, columns, upcoming),
            }
        };
    }
}

#[derive(Clone, Copy)]
struct Tile {
    left: *const f32,
    left_stride: usize,
    right: *const f32,
    out: *mut f32,
    out_stride: usize,
    depth: usize,
    add: bool,
}

/// Computes `R` rows of `columns` sums, and returns `R`.
///
/// # Safety
/// The tile's pointers must reach that many rows, and whole panels for the columns.
#[inline(always)]
unsafe fn sweep<S: Simd, const R: usize>(simd: S, first: Tile, columns: usize, upcoming: Upcoming) -> usize {
    simd.outlined(
        #[inline(always)]
        move || {
            let width = panel_width(S::LANES, S::REGISTERS);
            let (mut column, mut fetched) = (0, 0);
            let rows_per_tile = ROWS.div_ceil(columns.div_ceil(width));
            while column < columns {
                for _ in 0..rows_per_tile.min(ROWS - fetched) {
                    let row = upcoming.first.wrapping_add(fetched * upcoming.stride);
                    (0..upcoming.bytes).step_by(64).for_each(|byte| prefetch(row.wrapping_add(byte)));
                    fetched += 1;
                }
                let right = first.right.wrapping_add(column / width * width * first.depth + column % width);
                let (tile, left_over) =
                    (Tile { right, out: first.out.wrapping_add(column), ..first }, columns - column);
                // SAFETY: the caller's promise; the vectors lie within one panel.
                column += unsafe {
                    if width == 4 * S::LANES && left_over > 3 * S::LANES {
                        compute::<S, R, 4>(simd, tile, left_over)
                    } else if left_over > S::LANES {
                        compute::<S, R, 2>(simd, tile, left_over)
                    } else {
                        compute::<S, R, 1>(simd, tile, left_over)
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
unsafe fn compute<S: Simd, const R: usize, const V: usize>(simd: S, tile: Tile, columns: usize) -> usize {
    const UNROLL: usize = 4;
    let Tile { out, out_stride, depth, add, .. } = tile;
    for row in 0..R {
        prefetch(out.wrapping_add(row * out_stride));
        prefetch(out.wrapping_add(row * out_stride + V * S::LANES - 1));
    }
    let mut sums = [[simd.zero(); V]; R];
    // SAFETY: the caller's promise.
    unsafe {
        for block in 0..depth / UNROLL {
            for index in 0..UNROLL {
                accumulate(simd, &mut sums, &tile, block * UNROLL + index);
            }
        }
        for index in depth / UNROLL * UNROLL..depth {
            accumulate(simd, &mut sums, &tile, index);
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
    tile: &Tile,
    index: usize,
) {
    let mut right = [simd.zero(); V];
    // SAFETY: the caller's promise.
    unsafe {
        for (vector, right) in right.iter_mut().enumerate() {
            *right = simd.read(tile.right.add(index * panel_width(S::LANES, S::REGISTERS) + vector * S::LANES));
        }
        for (row, sums) in sums.iter_mut().enumerate() {
            let left = simd.splat(*tile.left.add(row * tile.left_stride).add(index));
            for (sum, &right) in sums.iter_mut().zip(&right) {
                *sum = simd.fma(left, right, *sum);
            }
        }
    }
}
