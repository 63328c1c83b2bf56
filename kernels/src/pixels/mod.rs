//! Convolutions of images that are stored channels last, with vectors across the filters.
//!
//! Only the weights are packed. A pixel's channels are read where they lie, or from a padded copy of a few rows, so no
//! patches are ever laid out. A product with a constant on its right is the 1×1 case, with a pixel for each row.
//!
//! An output does not depend on how the result is cut, as long as rows are cut at the method's [`grain`](Method::grain).

mod band;
mod block;
mod depthwise;
mod direct;
mod form;
pub mod pool;
mod streamed;
#[cfg(test)]
mod tests;
mod winograd;

pub use band::Image;
pub use form::{Form, Method};

use crate::{
    dense::{Axis, finish},
    epilogue::{Epilogue, Finish},
    matrix::{Matrix, MatrixMut},
};
use band::{Band, Frame};
use block::Results;
use std::ops::Range;
use tilerun_model::{DType, Float, Target};
use tilerun_simd::{Kernel, Simd, dispatch};

/// Some filters of a convolution, on one image or a part of it.
#[derive(Clone)]
pub struct Work {
    /// That of all the filters.
    pub form: Form,
    /// Height, then width.
    pub axes: [Axis; 2],
    /// The panels of these filters.
    pub panels: Range<usize>,
}

/// What a [`Work`] reads and writes.
pub struct Operands<'a, T> {
    /// A depthwise convolution's has only the channels of these filters.
    pub image: Image<'a, T>,
    /// All the packed weights.
    pub packed: &'a [T],
    /// These filters × channels·taps, as they were before packing.
    pub weights: Matrix<'a, T>,
    /// Its places are those of `out`.
    pub epilogue: Epilogue<'a, T>,
    /// Pixels × these filters.
    pub out: MatrixMut<'a, T>,
}

impl Work {
    fn pixels(&self) -> usize {
        self.axes[0].outputs() * self.axes[1].outputs()
    }

    fn filters(&self) -> Range<usize> {
        self.form.filters_of(self.panels.clone())
    }

    fn frame(&self) -> Frame {
        let channels = if self.form.method == Method::Depthwise { self.filters().len() } else { self.form.channels };
        Frame::of(&self.axes, self.form.method.grain(), channels)
    }

    /// The lengths of the padded band, of the method's own memory and, for halves, of the sums as floats.
    fn scratch_lens(&self, dtype: DType) -> [usize; 3] {
        let own = match self.form.method {
            Method::Winograd(side) => winograd::scratch_len(self, side),
            Method::Direct | Method::Streamed | Method::Depthwise => 0,
        };
        let sums = if dtype == DType::Float { 0 } else { self.pixels() * self.filters().len() };
        [self.frame().len(), own, sums]
    }

    /// The floats of scratch memory that [`compute`](Self::compute) needs.
    pub fn scratch_len(&self, dtype: DType) -> usize {
        self.scratch_lens(dtype).iter().sum()
    }

    /// Computes it with the target's instruction set.
    ///
    /// # Panics
    /// If the shapes disagree, the form is for another instruction set, or the scratch memory is too short.
    pub fn compute<T: Float>(&self, target: &Target, operands: Operands<T>, scratch: &mut [f32]) {
        dispatch(target.simd, Convolve { work: self, l2_bytes: target.l2_bytes, operands, scratch });
    }
}

struct Convolve<'a, 'b, T> {
    work: &'a Work,
    l2_bytes: usize,
    operands: Operands<'b, T>,
    scratch: &'a mut [f32],
}

impl<T: Float> Kernel for Convolve<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { work, l2_bytes, operands: Operands { image, packed, weights, epilogue, mut out }, mut scratch } =
            self;
        let shape = [work.pixels(), work.filters().len()];
        assert!(out.shape() == shape && packed.len() == work.form.len() && work.form.suits::<S>());
        let [room, own, waiting] = (work.scratch_lens(T::DTYPE))
            .map(|len| scratch.split_off_mut(..len).expect("the scratch memory is too short"));
        let unpadded = (work.form.method == Method::Depthwise && work.form.taps <= depthwise::MOST_TAPS)
            .then(|| Band::unpadded(image, work.frame()))
            .flatten();
        let (band, zeros) = match unpadded {
            Some(band) => {
                room[..shape[1]].fill(0.0);
                (band, &room[..shape[1]])
            }
            None => (Band::new(simd, image, work.frame(), 0.0, room), &[][..]),
        };

        let in_registers = epilogue.in_registers(shape);
        let sums = out.rows(0..shape[0]).into_floats().unwrap_or_else(|| MatrixMut::row_major(waiting, shape));
        let results = Results::new(sums, in_registers.unwrap_or(Finish::NOTHING));
        // SAFETY: the band has the work's frame, and the assertion covers the packed weights and the results.
        unsafe {
            match work.form.method {
                Method::Direct => direct::convolve(simd, work, l2_bytes, &band, packed, results),
                Method::Depthwise => depthwise::convolve(simd, work, (&band, zeros), packed, results),
                Method::Streamed => {
                    assert!(work.pixels() == 1 && work.form.taps == 1, "only one pixel with one tap is streamed");
                    streamed::multiply(simd, work, &band, packed, results);
                }
                Method::Winograd(side) if const { matches!(T::DTYPE, DType::Float) } => {
                    let weights = weights.as_floats().expect("they are floats");
                    let squares = winograd::Squares { work, band, packed: bytemuck::cast_slice(packed), weights };
                    squares.convolve(simd, side, results, own);
                }
                Method::Winograd(_) => panic!("Winograd's method takes only floats"),
            }
        }
        if in_registers.is_none() {
            let waiting = (T::DTYPE != DType::Float).then_some(&*waiting);
            finish(simd, &epilogue, waiting, &mut out, 0..shape[0]);
        }
    }
}
