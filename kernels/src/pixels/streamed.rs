//! One pixel, as in generating a token. Reading the weights is all the work, and memory supplies several streams faster
//! than one, so each panel is read in several parts side by side.

use super::{Work, band::Band, block::Results};
use tilerun_model::Float;
use tilerun_simd::{Simd, prefetch};

const STREAMS: usize = 8;
/// How many bytes ahead each stream is fetched.
const AHEAD: usize = 768;

/// # Safety
/// The band, the packed weights and the results must have the work's shapes, which have one pixel and one tap.
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, W: Float>(simd: S, work: &Work, band: &Band, packed: &[W], results: Results) {
    let form = &work.form;
    // SAFETY: the caller's promise.
    let inputs = unsafe { std::slice::from_raw_parts(band.first, form.channels) };
    let first_filter = work.filters().start;
    for panel in work.panels.clone() {
        let vectors = form.vectors_of(panel);
        let weights = &packed[form.panel_start(panel)..form.panel_start(panel + 1)];
        let results = results.from([0, vectors.start * S::LANES - first_filter]);
        simd.outlined(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe {
                match vectors.len() {
                    1 => results.store(simd, [sum::<S, W, 1>(simd, inputs, weights)], 1),
                    2 => results.store(simd, [sum::<S, W, 2>(simd, inputs, weights)], 1),
                    3 if const { S::REGISTERS >= 32 } => {
                        results.store(simd, [sum::<S, W, 3>(simd, inputs, weights)], 1)
                    }
                    4 if const { S::REGISTERS >= 32 } => {
                        results.store(simd, [sum::<S, W, 4>(simd, inputs, weights)], 1)
                    }
                    vectors => panic!("no kernel takes a panel of {vectors} vectors"),
                }
            },
        );
    }
}

#[inline(always)]
fn sum<S: Simd, W: Float, const V: usize>(simd: S, inputs: &[f32], panel: &[W]) -> [S::Vector; V] {
    let each = inputs.len() / STREAMS;
    // Two sets of sums hide the latency of the additions.
    let mut sums = [[simd.zero(); V]; 2];
    for place in 0..each {
        for stream in 0..STREAMS {
            add_row(simd, inputs, panel, stream * each + place, &mut sums[stream % 2]);
        }
    }
    for row in each * STREAMS..inputs.len() {
        add_row(simd, inputs, panel, row, &mut sums[0]);
    }
    let [mut totals, others] = sums;
    for (total, other) in totals.iter_mut().zip(others) {
        *total = simd.add(*total, other);
    }
    totals
}

#[inline(always)]
fn add_row<S: Simd, W: Float, const V: usize>(
    simd: S,
    inputs: &[f32],
    panel: &[W],
    row: usize,
    sums: &mut [S::Vector; V],
) {
    let input = simd.splat(inputs[row]);
    let weights = &panel[row * V * S::LANES..][..V * S::LANES];
    for byte in (0..size_of_val(weights)).step_by(64) {
        prefetch(weights.as_ptr().wrapping_byte_add(AHEAD + byte));
    }
    for (sum, weights) in sums.iter_mut().zip(weights.chunks_exact(S::LANES)) {
        *sum = simd.fma(input, simd.load(weights), *sum);
    }
}
