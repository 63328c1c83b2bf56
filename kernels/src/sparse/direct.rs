//! The product for very sparse matrices, such as graphs: packing would cost more than it saves, so each row reads the
//! dense operand where it lies, and is stored once.
//!
//! Each sum takes its terms in ascending column order, as in the banded product.

use super::{
    lines::prefetch_span,
    operands::{Destination, Factor, Sink},
    source::Rows,
};
use tilerun_model::Float;
use tilerun_simd::{MAX_LANES, Simd};

/// The most vectors of a row that are summed at once.
pub const VECTORS: usize = 8;
/// Rows that are summed before they are finished or transposed into the result.
pub const BUFFERED_ROWS: usize = 64;
/// The floats of scratch memory that a tile needs.
pub const SCRATCH_LEN: usize = BUFFERED_ROWS * VECTORS * MAX_LANES;
/// The bytes within which a CPU's own prefetcher works.
pub const PAGE: usize = 4096;
/// How many entries ahead the operand is prefetched.
pub const AHEAD: usize = 16;

/// A chunk in element-wise CSR.
///
/// The kernel indexes without checks, relying on this: `starts` rises to the number of words, `columns` has `AHEAD`
/// more entries than that, and those that have a word are within the matrix.
pub struct Index {
    pub(super) starts: Vec<usize>,
    pub(super) columns: Vec<u32>,
}

/// The index and the words of these rows.
pub fn pack(rows: Rows) -> (Index, Vec<u32>) {
    let mut starts = Vec::with_capacity(rows.count() + 1);
    let mut columns = Vec::with_capacity(rows.value_count() + AHEAD);
    let mut words = Vec::with_capacity(rows.value_count());
    starts.push(0);
    for row in 0..rows.count() {
        columns.extend_from_slice(rows.columns(row));
        words.extend_from_slice(rows.words(row));
        starts.push(words.len());
    }
    columns.resize(words.len() + AHEAD, 0);
    (Index { starts, columns }, words)
}

/// Sets the rows of `y` from `top` on to a chunk times `x`. Call `finish_streams` afterwards. `prefetch` says whether
/// the rows of `x` are likely to miss the caches.
///
/// # Safety
/// `x` must have a row for each column of the matrix that the chunk is of.
#[inline(always)]
pub unsafe fn multiply<S: Simd, T: Float>(
    simd: S,
    (index, values): (&Index, &[f32]),
    x: Factor<T>,
    prefetch: bool,
    (y, top): (&mut Destination<T>, usize),
    scratch: &mut [f32],
) {
    let rows = index.starts.len() - 1;
    let n = x.shape()[1];
    let pitch = VECTORS * S::LANES;
    assert!(top + rows <= y.shape()[0] && y.shape()[1] == n);
    assert!(values.len() >= index.starts[rows] && scratch.len() >= SCRATCH_LEN);
    let direct = y.sink([top, 0]);
    let batch = match direct {
        None => BUFFERED_ROWS,
        Some(_) if n <= pitch => rows.max(1),
        // Few rows at a time, so that the strips of a wide row are read and written nearly in sequence.
        Some(_) => PAGE.div_ceil(n * size_of::<T>()),
    };
    for first in (0..rows).step_by(batch) {
        let height = batch.min(rows - first);
        for left in (0..n).step_by(pitch) {
            // A last strip that is narrower than a vector overlaps the one before.
            let left = left.min(n.saturating_sub(S::LANES));
            let width = pitch.min(n - left);
            let pass = Pass {
                starts: &index.starts[first..][..=height],
                columns: index.columns.as_ptr(),
                values: values.as_ptr(),
                x: x.row_major(),
                n,
                left,
                width,
                prefetch,
                sink: direct.unwrap_or(Sink::floats(scratch.as_mut_ptr(), pitch)),
                corner: if direct.is_some() { [first, left] } else { [0, 0] },
            };
            // SAFETY: `Index` keeps its entries within `values`, whose size was checked, and within the rows of `x`, for
            // which the caller vouches. The strip lies within `n`, and the sink is either the window or scratch memory of
            // enough rows. A window streams only if `n` is a whole number of cache lines, and so of vectors.
            unsafe { pass.run(simd) };
            if direct.is_none() {
                y.store(simd, [top + first, left], [height, width], scratch, pitch);
            }
        }
    }
}

/// One strip of some rows.
#[derive(Clone, Copy)]
struct Pass<'a, T> {
    starts: &'a [usize],
    columns: *const u32,
    values: *const f32,
    x: &'a [T],
    n: usize,
    left: usize,
    width: usize,
    prefetch: bool,
    sink: Sink,
    corner: [usize; 2],
}

impl<T: Float> Pass<'_, T> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, simd: S) {
        macro_rules! widths {
            ($($vectors:literal)*) => {
                match self.width.div_ceil(S::LANES) {
                    // SAFETY: the caller's promise.
                    _ if self.width < S::LANES => unsafe { self.sum_narrow(simd) },
                    // SAFETY: the caller's promise.
                    $($vectors => simd.outlined(#[inline(always)] || unsafe { self.sum::<S, $vectors>(simd) }),)*
                    _ => unreachable!("a strip has at most {VECTORS} vectors"),
                }
            };
        }
        widths!(1 2 3 4 5 6 7 8);
    }

    /// The last vector ends where the strip does, so it may overlap the one before.
    #[inline(always)]
    unsafe fn sum<S: Simd, const V: usize>(self, simd: S) {
        let Self { starts, columns, values, x, n, left, width, prefetch, sink, corner } = self;
        let x = x.as_ptr().wrapping_add(left);
        let last = width - S::LANES;
        // SAFETY: the caller's promise.
        unsafe {
            for (row, ends) in starts.windows(2).enumerate() {
                let mut totals = [simd.zero(); V];
                for entry in ends[0]..ends[1] {
                    if prefetch {
                        prefetch_span(x.wrapping_add(*columns.add(entry + AHEAD) as usize * n), V * S::LANES);
                    }
                    let from = x.add(*columns.add(entry) as usize * n);
                    let value = simd.splat(*values.add(entry));
                    for (vector, total) in totals.iter_mut().enumerate() {
                        let column = if vector + 1 == V { last } else { vector * S::LANES };
                        *total = simd.fma(value, simd.read(from.add(column)), *total);
                    }
                }
                sink.put(simd, [corner[0] + row, corner[1]], last, totals);
            }
        }
    }

    /// Rows narrower than a vector are loaded with the start of the next ones, whose lanes are dropped.
    #[inline(always)]
    unsafe fn sum_narrow<S: Simd>(self, simd: S) {
        let Self { starts, columns, values, x, n, prefetch, sink, corner, .. } = self;
        // SAFETY: the caller's promise.
        unsafe {
            for (row, ends) in starts.windows(2).enumerate() {
                let mut total = simd.zero();
                for entry in ends[0]..ends[1] {
                    if prefetch {
                        prefetch_span(x.as_ptr().wrapping_add(*columns.add(entry + AHEAD) as usize * n), 1);
                    }
                    let from = x.get_unchecked(*columns.add(entry) as usize * n..);
                    total = simd.fma(simd.splat(*values.add(entry)), simd.load_partial(from), total);
                }
                sink.put_partial(simd, corner[0] + row, n, total);
            }
        }
    }
}
