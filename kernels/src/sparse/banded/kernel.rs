//! Multiplies one tile.

use super::{
    layout::{BLOCK_LINE, Banding, Group, OFFSET_UNIT},
    pack::Index,
};
use crate::sparse::{
    lines::prefetch_span,
    operands::{Destination, Factor, Sink},
};
use tilerun_model::Float;
use tilerun_simd::{
    Simd, prefetch,
    products::{Floats, Multiplier},
};

/// Sorting scatters the rows, so their sums are prefetched this many groups ahead.
const GROUPS_AHEAD: usize = 2;
/// A strip of one or two vectors uses entries up faster than memory supplies them, unless they are asked for so early.
const ENTRIES_AHEAD: usize = 512;

/// Sets `y` to `chunks`, each an index and its values, times the columns of `x` from `left` on. Call `finish_streams`
/// afterwards.
///
/// # Safety
/// The chunks must have been packed with `banding`, and `x` must have a row for each column of their matrix.
#[inline(always)]
pub unsafe fn multiply<'a, S: Simd, T: Float>(
    simd: S,
    banding: Banding,
    chunks: impl ExactSizeIterator<Item = (&'a Index, &'a [f32])> + Clone,
    (x, left): (Factor<T>, usize),
    y: &mut Destination<T>,
    scratch: &mut [f32],
) {
    let [rows, all_width] = y.shape();
    let depth = x.shape()[0];
    let pitch = banding.strip;
    assert!(chunks.clone().map(|(index, _)| index.rows).sum::<usize>() == rows && pitch.is_multiple_of(S::LANES));
    let scratch = &mut scratch[..banding.scratch_len(rows, chunks.len())];
    let (panel, all_sums) = scratch.split_at_mut((banding.band + 1) * pitch);
    panel[banding.band * pitch..].fill(0.0);

    // The strips are of even width, since a narrow one does least for each entry that it loads.
    let bands = banding.bands(depth);
    let strips = all_width.div_ceil(pitch);
    let strip_start = |strip: usize| (all_width.div_ceil(S::LANES) * strip).div_ceil(strips) * S::LANES;
    for strip in 0..strips {
        let start = strip_start(strip);
        let width = strip_start(strip + 1).min(all_width) - start;
        let stores_directly = width.is_multiple_of(S::LANES) && y.sink([0, start]).is_some();
        for band in 0..bands {
            if chunks.clone().all(|(index, _)| index.headers(band).is_empty()) {
                continue;
            }
            let first_column = band * banding.band;
            let is_last = band + 1 == bands;
            x.pack(simd, [first_column, left + start], [banding.band.min(depth - first_column), width], panel, pitch);

            let mut top = 0;
            let mut later_sums = &mut *all_sums;
            for (index, values) in chunks.clone() {
                assert!(values.len() >= index.offsets.len() * banding.group.height());
                let sums;
                (sums, later_sums) = later_sums.split_at_mut((index.rows + BLOCK_LINE) * pitch);
                let entry = index.starts[band].entry;
                let pass = Pass {
                    headers: index.headers(band),
                    offsets: index.offsets[entry..].as_ptr(),
                    values: values[entry * banding.group.height()..].as_ptr(),
                    panel: panel.as_ptr(),
                    sums: sums.as_mut_ptr(),
                    pitch,
                    rows: index.rows,
                    fresh: band == 0,
                    sink: y.sink([top, start]).filter(|_| is_last && stores_directly),
                };
                // SAFETY: `Index` keeps its offsets within the panel and its lines within `sums`, whose sizes the
                // slicing above checked. The sink has the chunk's rows, of whole vectors.
                unsafe { pass.run(Floats(simd), banding.group, width.div_ceil(S::LANES)) };
                if is_last && !stores_directly {
                    y.store(simd, [top, start], [index.rows, width], sums, pitch);
                }
                top += index.rows;
            }
        }
    }
}

/// Adds one chunk times `vectors` vectors of a panel that has every band to `sums`, or if they are `fresh` sets them to
/// that. The rows of both are a strip apart, and both end with a spare one.
///
/// # Safety
/// The chunk must have been packed with `banding`, whose group is [`Group::Four`].
#[inline(always)]
pub unsafe fn multiply_panel<M: Multiplier>(
    multiplier: M,
    banding: Banding,
    (index, values): (&Index, &[f32]),
    (panel, vectors): (&[f32], usize),
    sums: &mut [f32],
    fresh: bool,
) {
    let bands = index.starts.len() - 1;
    let pitch = banding.strip;
    assert!(panel.len() >= (bands * banding.band + 1) * pitch && sums.len() >= (index.rows + 1) * pitch);
    assert!(values.len() >= index.offsets.len() && vectors * M::Simd::LANES <= pitch);
    for band in 0..bands {
        let entry = index.starts[band].entry;
        let pass = Pass {
            headers: index.headers(band),
            offsets: index.offsets[entry..].as_ptr(),
            values: values[entry..].as_ptr(),
            panel: panel[band * banding.band * pitch..].as_ptr(),
            sums: sums.as_mut_ptr(),
            pitch,
            rows: index.rows,
            fresh: fresh && band == 0,
            sink: None,
        };
        // SAFETY: `Index` keeps its offsets within a band and the row after it, and its lines within `sums`.
        unsafe { pass.run(multiplier, Group::Four, vectors) };
    }
}

/// One band of one strip of one chunk.
#[derive(Clone, Copy)]
struct Pass<'a> {
    headers: &'a [u16],
    offsets: *const u16,
    values: *const f32,
    panel: *const f32,
    sums: *mut f32,
    pitch: usize,
    rows: usize,
    /// Whether the sums start from zero.
    fresh: bool,
    /// Where the sums go, if not back to `sums`.
    sink: Option<Sink>,
}

impl Pass<'_> {
    #[inline(always)]
    unsafe fn run<M: Multiplier>(&self, multiplier: M, group: Group, vectors: usize) {
        macro_rules! shapes {
            ($($group:ident, $lines:literal x $height:tt: $($vectors:literal)*;)*) => {
                match (group, vectors) {
                    $($((Group::$group, $vectors) if const { $vectors <= Group::$group.max_vectors(M::Simd::REGISTERS) } => {
                        // SAFETY: the caller's promise.
                        unsafe { self.groups::<M, $lines, $height, $vectors>(multiplier) }
                    })*)*
                    _ => panic!("no kernel sums {vectors} vectors for the group {group:?}"),
                }
            };
        }
        shapes! {
            Two, 2 x 1: 1 2 3 4 5 6 7 8;
            Four, 4 x 1: 1 2 3 4;
            Block, 1 x BLOCK_LINE: 1 2 3 4;
        }
    }

    #[inline(always)]
    unsafe fn groups<M: Multiplier, const LINES: usize, const HEIGHT: usize, const V: usize>(&self, multiplier: M) {
        multiplier.outlined(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe { self.sum_groups::<M::Simd, M, LINES, HEIGHT, V>(multiplier) },
        );
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the sums in registers")]
    unsafe fn sum_groups<S: Simd, M: Multiplier<Simd = S>, const LINES: usize, const HEIGHT: usize, const V: usize>(
        self,
        multiplier: M,
    ) {
        let simd = multiplier.simd();
        let Self { headers, mut offsets, mut values, panel, sums, pitch, rows, fresh, sink } = self;
        let mut later = headers.chunks_exact(1 + LINES);
        let last = (V - 1) * S::LANES;
        later.nth(GROUPS_AHEAD - 1);
        // SAFETY: the caller's promise covers every row and entry that the headers name.
        unsafe {
            for header in headers.chunks_exact(1 + LINES) {
                if let Some(later) = later.next() {
                    for line in 0..LINES {
                        for inner in 0..HEIGHT {
                            let row = later[1 + line] as usize * HEIGHT + inner;
                            if !fresh || sink.is_none() {
                                prefetch_span(sums.wrapping_add(row * pitch), V * S::LANES);
                            }
                            if let Some(sink) = sink {
                                sink.prefetch(row, V * S::LANES);
                            }
                        }
                    }
                }
                if V <= 2 {
                    prefetch_span(offsets.wrapping_add(ENTRIES_AHEAD), 64);
                }
                let mut totals = [[[simd.zero(); V]; HEIGHT]; LINES];
                if !fresh {
                    for line in 0..LINES {
                        for inner in 0..HEIGHT {
                            let from = sums.add((header[1 + line] as usize * HEIGHT + inner) * pitch);
                            for vector in 0..V {
                                totals[line][inner][vector] = simd.read(from.add(vector * S::LANES));
                            }
                        }
                    }
                }
                let mut entries = header[0] as usize * LINES;
                // Loads limit single rows, so four entries share one for their offsets and one for their values.
                while HEIGHT == 1 && entries >= 4 {
                    let four_offsets = u64::from_le(offsets.cast::<u64>().read_unaligned());
                    let four_values = &*values.cast();
                    if V <= 2 {
                        prefetch(values.wrapping_add(ENTRIES_AHEAD));
                    }
                    for entry in 0..4 {
                        let from = in_one_register::<V>(
                            panel.add((four_offsets >> (16 * entry)) as u16 as usize * OFFSET_UNIT),
                        );
                        let value = simd.splat_of_four(four_values, entry);
                        for (vector, total) in totals[entry % LINES][0].iter_mut().enumerate() {
                            *total = multiplier.multiply_add(value, simd.read(from.add(vector * S::LANES)), *total);
                        }
                    }
                    offsets = offsets.add(4);
                    values = values.add(4);
                    entries -= 4;
                }
                while LINES < 4 && entries > 0 {
                    for line in 0..LINES {
                        let from =
                            in_one_register::<V>(panel.add(u16::from_le(*offsets.add(line)) as usize * OFFSET_UNIT));
                        let mut x = [simd.zero(); V];
                        for vector in 0..V {
                            x[vector] = simd.read(from.add(vector * S::LANES));
                        }
                        for inner in 0..HEIGHT {
                            let value = simd.splat(*values.add(line * HEIGHT + inner));
                            for vector in 0..V {
                                totals[line][inner][vector] =
                                    multiplier.multiply_add(value, x[vector], totals[line][inner][vector]);
                            }
                        }
                    }
                    offsets = offsets.add(LINES);
                    values = values.add(LINES * HEIGHT);
                    entries -= LINES;
                }
                for line in 0..LINES {
                    for inner in 0..HEIGHT {
                        let row = header[1 + line] as usize * HEIGHT + inner;
                        match sink {
                            None => Sink::floats(sums, pitch).put(simd, [row, 0], last, totals[line][inner]),
                            Some(sink) if row < rows => sink.put(simd, [row, 0], last, totals[line][inner]),
                            Some(_) => {}
                        }
                    }
                }
            }
        }
    }
}

/// The same address, which `LOADS` loads are about to use. Left to itself, the compiler gives each a base and an index,
/// and an Intel core then splits every FMA in two.
#[inline(always)]
pub fn in_one_register<const LOADS: usize>(address: *const f32) -> *const f32 {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if LOADS > 1 {
        let mut address = address;
        #[expect(clippy::pointers_in_nomem_asm_block, reason = "nothing is read through it")]
        // SAFETY: there is no instruction.
        unsafe {
            std::arch::asm!("/* {} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
        }
        return address;
    }
    address
}
