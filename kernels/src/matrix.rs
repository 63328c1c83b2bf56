//! Matrices with any strides. Other threads may own what lies between their elements, so they are not slices.

use std::{marker::PhantomData, ops::Range, slice};
use tilerun_model::{DType, Float, Isa};
use tilerun_simd::{self as simd, Kernel, Simd};

/// A matrix to read. Every accessor checks its bounds.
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

impl<'a, T: Copy> Matrix<'a, T> {
    /// Rows that start `stride` elements apart. Panics if they overlap or `elements` is too short.
    #[inline(always)]
    pub fn new(elements: &'a [T], shape: [usize; 2], stride: usize) -> Self {
        check_span(elements.len(), shape, stride);
        Self { first: elements.as_ptr(), shape, strides: [stride, 1], elements: PhantomData }
    }

    /// The first elements of a slice, row by row. Panics if there are too few.
    #[inline(always)]
    pub fn row_major(elements: &'a [T], shape: [usize; 2]) -> Self {
        Self::new(elements, shape, shape[1])
    }

    /// Element `[row, column]` is `row * strides[0] + column * strides[1]` elements past `first`.
    ///
    /// # Safety
    /// Every such element must be readable, and not be written, during `'a`.
    pub unsafe fn from_raw_parts(first: *const T, shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self { first, shape, strides, elements: PhantomData }
    }

    /// The numbers of rows and of columns.
    #[inline(always)]
    pub fn shape(self) -> [usize; 2] {
        self.shape
    }

    /// Whether each row's elements follow one another.
    #[inline(always)]
    pub fn has_contiguous_rows(self) -> bool {
        self.strides[1] == 1 || self.shape[1] <= 1
    }

    /// The same elements with rows and columns swapped.
    #[must_use]
    #[inline(always)]
    pub fn transposed(mut self) -> Self {
        self.shape.reverse();
        self.strides.reverse();
        self
    }

    /// A range of the rows and of the columns.
    #[must_use]
    #[inline(always)]
    pub fn window(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0] && columns.end <= self.shape[1], "the window is outside the matrix");
        let first = self.first.wrapping_add(rows.start * self.strides[0] + columns.start * self.strides[1]);
        Self { first, shape: [rows.len(), columns.len()], ..self }
    }

    /// One row. Panics unless it is [contiguous](Self::has_contiguous_rows).
    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [T] {
        // SAFETY: these are the row's own elements.
        unsafe { slice::from_raw_parts(self.start_of_row(row), self.shape[1]) }
    }

    /// One element.
    #[inline(always)]
    pub fn get(self, row: usize, column: usize) -> T {
        // SAFETY: `window` checks that the element exists.
        unsafe { *self.window(row..row + 1, column..column + 1).first }
    }

    /// Where the first row starts, and the elements from one row to the next.
    #[inline(always)]
    pub(crate) fn raw_rows(self) -> (*const T, usize) {
        (self.first, self.strides[0])
    }

    /// It is fit for a slice even if the row is empty.
    #[inline(always)]
    fn start_of_row(self, row: usize) -> *const T {
        if self.shape[1] == 0 {
            return std::ptr::dangling();
        }
        assert!(row < self.shape[0] && self.has_contiguous_rows(), "the row must exist and be contiguous");
        self.first.wrapping_add(row * self.strides[0])
    }
}

impl<'a, T: Float> Matrix<'a, T> {
    /// The same matrix, if it holds floats.
    #[inline(always)]
    pub(crate) fn as_floats(self) -> Option<Matrix<'a, f32>> {
        let Self { first, shape, strides, .. } = self;
        (T::DTYPE == DType::Float).then_some(Matrix { first: first.cast(), shape, strides, elements: PhantomData })
    }

    /// Converts each row to the start of a run of `pitch` elements of `to`.
    #[inline(always)]
    pub(crate) fn copy_to<S: Simd, U: Float>(self, simd: S, to: &mut [U], pitch: usize) {
        let conversion = Conversion { from: self, to: MatrixMut::new(to, self.shape, pitch) };
        simd.outlined(
            #[inline(always)]
            move || conversion.run(simd),
        );
    }
}

/// A matrix to write.
pub struct MatrixMut<'a, T>(Matrix<'a, T>, PhantomData<&'a mut [T]>);

impl<'a, T: Copy> MatrixMut<'a, T> {
    /// As [`Matrix::new`].
    #[inline(always)]
    pub fn new(elements: &'a mut [T], shape: [usize; 2], stride: usize) -> Self {
        check_span(elements.len(), shape, stride);
        // SAFETY: the rows are apart and inside the slice, which is borrowed exclusively.
        unsafe { Self::from_raw_parts(elements.as_mut_ptr(), shape, [stride, 1]) }
    }

    /// As [`Matrix::row_major`].
    #[inline(always)]
    pub fn row_major(elements: &'a mut [T], shape: [usize; 2]) -> Self {
        Self::new(elements, shape, shape[1])
    }

    /// # Safety
    /// Every element that the shape and the strides reach must be writable, and used by nothing else, during `'a`. No
    /// two may coincide.
    pub unsafe fn from_raw_parts(first: *mut T, shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self(Matrix { first, shape, strides, elements: PhantomData }, PhantomData)
    }

    /// As [`Matrix::shape`].
    #[inline(always)]
    pub fn shape(&self) -> [usize; 2] {
        self.0.shape
    }

    /// As [`Matrix::has_contiguous_rows`].
    #[inline(always)]
    pub fn has_contiguous_rows(&self) -> bool {
        self.0.has_contiguous_rows()
    }

    /// As [`Matrix::transposed`].
    #[must_use]
    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self(self.0.transposed(), PhantomData)
    }

    /// As [`Matrix::window`].
    #[inline(always)]
    pub fn window(&mut self, rows: Range<usize>, columns: Range<usize>) -> MatrixMut<'_, T> {
        MatrixMut(self.0.window(rows, columns), PhantomData)
    }

    /// Some whole rows.
    #[inline(always)]
    pub(crate) fn rows(&mut self, rows: Range<usize>) -> MatrixMut<'_, T> {
        self.window(rows, 0..self.0.shape[1])
    }

    /// As [`Matrix::row`].
    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        // SAFETY: these are the row's own elements, and the matrix is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.0.start_of_row(row).cast_mut(), self.0.shape[1]) }
    }

    /// Sets one element.
    #[inline(always)]
    pub fn set(&mut self, row: usize, column: usize, value: T) {
        // SAFETY: `window` checks that the element exists, and the matrix is borrowed exclusively.
        unsafe { *self.0.window(row..row + 1, column..column + 1).first.cast_mut() = value }
    }

    /// As [`Matrix::raw_rows`]. Panics unless they are contiguous.
    #[inline(always)]
    pub(crate) fn raw_rows(&mut self) -> (*mut T, usize) {
        assert!(self.has_contiguous_rows());
        (self.0.first.cast_mut(), self.0.strides[0])
    }
}

impl<'a, T: Float> MatrixMut<'a, T> {
    /// The same matrix, if it holds floats.
    #[inline(always)]
    pub(crate) fn into_floats(self) -> Option<MatrixMut<'a, f32>> {
        Some(MatrixMut(self.0.as_floats()?, PhantomData))
    }
}

#[inline(always)]
fn check_span(len: usize, [rows, columns]: [usize; 2], stride: usize) {
    let span = rows.saturating_sub(1).saturating_mul(stride).saturating_add(columns);
    let are_apart = rows == 1 || columns <= stride;
    assert!(rows == 0 || columns == 0 || (are_apart && span <= len), "the rows overlap, or do not fit");
}

/// Copies a matrix to another of its shape, converting the elements.
pub fn copy<A: Float, B: Float>(isa: Isa, mut from: Matrix<A>, mut to: MatrixMut<B>) {
    assert_eq!(from.shape, to.shape());
    if to.0.strides[1] != 1 {
        from = from.transposed();
        to = to.transposed();
    }
    simd::dispatch(isa, Conversion { from, to });
}

/// Two matrices of one shape.
struct Conversion<'a, 'b, A, B> {
    from: Matrix<'a, A>,
    to: MatrixMut<'b, B>,
}

impl<A: Float, B: Float> Kernel for Conversion<'_, '_, A, B> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { from, mut to } = self;
        let [rows, columns] = from.shape;
        match (from.strides, to.0.strides) {
            _ if rows == 0 || columns == 0 => {}
            ([_, 1], [_, 1]) => {
                for row in 0..rows {
                    simd::convert(simd, from.row(row), to.row(row));
                }
            }
            ([_, 0], [_, 1]) => {
                for row in 0..rows {
                    to.row(row).fill(B::from_f32(from.get(row, 0).to_f32()));
                }
            }
            // SAFETY: the two blocks are the matrices' own elements, and nothing else uses those of `to`.
            ([1, from_stride], [to_stride, 1]) => unsafe {
                simd::transpose_raw(simd, [columns, rows], from.first, from_stride, to.0.first.cast_mut(), to_stride);
            },
            _ => {
                for row in 0..rows {
                    for column in 0..columns {
                        to.set(row, column, B::from_f32(from.get(row, column).to_f32()));
                    }
                }
            }
        }
    }
}
