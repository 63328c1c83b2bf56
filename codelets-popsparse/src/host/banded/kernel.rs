//! Multiplies one tile.

use super::{BLOCK_LINE, Banded, Group, OFFSET_UNIT};
use crate::host::dense::{Operand, Sink, Window, prefetch_span};
use tilerun_sdk::{
    Float,
    simd::{Kernel, Simd, finish_streams},
};

/// Sorting scatters the rows, so their sums are prefetched this many groups ahead.
const GROUPS_AHEAD: usize = 2;

/// Sets `y` to one chunk of `w` times the strip of `x` that starts at column `left`.
pub struct Multiply<'a, T> {
    pub w: &'a Banded,
    /// A value for each of `w`'s words.
    pub values: &'a [f32],
    pub chunk: usize,
    pub x: Operand<'a, T>,
    pub left: usize,
    pub y: Window<'a, T>,
    pub scratch: &'a mut [f32],
}

impl<T: Float> Kernel for Multiply<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { w, values, chunk, x, left, mut y, scratch } = self;
        let (layout, bands, [rows, width]) = (&w.layout, w.bands(), y.shape());
        let (pitch, vectors) = (layout.strip, width.div_ceil(S::LANES));
        assert!(rows == w.cuts[chunk + 1] - w.cuts[chunk] && x.shape()[0] == w.columns);
        assert!(values.len() >= w.words.len() && vectors * S::LANES <= pitch);
        let (panel, sums) = scratch[..layout.scratch_len(rows)].split_at_mut((layout.band + 1) * pitch);
        panel[layout.band * pitch..].fill(0.0);
        let direct = y.sink().filter(|_| width.is_multiple_of(S::LANES));

        for (band, ends) in w.starts[chunk * bands..][..=bands].windows(2).enumerate() {
            let headers = &w.headers[ends[0].header..ends[1].header];
            if headers.is_empty() {
                continue;
            }
            let top = band * layout.band;
            x.pack(simd, [top, left], [layout.band.min(w.columns - top), width], panel, pitch);
            let sums = sums.as_mut_ptr();
            let pass = Pass {
                headers,
                offsets: w.offsets[ends[0].entry..].as_ptr(),
                values: values[ends[0].entry * layout.group.height()..].as_ptr(),
                panel: panel.as_ptr(),
                sums,
                pitch,
                rows,
                fresh: band == 0,
                sink: direct.filter(|_| band + 1 == bands),
            };
            // SAFETY: `Banded` keeps its offsets within the panel and its lines within `sums`, whose sizes the slicing
            // above checked. The sink has `rows` rows of `vectors` whole vectors.
            unsafe { pass.run(simd, layout.group, vectors) };
        }
        match direct {
            Some(_) => finish_streams(),
            None => y.unpack(simd, [0, 0], [rows, width], sums, pitch),
        }
    }
}

/// One band of one tile.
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
    unsafe fn run<S: Simd>(&self, simd: S, group: Group, vectors: usize) {
        macro_rules! shapes {
            ($($group:ident, $lines:literal x $height:tt: $($vectors:literal)*;)*) => {
                match (group, vectors) {
                    $($((Group::$group, $vectors) if const { $vectors <= Group::$group.max_vectors(S::REGISTERS) } => {
                        // SAFETY: the caller's promise.
                        unsafe { self.groups::<S, $lines, $height, $vectors>(simd) }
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
    unsafe fn groups<S: Simd, const LINES: usize, const HEIGHT: usize, const V: usize>(&self, simd: S) {
        simd.outlined(
            #[inline(always)]
            // SAFETY: the caller's promise.
            || unsafe { self.sum_groups::<S, LINES, HEIGHT, V>(simd) },
        );
    }

    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the sums in registers")]
    unsafe fn sum_groups<S: Simd, const LINES: usize, const HEIGHT: usize, const V: usize>(self, simd: S) {
        let Self { headers, mut offsets, mut values, panel, sums, pitch, rows, fresh, sink } = self;
        let (mut later, last) = (headers.chunks_exact(1 + LINES), (V - 1) * S::LANES);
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
                    let (four_offsets, four_values) =
                        (u64::from_le(offsets.cast::<u64>().read_unaligned()), &*values.cast());
                    for entry in 0..4 {
                        let from = panel.add((four_offsets >> (16 * entry)) as u16 as usize * OFFSET_UNIT);
                        let value = simd.splat_of_four(four_values, entry);
                        for (vector, total) in totals[entry % LINES][0].iter_mut().enumerate() {
                            *total = simd.fma(value, simd.read(from.add(vector * S::LANES)), *total);
                        }
                    }
                    (offsets, values, entries) = (offsets.add(4), values.add(4), entries - 4);
                }
                while LINES < 4 && entries > 0 {
                    for line in 0..LINES {
                        let from = panel.add(u16::from_le(*offsets.add(line)) as usize * OFFSET_UNIT);
                        let mut x = [simd.zero(); V];
                        for vector in 0..V {
                            x[vector] = simd.read(from.add(vector * S::LANES));
                        }
                        for inner in 0..HEIGHT {
                            let value = simd.splat(*values.add(line * HEIGHT + inner));
                            for vector in 0..V {
                                totals[line][inner][vector] = simd.fma(value, x[vector], totals[line][inner][vector]);
                            }
                        }
                    }
                    (offsets, values, entries) = (offsets.add(LINES), values.add(LINES * HEIGHT), entries - LINES);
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
