//! Hands the kernels the matrices that a view's last two axes form.

use tilerun_kernels::matrix::{Matrix, MatrixMut};
use tilerun_sdk::{Element, View, ViewMut};

/// How many matrices a tensor of this shape has, and their rows and columns. An estimator may be given any shape.
pub(super) fn sizes(shape: &[usize]) -> (usize, [usize; 2]) {
    shape.split_last_chunk().map_or((0, [0; 2]), |(leading, &matrix)| (leading.iter().product(), matrix))
}

/// The matrix with this number, counted in row-major order. Panics if there is none.
pub(super) fn matrix<T: Element>(view: View<'_, T>, number: usize) -> Matrix<'_, T> {
    let (offset, shape, strides) = locate(view, number);
    // SAFETY: the matrix is part of the view, and lives as long.
    unsafe { Matrix::from_raw_parts(view.as_ptr().wrapping_add(offset), shape, strides) }
}

/// As [`matrix`], to write.
pub(super) fn matrix_mut<'a, T: Element>(view: &'a mut ViewMut<T>, number: usize) -> MatrixMut<'a, T> {
    let (offset, shape, strides) = locate(view.view(), number);
    // SAFETY: the matrix is part of the view, which is borrowed exclusively.
    unsafe { MatrixMut::from_raw_parts(view.as_mut_ptr().wrapping_add(offset), shape, strides) }
}

/// A matrix's offset, shape and strides.
fn locate<T: Element>(view: View<T>, mut number: usize) -> (usize, [usize; 2], [usize; 2]) {
    let (count, shape) = sizes(view.shape());
    assert!(number < count && view.selection().is_none(), "popnn's vertices take whole axes, not selected rows");
    let leading = view.shape().len() - 2;
    let mut offset = 0;
    for (size, stride) in view.shape().iter().zip(view.strides()).take(leading).rev() {
        offset += number % size * stride;
        number /= size;
    }
    (offset, shape, [view.strides()[leading], view.strides()[leading + 1]])
}
