//! Combines partial rows, in `f32` and in an order that the shapes and the instruction set fix.

use super::{
    copy,
    walk::{RowStarts, Walk},
};
use crate::functions::{Add, Max, Min, VectorFunction};
use std::{marker::PhantomData, ops::Range, slice};
use tilerun_sdk::{
    Float, Isa, Tensor, View, ViewMut,
    simd::{self, Kernel, MAX_LANES, Simd},
};

/// Terms are combined in batches of this many, and then the batches, so that a long sum keeps its precision.
const BATCH: usize = 128;

/// A function that can combine any number of values.
pub(crate) trait Combine: VectorFunction<2> + Default {
    /// What it makes of none.
    const IDENTITY: f32;
    /// What follows `Reduce` in its vertex's name.
    const SUFFIX: &str;

    /// What it makes of a vector's lanes, in every lane.
    #[inline(always)]
    fn across_lanes<S: Simd>(self, simd: S, vector: S::Vector) -> S::Vector {
        let mut lanes = [Self::IDENTITY; MAX_LANES];
        let mut total = simd.splat(Self::IDENTITY);
        simd.store(&mut lanes, vector);
        for &lane in &lanes[..S::LANES] {
            total = self.apply(simd, [total, simd.splat(lane)]);
        }
        total
    }
}

impl Combine for Add {
    const IDENTITY: f32 = 0.0;
    const SUFFIX: &str = "";

    #[inline(always)]
    fn across_lanes<S: Simd>(self, simd: S, vector: S::Vector) -> S::Vector {
        simd.splat(simd.sum(vector))
    }
}

impl Combine for Max {
    const IDENTITY: f32 = f32::NEG_INFINITY;
    const SUFFIX: &str = "Max";
}

impl Combine for Min {
    const IDENTITY: f32 = f32::INFINITY;
    const SUFFIX: &str = "Min";
}

/// Combines the rows of `partials`: all of them to `out`, or each run of `counts` to a row of `out`.
///
/// `scratch` has room for all of `out`. Panics if the shapes do not fit.
pub(super) fn fold<C: Combine, P: Float, O: Float>(
    isa: Isa,
    partials: View<P>,
    counts: Option<&[u16]>,
    mut out: ViewMut<O>,
    scratch: &mut [f32],
) {
    if out.view().is_empty() {
        return;
    }
    if let Some(fold) = Fold::<C, P, _>::new(partials, counts, &mut out).filter(Fold::is_vectorised) {
        return simd::dispatch(isa, fold);
    }
    // Work along the partials' rows, and let the copy rearrange the far smaller result.
    fold_and_finish::<C, P, O>(isa, partials, counts, out, scratch, |_| ());
}

/// As [`fold`], but `finish` may change the results before they are rounded.
pub(super) fn fold_and_finish<C: Combine, P: Float, O: Float>(
    isa: Isa,
    partials: View<P>,
    counts: Option<&[u16]>,
    out: ViewMut<O>,
    scratch: &mut [f32],
    finish: impl Fn(&mut [f32]),
) {
    let shape = out.shape();
    let len = out.view().len();
    if len == 0 {
        return;
    }
    let mut strides = [1; Tensor::MAX_RANK];
    (1..shape.len()).rev().for_each(|axis| strides[axis - 1] = strides[axis] * shape[axis]);
    // SAFETY: row-major strides reach each of the slice's `len` elements once.
    let mut results =
        unsafe { ViewMut::from_raw_parts(scratch[..len].as_mut_ptr(), shape, &strides[..shape.len()], None) };
    simd::dispatch(isa, Fold::<C, P, _>::new(partials, counts, &mut results).expect("the results are not a selection"));
    finish(results.reborrow().into_slice().expect("the results are row-major"));
    copy::convert(isa, results.view(), out);
}

/// A fold whose offsets all lie inside the views that it borrows.
struct Fold<'a, C, P, O> {
    partials: *const P,
    partial_rows: RowStarts<'a>,
    depth: usize,
    counts: Option<&'a [u16]>,
    out: *mut O,
    out_rows: RowStarts<'a>,
    /// The axes of a row, less `run`.
    walk: Walk,
    /// The length of an axis that is contiguous on both sides.
    run: Option<usize>,
    combine: PhantomData<C>,
}

impl<'a, C, P: Float, O: Float> Fold<'a, C, P, O> {
    /// `None` if `out` is a selection within a row, where strides cannot describe it.
    #[inline]
    fn new(partials: View<'a, P>, counts: Option<&'a [u16]>, out: &'a mut ViewMut<O>) -> Option<Self> {
        let first = out.as_mut_ptr();
        let view = out.view();
        let depth = partials.shape()[0];
        let (row_axis, out_rows) = match counts {
            Some(counts) => {
                assert_eq!(counts.len(), view.shape()[0]);
                (1, RowStarts::of(view))
            }
            None if view.selection().is_some() => return None,
            None => (0, RowStarts::WHOLE),
        };
        let shape = &view.shape()[row_axis..];
        assert_eq!(&partials.shape()[1..], shape);
        let mut walk = Walk::new(shape, &partials.strides()[1..], &view.strides()[row_axis..]);
        let run = walk.take_run();
        let partial_rows = RowStarts::of(partials);
        Some(Self {
            partials: partials.as_ptr(),
            partial_rows,
            depth,
            counts,
            out: first,
            out_rows,
            walk,
            run,
            combine: PhantomData,
        })
    }

    fn is_vectorised(&self) -> bool {
        self.run.is_some() || self.partial_rows.are_adjacent()
    }
}

impl<C: Combine, P: Float, O: Float> Kernel for Fold<'_, C, P, O> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let run = self.run.unwrap_or(1);
        let mut next = 0;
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
                    unsafe {
                        if run == 1 && self.partial_rows.are_adjacent() {
                            *out.add(to) = O::from_f32(fold_slice::<C, S, P>(
                                simd,
                                slice::from_raw_parts(terms.first.add(rows.start), rows.len()),
                            ));
                        } else {
                            terms.fold_run::<C, S, O>(simd, out.add(to), run);
                        }
                    }
                },
            );
        }
    }
}

/// The partial rows that make one row of the result.
#[derive(Clone, Copy)]
struct Terms<'a, P> {
    first: *const P,
    starts: RowStarts<'a>,
    rows: &'a Range<usize>,
}

impl<P: Float> Terms<'_, P> {
    /// # Safety
    /// `len` elements must be readable in each row and writable at `out`.
    #[inline(always)]
    unsafe fn fold_run<C: Combine, S: Simd, O: Float>(self, simd: S, out: *mut O, len: usize) {
        let mut done = 0;
        // SAFETY: each call stays within `len`.
        unsafe {
            while len - done >= 4 * S::LANES {
                self.fold_vectors::<C, S, O, 4>(simd, out, done, S::LANES);
                done += 4 * S::LANES;
            }
            if len - done >= 2 * S::LANES {
                self.fold_vectors::<C, S, O, 2>(simd, out, done, S::LANES);
                done += 2 * S::LANES;
            }
            if len - done >= S::LANES {
                self.fold_vectors::<C, S, O, 1>(simd, out, done, S::LANES);
                done += S::LANES;
            }
            // Rows are mostly whole 64-bit words, and a constant count makes these plain narrow loads.
            match len - done {
                0 => {}
                4 if S::LANES > 4 => self.fold_vectors::<C, S, O, 1>(simd, out, done, 4),
                8 if S::LANES > 8 => self.fold_vectors::<C, S, O, 1>(simd, out, done, 8),
                rest => self.fold_vectors::<C, S, O, 1>(simd, out, done, rest),
            }
        }
    }

    /// # Safety
    /// From `start`, `N` times `lanes` elements must be readable in each row and writable at `out`.
    #[inline(always)]
    unsafe fn fold_vectors<C: Combine, S: Simd, O: Float, const N: usize>(
        self,
        simd: S,
        out: *mut O,
        start: usize,
        lanes: usize,
    ) {
        let mut totals = [simd.splat(C::IDENTITY); N];
        let mut rows = self.rows.clone();
        while !rows.is_empty() {
            let mut batch = [simd.splat(C::IDENTITY); N];
            let end = rows.end.min(rows.start + BATCH);
            for row in rows.start..end {
                let first = self.first.wrapping_add(self.starts.offset(row) + start);
                for (index, total) in batch.iter_mut().enumerate() {
                    // SAFETY: the caller's promise.
                    let term = simd.load_partial(unsafe { slice::from_raw_parts(first.add(index * lanes), lanes) });
                    *total = C::default().apply(simd, [*total, term]);
                }
            }
            for (total, batch) in totals.iter_mut().zip(batch) {
                *total = C::default().apply(simd, [*total, batch]);
            }
            rows.start = end;
        }
        for (index, total) in totals.into_iter().enumerate() {
            // SAFETY: the caller's promise.
            simd.store_partial(unsafe { slice::from_raw_parts_mut(out.add(start + index * lanes), lanes) }, total);
        }
    }
}

/// Combines values that follow one another.
#[inline(always)]
fn fold_slice<C: Combine, S: Simd, P: Float>(simd: S, values: &[P]) -> f32 {
    let combine = C::default();
    let mut total = simd.splat(C::IDENTITY);
    let (vectors, rest) = values.split_at(values.len() / S::LANES * S::LANES);
    for vectors in vectors.chunks(BATCH * S::LANES) {
        let mut batch = simd.splat(C::IDENTITY);
        for vector in vectors.chunks_exact(S::LANES) {
            batch = combine.apply(simd, [batch, simd.load(vector)]);
        }
        total = combine.apply(simd, [total, batch]);
    }
    let mut lanes = [C::IDENTITY; MAX_LANES];
    if !vectors.is_empty() {
        total = combine.across_lanes(simd, total);
    }
    for value in rest {
        total = combine.apply(simd, [total, simd.splat(value.to_f32())]);
    }
    simd.store(&mut lanes, total);
    lanes[0]
}
