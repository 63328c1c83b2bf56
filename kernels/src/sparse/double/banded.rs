//! The [banded](crate::sparse::banded) product of one tile.

use super::{
    FLOATS_PER_DOUBLE,
    lanes::{Lanes, Loops},
    matrix::{Doubles, DoublesMut},
};
use crate::sparse::{
    banded::{BLOCK_LINE, Banding, Group, Index, OFFSET_UNIT, in_one_register},
    lines::prefetch_span,
};
use tilerun_model::Isa;

/// Sorting scatters the rows, so their sums are prefetched this many groups ahead.
const GROUPS_AHEAD: usize = 2;

const _: () = assert!(OFFSET_UNIT == FLOATS_PER_DOUBLE, "an entry's offset counts doubles");

/// Sets `y` to `chunks`, each an index and its values, times `x`.
///
/// # Safety
/// The chunks must have been packed with `banding`, and `x` must have a row for each column of their matrix.
pub unsafe fn multiply<'a>(
    isa: Isa,
    banding: Banding,
    chunks: impl Iterator<Item = (&'a Index, &'a [f64])> + Clone,
    x: Doubles,
    y: &mut DoublesMut,
    scratch: &mut [f64],
) {
    let [depth, all_width] = x.shape();
    let pitch = banding.strip / FLOATS_PER_DOUBLE;
    let loops = Loops::widest(isa, pitch);
    assert!(pitch.is_multiple_of(loops.lanes));
    let (panel, all_sums) = scratch.split_at_mut((banding.band + 1) * pitch);
    panel[banding.band * pitch..].fill(0.0);

    // The strips are of even width, since a narrow one does least for each entry that it loads.
    let bands = banding.bands(depth);
    let strips = all_width.div_ceil(pitch);
    let strip_start = |strip: usize| (all_width.div_ceil(loops.lanes) * strip).div_ceil(strips) * loops.lanes;
    for strip in 0..strips {
        let left = strip_start(strip);
        let width = strip_start(strip + 1).min(all_width) - left;
        let is_ragged = !width.is_multiple_of(loops.lanes);
        if is_ragged {
            // The spare lanes are dropped, but a subnormal number in one would slow the others.
            panel.fill(0.0);
        }
        for band in 0..bands {
            if chunks.clone().all(|(index, _)| index.headers(band).is_empty()) {
                continue;
            }
            let first_row = band * banding.band;
            let shape = [banding.band.min(depth - first_row), width];
            DoublesMut::new(panel, shape, pitch).copy_from(x.part([first_row, left], shape));

            let is_last = band + 1 == bands;
            let mut top = 0;
            let mut later_sums = &mut *all_sums;
            for (index, values) in chunks.clone() {
                assert!(values.len() >= index.offsets.len() * banding.group.height());
                let sums = later_sums.split_off_mut(..(index.rows + BLOCK_LINE) * pitch).expect("the scratch has room");
                let mut result = y.part([top, left], [index.rows, width]);
                let stores_directly = is_last && !is_ragged && result.has_contiguous_rows();
                let entry = index.starts[band].entry;
                let first_sum = sums.as_mut_ptr();
                let pass = Pass {
                    group: banding.group,
                    vectors: width.div_ceil(loops.lanes),
                    headers: index.headers(band),
                    offsets: index.offsets[entry..].as_ptr(),
                    values: values[entry * banding.group.height()..].as_ptr(),
                    panel: panel.as_ptr(),
                    sums: first_sum,
                    pitch,
                    fresh: band == 0,
                    rows: index.rows,
                    to: if stores_directly { result.first } else { first_sum },
                    to_pitch: if stores_directly { result.strides[0] } else { pitch },
                };
                // SAFETY: `Index` keeps its offsets within the panel and its lines within `sums`, whose sizes the
                // slicing above checked. `to` has the chunk's rows, of whole vectors.
                unsafe { (loops.banded)(&pass) };
                if is_last && !stores_directly {
                    result.copy_from(Doubles::new(sums, [index.rows, width], pitch));
                }
                top += index.rows;
            }
        }
    }
}

/// One band of one strip of one chunk.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    group: Group,
    vectors: usize,
    headers: &'a [u16],
    offsets: *const u16,
    values: *const f64,
    panel: *const f64,
    /// The sums so far, unless they are `fresh` and start from zero.
    sums: *const f64,
    pitch: usize,
    fresh: bool,
    /// Where the sums of the chunk's `rows` go.
    to: *mut f64,
    to_pitch: usize,
    rows: usize,
}

/// # Safety
/// The CPU must have `L`, and the pass's pointers must cover all that its headers name.
pub unsafe fn run<L: Lanes>(pass: &Pass) {
    macro_rules! shapes {
        ($($group:ident, $lines:literal x $height:tt: $($vectors:literal)*;)*) => {
            match (pass.group, pass.vectors) {
                $($((Group::$group, $vectors) if const { $vectors <= Group::$group.max_vectors(L::REGISTERS) } => {
                    // SAFETY: the caller's promise.
                    unsafe { L::outlined(#[inline(always)] || sum_groups::<L, $lines, $height, $vectors>(*pass)) }
                })*)*
                (group, vectors) => panic!("no kernel sums {vectors} vectors for the group {group:?}"),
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
#[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the sums in registers")]
unsafe fn sum_groups<L: Lanes, const LINES: usize, const HEIGHT: usize, const V: usize>(pass: Pass) {
    let Pass { headers, mut offsets, mut values, panel, sums, pitch, fresh, to, to_pitch, rows, .. } = pass;
    let mut later = headers.chunks_exact(1 + LINES).skip(GROUPS_AHEAD);
    // SAFETY: the caller's promise covers every row and entry that the headers name.
    unsafe {
        for header in headers.chunks_exact(1 + LINES) {
            if L::COUNT > 1
                && let Some(later) = later.next()
            {
                for line in 0..LINES {
                    for inner in 0..HEIGHT {
                        let row = later[1 + line] as usize * HEIGHT + inner;
                        prefetch_span(to.wrapping_add(row * to_pitch), V * L::COUNT);
                        if !fresh && sums != to {
                            prefetch_span(sums.wrapping_add(row * pitch), V * L::COUNT);
                        }
                    }
                }
            }
            let mut totals = [[[L::splat(0.0); V]; HEIGHT]; LINES];
            if !fresh {
                for line in 0..LINES {
                    for inner in 0..HEIGHT {
                        let from = sums.add((header[1 + line] as usize * HEIGHT + inner) * pitch);
                        for vector in 0..V {
                            totals[line][inner][vector] = L::read(from.add(vector * L::COUNT));
                        }
                    }
                }
            }
            for _ in 0..header[0] {
                // Loads limit single rows, so the lines of a group share one for their offsets.
                let step_offsets = match LINES {
                    4 => u64::from_le(offsets.cast::<u64>().read_unaligned()),
                    2 => u32::from_le(offsets.cast::<u32>().read_unaligned()).into(),
                    _ => u16::from_le(*offsets).into(),
                };
                for line in 0..LINES {
                    let from = panel.add((step_offsets >> (16 * line)) as u16 as usize);
                    let from = in_one_register::<V>(from.cast()).cast::<f64>();
                    let mut x = [L::splat(0.0); V];
                    for vector in 0..V {
                        x[vector] = L::read(from.add(vector * L::COUNT));
                    }
                    for inner in 0..HEIGHT {
                        let value = L::splat(*values.add(line * HEIGHT + inner));
                        for vector in 0..V {
                            totals[line][inner][vector] =
                                L::multiply_add(value, x[vector], totals[line][inner][vector]);
                        }
                    }
                }
                offsets = offsets.add(LINES);
                values = values.add(LINES * HEIGHT);
            }
            for line in 0..LINES {
                for inner in 0..HEIGHT {
                    let row = header[1 + line] as usize * HEIGHT + inner;
                    // The spare line only fills out a group.
                    if row < rows {
                        for vector in 0..V {
                            L::write(to.add(row * to_pitch + vector * L::COUNT), totals[line][inner][vector]);
                        }
                    }
                }
            }
        }
    }
}
