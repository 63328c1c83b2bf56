//! Steps through two strided layouts of one shape together.

use tilerun_sdk::{Element, Tensor, View};

/// An axis, with its stride in the source and in the destination.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub size: usize,
    pub from: usize,
    pub to: usize,
}

impl Axis {
    const SINGLE: Self = Self { size: 1, from: 1, to: 1 };
}

/// The axes that have more than one entry, joined where both layouts allow it.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    axes: [Axis; Tensor::MAX_RANK],
    rank: usize,
}

impl Walk {
    #[inline]
    pub fn new(shape: &[usize], from: &[usize], to: &[usize]) -> Self {
        let mut walk = Self { axes: [Axis::SINGLE; Tensor::MAX_RANK], rank: 0 };
        for ((&size, &from), &to) in shape.iter().zip(from).zip(to).filter(|((size, _), _)| **size != 1) {
            match walk.axes[..walk.rank].last_mut() {
                Some(outer) if outer.from == size * from && outer.to == size * to => {
                    *outer = Axis { size: outer.size * size, from, to };
                }
                _ => {
                    walk.axes[walk.rank] = Axis { size, from, to };
                    walk.rank += 1;
                }
            }
        }
        walk
    }

    /// Removes the innermost axis that is `wanted`.
    #[inline]
    pub fn take(&mut self, wanted: impl Fn(&Axis) -> bool) -> Option<Axis> {
        let index = self.axes[..self.rank].iter().rposition(wanted)?;
        self.axes[index..self.rank].rotate_left(1);
        self.rank -= 1;
        Some(self.axes[self.rank])
    }

    /// Removes an axis along which both layouts are contiguous, and gives its size.
    #[inline]
    pub fn take_run(&mut self) -> Option<usize> {
        if self.rank == 0 { Some(1) } else { self.take(|axis| axis.from == 1 && axis.to == 1).map(|axis| axis.size) }
    }

    /// Removes the innermost axis.
    #[inline]
    pub fn take_last(&mut self) -> Axis {
        self.take(|_| true).unwrap_or(Axis::SINGLE)
    }

    /// Calls `visit` with each element's offset in the source and in the destination. No axis may be empty.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        let mut index = [0; Tensor::MAX_RANK];
        let mut from = 0;
        let mut to = 0;
        'elements: loop {
            visit(from, to);
            for (axis, index) in self.axes[..self.rank].iter().zip(&mut index).rev() {
                if *index + 1 < axis.size {
                    *index += 1;
                    from += axis.from;
                    to += axis.to;
                    continue 'elements;
                }
                from -= *index * axis.from;
                to -= *index * axis.to;
                *index = 0;
            }
            return;
        }
    }
}

/// Where the entries of a view's first axis start.
#[derive(Clone, Copy)]
pub(super) struct RowStarts<'a> {
    step: usize,
    selection: Option<&'a [u32]>,
}

impl<'a> RowStarts<'a> {
    /// For a block that is taken whole, as row 0.
    pub const WHOLE: Self = Self { step: 0, selection: None };

    #[inline]
    pub fn of<T: Element>(view: View<'a, T>) -> Self {
        Self { step: view.strides()[0], selection: view.selection() }
    }

    /// Whether each row starts one element after the last.
    #[inline(always)]
    pub fn are_adjacent(self) -> bool {
        self.step == 1 && self.selection.is_none()
    }

    #[inline(always)]
    pub fn offset(self, row: usize) -> usize {
        self.step
            * match self.selection {
                Some(selection) => selection[row] as usize,
                None => row,
            }
    }
}
