//! Multiplies each window by the weights. A share of the weights stays in the L2 cache while all the pixels pass over it.

use super::{
    Work,
    band::Band,
    block::{self, Block, MOST_PIXELS, Results, Runs, Upcoming},
};
use std::ops::Range;
use tilerun_model::Float;
use tilerun_simd::Simd;

/// The weights in use take this part of the L2 cache. So do the next ones, and so does the band.
const CACHE_PARTS: usize = 4;
/// The pixels that go through all the panels in use before the next ones do. Every full block's height divides it.
const STRIP: usize = 2 * MOST_PIXELS;

/// # Safety
/// The band, the packed weights and the results must have the work's shapes.
#[inline(always)]
pub(super) unsafe fn convolve<S: Simd, W: Float>(
    simd: S,
    work: &Work,
    l2_bytes: usize,
    band: &Band,
    packed: &[W],
    results: Results,
) {
    let runs = band.taps().joined();
    let row_bytes = block::widest(S::REGISTERS) * S::LANES * size_of::<W>();
    let most_rows = (l2_bytes / CACHE_PARTS / row_bytes).max(1);
    let panels_at_once = (most_rows / runs.depth()).max(1);
    for first in work.panels.clone().step_by(panels_at_once) {
        let panels = first..work.panels.end.min(first + panels_at_once);
        let mut done = 0;
        for part in parts(runs, most_rows) {
            let results = results.for_part(done == 0, done + part.depth() == runs.depth());
            let share = Share { work, packed, panels: panels.clone(), first_row: done, runs: part };
            // SAFETY: the caller's promise; the parts make up the runs.
            unsafe { share.multiply(simd, band, results) };
            done += part.depth();
        }
    }
}

/// The runs as they are if they have at most `most` floats, or else each in pieces of at most that many.
fn parts(runs: Runs, most: usize) -> impl Iterator<Item = Runs> {
    let pieces = runs.len.div_ceil(most);
    let is_whole = runs.depth() <= most;
    let count = if is_whole { 1 } else { runs.counts[0] * runs.counts[1] * pieces };
    (0..count).map(move |number| {
        let run = number / pieces;
        let [start, end] = [0, 1].map(|next| runs.len * (number % pieces + next) / pieces);
        let offset = runs.offset(run / runs.counts[1], run % runs.counts[1]);
        if is_whole { runs } else { Runs::single(offset + start, end - start) }
    })
}

/// Some rows of some panels, which follow one another in memory.
struct Share<'a, W> {
    work: &'a Work,
    packed: &'a [W],
    panels: Range<usize>,
    first_row: usize,
    runs: Runs,
}

impl<W: Float> Share<'_, W> {
    #[inline(always)]
    unsafe fn multiply<S: Simd>(&self, simd: S, band: &Band, results: Results) {
        let Self { work, packed, first_row, runs, .. } = *self;
        let form = &work.form;
        let start_of = |panel: usize| {
            packed[form.panel_start(panel) + first_row * form.vectors_of(panel).len() * S::LANES..].as_ptr()
        };
        let pixels = work.pixels();
        let vectors = form.vectors_of(self.panels.start).start..form.vectors_of(self.panels.end - 1).end;
        let bytes = runs.depth() * vectors.len() * S::LANES * size_of::<W>();
        let blocks = pixels.div_ceil(block::full_height(S::REGISTERS, vectors.len().div_ceil(self.panels.len())));
        let rows = blocks * self.panels.len() * runs.depth();
        let mut upcoming = Upcoming::new(start_of(self.panels.start), bytes, rows, blocks == 1);

        let first_filter = work.filters().start;
        let mut windows = band.windows();
        for top in (0..pixels).step_by(STRIP) {
            let count = STRIP.min(pixels - top);
            for panel in self.panels.clone() {
                let vectors = form.vectors_of(panel);
                let results = results.from([top, vectors.start * S::LANES - first_filter]);
                let block =
                    Block { windows, pixels: count, runs, panel: start_of(panel), vectors: vectors.len(), results };
                // SAFETY: the caller's promise.
                unsafe { block.compute(simd, &mut upcoming) };
            }
            windows.skip(count);
        }
    }
}
