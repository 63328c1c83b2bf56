//! Copies between strided layouts, with vectors wherever each side has a contiguous axis.

use super::walk::{RowStarts, Walk};
use std::slice;
use tilerun_sdk::{
    DType, Element, Float, Isa, View, ViewMut, f16,
    simd::{self, Kernel, Simd},
};

/// Zeroes a view.
pub(super) fn zero<T: Element>(mut out: ViewMut<T>) {
    let first = out.as_mut_ptr();
    let view = out.view();
    if view.is_empty() {
        return;
    }
    let mut pair = ViewPair::new(view, view, view.strides());
    let run = pair.walk.take_run().unwrap_or(1);
    // SAFETY: the pair reaches the view's own elements, and zero bits are a value of every `Element`.
    pair.for_each(|_, offset| unsafe { first.add(offset).write_bytes(0, run) });
}

/// Converts the elements of `from` to `to`. Panics if their shapes differ.
pub(super) fn convert<A: Float, B: Float>(isa: Isa, from: View<A>, mut to: ViewMut<B>) {
    assert_eq!(from.shape(), to.shape());
    if !from.is_empty() {
        let first = to.as_mut_ptr();
        // SAFETY: the pair reaches the two views' own elements.
        unsafe { ViewPair::new(from, to.view(), to.strides()).convert(isa, from.as_ptr(), first) }
    }
}

/// Transposes `[matrices, rows, columns]` to `[matrices, columns, rows]`. Panics on other shapes.
pub(super) fn transpose<T: Element>(isa: Isa, from: View<T>, to: ViewMut<T>) {
    let swapped = |axes: &[usize]| [axes[0], axes[2], axes[1]];
    assert!(to.shape().len() == 3 && from.shape() == swapped(to.shape()));
    let strides = swapped(to.strides());
    // SAFETY: these are the strides of `to`, in the order of the axes of `from`.
    unsafe { rearrange(isa, from, to, &strides) }
}

/// Copies the elements of `from` to `to`. Panics if their shapes differ.
pub(super) fn copy<T: Element>(isa: Isa, from: View<T>, to: ViewMut<T>) {
    assert_eq!(from.shape(), to.shape());
    let strides = to.strides();
    // SAFETY: these are the strides of `to`, which has the shape of `from`.
    unsafe { rearrange(isa, from, to, strides) }
}

/// # Safety
/// With the shape of `from`, `to_strides` must reach the elements of `to`.
unsafe fn rearrange<T: Element>(isa: Isa, from: View<T>, mut to: ViewMut<T>, to_strides: &[usize]) {
    if from.is_empty() {
        return;
    }
    let source = from.as_ptr();
    let destination = to.as_mut_ptr();
    let pair = ViewPair::new(from, to.view(), to_strides);
    // SAFETY: the pair reaches the two views' own elements, and each cast keeps the element's size and alignment.
    unsafe {
        match T::DTYPE {
            DType::Half => pair.convert::<f16, f16>(isa, source.cast(), destination.cast()),
            // Vectors move the bits of an `f32` unchanged, whatever they mean, but convert those of an `f16`.
            DType::Float | DType::Int | DType::Uint => pair.convert::<f32, f32>(isa, source.cast(), destination.cast()),
            _ => pair.for_each(|from, to| *destination.add(to) = *source.add(from)),
        }
    }
}

/// Two views of one shape that is not empty. Selected rows have no stride, so they are kept out of the walk.
struct ViewPair<'a> {
    rows: usize,
    from: RowStarts<'a>,
    to: RowStarts<'a>,
    walk: Walk,
}

impl<'a> ViewPair<'a> {
    #[inline]
    fn new<A: Element, B: Element>(from: View<'a, A>, to: View<'a, B>, to_strides: &[usize]) -> Self {
        let shape = from.shape();
        let strides = from.strides();
        if from.selection().is_none() && to.selection().is_none() {
            return Self {
                rows: 1,
                from: RowStarts::WHOLE,
                to: RowStarts::WHOLE,
                walk: Walk::new(shape, strides, to_strides),
            };
        }
        let walk = Walk::new(&shape[1..], &strides[1..], &to_strides[1..]);
        Self { rows: shape[0], from: RowStarts::of(from), to: RowStarts::of(to), walk }
    }

    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        for row in 0..self.rows {
            let from_row = self.from.offset(row);
            let to_row = self.to.offset(row);
            self.walk.for_each(
                #[inline(always)]
                |from, to| visit(from_row + from, to_row + to),
            );
        }
    }

    /// # Safety
    /// What the pair reaches must be readable at `from` and writable at `to`, and must not overlap.
    unsafe fn convert<A: Float, B: Float>(self, isa: Isa, from: *const A, to: *mut B) {
        simd::dispatch(isa, Convert { pair: self, from, to });
    }
}

/// Made only by [`ViewPair::convert`], whose caller vouches for the memory.
struct Convert<'a, A, B> {
    pair: ViewPair<'a>,
    from: *const A,
    to: *mut B,
}

impl<A: Float, B: Float> Kernel for Convert<'_, A, B> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { mut pair, from: source, to: destination } = self;
        if let Some(run) = pair.walk.take_run() {
            return pair.for_each(
                #[inline(always)]
                // SAFETY: a run lies inside the pair, on both sides.
                |from, to| unsafe {
                    let from = slice::from_raw_parts(source.add(from), run);
                    simd::convert(simd, from, slice::from_raw_parts_mut(destination.add(to), run));
                },
            );
        }
        let mut outer = pair.walk;
        if let (Some(columns), Some(rows)) = (outer.take(|axis| axis.from == 1), outer.take(|axis| axis.to == 1)) {
            let shape = [rows.size, columns.size];
            return ViewPair { walk: outer, ..pair }.for_each(
                #[inline(always)]
                // SAFETY: the block spans two of the pair's axes.
                |from, to| unsafe {
                    simd::transpose_raw(simd, shape, source.add(from), rows.from, destination.add(to), columns.to);
                },
            );
        }
        let inner = pair.walk.take_last();
        pair.for_each(|from, to| {
            for index in 0..inner.size {
                // SAFETY: both offsets lie inside the pair.
                unsafe {
                    *destination.add(to + index * inner.to) =
                        B::from_f32((*source.add(from + index * inner.from)).to_f32());
                }
            }
        });
    }
}
