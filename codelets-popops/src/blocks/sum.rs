//! Sums partial rows in order, so that the result depends on neither layout nor instruction set.

use super::{
    copy,
    walk::{Rows, Walk},
};
use std::ops::Range;
use tilerun_sdk::{
    Float, Isa, Tensor, View, ViewMut,
    simd::{self, Kernel, Simd},
};

/// Sums the rows of `partials`: all of them to `out`, or each run of `counts` to a row of `out`.
///
/// `scratch` has room for all of `out`. Panics if the shapes do not fit.
pub(super) fn sum<P: Float, O: Float>(
    isa: Isa,
    partials: View<P>,
    counts: Option<&[u16]>,
    mut out: ViewMut<O>,
    scratch: &mut [f32],
) {
    let (shape, len) = (out.shape(), out.view().len());
    if len == 0 {
        return;
    }
    if let Some(sum) = Sum::new(partials, counts, &mut out).filter(|sum| sum.run.is_some()) {
        return simd::dispatch(isa, sum);
    }
    // Sum along the partials' rows, and let the copy rearrange the far smaller result.
    let mut strides = [1; Tensor::MAX_RANK];
    (1..shape.len()).rev().for_each(|axis| strides[axis - 1] = strides[axis] * shape[axis]);
    // SAFETY: row-major strides reach each of the slice's `len` elements once.
    let mut sums =
        unsafe { ViewMut::from_raw_parts(scratch[..len].as_mut_ptr(), shape, &strides[..shape.len()], None) };
    simd::dispatch(isa, Sum::new(partials, counts, &mut sums).expect("the sums are not a selection"));
    copy::convert(isa, sums.view(), out);
}

/// A sum whose offsets all lie inside the views that it borrows.
struct Sum<'a, P, O> {
    partials: *const P,
    partial_rows: Rows<'a>,
    depth: usize,
    counts: Option<&'a [u16]>,
    out: *mut O,
    out_rows: Rows<'a>,
    /// The axes of a row, less `run`.
    walk: Walk,
    /// The length of an axis that is contiguous on both sides.
    run: Option<usize>,
}

impl<'a, P: Float, O: Float> Sum<'a, P, O> {
    /// `None` if `out` is a selection within a row, where strides cannot describe it.
    #[inline]
    fn new(partials: View<'a, P>, counts: Option<&'a [u16]>, out: &'a mut ViewMut<O>) -> Option<Self> {
        let (first, view, depth) = (out.as_mut_ptr(), out.view(), partials.shape()[0]);
        let (row_axis, out_rows) = match counts {
            Some(counts) => {
                assert_eq!(counts.len(), view.shape()[0]);
                (1, Rows::of(view))
            }
            None if view.selection().is_some() => return None,
            None => (0, Rows::WHOLE),
        };
        let shape = &view.shape()[row_axis..];
        assert_eq!(&partials.shape()[1..], shape);
        let mut walk = Walk::new(shape, &partials.strides()[1..], &view.strides()[row_axis..]);
        let (run, partial_rows) = (walk.take_run(), Rows::of(partials));
        Some(Self { partials: partials.as_ptr(), partial_rows, depth, counts, out: first, out_rows, walk, run })
    }
}

impl<P: Float, O: Float> Kernel for Sum<'_, P, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (run, mut next) = (self.run.unwrap_or(1), 0);
        for row in 0..self.counts.map_or(1, <[u16]>::len) {
            let rows = next..next + self.counts.map_or(self.depth, |counts| counts[row].into());
            next = rows.end;
            assert!(next <= self.depth);
            let out = self.out.wrapping_add(self.out_rows.offset(row));
            self.walk.for_each(
                #[inline(always)]
                |from, to| {
                    let terms =
                        Terms { first: self.partials.wrapping_add(from), starts: self.partial_rows, rows: &rows };
                    // SAFETY: `new` checked that a row has one shape on both sides, and the rows are below `depth`.
                    unsafe { terms.sum_run(simd, out.add(to), run) }
                },
            );
        }
    }
}

/// The partial rows that make one row of the result.
#[derive(Clone, Copy)]
struct Terms<'a, P> {
    first: *const P,
    starts: Rows<'a>,
    rows: &'a Range<usize>,
}

impl<P: Float> Terms<'_, P> {
    /// # Safety
    /// `len` elements must be readable in each row and writable at `out`.
    #[inline(always)]
    unsafe fn sum_run<S: Simd, O: Float>(self, simd: S, out: *mut O, len: usize) {
        let mut done = 0;
        // SAFETY: each call stays within `len`.
        unsafe {
            while len - done >= 4 * S::LANES {
                self.sum_vectors::<S, O, 4>(simd, out, done, S::LANES);
                done += 4 * S::LANES;
            }
            if len - done >= 2 * S::LANES {
                self.sum_vectors::<S, O, 2>(simd, out, done, S::LANES);
                done += 2 * S::LANES;
            }
            if len - done >= S::LANES {
                self.sum_vectors::<S, O, 1>(simd, out, done, S::LANES);
                done += S::LANES;
            }
            // Rows are mostly whole 64-bit words, and a constant count makes these plain narrow loads.
            match len - done {
                0 => {}
                4 if S::LANES > 4 => self.sum_vectors::<S, O, 1>(simd, out, done, 4),
                8 if S::LANES > 8 => self.sum_vectors::<S, O, 1>(simd, out, done, 8),
                rest => self.sum_vectors::<S, O, 1>(simd, out, done, rest),
            }
        }
    }

    /// # Safety
    /// From `start`, `N` times `lanes` elements must be readable in each row and writable at `out`.
    #[inline(always)]
    unsafe fn sum_vectors<S: Simd, O: Float, const N: usize>(self, simd: S, out: *mut O, start: usize, lanes: usize) {
        let mut sums = [simd.zero(); N];
        for row in self.rows.clone() {
            for (index, sum) in sums.iter_mut().enumerate() {
                let offset = self.starts.offset(row) + start + index * lanes;
                // SAFETY: the caller's promise.
                *sum = simd
                    .add(*sum, simd.load_partial(unsafe { std::slice::from_raw_parts(self.first.add(offset), lanes) }));
            }
        }
        for (index, sum) in sums.into_iter().enumerate() {
            // SAFETY: the caller's promise.
            simd.store_partial(unsafe { std::slice::from_raw_parts_mut(out.add(start + index * lanes), lanes) }, sum);
        }
    }
}
