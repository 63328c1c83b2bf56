//! Cache lines.

use tilerun_simd::prefetch;

pub const CACHE_LINE: usize = 64;

/// Asks for the `len` elements from `start` on, which need not be valid.
#[inline(always)]
pub fn prefetch_span<T>(start: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(CACHE_LINE) {
        prefetch(start.cast::<u8>().wrapping_add(line * CACHE_LINE));
    }
}
