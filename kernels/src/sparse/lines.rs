//! Cache lines.

use std::mem::MaybeUninit;
use tilerun_simd::{MAX_LANES, Simd, prefetch, transpose_raw};

pub const CACHE_LINE: usize = 64;
/// The most rows for [`stream_transposed`]. With so many, few of the lines are partial ones.
pub const STREAMED_SLAB_ROWS: usize = 256;

/// Asks for the `len` elements from `start` on, which need not be valid.
#[inline(always)]
pub fn prefetch_span<T>(start: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(CACHE_LINE) {
        prefetch(start.cast::<u8>().wrapping_add(line * CACHE_LINE));
    }
}

/// As [`transpose_raw`] for at most a vector of columns, but whole lines go straight to memory. Each pointer comes with
/// its stride.
///
/// # Safety
/// As for [`transpose_raw`] and [`Simd::stream`], except that `to` need not start a line.
#[inline(always)]
pub unsafe fn stream_transposed<S: Simd>(
    simd: S,
    [rows, columns]: [usize; 2],
    (from, from_stride): (*const f32, usize),
    (to, to_stride): (*mut f32, usize),
) {
    const LINE_FLOATS: usize = CACHE_LINE / size_of::<f32>();
    assert!(rows <= STREAMED_SLAB_ROWS && columns <= S::LANES);
    let mut staging = MaybeUninit::<[f32; MAX_LANES * STREAMED_SLAB_ROWS]>::uninit();
    let staged = staging.as_mut_ptr().cast::<f32>();
    // SAFETY: the caller's promise. Only what the transpose has written is read from the staging.
    unsafe {
        transpose_raw(simd, [rows, columns], from, from_stride, staged, STREAMED_SLAB_ROWS);
        for column in 0..columns {
            let from = staged.add(column * STREAMED_SLAB_ROWS);
            let to = to.add(column * to_stride);
            let head = to.align_offset(CACHE_LINE).min(rows);
            let tail = rows - (rows - head) % LINE_FLOATS;
            for at in (head..tail).step_by(S::LANES) {
                simd.stream(to.add(at), simd.read(from.add(at)));
            }
            for partial in [0..head, tail..rows] {
                for at in partial.clone().step_by(S::LANES) {
                    let count = S::LANES.min(partial.end - at);
                    simd.write_partial(to.add(at), count, simd.read_partial(from.add(at), count));
                }
            }
        }
    }
}
