//! The banded and the direct product in `f64`.
//!
//! They read the same forms as the kernels for floats do, in which a double counts as two floats. Each sum takes its
//! terms in ascending column order, with the same multiply-add at every width. So on one instruction set, a column's
//! result depends neither on the plan nor on the other columns.

mod banded;
mod direct;
mod lanes;
mod matrix;
#[cfg(test)]
mod tests;

pub use matrix::{Doubles, DoublesMut};

use super::{
    packed::{Index, Method, Packed},
    source::PADDING,
};
use std::ops::Range;
use tilerun_model::Isa;

/// The floats that a double counts as in a form and in a plan's costs.
pub(super) const FLOATS_PER_DOUBLE: usize = size_of::<f64>() / size_of::<f32>();

/// Computes one tile of a plan for doubles.
pub struct MultiplyDoubles<'a> {
    /// The sparse operand.
    pub w: &'a Packed,
    /// All its values in the pattern's order, if it was packed without them.
    pub values: Option<&'a [f64]>,
    /// The tile's chunks.
    pub chunks: Range<usize>,
    /// The tile's columns of the dense operand. Unless the plan [is banded](super::Plan::is_banded), each row must be
    /// contiguous.
    pub x: Doubles<'a>,
    /// The plan's [`prefetch`](super::Plan::prefetch).
    pub prefetch: bool,
    /// The tile's part of the result.
    pub y: DoublesMut<'a>,
    /// At least [`Self::scratch_len`] doubles, best aligned to a cache line.
    pub scratch: &'a mut [f64],
}

impl MultiplyDoubles<'_> {
    /// The doubles of scratch memory that a product of these chunks needs.
    pub fn scratch_len(w: &Packed, chunks: Range<usize>) -> usize {
        let places: usize = w.chunks[chunks.clone()].iter().map(|chunk| chunk.words().len()).sum();
        w.scratch_len(chunks) / FLOATS_PER_DOUBLE + places
    }

    /// Runs it with `isa`, or with portable code if this CPU lacks that.
    pub fn run(self, isa: Isa) {
        let Self { w, values, chunks, x, prefetch, mut y, scratch } = self;
        assert!(x.shape()[0] == w.columns && y.shape() == [w.rows_of(&chunks), x.shape()[1]]);
        let (scratch, arranged) = scratch.split_at_mut(w.scratch_len(chunks.clone()) / FLOATS_PER_DOUBLE);
        let chunks = &w.chunks[chunks];
        if let Some(values) = values {
            let places = chunks.iter().flat_map(|chunk| chunk.words());
            arranged.iter_mut().zip(places).for_each(|(to, &place)| *to = value_at(values, place));
        }
        let with_values = chunks.iter().scan(&*arranged, |arranged, chunk| {
            let own = arranged.split_off(..chunk.words().len()).expect("the scratch memory has room for every value");
            Some((&chunk.index, if values.is_some() { own } else { &chunk.doubles[..] }))
        });
        if let Method::Banded(banding) = w.form.method {
            let chunks = with_values.map(|(index, values)| match index {
                Index::Banded(index) => (index, values),
                _ => unreachable!("all chunks have one method"),
            });
            // SAFETY: the chunks were packed by this method, and the rows of `x` were just checked.
            return unsafe { banded::multiply(isa, banding, chunks, x, &mut y, scratch) };
        }
        let mut top = 0;
        for (index, values) in with_values {
            let Index::Direct(index) = index else { panic!("the operand is not packed for doubles") };
            let rows = index.starts.len() - 1;
            let y = y.part([top, 0], [rows, x.shape()[1]]);
            // SAFETY: the rows of `x` were just checked.
            unsafe { direct::multiply(isa, (index, values), x, prefetch, y, scratch) };
            top += rows;
        }
    }
}

/// The value for a word that was packed as its place.
#[inline]
pub(super) fn value_at(values: &[f64], place: u32) -> f64 {
    if place == PADDING { -0.0 } else { values[place as usize] }
}
