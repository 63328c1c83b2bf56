//! The product for very sparse matrices, such as graphs: packing would cost more than it saves, so each row reads the
//! dense operand where it lies, and is stored once.
//!
//! Each sum takes its terms in ascending column order, as in the banded product.

use super::{
    dense::{Operand, Sink, Window, prefetch_span},
    source::{Source, Values, refill},
};
use tilerun_sdk::{
    Float,
    simd::{Kernel, MAX_LANES, Simd, finish_streams},
};

/// The most vectors of a row that are summed at once.
pub const VECTORS: usize = 8;
/// Rows that are summed before they are transposed into the result.
const STAGED_ROWS: usize = 64;
/// The floats of scratch memory that a tile needs.
pub const SCRATCH_LEN: usize = STAGED_ROWS * VECTORS * MAX_LANES;
/// The bytes within which a CPU's own prefetcher works.
pub const PAGE: usize = 4096;
/// How many entries ahead the operand is prefetched.
const AHEAD: usize = 16;

/// An operand in element-wise CSR.
///
/// The kernel indexes without checks, relying on this: `starts` rises to the number of words, `columns` has `AHEAD`
/// more entries than that, and those that have a word are below `width`.
#[derive(Default)]
pub struct Direct {
    width: usize,
    starts: Vec<usize>,
    columns: Vec<u32>,
    words: Vec<u32>,
}

impl Direct {
    pub fn words(&self) -> &[u32] {
        &self.words
    }

    /// Replaces the content.
    pub fn encode(&mut self, source: Source, values: Values) {
        // Each row's cursor is kept one place up, where it ends as the start of the next row.
        let mut count = 0;
        self.starts.clear();
        self.starts.push(0);
        self.starts.extend(source.row_lengths().into_iter().map(|length| {
            count += length as usize;
            count - length as usize
        }));
        self.width = source.shape()[1];
        refill(&mut self.columns, count + AHEAD, 0);
        refill(&mut self.words, count, 0);
        let (width, cursors, columns, words) =
            (self.width, &mut self.starts[1..], &mut self.columns[..], &mut self.words[..]);
        source.for_each::<1>(
            #[inline(always)]
            move |row, column, place| {
                assert!(column < width);
                let entry = cursors[row];
                cursors[row] += 1;
                (columns[entry], words[entry]) = (column as u32, values.word(place));
            },
        );
    }
}

/// Sets `y` to the rows of `w` from `top` on, times `x`.
pub struct Multiply<'a, T> {
    pub w: &'a Direct,
    /// A value for each of `w`'s words.
    pub values: &'a [f32],
    pub top: usize,
    pub x: Operand<'a, T>,
    /// Whether the rows of `x` are likely to miss the caches.
    pub prefetch: bool,
    pub y: Window<'a, T>,
    pub scratch: &'a mut [f32],
}

impl<T: Float> Kernel for Multiply<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { w, values, top, x, prefetch, mut y, scratch } = self;
        let ([rows, n], pitch, direct) = (y.shape(), VECTORS * S::LANES, y.sink());
        assert!(x.shape() == [w.width, n] && values.len() >= w.words.len() && scratch.len() >= SCRATCH_LEN);
        let batch = match direct {
            None => STAGED_ROWS,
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
                    starts: &w.starts[top + first..][..=height],
                    columns: w.columns.as_ptr(),
                    values: values.as_ptr(),
                    x: x.row_major(),
                    n,
                    left,
                    width,
                    prefetch,
                    sink: direct.unwrap_or(Sink::floats(scratch.as_mut_ptr(), pitch)),
                    corner: if direct.is_some() { [first, left] } else { [0, 0] },
                };
                // SAFETY: `Direct` keeps its entries within `values` and the rows of `x`, whose sizes were checked.
                // The strip lies within `n`, and the sink is either the window or scratch memory of enough rows. A
                // window streams only if `n` is a whole number of cache lines, and so of vectors.
                unsafe { pass.run(simd) };
                if direct.is_none() {
                    y.unpack(simd, [first, left], [height, width], scratch, pitch);
                }
            }
        }
        finish_streams();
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
        let (x, last) = (x.as_ptr().wrapping_add(left), width - S::LANES);
        // SAFETY: the caller's promise.
        unsafe {
            for (row, ends) in starts.windows(2).enumerate() {
                let mut totals = [simd.zero(); V];
                for entry in ends[0]..ends[1] {
                    if prefetch {
                        prefetch_span(x.wrapping_add(*columns.add(entry + AHEAD) as usize * n), V * S::LANES);
                    }
                    let (from, value) = (x.add(*columns.add(entry) as usize * n), simd.splat(*values.add(entry)));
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
