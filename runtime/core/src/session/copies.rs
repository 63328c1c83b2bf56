//! The runtime's own work on variables: copies, and reading the integers that steer a program.

use super::memory::Variables;
use crate::{Element, Result, graph::ProgramGraph};
use std::{ops::Range, ptr::null_mut};
use tilerun_abi::{NONE, Region};
use tilerun_model::{ForElement, bail};
use tilerun_sdk::{
    __private::copy_view,
    Isa, View, ViewMut,
    simd::{self, Kernel, Simd},
};

/// A program and one session's memory for it.
#[derive(Clone, Copy)]
pub(super) struct Copier<'a> {
    pub graph: &'a ProgramGraph,
    pub variables: &'a Variables,
}

impl<'a> Copier<'a> {
    /// One of the regions may be in `staging`.
    ///
    /// # Safety
    /// As for [`Variables::view`] and [`Variables::view_mut`].
    pub unsafe fn copy(self, from: &Region, to: &Region, staging: *mut u8) {
        struct Copy<'a>(Copier<'a>, &'a Region, &'a Region, *mut u8);
        impl ForElement for Copy<'_> {
            type Output = ();
            fn call<T: Element>(self) {
                let Self(Copier { graph, variables }, from, to, staging) = self;
                // SAFETY: the promise of `copy`'s caller.
                let (from, to) =
                    unsafe { (variables.view(graph, from, staging), variables.view_mut(graph, to, staging)) };
                copy_any::<T>(graph.target.simd, from, to);
            }
        }
        let home = if from.variable == NONE { to } else { from };
        self.graph.variable(home).dtype.dispatch(Copy(self, from, to, staging));
    }

    /// One task of a [`Work::CopyRows`](crate::graph::Work::CopyRows).
    pub fn copy_rows(self, regions: &[Region; 3], rows: Range<usize>) -> Result<()> {
        struct CopyRows<'a>(Copier<'a>, &'a [Region; 3], Range<usize>);
        impl ForElement for CopyRows<'_> {
            type Output = Result<()>;
            fn call<T: Element>(self) -> Result<()> {
                self.0.copy_rows_of::<T>(self.1, self.2)
            }
        }
        self.graph.variable(&regions[0]).dtype.dispatch(CopyRows(self, regions, rows))
    }

    fn copy_rows_of<T: Element>(self, [from, numbers, to]: &[Region; 3], rows: Range<usize>) -> Result<()> {
        let Self { graph, variables } = self;
        let to = *graph.tensor(to).slice(0, rows.clone()).region();
        // SAFETY: the compiler proved that the sources are apart from `to`, and each task has its own rows of that.
        let (from, mut to) =
            unsafe { (variables.view::<T>(graph, from, null_mut()), variables.view_mut::<T>(graph, &to, null_mut())) };
        let single = from.shape()[1] == 1;
        for (place, number) in self.row_numbers(numbers, rows).enumerate() {
            match number as usize {
                _ if number == u32::MAX => to.at(place).fill(T::default()),
                row if row >= from.shape()[0] => bail!("cannot copy row {row} of {}", from.shape()[0]),
                row if single => *to.get_mut([place, 0]) = from.get([row, 0]),
                row => copy_view(from.at(row), to.at(place)),
            }
        }
        Ok(())
    }

    /// Some of the row numbers of a [`Work::CopyRows`](crate::graph::Work::CopyRows).
    pub fn row_numbers(self, numbers: &'a Region, rows: Range<usize>) -> impl Iterator<Item = u32> {
        // SAFETY: the builder checked that they are `uint`s, and the compiler that their copy does not write them.
        let numbers = unsafe { self.variables.view::<u32>(self.graph, numbers, null_mut()) };
        rows.map(move |row| numbers.get([row]))
    }

    /// The integer of a [`Work::Read`](crate::graph::Work::Read).
    pub fn read(self, region: &Region) -> i64 {
        struct Read<'a>(Copier<'a>, &'a Region);
        impl ForElement for Read<'_> {
            type Output = i64;
            fn call<T: Element>(self) -> i64 {
                let mut value = [T::default()];
                // SAFETY: the builder checked that this is one integer, and nothing runs between supersteps.
                unsafe { self.0.variables.view::<T>(self.0.graph, self.1, null_mut()) }.copy_to(&mut value);
                value[0].widen() as i64
            }
        }
        self.graph.variable(region).dtype.dispatch(Read(self, region))
    }
}

/// As [`copy_view`], but quick also where the last two axes are transposed.
fn copy_any<T: Element>(isa: Isa, from: View<T>, mut to: ViewMut<T>) {
    let transposes = matches!((from.strides(), to.strides()), ([.., 1, (2..)], [.., _, 1]));
    match *from.shape() {
        [rows, columns] if transposes && from.selection().is_none() && to.view().selection().is_none() => {
            assert!(to.shape() == [rows, columns]);
            let strides = [from.strides()[1], to.strides()[0]];
            // SAFETY: both views have this shape and these strides, and `to` has its elements to itself.
            unsafe {
                if size_of::<T>() == size_of::<f32>() && rows.min(columns) >= LEAST_SIDE_FOR_VECTORS {
                    let [from, to] = [from.as_ptr().cast_mut(), to.as_mut_ptr()].map(|first| first.cast());
                    return simd::dispatch(isa, TransposeWords { from, to, shape: [columns, rows], strides });
                }
                transpose(from.as_ptr(), to.as_mut_ptr(), [rows, columns], strides);
            }
        }
        [count, _, _, ..] if transposes => (0..count).for_each(|index| copy_any(isa, from.at(index), to.at(index))),
        _ => copy_view(from, to),
    }
}

/// Thinner matrices would leave most lanes of a square of vectors empty.
const LEAST_SIDE_FOR_VECTORS: usize = 8;

/// [`transpose`] for any elements of four bytes, whose bits vectors keep. It is made only of pointers that suit that.
struct TransposeWords {
    from: *mut f32,
    to: *mut f32,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl Kernel for TransposeWords {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // SAFETY: the matrices are valid and apart, as the type requires.
        unsafe { simd::transpose_raw(simd, self.shape, self.from, self.strides[0], self.to, self.strides[1]) }
    }
}

/// Copies a column-major matrix to a row-major one, in bands narrow enough that each line of the source is used up
/// before it leaves the cache, even when the stride maps them all to one set.
///
/// # Safety
/// The matrices must be valid and apart, with `from_stride` elements between columns and `to_stride` between rows.
unsafe fn transpose<T: Copy>(
    from: *const T,
    to: *mut T,
    [rows, columns]: [usize; 2],
    [from_stride, to_stride]: [usize; 2],
) {
    const BAND_COLUMNS: usize = 8;
    const BAND_ROWS: usize = 32;
    for top in (0..rows).step_by(BAND_ROWS) {
        for left in (0..columns).step_by(BAND_COLUMNS) {
            for row in top..rows.min(top + BAND_ROWS) {
                for column in left..columns.min(left + BAND_COLUMNS) {
                    // SAFETY: the element is within the shape.
                    unsafe { *to.add(row * to_stride + column) = *from.add(column * from_stride + row) };
                }
            }
        }
    }
}
