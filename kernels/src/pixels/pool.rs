//! The greatest of each window of an image whose channels come last.

use super::band::{Band, Frame, Image};
use crate::{dense::Axis, maths, matrix::MatrixMut};
use std::slice;
use tilerun_model::{Float, Isa};
use tilerun_simd::{Kernel, Simd, dispatch};

/// The floats of scratch memory that [`greatest`] needs.
pub fn scratch_len(axes: &[Axis; 2], channels: usize) -> usize {
    Frame::of(axes, 1, channels).len()
}

/// Sets `out`, pixels × channels. A result is NaN if any of its inputs is.
///
/// # Panics
/// If the shapes disagree, or the scratch memory is too short.
pub fn greatest<T: Float>(isa: Isa, axes: &[Axis; 2], image: Image<T>, out: MatrixMut<T>, scratch: &mut [f32]) {
    dispatch(isa, Greatest { axes, image, out, scratch });
}

struct Greatest<'a, 'b, T> {
    axes: &'a [Axis; 2],
    image: Image<'a, T>,
    out: MatrixMut<'b, T>,
    scratch: &'a mut [f32],
}

impl<T: Float> Kernel for Greatest<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { axes, image, mut out, scratch } = self;
        let [pixels, channels] = out.shape();
        let frame = Frame::of(axes, 1, channels);
        assert!(pixels == axes[0].outputs() * axes[1].outputs());
        let band = Band::new(simd, image, frame, f32::NEG_INFINITY, &mut scratch[..frame.len()]);
        let taps = band.taps();
        let mut windows = band.windows();
        for pixel in 0..pixels {
            let [window] = windows.take(1);
            for (vector, to) in out.row(pixel).chunks_mut(S::LANES).enumerate() {
                let mut greatest = simd.splat(f32::NEG_INFINITY);
                for row in 0..taps.counts[0] {
                    for column in 0..taps.counts[1] {
                        let from = window.wrapping_add(taps.offset(row, column) + vector * S::LANES);
                        // SAFETY: the band has every tap of every window, each with as many channels as the result.
                        let inputs = unsafe { slice::from_raw_parts(from, to.len()) };
                        greatest = maths::maximum(simd, greatest, simd.load_partial(inputs));
                    }
                }
                simd.store_partial(to, greatest);
            }
        }
    }
}
