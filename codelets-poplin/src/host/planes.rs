//! The kernel for few output channels, as in a depthwise convolution, where packing every patch would be most of the
//! work. A band of the padded image is laid out once, and each weight multiplies a shifted view of it.
//!
//! With strides, a channel becomes one plane for each remainder of the row and of the column, so that neighbouring
//! outputs still read neighbouring inputs.

use super::{
    pack::load_every_other,
    vertex::{Geometry, Job},
};
use crate::problem::Axis;
use tilerun_sdk::{
    Float, Target,
    simd::{Kernel, MAX_LANES, Simd, convert},
};

/// With more output channels than this, packed patches are used often enough to pay.
const MOST_CHANNELS: usize = 8;
/// Vectors of outputs that are summed at once.
const VECTORS: usize = 8;
const SLACK: usize = VECTORS * MAX_LANES;

/// The remainders of an axis that the kernel reaches.
fn phases(axis: &Axis) -> usize {
    axis.stride.min(axis.reach(axis.kernel))
}

/// The entries that a plane has along an axis, beyond one for each output.
fn margin(axis: &Axis) -> usize {
    (axis.reach(axis.kernel) - 1) / axis.stride
}

/// The floats that one channel takes for a band of output rows.
fn channel_len([down, across]: &[Axis; 2], rows: usize) -> usize {
    let sides = [phases(down), phases(across), rows + margin(down), across.outputs() + margin(across)];
    sides.into_iter().fold(1, usize::saturating_mul)
}

pub(super) fn suits(axes: &[Axis; 2], out_channels: usize) -> bool {
    let patches = axes.iter().fold(1, |len: usize, axis| len.saturating_mul(axis.kernel * axis.outputs()));
    out_channels <= MOST_CHANNELS && channel_len(axes, axes[0].outputs()) < patches
}

/// The most output rows of a piece.
pub(super) fn band(target: &Target, axes: &[Axis; 2], in_channels: usize) -> usize {
    let row_bytes = (channel_len(axes, 1) - channel_len(axes, 0)) * in_channels * size_of::<f32>();
    (target.l2_bytes / 4 / row_bytes).max(margin(&axes[0])).max(1)
}

/// The lengths of the planes, one channel's sums, its weights, and their offsets.
pub(super) fn scratch_lens(geometry: &Geometry) -> [usize; 4] {
    let across = &geometry.axes[1];
    let rows = geometry.positions.len() / across.outputs();
    let planes = geometry.in_channels * channel_len(&geometry.axes, rows);
    let sums = rows * (across.outputs() + margin(across));
    [planes + margin(across) + SLACK, sums + SLACK, geometry.depth(), 2 * geometry.taps() + 1]
}

pub(super) struct Planes<'a, T>(pub Job<'a, T>);

impl<T: Float> Kernel for Planes<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Job { geometry, image, weights, mut out, mut scratch } = self.0;
        let [planes, sums, floats, offsets] =
            scratch_lens(geometry).map(|len| scratch.split_off_mut(..len).expect("the scratch memory has room"));
        let [down, across] = &geometry.axes;
        let (width, rows) = (across.outputs(), geometry.positions.len() / across.outputs());
        let (pitch, channel_len) = (width + margin(across), channel_len(&geometry.axes, rows));
        let plane = (rows + margin(down)) * pitch;

        let offsets = &mut bytemuck::pod_align_to_mut::<f32, usize>(offsets).1[..geometry.taps()];
        for (tap, offsets) in offsets.chunks_mut(across.kernel).enumerate() {
            let y = down.offset(tap);
            let row = y % down.stride * phases(across) * plane + y / down.stride * pitch;
            for (tap, offset) in offsets.iter_mut().enumerate() {
                *offset = row + across.offset(tap) % across.stride * plane + across.offset(tap) / across.stride;
            }
        }
        planes.fill(0.0);
        lay_out(simd, geometry, image, planes, [rows + margin(down), pitch]);

        for (row, weights) in weights.chunks(geometry.depth()).enumerate() {
            convert(simd, weights, floats);
            for start in (0..(rows - 1) * pitch + width).step_by(VECTORS * S::LANES) {
                let mut vectors = [simd.zero(); VECTORS];
                for (channel, weights) in floats.chunks(offsets.len()).enumerate() {
                    for (&weight, offset) in weights.iter().zip(&*offsets) {
                        let inputs = &planes[channel * channel_len + offset + start..][..VECTORS * S::LANES];
                        for (index, sum) in vectors.iter_mut().enumerate() {
                            *sum = simd.fma(simd.splat(weight), simd.load(&inputs[index * S::LANES..]), *sum);
                        }
                    }
                }
                let sums = &mut sums[start..][..VECTORS * S::LANES];
                for (index, sum) in vectors.into_iter().enumerate() {
                    simd.store(&mut sums[index * S::LANES..], sum);
                }
            }
            for (index, out) in out.row(row).chunks_mut(width).enumerate() {
                copy(simd, &sums[index * pitch..][..width], out);
            }
        }
    }
}

/// Copies what is not padding to the planes, which are `[channels][row phases][column phases][rows][pitch]`.
#[inline(always)]
fn lay_out<S: Simd, T: Float>(
    simd: S,
    geometry: &Geometry,
    image: &[T],
    planes: &mut [f32],
    [rows, pitch]: [usize; 2],
) {
    let ([down, across], plane) = (&geometry.axes, rows * pitch);
    let (top, channel_len) = (geometry.positions.start / across.outputs(), phases(down) * phases(across) * plane);
    for row_phase in 0..phases(down) {
        let (inside_rows, first_row) = down.clip(top * down.stride + row_phase, down.stride, rows);
        for column_phase in 0..phases(across) {
            let (inside, first) = across.clip(column_phase, across.stride, pitch);
            let start = (row_phase * phases(across) + column_phase) * plane;
            for (channel, image) in image.chunks(geometry.plane()).enumerate() {
                for (index, row) in inside_rows.clone().enumerate() {
                    let from = &image[(first_row + index * down.stride) * across.size..][..across.size];
                    let to = &mut planes[channel * channel_len + start + row * pitch..][inside.clone()];
                    if across.stride == 1 {
                        copy(simd, &from[first..][..to.len()], to);
                    } else if across.stride == 2 && to.len() > S::LANES {
                        // The last of a row has nothing after it to load.
                        let last = to.len() - 1;
                        for start in (0..last).step_by(S::LANES) {
                            let start = start.min(last - S::LANES);
                            simd.store(&mut to[start..], load_every_other(simd, &from[first + 2 * start..]));
                        }
                        to[last] = from[first + 2 * last].to_f32();
                    } else {
                        for (index, to) in to.iter_mut().enumerate() {
                            *to = from[first + index * across.stride].to_f32();
                        }
                    }
                }
            }
        }
    }
}

/// [`convert`] for short rows: the last vector overlaps the one before, which is quicker than a partial one.
#[inline(always)]
fn copy<S: Simd, A: Float, B: Float>(simd: S, from: &[A], to: &mut [B]) {
    let Some(last) = from.len().checked_sub(S::LANES) else { return convert(simd, from, to) };
    for start in (0..last).step_by(S::LANES) {
        simd.store(&mut to[start..], simd.load(&from[start..]));
    }
    simd.store(&mut to[last..], simd.load(&from[last..]));
}
