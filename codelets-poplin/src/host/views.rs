//! The runtime's views as the kernels' matrices. Each function panics unless its view is a matrix of that kind.

use tilerun_kernels::{
    dense::Left,
    epilogue::Bias,
    matrix::{Matrix, MatrixMut},
    pixels::Image,
};
use tilerun_sdk::{Float, Graph, Tensor, View, ViewMut};

/// The shape and the strides.
fn layout<T: Float>(view: View<T>) -> ([usize; 2], [usize; 2]) {
    match (view.shape(), view.strides(), view.selection()) {
        (&[rows, columns], &[down, across], None) => ([rows, columns], [down, across]),
        (shape, ..) => panic!("expected a matrix that selects no rows, but the view is {shape:?}"),
    }
}

pub(super) fn matrix<T: Float>(view: View<T>) -> Matrix<T> {
    let (shape, strides) = layout(view);
    // SAFETY: these are the view's own elements, for as long as it has them.
    unsafe { Matrix::from_raw_parts(view.as_ptr(), shape, strides) }
}

pub(super) fn bias<T: Float>(view: View<T>) -> Bias<T> {
    let (shape, strides) = layout(view);
    // SAFETY: as in `matrix`.
    unsafe { Bias::from_raw_parts(view.as_ptr(), shape, strides) }
}

pub(super) fn image<T: Float>(view: View<T>) -> Image<T> {
    let (Ok(shape), Ok(strides), None) = (view.shape().try_into(), view.strides().try_into(), view.selection()) else {
        panic!("expected an image that selects no rows, but the view is {:?}", view.shape());
    };
    // SAFETY: as in `matrix`.
    unsafe { Image::from_raw_parts(view.as_ptr(), shape, strides) }
}

/// The view if it is row-major, or else a copy that is.
pub(crate) fn row_major(graph: &mut Graph, view: Tensor) -> Tensor {
    if view.is_contiguous() {
        return view;
    }
    let copy = graph.variable("laid out", view.dtype(), view.shape());
    graph.copy("lay out a view", &[(view, copy)]);
    copy
}

/// A left operand, which is packed unless `block_depth` is 0.
pub(super) fn left<T: Float>(view: View<T>, block_depth: usize) -> Left<T> {
    if block_depth == 0 { Left::Plain(matrix(view)) } else { Left::Packed { blocks: matrix(view), block_depth } }
}

pub(super) fn matrix_mut<T: Float>(mut view: ViewMut<T>) -> MatrixMut<T> {
    let (shape, strides) = layout(view.view());
    assert!(shape[1] <= 1 || strides[1] == 1, "the elements of a result's row must follow one another");
    // SAFETY: these are the view's own elements, which are distinct and which it had to itself.
    unsafe { MatrixMut::from_raw_parts(view.as_mut_ptr(), shape, [strides[0], 1]) }
}
