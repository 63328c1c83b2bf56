//! The kernel for very few positions, as in a matrix times a vector: dot products along the weights' rows.

use super::vertex::{Geometry, Job};
use tilerun_sdk::{
    Float, ViewMut,
    simd::{Kernel, Simd, convert},
};

/// The most positions.
pub(super) const COLUMNS: usize = 4;
/// The most rows of weights that are read side by side.
pub(super) const ROWS: usize = 4;

pub(super) fn scratch_len(geometry: &Geometry) -> usize {
    geometry.depth() * geometry.positions.len()
}

pub(super) struct Dots<'a, T>(pub Job<'a, T>);

impl<T: Float> Kernel for Dots<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Job { geometry, image, weights, out, scratch } = self.0;
        let (depth, inputs) = (geometry.depth(), &mut scratch[..scratch_len(geometry)]);
        if geometry.plane() == 1 && geometry.axes.iter().all(|axis| axis.is_pointwise()) {
            convert(simd, image, inputs);
        } else {
            gather(geometry, image, inputs);
        }
        match geometry.positions.len() {
            1 => multiply::<S, T, ROWS, 1>(simd, weights, inputs, depth, out),
            2 => multiply::<S, T, ROWS, 2>(simd, weights, inputs, depth, out),
            _ => multiply::<S, T, 2, COLUMNS>(simd, weights, inputs, depth, out),
        }
    }
}

/// Sets each row of `inputs` to what one position multiplies by a row of weights.
fn gather<T: Float>(geometry: &Geometry, image: &[T], inputs: &mut [f32]) {
    let ([down, across], taps) = (&geometry.axes, geometry.taps());
    for (position, inputs) in geometry.positions.clone().zip(inputs.chunks_mut(geometry.depth())) {
        let (y, x) = (position / across.outputs(), position % across.outputs());
        for tap in 0..taps {
            let source = down.source(y, tap / across.kernel).zip(across.source(x, tap % across.kernel));
            for (input, channel) in inputs[tap..].iter_mut().step_by(taps).zip(image.chunks(geometry.plane())) {
                *input = source.map_or(0.0, |(y, x)| channel[y * across.size + x].to_f32());
            }
        }
    }
}

/// Takes `R` rows by `C` positions at once. Past the last of either, it repeats that one.
#[inline(always)]
fn multiply<S: Simd, T: Float, const R: usize, const C: usize>(
    simd: S,
    weights: &[T],
    inputs: &[f32],
    depth: usize,
    mut out: ViewMut<T>,
) {
    let (rows, columns) = (out.shape()[0], out.shape()[1]);
    let inputs: [_; C] = std::array::from_fn(|column| &inputs[column.min(columns - 1) * depth..][..depth]);
    let whole = depth / S::LANES * S::LANES;
    for top in (0..rows).step_by(R) {
        let weights: [_; R] = std::array::from_fn(|row| &weights[(top + row).min(rows - 1) * depth..][..depth]);
        let mut sums = [[simd.zero(); C]; R];
        for start in (0..whole).step_by(S::LANES) {
            for (sums, weights) in sums.iter_mut().zip(weights) {
                // SAFETY: every row has `depth` elements, and the vector ends within them.
                let weight = unsafe { simd.read(weights.as_ptr().add(start)) };
                for (sum, inputs) in sums.iter_mut().zip(inputs) {
                    // SAFETY: as above.
                    *sum = simd.fma(weight, unsafe { simd.read(inputs.as_ptr().add(start)) }, *sum);
                }
            }
        }
        let sums = sums;
        for ((row, sums), weights) in (top..rows).zip(&sums).zip(weights) {
            for ((out, &sum), inputs) in out.row(row).iter_mut().zip(sums).zip(inputs) {
                let mut sum = sum;
                if whole < depth {
                    sum = simd.fma(simd.load_partial(&weights[whole..]), simd.load_partial(&inputs[whole..]), sum);
                }
                *out = T::from_f32(simd.sum(sum));
            }
        }
    }
}
