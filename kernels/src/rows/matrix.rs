//! Matrices with any strides. Other threads' elements may lie between their rows, so no slice can span one.

use std::{marker::PhantomData, ops::Range, slice};
use tilerun_model::{Float, Isa};
use tilerun_simd::{self as simd, Kernel, Simd};

/// A matrix to read. Every accessor checks its bounds.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    first: *const T,
    shape: [usize; 2],
    strides: [usize; 2],
    elements: PhantomData<&'a [T]>,
}

impl<'a, T: Copy> Rows<'a, T> {
    /// Rows that start `stride` elements apart. Panics if they overlap or `elements` is too short.
    pub fn new(elements: &'a [T], shape: [usize; 2], stride: usize) -> Self {
        check_span(elements.len(), shape, stride);
        Self { first: elements.as_ptr(), shape, strides: [stride, 1], elements: PhantomData }
    }

    /// # Safety
    /// Every element that the shape and the strides reach must be readable, and not be written, during `'a`.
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
    pub fn window(mut self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.shape[0] && columns.end <= self.shape[1]);
        self.first = self.first.wrapping_add(rows.start * self.strides[0] + columns.start * self.strides[1]);
        self.shape = [rows.len(), columns.len()];
        self
    }

    /// One row. Panics unless it is [contiguous](Self::has_contiguous_rows).
    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [T] {
        if self.shape[1] == 0 {
            return &[];
        }
        assert!(self.has_contiguous_rows());
        // SAFETY: the row is the matrix's own, and its elements follow the first.
        unsafe { slice::from_raw_parts(self.element(row, 0), self.shape[1]) }
    }

    /// One element.
    #[inline(always)]
    pub fn get(self, row: usize, column: usize) -> T {
        // SAFETY: `element` checks the bounds.
        unsafe { *self.element(row, column) }
    }

    #[inline(always)]
    fn element(self, row: usize, column: usize) -> *const T {
        assert!(row < self.shape[0] && column < self.shape[1]);
        self.first.wrapping_add(row * self.strides[0] + column * self.strides[1])
    }
}

/// A matrix to write.
pub struct RowsMut<'a, T>(Rows<'a, T>, PhantomData<&'a mut [T]>);

impl<'a, T: Copy> RowsMut<'a, T> {
    /// As [`Rows::new`].
    pub fn new(elements: &'a mut [T], shape: [usize; 2], stride: usize) -> Self {
        check_span(elements.len(), shape, stride);
        // SAFETY: the rows are apart and inside the slice, which is borrowed exclusively.
        unsafe { Self::from_raw_parts(elements.as_mut_ptr(), shape, [stride, 1]) }
    }

    /// # Safety
    /// Every element that the shape and the strides reach must be writable, and used by nothing else, during `'a`. No
    /// two may coincide.
    pub unsafe fn from_raw_parts(first: *mut T, shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self(Rows { first, shape, strides, elements: PhantomData }, PhantomData)
    }

    /// The same elements, to read.
    #[inline(always)]
    pub fn rows(&self) -> Rows<'_, T> {
        self.0
    }

    /// As [`Rows::transposed`].
    #[must_use]
    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self(self.0.transposed(), PhantomData)
    }

    /// As [`Rows::window`].
    #[inline(always)]
    pub fn window(&mut self, rows: Range<usize>, columns: Range<usize>) -> RowsMut<'_, T> {
        RowsMut(self.0.window(rows, columns), PhantomData)
    }

    /// As [`Rows::row`].
    #[inline(always)]
    pub fn row(&mut self, row: usize) -> &mut [T] {
        if self.0.shape[1] == 0 {
            return &mut [];
        }
        assert!(self.0.has_contiguous_rows());
        // SAFETY: as in `Rows::row`, and the matrix is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.0.element(row, 0).cast_mut(), self.0.shape[1]) }
    }

    /// Sets one element.
    #[inline(always)]
    pub fn set(&mut self, row: usize, column: usize, value: T) {
        // SAFETY: `element` checks the bounds, and the matrix is borrowed exclusively.
        unsafe { *self.0.element(row, column).cast_mut() = value }
    }
}

fn check_span(len: usize, [rows, columns]: [usize; 2], stride: usize) {
    let span = rows.saturating_sub(1).saturating_mul(stride).saturating_add(columns);
    assert!(rows == 0 || columns == 0 || (columns <= stride && span <= len));
}

/// Copies a matrix to another of its shape, converting the elements.
pub fn copy<A: Float, B: Float>(isa: Isa, mut from: Rows<A>, mut to: RowsMut<B>) {
    assert_eq!(from.shape, to.0.shape);
    if to.0.strides[1] != 1 {
        (from, to) = (from.transposed(), to.transposed());
    }
    if !from.shape.contains(&0) {
        simd::dispatch(isa, Conversion { from, to });
    }
}

/// Two matrices of one shape, which is not empty.
struct Conversion<'a, 'b, A, B> {
    from: Rows<'a, A>,
    to: RowsMut<'b, B>,
}

impl<A: Float, B: Float> Kernel for Conversion<'_, '_, A, B> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { from, mut to } = self;
        let [rows, columns] = from.shape;
        match (from.strides, to.0.strides) {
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
