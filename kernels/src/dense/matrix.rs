//! Strided matrices. Other threads may own what lies between their elements, so they are not slices.

use std::{marker::PhantomData, ops::Range, slice};
use tilerun_model::{DType, Float};
use tilerun_simd::{Simd, convert, transpose_raw};

/// A matrix to read, with any strides.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    first: *const T,
    shape: [usize; 2],
    strides: [usize; 2],
    elements: PhantomData<&'a [T]>,
}

// SAFETY: it only reads, as a `&[T]` does.
unsafe impl<T: Sync> Send for Matrix<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Matrix<'_, T> {}

impl<'a, T: Float> Matrix<'a, T> {
    /// The first elements of a slice, row by row. Panics if there are too few.
    pub fn row_major(elements: &'a [T], shape: [usize; 2]) -> Self {
        let first = elements[..shape[0].saturating_mul(shape[1])].as_ptr();
        Self { first, shape, strides: [shape[1], 1], elements: PhantomData }
    }

    /// Element `[row, column]` is `row * strides[0] + column * strides[1]` elements past `first`.
    ///
    /// # Safety
    /// Every such element must be readable, and not be written, during `'a`.
    pub unsafe fn from_raw_parts(first: *const T, shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self { first, shape, strides, elements: PhantomData }
    }

    /// The rows and the columns.
    #[inline(always)]
    pub fn shape(self) -> [usize; 2] {
        self.shape
    }

    /// The matrix with its rows and columns swapped.
    #[must_use]
    #[inline(always)]
    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// Some rows and columns. Panics if they are outside the matrix.
    #[must_use]
    #[inline(always)]
    pub fn window(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0] && columns.end <= self.shape[1], "the window is outside the matrix");
        let first = self.first.wrapping_add(rows.start * self.strides[0] + columns.start * self.strides[1]);
        Self { first, shape: [rows.len(), columns.len()], ..self }
    }

    /// Whether the elements of each row follow one another.
    #[inline(always)]
    pub fn has_contiguous_rows(self) -> bool {
        self.strides[1] == 1 || self.shape[1] <= 1
    }

    /// Where the first row starts, and the elements from one row to the next.
    #[inline(always)]
    pub(crate) fn raw_rows(self) -> (*const T, usize) {
        (self.first, self.strides[0])
    }

    /// Panics unless the row exists and is contiguous.
    #[inline(always)]
    pub(crate) fn row(self, row: usize) -> &'a [T] {
        assert!(row < self.shape[0] && self.has_contiguous_rows(), "the row must exist and be contiguous");
        // SAFETY: these are the row's elements, as just checked.
        unsafe { slice::from_raw_parts(self.first.add(row * self.strides[0]), self.shape[1]) }
    }

    #[inline(always)]
    pub(crate) fn get(self, row: usize, column: usize) -> T {
        // SAFETY: `window` checks that the element exists.
        unsafe { *self.window(row..row + 1, column..column + 1).first }
    }

    /// The same matrix, if it holds floats.
    #[inline(always)]
    pub(crate) fn as_floats(self) -> Option<Matrix<'a, f32>> {
        let Self { first, shape, strides, .. } = self;
        (T::DTYPE == DType::Float).then_some(Matrix { first: first.cast(), shape, strides, elements: PhantomData })
    }

    /// Converts each row to the start of a run of `pitch` elements of `to`.
    #[inline(always)]
    pub(crate) fn copy_to<S: Simd, U: Float>(self, simd: S, to: &mut [U], pitch: usize) {
        let [rows, columns] = self.shape;
        if rows == 0 || columns == 0 {
            return;
        }
        let to = &mut to[..(rows - 1).saturating_mul(pitch).saturating_add(columns)];
        simd.outlined(
            #[inline(always)]
            move || match self.strides {
                [_, 1] => {
                    for row in 0..rows {
                        convert(simd, self.row(row), &mut to[row * pitch..][..columns]);
                    }
                }
                // SAFETY: the source is this matrix, column by column, and `to` was cut to end with the last row.
                [1, stride] => unsafe {
                    transpose_raw(simd, [columns, rows], self.first, stride, to.as_mut_ptr(), pitch);
                },
                _ => {
                    for row in 0..rows {
                        for (column, to) in to[row * pitch..][..columns].iter_mut().enumerate() {
                            *to = U::from_f32(self.get(row, column).to_f32());
                        }
                    }
                }
            },
        );
    }
}

/// A matrix to write. The elements of each row follow one another.
pub struct MatrixMut<'a, T> {
    first: *mut T,
    shape: [usize; 2],
    stride: usize,
    elements: PhantomData<&'a mut [T]>,
}

impl<'a, T: Float> MatrixMut<'a, T> {
    /// The first elements of a slice, row by row. Panics if there are too few.
    pub fn row_major(elements: &'a mut [T], shape: [usize; 2]) -> Self {
        let first = elements[..shape[0].saturating_mul(shape[1])].as_mut_ptr();
        Self { first, shape, stride: shape[1], elements: PhantomData }
    }

    /// Each row starts `stride` elements after the one before.
    ///
    /// # Safety
    /// The rows must not overlap, must be writable, and must be used by nothing else during `'a`.
    pub unsafe fn from_raw_parts(first: *mut T, shape: [usize; 2], stride: usize) -> Self {
        Self { first, shape, stride, elements: PhantomData }
    }

    /// The rows and the columns.
    #[inline(always)]
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// Some of the rows. Panics if they are outside the matrix.
    #[inline(always)]
    pub(crate) fn rows(&mut self, rows: Range<usize>) -> MatrixMut<'_, T> {
        assert!(rows.end <= self.shape[0], "the rows are outside the matrix");
        let first = self.first.wrapping_add(rows.start * self.stride);
        MatrixMut { first, shape: [rows.len(), self.shape[1]], stride: self.stride, elements: PhantomData }
    }

    /// Where the first row starts, and the elements from one row to the next.
    #[inline(always)]
    pub(crate) fn raw_rows(&mut self) -> (*mut T, usize) {
        (self.first, self.stride)
    }

    #[inline(always)]
    pub(crate) fn row(&mut self, row: usize) -> &mut [T] {
        // SAFETY: `rows` checks that the row exists, and the matrix is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.rows(row..row + 1).first, self.shape[1]) }
    }

    /// The same matrix, if it holds floats.
    #[inline(always)]
    pub(crate) fn into_floats(self) -> Option<MatrixMut<'a, f32>> {
        let Self { first, shape, stride, .. } = self;
        (T::DTYPE == DType::Float).then_some(MatrixMut { first: first.cast(), shape, stride, elements: PhantomData })
    }
}
