//! The product of a lightly pruned layer and one column, as in generating a token. Reading the weights is all the work,
//! so a row takes a bit for each column and a float for each value, and nothing else.
//!
//! Several rows that lie far apart are read side by side, since memory supplies several streams faster than one.

use super::{operands::Destination, source::Rows};
use tilerun_model::Float;
use tilerun_simd::{MAX_LANES, Simd, prefetch};

/// The most rows in a chunk.
pub const MAX_CHUNK: usize = 2048;
/// The floats of scratch memory that a chunk needs.
pub const SCRATCH_LEN: usize = MAX_CHUNK;
/// A chunk's rows form this many runs, which are read side by side. With more, their pointers leave the registers.
const STREAMS: usize = 4;
/// The columns that one mask covers.
const SPAN: usize = u16::BITS as usize;
/// How many values ahead each stream is fetched.
const AHEAD: usize = 320;

/// A packed chunk. Its words are the values of one row after another, and then a spare vector.
///
/// The kernel indexes without checks, relying on this: a stream has a value for each bit of its masks.
pub struct Index {
    pub(super) rows: usize,
    words: usize,
    /// Where each stream's values start.
    starts: [usize; STREAMS],
    /// For each row of a stream, for each span of the columns: the mask of each stream.
    masks: Vec<[u16; STREAMS]>,
}

/// The index and the words of these rows.
pub fn pack(rows: Rows) -> (Index, Vec<u32>) {
    assert!(rows.count() <= MAX_CHUNK);
    let spans = rows.width.div_ceil(SPAN);
    let each = rows.count().div_ceil(STREAMS);
    let mut masks = vec![[0u16; STREAMS]; each * spans];
    let mut starts = [0; STREAMS];
    let mut words = Vec::with_capacity(rows.value_count() + MAX_LANES);
    for row in 0..rows.count() {
        let stream = row / each;
        let place = row % each;
        if place == 0 {
            starts[stream] = words.len();
        }
        for &column in rows.columns(row) {
            masks[place * spans + column as usize / SPAN][stream] |= 1 << (column as usize % SPAN);
        }
        words.extend_from_slice(rows.words(row));
    }
    words.resize(words.len() + MAX_LANES, 0);
    (Index { rows: rows.count(), words: words.len(), starts, masks }, words)
}

/// Sets the rows of `y` from `top` on to a chunk times the column `x`.
#[inline(always)]
pub fn multiply<S: Simd, T: Float>(
    simd: S,
    (index, values): (&Index, &[f32]),
    x: &[f32],
    (y, top): (&mut Destination<T>, usize),
    scratch: &mut [f32],
) {
    let each = index.rows.div_ceil(STREAMS);
    assert!(values.len() >= index.words && index.masks.len() == each * x.len().div_ceil(SPAN));
    let sums = &mut scratch[..each * STREAMS];
    simd.outlined(
        #[inline(always)]
        || {
            let mut streams = index.starts.map(|start| values[start..].as_ptr());
            let (pairs, rest) = x.as_chunks::<{ 2 * SPAN }>();
            let spans = x.len().div_ceil(SPAN);
            for place in 0..each {
                let (paired, unpaired) = index.masks[place * spans..][..spans].split_at(2 * pairs.len());
                let mut totals = [simd.zero(); STREAMS];
                // SAFETY: `Index` has a value for each bit, and a vector after the last.
                unsafe {
                    for (x, masks) in pairs.iter().zip(paired.as_chunks::<2>().0) {
                        prefetch(masks.as_ptr().wrapping_add(AHEAD));
                        for stream in streams {
                            prefetch(stream.wrapping_add(AHEAD));
                        }
                        add_span(simd, &masks[0], &x[..SPAN], &mut streams, &mut totals);
                        add_span(simd, &masks[1], &x[SPAN..], &mut streams, &mut totals);
                    }
                    for (x, masks) in rest.chunks(SPAN).zip(unpaired) {
                        add_span(simd, masks, x, &mut streams, &mut totals);
                    }
                }
                for (stream, total) in totals.into_iter().enumerate() {
                    sums[stream * each + place] = simd.sum(total);
                }
            }
        },
    );
    let epilogue = y.epilogue().transposed();
    match y.column(0) {
        Some(column) => epilogue.store_row(simd, [0, top], sums, &mut column[top..][..index.rows]),
        None => y.store(simd, [top, 0], [index.rows, 1], sums, 1),
    }
}

/// # Safety
/// Each stream must have a value for each bit of its mask, and a vector after those.
#[inline(always)]
unsafe fn add_span<S: Simd>(
    simd: S,
    masks: &[u16; STREAMS],
    x: &[f32],
    streams: &mut [*const f32; STREAMS],
    totals: &mut [S::Vector; STREAMS],
) {
    for first in (0..SPAN).step_by(S::LANES) {
        let x = simd.load_partial(x.get(first..).unwrap_or_default());
        for stream in 0..STREAMS {
            let lanes = masks[stream] >> first & u16::MAX >> (SPAN - S::LANES);
            // SAFETY: the caller's promise.
            unsafe {
                totals[stream] = simd.spread_fma(lanes, simd.read(streams[stream]), x, totals[stream]);
                streams[stream] = streams[stream].add(lanes.count_ones() as usize);
            }
        }
    }
}
