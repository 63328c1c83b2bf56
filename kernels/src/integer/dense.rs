//! Multiplies a dense chunk by one panel, a block of sums in registers at a time.

use crate::dense::panel_width;
use std::ops::Range;
use tilerun_simd::{Simd, prefetch, products::Multiplier};

/// The bytes that a lane multiplies at once.
pub(super) const QUAD: usize = 4;
/// The rows of a register block, and those of the lower one that may end a chunk.
const HEIGHTS: [usize; 2] = [6, 4];
/// Weights come from beyond the level 2 cache, and are asked for this many words early.
const WORDS_AHEAD: usize = 256;

/// The rows of each register block. The last may reach past `rows`. A *sliver* of weights holds, quad after quad, the word
/// of each of its rows.
#[inline(always)]
pub(super) fn slivers(rows: usize) -> impl Iterator<Item = Range<usize>> {
    let [tall, low] = HEIGHTS;
    (0..rows).step_by(tall).map(move |top| top..top + if rows - top > low { tall } else { low })
}

/// The rows that [`slivers`] cover.
pub(super) fn padded_rows(rows: usize) -> usize {
    slivers(rows).last().map_or(0, |sliver| sliver.end)
}

/// Sets `vectors` vectors of the rows of `sums` to the slivers of `rows` rows times `panel`.
#[inline(always)]
pub(super) fn multiply<M: Multiplier>(
    multiplier: M,
    (weights, rows): (&[f32], usize),
    (panel, vectors): (&[f32], usize),
    sums: &mut [f32],
) {
    let pitch = panel_width(M::Simd::LANES, M::Simd::REGISTERS);
    let depth = panel.len() / pitch;
    for sliver in slivers(rows) {
        let weights = &weights[sliver.start * depth..sliver.end * depth];
        let sums = &mut sums[sliver.start * pitch..];
        macro_rules! blocks {
            ($($vectors:literal)*) => {
                match vectors {
                    $($vectors if const { $vectors * M::Simd::LANES <= panel_width(M::Simd::LANES, M::Simd::REGISTERS) } => {
                        if sliver.len() == HEIGHTS[0] {
                            register_block::<M::Simd, M, { HEIGHTS[0] }, $vectors>(multiplier, weights, panel, sums);
                        } else {
                            register_block::<M::Simd, M, { HEIGHTS[1] }, $vectors>(multiplier, weights, panel, sums);
                        }
                    })*
                    _ => panic!("no panel has {vectors} vectors"),
                }
            };
        }
        blocks!(1 2 3 4);
    }
}

#[inline(always)]
fn register_block<S: Simd, M: Multiplier<Simd = S>, const ROWS: usize, const V: usize>(
    multiplier: M,
    sliver: &[f32],
    panel: &[f32],
    sums: &mut [f32],
) {
    multiplier.outlined(
        #[inline(always)]
        move || {
            let simd = multiplier.simd();
            let pitch = panel_width(S::LANES, S::REGISTERS);
            let mut totals = [[simd.zero(); V]; ROWS];
            for (weights, quads) in sliver.as_chunks::<ROWS>().0.iter().zip(panel.chunks_exact(pitch)) {
                prefetch(weights.as_ptr().wrapping_add(WORDS_AHEAD));
                let mut inputs = [simd.zero(); V];
                for vector in 0..V {
                    inputs[vector] = simd.load(&quads[vector * S::LANES..]);
                }
                for row in 0..ROWS {
                    let weight = simd.splat(weights[row]);
                    for vector in 0..V {
                        totals[row][vector] = multiplier.multiply_add(weight, inputs[vector], totals[row][vector]);
                    }
                }
            }
            let sums = &mut sums[..ROWS * pitch];
            for row in 0..ROWS {
                for vector in 0..V {
                    simd.store(&mut sums[row * pitch + vector * S::LANES..], totals[row][vector]);
                }
            }
        },
    );
}
