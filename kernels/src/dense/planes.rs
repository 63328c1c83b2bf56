//! The kernel for groups of few filters, as in a depthwise convolution, where laying out every patch would be most of
//! the work. A band of the padded image is laid out once, and each weight multiplies a shifted view of it.
//!
//! With strides, a channel becomes one plane for each remainder of the row and of the column, so that neighbouring
//! outputs still read neighbouring inputs.

use super::{axis::Axis, patches::load_every_other};
use crate::{epilogue::Activation, matrix::MatrixMut};
use tilerun_model::{Float, Isa, Target};
use tilerun_simd::{Kernel, MAX_LANES, Simd, convert, dispatch};

/// With more filters in a group than this, patches are used often enough to pay.
const MOST_FILTERS: usize = 8;
/// Rows of outputs that are summed at once.
const ROWS: usize = 4;
/// Small groups are laid out together, up to this many floats: half of the smallest L1 cache.
const BATCH_LEN: usize = 4096;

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

/// Whether this kernel is quicker than a product, for groups of so many filters.
pub fn suits(axes: &[Axis; 2], filters: usize) -> bool {
    let patches = axes.iter().fold(1, |len: usize, axis| len.saturating_mul(axis.kernel * axis.outputs()));
    filters <= MOST_FILTERS && channel_len(axes, axes[0].outputs()) < patches
}

/// The most output rows to compute in one call, for groups of so many channels.
pub fn most_rows(target: &Target, axes: &[Axis; 2], channels: usize) -> usize {
    let row_bytes = (channel_len(axes, 1) - channel_len(axes, 0)) * channels * size_of::<f32>();
    (target.l2_bytes / 4 / row_bytes).max(margin(&axes[0])).max(1)
}

/// The floats of scratch memory for groups of so many channels, and a band of so many output rows.
pub fn scratch_len(axes: &[Axis; 2], channels: usize, rows: usize) -> usize {
    scratch_lens(axes, channels, rows).into_iter().fold(0, usize::saturating_add)
}

/// The lengths of the planes, of one filter's weights, and of their offsets with room to align them.
fn scratch_lens(axes: &[Axis; 2], channels: usize, rows: usize) -> [usize; 3] {
    let planes = channel_len(axes, rows).saturating_mul(channels).max(BATCH_LEN);
    let depth = channels * axes[0].kernel * axes[1].kernel;
    // The last vector of a row may reach past it.
    [planes.saturating_add(MAX_LANES), depth, 2 * depth + 1]
}

/// A band of output rows of some groups of one image. No dimension is empty.
pub struct Band<'a, T> {
    /// Height, then width.
    pub axes: &'a [Axis; 2],
    /// `[groups][channels][height][width]`
    pub image: &'a [T],
    /// The channels of one group.
    pub channels: usize,
    /// `[groups][filters][channels][kernel height][kernel width]`
    pub weights: &'a [T],
    /// `[groups][filters]`
    pub bias: Option<&'a [T]>,
    /// What follows the bias.
    pub activation: Activation,
    /// The first output row.
    pub top: usize,
    /// A row for each filter of each group, which holds whole rows of the output.
    pub out: MatrixMut<'a, T>,
}

/// Computes a band.
///
/// # Panics
/// If a slice or the scratch memory is too short.
pub fn convolve<T: Float>(isa: Isa, band: Band<T>, scratch: &mut [f32]) {
    dispatch(isa, Convolve { band, scratch });
}

pub(super) struct Convolve<'a, 'b, T> {
    pub band: Band<'a, T>,
    pub scratch: &'b mut [f32],
}

impl<T: Float> Kernel for Convolve<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { band: Band { axes, image, channels, weights, bias, activation, top, mut out }, mut scratch } = self;
        let [down, across] = axes;
        let width = axes[1].outputs();
        let rows = out.shape()[1] / width;
        let [planes, floats, offsets] = scratch_lens(axes, channels, rows)
            .map(|len| scratch.split_off_mut(..len).expect("the scratch memory is too short"));
        let plane_shape = [rows + margin(down), width + margin(across)];
        let offsets = &mut bytemuck::pod_align_to_mut::<f32, usize>(offsets).1[..floats.len()];
        find_offsets(axes, plane_shape, offsets);

        let group_len = channels * channel_len(axes, rows);
        let group_inputs = channels * down.size * across.size;
        let groups = image.len() / group_inputs;
        let filters = out.shape()[0] / groups;
        let batch = (BATCH_LEN / group_len).clamp(1, groups);
        let furthest = offsets.iter().copied().max().unwrap_or(0);
        // The padding is at the same places in every batch.
        planes[..batch * group_len + MAX_LANES].fill(0.0);
        let mut filter = 0;
        for image in image.chunks(batch * group_inputs) {
            simd.outlined(
                #[inline(always)]
                || lay_out(simd, axes, top, image, planes, plane_shape),
            );
            for group in 0..image.len() / group_inputs {
                for _ in 0..filters {
                    convert(simd, &weights[filter * floats.len()..][..floats.len()], floats);
                    let bias = bias.map_or(0.0, |bias| bias[filter].to_f32());
                    let sliding = Filter {
                        weights: floats,
                        offsets,
                        furthest,
                        bias,
                        activation,
                        size: [rows, width],
                        pitch: plane_shape[1],
                    };
                    let planes = &planes[group * group_len..];
                    let out = out.row(filter);
                    simd.outlined(
                        #[inline(always)]
                        || sliding.apply(simd, planes, out),
                    );
                    filter += 1;
                }
            }
        }
    }
}

/// Sets, for each weight of a filter, where in its group's planes the first output finds its input.
fn find_offsets([down, across]: &[Axis; 2], [rows, pitch]: [usize; 2], offsets: &mut [usize]) {
    for (index, offsets) in offsets.chunks_mut(across.kernel).enumerate() {
        let channel = index / down.kernel;
        let y = down.offset(index % down.kernel);
        for (tap, offset) in offsets.iter_mut().enumerate() {
            let x = across.offset(tap);
            let plane = (channel * phases(down) + y % down.stride) * phases(across) + x % across.stride;
            *offset = (plane * rows + y / down.stride) * pitch + x / across.stride;
        }
    }
}

/// What makes one output channel.
struct Filter<'a> {
    weights: &'a [f32],
    offsets: &'a [usize],
    /// The greatest of those.
    furthest: usize,
    bias: f32,
    activation: Activation,
    /// The rows and the columns of the output.
    size: [usize; 2],
    /// The length of a row of a plane.
    pitch: usize,
}

impl Filter<'_> {
    #[inline(always)]
    fn apply<S: Simd, T: Float>(&self, simd: S, planes: &[f32], out: &mut [T]) {
        let Self { weights, offsets, furthest, bias, activation, size: [rows, width], pitch } = *self;
        assert!(
            (rows - 1) * pitch + furthest + width.next_multiple_of(S::LANES) <= planes.len()
                && rows * width <= out.len()
        );
        for top in (0..rows).step_by(ROWS) {
            // Past the last row, that one is computed again.
            let tops: [usize; ROWS] = std::array::from_fn(|row| (top + row).min(rows - 1));
            for column in (0..width).step_by(S::LANES) {
                let mut sums = [simd.zero(); ROWS];
                let count = S::LANES.min(width - column);
                // SAFETY: the assertion covers a vector past the furthest offset of every row, and the outputs.
                unsafe {
                    for (&weight, &offset) in weights.iter().zip(offsets) {
                        let inputs = planes.as_ptr().add(offset + column);
                        for row in 0..ROWS {
                            sums[row] =
                                simd.fma(simd.splat(weight), simd.read(inputs.add(tops[row] * pitch)), sums[row]);
                        }
                    }
                    for row in 0..ROWS {
                        let to = out.get_unchecked_mut(tops[row] * width + column..).get_unchecked_mut(..count);
                        simd.store_partial(to, activation.apply(simd, simd.add(sums[row], simd.splat(bias))));
                    }
                }
            }
        }
    }
}

/// Copies what is not padding to the planes, which are `[channels][row phases][column phases][rows][pitch]`.
#[inline(always)]
fn lay_out<S: Simd, T: Float>(
    simd: S,
    [down, across]: &[Axis; 2],
    top: usize,
    image: &[T],
    planes: &mut [f32],
    [rows, pitch]: [usize; 2],
) {
    let plane = rows * pitch;
    let channel_len = phases(down) * phases(across) * plane;
    for row_phase in 0..phases(down) {
        let (inside_rows, first_row) = down.clip(top * down.stride + row_phase, down.stride, rows);
        for column_phase in 0..phases(across) {
            let (inside, first) = across.clip(column_phase, across.stride, pitch);
            let start = (row_phase * phases(across) + column_phase) * plane;
            for (channel, start_in_image) in (0..image.len()).step_by(down.size * across.size).enumerate() {
                for (index, row) in inside_rows.clone().enumerate() {
                    let onwards = &image[start_in_image + (first_row + index * down.stride) * across.size..];
                    let from = &onwards[..across.size];
                    let ahead = &onwards[first..];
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
                    } else if let (2, Some(pairs)) = (across.stride, ahead.get(..2 * S::LANES)) {
                        simd.store_partial(to, load_every_other(simd, pairs));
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
fn copy<S: Simd, T: Float>(simd: S, from: &[T], to: &mut [f32]) {
    let Some(last) = from.len().checked_sub(S::LANES) else { return convert(simd, from, to) };
    for start in (0..last).step_by(S::LANES) {
        simd.store(&mut to[start..], simd.load(&from[start..]));
    }
    simd.store(&mut to[last..], simd.load(&from[last..]));
}
