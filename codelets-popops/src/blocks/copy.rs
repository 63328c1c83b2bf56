//! Copies between strided layouts, with vectors wherever each side has a contiguous axis.

use super::walk::{Rows, Walk};
use std::slice;
use tilerun_sdk::{
    DType, Element, Float, Isa, View, ViewMut, f16,
    simd::{self, Kernel, Simd},
};

/// Zeroes a view.
pub(super) fn zero<T: Element>(mut out: ViewMut<T>) {
    let (first, view) = (out.as_mut_ptr(), out.view());
    if view.is_empty() {
        return;
    }
    let mut layout = Layout::new(view, view, view.strides());
    let run = layout.walk.take_run().unwrap_or(1);
    // SAFETY: the layout reaches the view's own elements, and zero bits are a value of every `Element`.
    layout.for_each(|_, offset| unsafe { first.add(offset).write_bytes(0, run) });
}

/// Converts the elements of `from` to `to`. Panics if their shapes differ.
pub(super) fn convert<A: Float, B: Float>(isa: Isa, from: View<A>, mut to: ViewMut<B>) {
    assert_eq!(from.shape(), to.shape());
    if !from.is_empty() {
        let first = to.as_mut_ptr();
        // SAFETY: the layout reaches the two views' own elements.
        unsafe { Layout::new(from, to.view(), to.strides()).convert(isa, from.as_ptr(), first) }
    }
}

/// Transposes `[matrices, rows, columns]` to `[matrices, columns, rows]`. Panics on other shapes.
pub(super) fn transpose<T: Element>(isa: Isa, from: View<T>, mut to: ViewMut<T>) {
    let swapped = |axes: &[usize]| [axes[0], axes[2], axes[1]];
    assert!(to.shape().len() == 3 && from.shape() == swapped(to.shape()));
    if from.is_empty() {
        return;
    }
    let (source, destination) = (from.as_ptr(), to.as_mut_ptr());
    let layout = Layout::new(from, to.view(), &swapped(to.strides()));
    // SAFETY: the layout reaches the two views' own elements, and each cast keeps the element's size.
    unsafe {
        match T::DTYPE {
            DType::Half => layout.convert::<f16, f16>(isa, source.cast(), destination.cast()),
            // Vectors move any 32 bits unchanged, but not any 16.
            _ if size_of::<T>() == 4 => layout.convert::<f32, f32>(isa, source.cast(), destination.cast()),
            _ => layout.for_each(|from, to| *destination.add(to) = *source.add(from)),
        }
    }
}

/// Two views of one shape that is not empty. Selected rows have no stride, so they are kept out of the walk.
struct Layout<'a> {
    rows: usize,
    from: Rows<'a>,
    to: Rows<'a>,
    walk: Walk,
}

impl<'a> Layout<'a> {
    #[inline]
    fn new<A: Element, B: Element>(from: View<'a, A>, to: View<'a, B>, to_strides: &[usize]) -> Self {
        let (shape, strides) = (from.shape(), from.strides());
        if from.selection().is_none() && to.selection().is_none() {
            return Self { rows: 1, from: Rows::WHOLE, to: Rows::WHOLE, walk: Walk::new(shape, strides, to_strides) };
        }
        let walk = Walk::new(&shape[1..], &strides[1..], &to_strides[1..]);
        Self { rows: shape[0], from: Rows::of(from), to: Rows::of(to), walk }
    }

    #[inline(always)]
    fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        for row in 0..self.rows {
            let (from_row, to_row) = (self.from.offset(row), self.to.offset(row));
            self.walk.for_each(
                #[inline(always)]
                |from, to| visit(from_row + from, to_row + to),
            );
        }
    }

    /// # Safety
    /// What the layout reaches must be readable at `from` and writable at `to`, and must not overlap.
    unsafe fn convert<A: Float, B: Float>(self, isa: Isa, from: *const A, to: *mut B) {
        simd::dispatch(isa, Convert { layout: self, from, to });
    }
}

/// Made only by [`Layout::convert`], whose caller vouches for the memory.
struct Convert<'a, A, B> {
    layout: Layout<'a>,
    from: *const A,
    to: *mut B,
}

impl<A: Float, B: Float> Kernel for Convert<'_, A, B> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { mut layout, from: source, to: destination } = self;
        if let Some(run) = layout.walk.take_run() {
            return layout.for_each(
                #[inline(always)]
                // SAFETY: a run lies inside the layout, on both sides.
                |from, to| unsafe {
                    let from = slice::from_raw_parts(source.add(from), run);
                    simd::convert(simd, from, slice::from_raw_parts_mut(destination.add(to), run));
                },
            );
        }
        let mut outer = layout.walk;
        if let (Some(columns), Some(rows)) = (outer.take(|axis| axis.from == 1), outer.take(|axis| axis.to == 1)) {
            let shape = [rows.size, columns.size];
            return Layout { walk: outer, ..layout }.for_each(
                #[inline(always)]
                // SAFETY: the block spans two of the layout's axes.
                |from, to| unsafe {
                    simd::transpose_raw(simd, shape, source.add(from), rows.from, destination.add(to), columns.to);
                },
            );
        }
        let inner = layout.walk.take_last();
        layout.for_each(|from, to| {
            for index in 0..inner.size {
                // SAFETY: both offsets lie inside the layout.
                unsafe {
                    *destination.add(to + index * inner.to) =
                        B::from_f32((*source.add(from + index * inner.from)).to_f32());
                }
            }
        });
    }
}
