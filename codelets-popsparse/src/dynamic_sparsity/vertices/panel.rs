//! A tile's dense operands as floats in scratch memory, whatever their type and strides.

use tilerun_sdk::{
    Float, Isa, View, ViewMut,
    simd::{self, Kernel, MAX_LANES, Registers, Simd, dispatch},
};

/// The layout of a panel: a row for each row or column of the sparse matrix, padded with zeros to whole vectors.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub rows: usize,
    pub batch: usize,
    pub stride: usize,
    /// Whether the tensor is the panel's transpose.
    batch_major: bool,
}

impl Panel {
    /// For a matrix of this shape, or `None` if it is no matrix.
    pub fn new(isa: Isa, shape: &[usize], batch_major: bool) -> Option<Self> {
        let [first, second] = shape.try_into().ok()?;
        let (rows, batch) = if batch_major { (second, first) } else { (first, second) };
        Some(Self { rows, batch, stride: batch.next_multiple_of(Registers::of(isa).lanes), batch_major })
    }

    /// Its floats, in whole cache lines so that the next panel is aligned too.
    pub fn len(self) -> usize {
        (self.rows * self.stride).next_multiple_of(MAX_LANES)
    }

    pub fn pack<T: Float>(self, isa: Isa, from: View<T>, panel: &mut [f32]) {
        let panel = &mut panel[..self.len()];
        if self.stride > self.batch {
            panel.fill(0.0);
        }
        match self.lines(from) {
            Some(lines) => {
                let from = (from.as_ptr(), lines.step);
                let to = (panel.as_mut_ptr(), self.stride);
                dispatch(isa, Move { shape: lines.shape, transpose: lines.across, from, to });
            }
            None => self.each(|place, index| panel[place] = from.get(index).to_f32()),
        }
    }

    pub fn unpack<T: Float>(self, isa: Isa, panel: &[f32], mut to: ViewMut<T>) {
        let panel = &panel[..self.len()];
        match self.lines(to.view()) {
            Some(lines) => {
                let from = (panel.as_ptr(), self.stride);
                let to = (to.as_mut_ptr(), lines.step);
                dispatch(isa, Move { shape: [self.rows, self.batch], transpose: lines.across, from, to });
            }
            None => self.each(|place, index| *to.get_mut(index) = T::from_f32(panel[place])),
        }
    }

    /// The view as evenly spaced runs of elements, if it is such.
    fn lines<T: Float>(self, view: View<T>) -> Option<Lines> {
        let orient = |[rows, batch]: [usize; 2]| if self.batch_major { [batch, rows] } else { [rows, batch] };
        assert_eq!(view.shape(), orient([self.rows, self.batch]), "the panel is for another shape");
        match orient([view.strides()[0], view.strides()[1]]) {
            _ if view.selection().is_some() => None,
            [step, 1] => Some(Lines { shape: [self.rows, self.batch], step, across: false }),
            [1, step] => Some(Lines { shape: [self.batch, self.rows], step, across: true }),
            _ => None,
        }
    }

    fn each(self, mut visit: impl FnMut(usize, [usize; 2])) {
        for (row, z) in (0..self.rows).flat_map(|row| (0..self.batch).map(move |z| (row, z))) {
            visit(row * self.stride + z, if self.batch_major { [z, row] } else { [row, z] });
        }
    }
}

struct Lines {
    /// How many runs there are, and their length.
    shape: [usize; 2],
    step: usize,
    /// Whether a run is a column of the panel.
    across: bool,
}

/// Converts values into the start of `to`.
pub(crate) fn convert<A: Float, B: Float>(isa: Isa, from: &[A], to: &mut [B]) {
    let to = &mut to[..from.len()];
    dispatch(
        isa,
        Move { shape: [1, from.len()], transpose: false, from: (from.as_ptr(), 0), to: (to.as_mut_ptr(), 0) },
    );
}

/// Converts a block of `shape` at `from`. Each end is a pointer and the step between its lines.
struct Move<A, B> {
    shape: [usize; 2],
    transpose: bool,
    from: (*const A, usize),
    to: (*mut B, usize),
}

impl<A: Float, B: Float> Kernel for Move<A, B> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { shape: [lines, len], from: (from, from_step), to: (to, to_step), .. } = self;
        if len == 0 {
            return;
        }
        // SAFETY: this module makes a `Move` only between a slice cut to the block's size and another such slice or a
        // view whose shape and strides `lines` checked. The end that is written is borrowed exclusively.
        unsafe {
            if self.transpose {
                return simd::transpose_raw(simd, self.shape, from, from_step, to, to_step);
            }
            for line in 0..lines {
                let from = std::slice::from_raw_parts(from.add(line * from_step), len);
                simd::convert(simd, from, std::slice::from_raw_parts_mut(to.add(line * to_step), len));
            }
        }
    }
}
