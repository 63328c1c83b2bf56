//! Fetching memory while the arithmetic runs.

use tilerun_simd::{prefetch, prefetch_to_l2};

pub const CACHE_LINE: usize = 64;

/// Asks for the `len` elements from `start` on, which need not be valid.
#[inline(always)]
pub fn prefetch_span<T>(start: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(CACHE_LINE) {
        prefetch(start.cast::<u8>().wrapping_add(line * CACHE_LINE));
    }
}

/// Brings a block of a matrix into the level 2 cache a few lines at a time, so that a later copy waits for nothing.
#[derive(Clone, Copy, Default)]
pub struct Lookahead {
    /// The address of the next line, and of the end of its row.
    next: usize,
    row_end: usize,
    row_bytes: usize,
    stride_bytes: usize,
    lines_left: usize,
    lines_per_call: usize,
}

impl Lookahead {
    /// For `rows` runs of `len` elements that are `stride` apart, spread over `calls` calls of `advance`.
    #[inline]
    pub fn new<T>(first: *const T, [rows, len]: [usize; 2], stride: usize, calls: usize) -> Self {
        let skipped = first.addr() % CACHE_LINE;
        let row_bytes = (skipped + len * size_of::<T>()).next_multiple_of(CACHE_LINE);
        let (next, lines_left) = (first.addr() - skipped, rows * row_bytes / CACHE_LINE);
        let (stride_bytes, lines_per_call) = (stride * size_of::<T>(), lines_left.div_ceil(calls.max(1)));
        Self { next, row_end: next + row_bytes, row_bytes, stride_bytes, lines_left, lines_per_call }
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        let lines = self.lines_per_call.min(self.lines_left);
        self.lines_left -= lines;
        for _ in 0..lines {
            prefetch_to_l2(std::ptr::without_provenance::<u8>(self.next));
            self.next += CACHE_LINE;
            if self.next == self.row_end {
                self.row_end += self.stride_bytes;
                self.next = self.row_end - self.row_bytes;
            }
        }
    }
}
