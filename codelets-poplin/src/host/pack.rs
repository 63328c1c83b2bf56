//! Packs the inputs that some outputs read into panels, `[panels][depth][panel width]`, as floats.
//!
//! Row `k` of a panel holds what each position multiplies by the `k`th weight of an output channel.

use super::{tile::panel_width, vertex::Geometry};
use crate::problem::Axis;
use std::ops::Range;
use tilerun_sdk::{
    DType, Float,
    simd::{MAX_LANES, Simd, prefetch},
};

#[inline(always)]
pub(super) fn pack<S: Simd, T: Float>(
    simd: S,
    geometry: &Geometry,
    image: &[T],
    rows: Range<usize>,
    panels: &mut [f32],
) {
    simd.outlined(
        #[inline(always)]
        || {
            if geometry.axes.iter().all(Axis::is_pointwise) {
                pack_matrix(simd, geometry, image, rows, panels);
            } else {
                pack_patches(simd, geometry, image, rows, panels);
            }
        },
    );
}

#[inline(always)]
fn pack_matrix<S: Simd, T: Float>(simd: S, geometry: &Geometry, image: &[T], rows: Range<usize>, panels: &mut [f32]) {
    /// Rows ahead to fetch: each is too short for the hardware to notice in time.
    const AHEAD: usize = 4;
    let (width, plane) = (panel_width(S::LANES, S::REGISTERS), geometry.plane());
    let panel_len = rows.len() * width;
    for (index, row) in rows.enumerate() {
        let mut chunks = image[row * plane..][geometry.positions.clone()].chunks_exact(width);
        let mut at = index * width;
        for from in &mut chunks {
            prefetch(from.as_ptr().wrapping_add(AHEAD * plane));
            let to = &mut panels[at..at + width];
            for lane in (0..width).step_by(S::LANES) {
                simd.store(&mut to[lane..], simd.load(&from[lane..]));
            }
            at += panel_len;
        }
        for (vector, from) in chunks.remainder().chunks(S::LANES).enumerate() {
            prefetch(from.as_ptr().wrapping_add(AHEAD * plane));
            simd.store(&mut panels[at + vector * S::LANES..], simd.load_partial(from));
        }
    }
}

/// Works out once where a vector of positions finds its inputs for one kernel position, then copies them from every
/// channel.
#[inline(always)]
fn pack_patches<S: Simd, T: Float>(simd: S, geometry: &Geometry, image: &[T], rows: Range<usize>, panels: &mut [f32]) {
    let (width, plane, taps) = (panel_width(S::LANES, S::REGISTERS), geometry.plane(), geometry.taps());
    let ([down, across], columns) = (&geometry.axes, geometry.positions.len());
    let out_width = across.outputs();
    let (first_channel, first_tap) = (rows.start / taps, rows.start % taps);
    let (mut y, mut x) = (geometry.positions.start / out_width, geometry.positions.start % out_width);
    for column in (0..columns).step_by(S::LANES) {
        let mut corners = [[i64::MIN; MAX_LANES]; 2];
        for lane in 0..S::LANES.min(columns - column) {
            corners[0][lane] = (y * down.stride) as i64 - down.padding as i64;
            corners[1][lane] = (x * across.stride) as i64 - across.padding as i64;
            (y, x) = if x + 1 == out_width { (y + 1, 0) } else { (y, x + 1) };
        }
        let panel = &mut panels[column / width * width * rows.len()..][..width * rows.len()];
        let (mut channel, mut tap) = (first_channel, [first_tap / across.kernel, first_tap % across.kernel]);
        for row in 0..taps.min(rows.len()) {
            let lanes = Lanes::new::<S>(&geometry.axes, &corners, tap);
            let (mask, mut from) = (simd.load(&lanes.mask), channel * plane);
            let mut at = row * width + column % width;
            while at < panel.len() {
                let whole = lanes.run.and_then(|start| image.get(from.wrapping_add(start)..)?.get(..S::LANES));
                match whole {
                    Some(run) => simd.store(&mut panel[at..], simd.and(simd.load(run), mask)),
                    None => lanes.gather(simd, &image[from..], &mut panel[at..at + S::LANES]),
                }
                (from, at) = (from + plane, at + taps * width);
            }
            (channel, tap) = match tap {
                [row, column] if column + 1 < across.kernel => (channel, [row, column + 1]),
                [row, _] if row + 1 < down.kernel => (channel, [row + 1, 0]),
                _ => (channel + 1, [0, 0]),
            };
        }
    }
}

/// Where in a channel the lanes of a vector find their inputs.
struct Lanes {
    offsets: [usize; MAX_LANES],
    /// All ones, or zero for padding.
    mask: [f32; MAX_LANES],
    /// If one load gets every lane that is not padding, where it starts. That wraps if it is before the channel.
    run: Option<usize>,
}

impl Lanes {
    /// `corners` has each lane's row and column of input for a kernel offset of zero.
    #[inline(always)]
    fn new<S: Simd>([down, across]: &[Axis; 2], corners: &[[i64; MAX_LANES]; 2], tap: [usize; 2]) -> Self {
        let mut lanes = Self { offsets: [0; MAX_LANES], mask: [0.0; MAX_LANES], run: None };
        let (rows, columns) = (down.offset(tap[0]) as i64, across.offset(tap[1]) as i64);
        let (mut least, mut most) = (i64::MAX, i64::MIN);
        for lane in 0..S::LANES {
            let (y, x) = ((corners[0][lane] + rows) as usize, (corners[1][lane] + columns) as usize);
            if y < down.size && x < across.size {
                (lanes.offsets[lane], lanes.mask[lane]) = (y * across.size + x, f32::from_bits(!0));
                let start = lanes.offsets[lane] as i64 - lane as i64;
                (least, most) = (least.min(start), most.max(start));
            }
        }
        lanes.run = if least > most { Some(0) } else { (least == most).then_some(least as usize) };
        lanes
    }

    #[inline(always)]
    fn gather<S: Simd, T: Float>(&self, simd: S, channel: &[T], to: &mut [f32]) {
        if T::DTYPE == DType::Float {
            for (lane, to) in to.iter_mut().enumerate() {
                *to = f32::from_bits(channel[self.offsets[lane]].to_f32().to_bits() & self.mask[lane].to_bits());
            }
        } else {
            let mut gathered = [T::default(); MAX_LANES];
            for (to, &offset) in gathered[..S::LANES].iter_mut().zip(&self.offsets) {
                *to = channel[offset];
            }
            simd.store(to, simd.and(simd.load(&gathered), simd.load(&self.mask)));
        }
    }
}
