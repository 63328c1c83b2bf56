//! The [direct](crate::sparse::direct) product of one chunk.

use super::{
    lanes::{Lanes, Loops},
    matrix::{Doubles, DoublesMut},
};
use crate::sparse::{
    direct::{AHEAD, BUFFERED_ROWS, Index, PAGE, VECTORS},
    lines::prefetch_span,
};
use tilerun_model::Isa;

/// Sets `y` to a chunk times `x`. `prefetch` says whether the rows of `x` are likely to miss the caches.
///
/// # Safety
/// `x` must have a row for each column of the matrix that the chunk is of.
pub unsafe fn multiply(
    isa: Isa,
    (index, values): (&Index, &[f64]),
    x: Doubles,
    prefetch: bool,
    mut y: DoublesMut,
    scratch: &mut [f64],
) {
    let [rows, n] = y.shape();
    let loops = Loops::widest(isa, n);
    let pitch = VECTORS * loops.lanes;
    assert!(rows + 1 == index.starts.len() && values.len() >= index.starts[rows]);
    assert!(x.shape()[1] == n && (x.strides[1] == 1 || n == 1) && scratch.len() >= BUFFERED_ROWS * pitch);
    let stores_directly = y.has_contiguous_rows();
    let batch = match stores_directly {
        false => BUFFERED_ROWS,
        true if n <= pitch => rows.max(1),
        // Few rows at a time, so that the strips of a wide row are read and written nearly in sequence.
        true => PAGE.div_ceil(n * size_of::<f64>()),
    };
    for top in (0..rows).step_by(batch) {
        let height = batch.min(rows - top);
        for left in (0..n).step_by(pitch) {
            // A last strip that is narrower than a vector overlaps the one before.
            let left = left.min(n - loops.lanes);
            let width = pitch.min(n - left);
            let mut result = y.part([top, left], [height, width]);
            let pass = Pass {
                starts: &index.starts[top..][..=height],
                columns: index.columns.as_ptr(),
                values: values.as_ptr(),
                x: x.first.wrapping_add(left),
                x_pitch: x.strides[0],
                width,
                prefetch,
                to: if stores_directly { result.first } else { scratch.as_mut_ptr() },
                to_pitch: if stores_directly { result.strides[0] } else { pitch },
            };
            // SAFETY: `Index` keeps its entries within `values`, whose size was checked, and within the rows of `x`, for
            // which the caller vouches. The strip lies within `n`, and `to` has `height` rows of it.
            unsafe { (loops.direct)(&pass) };
            if !stores_directly {
                result.copy_from(Doubles::new(scratch, [height, width], pitch));
            }
        }
    }
}

/// One strip of some rows.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    starts: &'a [usize],
    columns: *const u32,
    values: *const f64,
    x: *const f64,
    x_pitch: usize,
    /// At least a vector.
    width: usize,
    prefetch: bool,
    to: *mut f64,
    to_pitch: usize,
}

/// # Safety
/// The CPU must have `L`, and the pass's pointers must cover all that its rows name.
pub unsafe fn run<L: Lanes>(pass: &Pass) {
    macro_rules! widths {
        ($($vectors:literal)*) => {
            match pass.width.div_ceil(L::COUNT) {
                // Single lanes serve only rows that are narrower than a vector.
                $($vectors if const { $vectors <= L::REGISTERS / 2 } => {
                    // SAFETY: the caller's promise.
                    unsafe { L::outlined(#[inline(always)] || sum::<L, $vectors>(*pass)) }
                })*
                vectors => panic!("no kernel sums {vectors} vectors"),
            }
        };
    }
    widths!(1 2 3 4 5 6 7 8);
}

/// The last vector ends where the strip does, so it may overlap the one before.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the sums in registers")]
unsafe fn sum<L: Lanes, const V: usize>(pass: Pass) {
    let Pass { starts, columns, values, x, x_pitch, width, prefetch, to, to_pitch } = pass;
    let last = if V == 1 { 0 } else { width - L::COUNT };
    // SAFETY: the caller's promise.
    unsafe {
        for (row, ends) in starts.windows(2).enumerate() {
            let mut totals = [L::splat(0.0); V];
            for entry in ends[0]..ends[1] {
                if prefetch {
                    prefetch_span(x.wrapping_add(*columns.add(entry + AHEAD) as usize * x_pitch), V * L::COUNT);
                }
                let from = x.add(*columns.add(entry) as usize * x_pitch);
                let value = L::splat(*values.add(entry));
                for vector in 0..V {
                    let column = if vector + 1 == V { last } else { vector * L::COUNT };
                    totals[vector] = L::multiply_add(value, L::read(from.add(column)), totals[vector]);
                }
            }
            for vector in 0..V {
                let column = if vector + 1 == V { last } else { vector * L::COUNT };
                L::write(to.add(row * to_pitch + column), totals[vector]);
            }
        }
    }
}
