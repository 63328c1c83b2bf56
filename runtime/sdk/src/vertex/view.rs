//! Strided windows on a field's elements.

use crate::Element;
use std::{marker::PhantomData, slice};

/// Elements with any strides. The rows (entries of the first dimension) may also be a [`Selection`](crate::Selection).
///
/// Every safe accessor checks its bounds.
#[derive(Clone, Copy)]
pub struct View<'a, T> {
    first: *const T,
    shape: &'a [usize],
    strides: &'a [usize],
    rows: Option<&'a [u32]>,
}

// SAFETY: it is a shared borrow of plain numbers, as a slice is.
unsafe impl<T: Element> Send for View<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Element> Sync for View<'_, T> {}

impl<'a, T: Element> View<'a, T> {
    /// # Safety
    /// Every element that the layout reaches must be readable, and not be written, during `'a`. `strides` has an entry
    /// for each dimension and `rows` one for each row.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn from_raw_parts(
        first: *const T,
        shape: &'a [usize],
        strides: &'a [usize],
        rows: Option<&'a [u32]>,
    ) -> Self {
        Self { first, shape, strides, rows }
    }

    /// The dimensions.
    #[inline]
    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    /// How many elements apart the entries of each dimension are.
    #[inline]
    pub fn strides(self) -> &'a [usize] {
        self.strides
    }

    /// If the rows are a selection: row `i` starts `selection[i] * strides[0]` elements past [`as_ptr`](Self::as_ptr).
    #[inline]
    pub fn selection(self) -> Option<&'a [u32]> {
        self.rows
    }

    /// Where the strides count from. Only the view's own elements may be read through it.
    #[inline]
    pub fn as_ptr(self) -> *const T {
        self.first
    }

    /// How many elements there are.
    #[inline]
    pub fn len(self) -> usize {
        self.shape.iter().product()
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.shape.contains(&0)
    }

    /// Entry `index` of the first dimension, which the result lacks.
    #[inline]
    #[track_caller]
    pub fn at(self, index: usize) -> Self {
        assert!(self.shape.first().is_some_and(|&size| index < size), "index {index} is outside {:?}", self.shape);
        let row = self.rows.map_or(index, |rows| rows[index] as usize);
        let first = self.first.wrapping_add(row * self.strides[0]);
        Self { first, shape: &self.shape[1..], strides: &self.strides[1..], rows: None }
    }

    /// The elements as one slice, if they follow one another in memory.
    #[inline]
    pub fn as_slice(self) -> Option<&'a [T]> {
        let mut len = 1;
        for (&size, &stride) in self.shape.iter().zip(self.strides).rev() {
            if size != 1 && stride != len {
                return self.is_empty().then_some(&[]);
            }
            len *= size;
        }
        match (len, self.rows) {
            (0, _) => Some(&[]),
            // SAFETY: the loop showed that the view is exactly these `len` elements.
            (_, None) => Some(unsafe { slice::from_raw_parts(self.first, len) }),
            _ => None,
        }
    }

    /// Entry `index` of the first dimension as a slice.
    ///
    /// # Panics
    /// If there is no such row, or its elements do not follow one another.
    #[inline]
    #[track_caller]
    pub fn row(self, index: usize) -> &'a [T] {
        self.at(index).as_slice().expect("the row's elements must follow one another in memory")
    }

    /// One element.
    #[inline]
    #[track_caller]
    pub fn get<const RANK: usize>(self, index: [usize; RANK]) -> T {
        // SAFETY: `element` checks the bounds.
        unsafe { *self.element(index) }
    }

    #[inline]
    #[track_caller]
    fn element<const RANK: usize>(self, index: [usize; RANK]) -> *const T {
        assert!(self.shape.len() == RANK, "{RANK} indices cannot pick an element of {:?}", self.shape);
        index.into_iter().fold(self, Self::at).first
    }

    /// Copies the elements, in row-major order, to a slice of the same length.
    #[track_caller]
    pub fn copy_to(self, elements: &mut [T]) {
        let strides = row_major_strides(self.shape, elements.len());
        // SAFETY: the layout covers exactly the slice, which is borrowed exclusively.
        copy_view(self, unsafe {
            ViewMut::from_raw_parts(elements.as_mut_ptr(), self.shape, &strides[..self.shape.len()], None)
        });
    }
}

/// A [`View`] that can be written.
pub struct ViewMut<'a, T> {
    view: View<'a, T>,
    exclusive: PhantomData<&'a mut T>,
}

impl<'a, T: Element> ViewMut<'a, T> {
    /// # Safety
    /// As for [`View::from_raw_parts`]; also, nothing else may use the elements during `'a`, and no two may coincide.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn from_raw_parts(
        first: *mut T,
        shape: &'a [usize],
        strides: &'a [usize],
        rows: Option<&'a [u32]>,
    ) -> Self {
        Self { view: View { first, shape, strides, rows }, exclusive: PhantomData }
    }

    /// The same elements, to read.
    #[inline]
    pub fn view(&self) -> View<'_, T> {
        self.view
    }

    /// The dimensions.
    #[inline]
    pub fn shape(&self) -> &'a [usize] {
        self.view.shape
    }

    /// How many elements apart the entries of each dimension are.
    #[inline]
    pub fn strides(&self) -> &'a [usize] {
        self.view.strides
    }

    /// Where the strides count from. Only the view's own elements may be used through it.
    #[inline]
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.view.first.cast_mut()
    }

    /// The same view, for a shorter time.
    #[inline]
    pub fn reborrow(&mut self) -> ViewMut<'_, T> {
        ViewMut { view: self.view, exclusive: PhantomData }
    }

    /// Entry `index` of the first dimension, which the result lacks.
    #[inline]
    #[track_caller]
    pub fn at(&mut self, index: usize) -> ViewMut<'_, T> {
        ViewMut { view: self.view.at(index), exclusive: PhantomData }
    }

    /// The elements as one slice, if they follow one another in memory.
    #[inline]
    pub fn into_slice(self) -> Option<&'a mut [T]> {
        match self.view.as_slice()?.len() {
            0 => Some(&mut []),
            // SAFETY: the view is exactly these elements, and has them to itself.
            len => Some(unsafe { slice::from_raw_parts_mut(self.view.first.cast_mut(), len) }),
        }
    }

    /// Entry `index` of the first dimension as a slice.
    ///
    /// # Panics
    /// If there is no such row, or its elements do not follow one another.
    #[inline]
    #[track_caller]
    pub fn row(&mut self, index: usize) -> &mut [T] {
        self.at(index).into_slice().expect("the row's elements must follow one another in memory")
    }

    /// One element.
    #[inline]
    #[track_caller]
    pub fn get_mut<const RANK: usize>(&mut self, index: [usize; RANK]) -> &mut T {
        // SAFETY: `element` checks the bounds, and the view has its elements to itself.
        unsafe { &mut *self.view.element(index).cast_mut() }
    }

    /// Sets the elements, in row-major order, from a slice of the same length.
    #[track_caller]
    pub fn copy_from(&mut self, elements: &[T]) {
        let shape = self.shape();
        let strides = row_major_strides(self.shape(), elements.len());
        copy_view(
            View { first: elements.as_ptr(), shape, strides: &strides[..shape.len()], rows: None },
            self.reborrow(),
        );
    }

    /// Sets every element.
    pub fn fill(&mut self, value: T) {
        match self.reborrow().into_slice() {
            Some(elements) => elements.fill(value),
            None => (0..self.shape()[0]).for_each(|index| self.at(index).fill(value)),
        }
    }
}

#[track_caller]
fn row_major_strides(shape: &[usize], len: usize) -> [usize; tilerun_abi::RANK] {
    assert!(shape.iter().product::<usize>() == len, "{len} elements cannot have the shape {shape:?}");
    crate::plan::row_major_strides(shape)
}

/// Copies between two views of one shape.
pub fn copy_view<T: Element>(from: View<T>, mut to: ViewMut<T>) {
    assert!(from.shape == to.shape(), "cannot copy {:?} to {:?}", from.shape, to.shape());
    if let (Some(from), Some(to)) = (from.as_slice(), to.reborrow().into_slice()) {
        return to.copy_from_slice(from);
    }
    match *from.shape {
        [rows, columns] => {
            let step_from = from.strides[1];
            let step_to = to.strides()[1];
            for row in 0..rows {
                let from = from.at(row).first;
                let to = to.at(row).as_mut_ptr();
                // SAFETY: both rows have `columns` elements at these steps, and `to` has its own to itself.
                unsafe {
                    if step_from == 1 && step_to == 1 {
                        to.copy_from_nonoverlapping(from, columns);
                    } else {
                        (0..columns).for_each(|column| *to.add(column * step_to) = *from.add(column * step_from));
                    }
                }
            }
        }
        [len] => (0..len).for_each(|index| *to.get_mut([index]) = from.get([index])),
        _ => (0..from.shape[0]).for_each(|index| copy_view(from.at(index), to.at(index))),
    }
}
