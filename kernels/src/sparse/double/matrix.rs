//! Dense matrices of doubles with any strides.

use std::marker::PhantomData;

/// A matrix to read.
#[derive(Clone, Copy)]
pub struct Doubles<'a> {
    pub(super) first: *const f64,
    shape: [usize; 2],
    pub(super) strides: [usize; 2],
    elements: PhantomData<&'a [f64]>,
}

/// A matrix to write.
pub struct DoublesMut<'a> {
    pub(super) first: *mut f64,
    shape: [usize; 2],
    pub(super) strides: [usize; 2],
    elements: PhantomData<&'a mut [f64]>,
}

impl<'a> Doubles<'a> {
    /// The matrix in `elements` whose rows are `pitch` apart.
    pub fn new(elements: &'a [f64], shape: [usize; 2], pitch: usize) -> Self {
        check_rows(elements.len(), shape, pitch);
        Self { first: elements.as_ptr(), shape, strides: [pitch, 1], elements: PhantomData }
    }

    /// Its rows and columns.
    pub fn shape(self) -> [usize; 2] {
        self.shape
    }

    /// Its transpose.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { shape: swapped(self.shape), strides: swapped(self.strides), ..self }
    }

    /// The part of this `shape` that starts at `corner`.
    #[must_use]
    pub fn part(self, corner: [usize; 2], shape: [usize; 2]) -> Self {
        Self { first: self.first.wrapping_add(offset(self.shape, self.strides, corner, shape)), shape, ..self }
    }
}

impl<'a> DoublesMut<'a> {
    /// The matrix in `elements` whose rows are `pitch` apart.
    pub fn new(elements: &'a mut [f64], shape: [usize; 2], pitch: usize) -> Self {
        check_rows(elements.len(), shape, pitch);
        Self { first: elements.as_mut_ptr(), shape, strides: [pitch, 1], elements: PhantomData }
    }

    /// # Safety
    /// Every element must be writable, and be used by nothing else for `'a`.
    pub unsafe fn from_raw_parts(first: *mut f64, shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self { first, shape, strides, elements: PhantomData }
    }

    /// Its rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }

    /// Its transpose.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { shape: swapped(self.shape), strides: swapped(self.strides), ..self }
    }

    /// The part of this `shape` that starts at `corner`.
    pub fn part(&mut self, corner: [usize; 2], shape: [usize; 2]) -> DoublesMut<'_> {
        let first = self.first.wrapping_add(offset(self.shape, self.strides, corner, shape));
        DoublesMut { first, shape, strides: self.strides, elements: PhantomData }
    }

    /// Replaces each element with what `change` makes of its row, its column and its value.
    pub fn update(&mut self, mut change: impl FnMut([usize; 2], f64) -> f64) {
        for row in 0..self.shape[0] {
            for column in 0..self.shape[1] {
                // SAFETY: the element is within the shape.
                let element = unsafe { &mut *self.first.add(row * self.strides[0] + column * self.strides[1]) };
                *element = change([row, column], *element);
            }
        }
    }

    /// Copies a matrix of the same shape.
    pub fn copy_from(&mut self, from: Doubles) {
        /// The doubles in a cache line.
        const LINE: usize = 8;

        assert!(self.shape == from.shape);
        let [rows, columns] = self.shape;
        let are_rows_whole = self.has_contiguous_rows() && (from.strides[1] == 1 || columns == 1);
        // SAFETY: only elements within the shape are touched, and the borrows keep the two matrices apart.
        unsafe {
            if are_rows_whole && self.strides[0] == columns && from.strides[0] == columns {
                return self.first.copy_from_nonoverlapping(from.first, rows * columns);
            }
            if are_rows_whole && columns >= LINE {
                for row in 0..rows {
                    let to = self.first.add(row * self.strides[0]);
                    let from = from.first.add(row * from.strides[0]);
                    to.copy_from_nonoverlapping(from, columns);
                }
                return;
            }
            // A few rows at a time, so that a transposed side uses all of each line that it touches.
            for top in (0..rows).step_by(LINE) {
                for column in 0..columns {
                    let to = self.first.add(column * self.strides[1]);
                    let source = from.first.add(column * from.strides[1]);
                    for row in top..rows.min(top + LINE) {
                        *to.add(row * self.strides[0]) = *source.add(row * from.strides[0]);
                    }
                }
            }
        }
    }

    pub(super) fn has_contiguous_rows(&self) -> bool {
        self.strides[1] == 1 || self.shape[1] == 1
    }
}

fn swapped([first, second]: [usize; 2]) -> [usize; 2] {
    [second, first]
}

fn check_rows(len: usize, [rows, columns]: [usize; 2], pitch: usize) {
    let needed = if rows == 0 { Some(0) } else { (rows - 1).checked_mul(pitch).and_then(|n| n.checked_add(columns)) };
    assert!(columns <= pitch && needed.is_some_and(|needed| needed <= len), "the matrix is larger than its elements");
}

/// Where a part starts, which must lie within the `whole` shape.
fn offset(whole: [usize; 2], strides: [usize; 2], corner: [usize; 2], shape: [usize; 2]) -> usize {
    assert!((0..2).all(|axis| corner[axis] <= whole[axis] && shape[axis] <= whole[axis] - corner[axis]));
    corner[0] * strides[0] + corner[1] * strides[1]
}
