//! The kernel for a product with very few rows, as in a vector times a matrix, where reading the input is all the
//! work. Its rows stream past once, unpacked, and are added to sums that stay in the L1 cache.

use super::vertex::{Geometry, Job};
use crate::problem::{Axis, Conv};
use tilerun_sdk::{
    Float, Target,
    simd::{Kernel, Simd, convert},
};

/// With more output channels than this, packed panels are used often enough to pay.
const MOST_CHANNELS: usize = 5;
/// Rows of input that are read side by side.
const STREAMS: usize = 4;

pub(super) fn suits(conv: &Conv, lanes: usize) -> bool {
    conv.out_channels() <= MOST_CHANNELS && conv.positions() >= 8 * lanes && conv.axes.iter().all(Axis::is_pointwise)
}

/// The most positions of a piece.
pub(super) fn columns(target: &Target, out_channels: usize) -> usize {
    target.l1_bytes / ((STREAMS + out_channels) * size_of::<f32>())
}

pub(super) fn scratch_len(geometry: &Geometry) -> usize {
    geometry.rows * geometry.positions.len()
}

pub(super) struct Streams<'a, T>(pub Job<'a, T>);

impl<T: Float> Kernel for Streams<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Job { geometry, image, weights, mut out, scratch } = self.0;
        let (depth, sums) = (geometry.depth(), &mut scratch[..scratch_len(geometry)]);
        sums.fill(0.0);
        let whole = depth / STREAMS * STREAMS;
        for start in (0..whole).step_by(STREAMS) {
            add::<S, T, STREAMS>(simd, geometry, image, weights, start, sums);
        }
        for start in whole..depth {
            add::<S, T, 1>(simd, geometry, image, weights, start, sums);
        }
        for (row, sums) in sums.chunks(geometry.positions.len()).enumerate() {
            convert(simd, sums, out.row(row));
        }
    }
}

/// Adds the products of the `N` input channels from `start` on.
#[inline(always)]
fn add<S: Simd, T: Float, const N: usize>(
    simd: S,
    geometry: &Geometry,
    image: &[T],
    weights: &[T],
    start: usize,
    sums: &mut [f32],
) {
    let (columns, first) = (geometry.positions.len(), geometry.positions.start);
    let inputs: [_; N] = std::array::from_fn(|index| &image[(start + index) * geometry.plane() + first..][..columns]);
    let whole = columns / S::LANES * S::LANES;
    for (sums, weights) in sums.chunks_exact_mut(columns).zip(weights.chunks(geometry.depth())) {
        let mut factors = [simd.zero(); N];
        for (factor, weight) in factors.iter_mut().zip(&weights[start..start + N]) {
            *factor = simd.splat(weight.to_f32());
        }
        for (index, sums) in sums.chunks_exact_mut(S::LANES).enumerate() {
            let mut sum = simd.load(sums);
            for (factor, inputs) in factors.into_iter().zip(inputs) {
                // SAFETY: each row of inputs is as long as the row of sums that this vector lies in.
                sum = simd.fma(factor, unsafe { simd.read(inputs.as_ptr().add(index * S::LANES)) }, sum);
            }
            simd.store(sums, sum);
        }
        if whole < columns {
            let mut sum = simd.load_partial(&sums[whole..]);
            for (factor, inputs) in factors.into_iter().zip(inputs) {
                sum = simd.fma(factor, simd.load_partial(&inputs[whole..]), sum);
            }
            simd.store_partial(&mut sums[whole..], sum);
        }
    }
}
