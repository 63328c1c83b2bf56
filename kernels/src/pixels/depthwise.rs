//! Filters that each read one channel. A vector of weights serves several pixels.
//!
//! Copying the image would cost nearly as much as convolving it. So it is read where it lies, and the windows that reach
//! past it are given a table of their taps, in which a row of zeros stands for the padding.

use super::{Work, band::Band, block::Results};
use crate::dense::Axis;
use std::ops::Range;
use tilerun_model::Float;
use tilerun_simd::Simd;

/// The most taps of an image that is read where it lies.
pub(super) const MOST_TAPS: usize = 49;
/// The pixels whose sums are held at once.
const PIXELS: usize = 8;

/// Where each of some pixels finds its first channel.
type Places = [*const f32; PIXELS];

/// `zeros` has one for each channel if the band lacks its padding, and is empty otherwise.
///
/// # Safety
/// The band, the packed weights and the results must have the work's shapes.
#[inline(always)]
pub(super) unsafe fn convolve<S: Simd, W: Float>(
    simd: S,
    work: &Work,
    (band, zeros): (&Band, &[f32]),
    packed: &[W],
    results: Results,
) {
    simd.outlined(
        #[inline(always)]
        || {
            let taps = band.taps();
            let pixels = work.pixels();
            let width = work.axes[1].outputs();
            let [inner_rows, inner_columns] = work.axes.each_ref().map(inner_outputs);
            let weights = &packed[work.form.panel_start(work.panels.start)..];
            let mut table = [[zeros.as_ptr(); PIXELS]; MOST_TAPS];
            let mut grid = band.windows();
            for top in (0..pixels).step_by(PIXELS) {
                let count = PIXELS.min(pixels - top);
                let windows = grid.take::<PIXELS>(count);
                let row = top / width;
                let column = top % width;
                let is_inside = zeros.is_empty()
                    || inner_rows.contains(&row)
                        && inner_columns.start <= column
                        && column + count <= inner_columns.end;
                if !is_inside {
                    fill_table(work, band, (windows, count), [row, column], zeros, &mut table);
                }
                let panels = weights.chunks_exact(work.form.taps * S::LANES);
                for (channel, panel) in (0..taps.len).step_by(S::LANES).zip(panels) {
                    let lanes = S::LANES.min(taps.len - channel);
                    let mut sums = [[simd.zero(); 1]; PIXELS];
                    let mut panel = panel.chunks_exact(S::LANES);
                    results.from([top + PIXELS, channel]).prefetch(PIXELS, S::LANES);
                    // SAFETY: the caller's promise; a tap that is not in the band has been replaced by the zeros.
                    unsafe {
                        if is_inside {
                            for row in 0..taps.counts[0] {
                                for (column, weights) in (0..taps.counts[1]).zip(&mut panel) {
                                    let offset = taps.offset(row, column) + channel;
                                    add_tap(simd, &windows, [offset, lanes], simd.load(weights), &mut sums);
                                }
                            }
                        } else {
                            for (places, weights) in table.iter().zip(panel) {
                                add_tap(simd, places, [channel, lanes], simd.load(weights), &mut sums);
                            }
                        }
                        results.from([top, channel]).store(simd, sums, count);
                    }
                }
            }
        },
    );
}

/// The outputs whose windows have no padding.
fn inner_outputs(axis: &Axis) -> Range<usize> {
    let end = (axis.padding[0] + axis.size + axis.stride).saturating_sub(axis.reach(axis.kernel)) / axis.stride;
    axis.padding[0].div_ceil(axis.stride)..end
}

/// Sets the places of each tap, for `count` windows from a row and a column of the outputs on.
#[inline(always)]
fn fill_table(
    work: &Work,
    band: &Band,
    (windows, count): (Places, usize),
    [mut row, mut column]: [usize; 2],
    zeros: &[f32],
    table: &mut [Places],
) {
    let [down, across] = work.axes;
    let taps = band.taps();
    let width = across.outputs();
    for (pixel, window) in windows.into_iter().enumerate() {
        // These wrap around if they are in the padding before the image.
        let top = (row * down.stride).wrapping_sub(down.padding[0]);
        let left = (column * across.stride).wrapping_sub(across.padding[0]);
        for (tap_row, places) in table.chunks_exact_mut(across.kernel).take(down.kernel).enumerate() {
            let has_row = pixel < count && top.wrapping_add(tap_row * down.dilation) < down.size;
            for (tap_column, places) in places.iter_mut().enumerate() {
                let is_there = has_row & (left.wrapping_add(tap_column * across.dilation) < across.size);
                places[pixel] =
                    if is_there { window.wrapping_add(taps.offset(tap_row, tap_column)) } else { zeros.as_ptr() };
            }
        }
        [row, column] = if column + 1 == width { [row + 1, 0] } else { [row, column + 1] };
    }
}

/// # Safety
/// Each place must have so many `lanes` of floats from `offset` on.
#[inline(always)]
unsafe fn add_tap<S: Simd>(
    simd: S,
    places: &Places,
    [offset, lanes]: [usize; 2],
    weights: S::Vector,
    sums: &mut [[S::Vector; 1]; PIXELS],
) {
    // SAFETY: the caller's promise.
    unsafe {
        if lanes == S::LANES {
            for ([sum], place) in sums.iter_mut().zip(places) {
                *sum = simd.fma(simd.read(place.wrapping_add(offset)), weights, *sum);
            }
        } else {
            for ([sum], place) in sums.iter_mut().zip(places) {
                *sum = simd.fma(simd.read_partial(place.wrapping_add(offset), lanes), weights, *sum);
            }
        }
    }
}
