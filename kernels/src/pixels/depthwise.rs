//! Filters that each read one channel. A vector of weights serves several pixels.

use super::{
    Work,
    band::Band,
    block::{Results, Runs},
};
use tilerun_model::Float;
use tilerun_simd::Simd;

/// The pixels whose sums are held at once.
const PIXELS: usize = 8;

/// # Safety
/// The band, the packed weights and the results must have the work's shapes.
#[inline(always)]
pub(super) unsafe fn convolve<S: Simd, W: Float>(simd: S, work: &Work, band: &Band, packed: &[W], results: Results) {
    simd.outlined(
        #[inline(always)]
        || {
            let taps = band.taps();
            let pixels = work.pixels();
            let weights = &packed[work.form.panel_start(work.panels.start)..];
            let mut grid = band.windows();
            for top in (0..pixels).step_by(PIXELS) {
                let count = PIXELS.min(pixels - top);
                let windows = grid.take::<PIXELS>(count);
                let panels = weights.chunks_exact(work.form.taps * S::LANES);
                for (channel, panel) in (0..taps.len).step_by(S::LANES).zip(panels) {
                    let taps = Runs { start: channel, len: S::LANES.min(taps.len - channel), ..taps };
                    results.from([top + PIXELS, channel]).prefetch(PIXELS, S::LANES);
                    // SAFETY: the caller's promise.
                    unsafe {
                        let sums = match taps.len == S::LANES {
                            true => sum::<S, W, true>(simd, windows, taps, panel.as_ptr()),
                            false => sum::<S, W, false>(simd, windows, taps, panel.as_ptr()),
                        };
                        results.from([top, channel]).store(simd, sums, count);
                    }
                }
            }
        },
    );
}

/// # Safety
/// Each window must have the taps, which are `WHOLE` vectors or else shorter, and the panel a vector for each.
#[inline(always)]
unsafe fn sum<S: Simd, W: Float, const WHOLE: bool>(
    simd: S,
    windows: [*const f32; PIXELS],
    taps: Runs,
    mut panel: *const W,
) -> [[S::Vector; 1]; PIXELS] {
    let mut sums = [[simd.zero(); 1]; PIXELS];
    for row in 0..taps.counts[0] {
        for column in 0..taps.counts[1] {
            let offset = taps.offset(row, column);
            // SAFETY: the caller's promise.
            unsafe {
                let weights = simd.read(panel);
                panel = panel.add(S::LANES);
                for ([sum], window) in sums.iter_mut().zip(windows) {
                    let from = window.add(offset);
                    let inputs = if WHOLE { simd.read(from) } else { simd.read_partial(from, taps.len) };
                    *sum = simd.fma(inputs, weights, *sum);
                }
            }
        }
    }
    sums
}
