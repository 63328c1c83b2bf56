//! The innermost kernel: some pixels by some vectors of filters, whose sums stay in registers.

use crate::{epilogue::Finish, matrix::MatrixMut};
use std::slice;
use tilerun_model::Float;
use tilerun_simd::{Simd, prefetch, prefetch_to_l2};

/// The most pixels of any block.
pub(super) const MOST_PIXELS: usize = 12;
const CACHE_LINE: usize = 64;

/// The most vectors in a panel.
#[inline]
pub(super) const fn widest(registers: usize) -> usize {
    if registers >= 32 { 4 } else { 2 }
}

/// The pixels of a full block that is so many vectors wide. Its sums take three quarters of the registers.
#[inline]
pub(super) const fn full_height(registers: usize, vectors: usize) -> usize {
    let height = registers * 3 / 4 / vectors;
    if height < MOST_PIXELS { height } else { MOST_PIXELS }
}

/// Walks the places where the outputs' windows start, row by row.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    row_start: *const f32,
    column: usize,
    columns: usize,
    /// From one row to the next, and from one column to the next.
    steps: [usize; 2],
}

impl Grid {
    #[inline(always)]
    pub fn new(first: *const f32, columns: usize, steps: [usize; 2]) -> Self {
        Self { row_start: first, column: 0, columns, steps }
    }

    #[inline(always)]
    pub fn skip(&mut self, count: usize) {
        let passed = self.column + count;
        self.row_start = self.row_start.wrapping_add(passed / self.columns * self.steps[0]);
        self.column = passed % self.columns;
    }

    /// The next `count` places, with the last one repeated up to `R`.
    #[inline(always)]
    pub fn take<const R: usize>(&mut self, count: usize) -> [*const f32; R] {
        let mut places = [self.row_start; R];
        for pixel in 0..R {
            if pixel >= count {
                places[pixel] = places[count - 1];
                continue;
            }
            places[pixel] = self.row_start.wrapping_add(self.column * self.steps[1]);
            self.column += 1;
            if self.column == self.columns {
                self.column = 0;
                self.row_start = self.row_start.wrapping_add(self.steps[0]);
            }
        }
        places
    }
}

/// What a window reads: a rectangle of runs, each of `len` neighbouring floats.
#[derive(Clone, Copy)]
pub(super) struct Runs {
    pub start: usize,
    pub counts: [usize; 2],
    pub steps: [usize; 2],
    pub len: usize,
}

impl Runs {
    #[inline]
    pub fn single(start: usize, len: usize) -> Self {
        Self { start, counts: [1; 2], steps: [0; 2], len }
    }

    /// The same floats, with the runs of a row as one if they touch.
    #[inline]
    pub fn joined(self) -> Self {
        if self.steps[1] != self.len {
            return self;
        }
        Self { counts: [self.counts[0], 1], len: self.counts[1] * self.len, ..self }
    }

    #[inline]
    pub fn depth(self) -> usize {
        self.counts[0] * self.counts[1] * self.len
    }

    #[inline(always)]
    pub fn offset(self, row: usize, column: usize) -> usize {
        self.start + row * self.steps[0] + column * self.steps[1]
    }
}

/// Rows of floats that sums go to, and what is done to them on the way.
#[derive(Clone, Copy)]
pub(super) struct Results<'a> {
    first: *mut f32,
    stride: usize,
    pub columns: usize,
    /// Whether the rows already hold a part of each sum.
    is_begun: bool,
    finish: Finish<'a>,
}

impl<'a> Results<'a> {
    pub fn new(mut rows: MatrixMut<'a, f32>, finish: Finish<'a>) -> Self {
        let (first, stride) = rows.raw_rows();
        Self { first, stride, columns: rows.shape()[1], is_begun: false, finish }
    }

    /// Those from a row and a column on.
    #[inline(always)]
    pub fn from(self, [row, column]: [usize; 2]) -> Self {
        let first = self.first.wrapping_add(row * self.stride + column);
        Self { first, columns: self.columns - column, finish: self.finish.from([row, column]), ..self }
    }

    /// For one of several parts of each sum.
    #[inline]
    pub fn for_part(self, is_first: bool, is_last: bool) -> Self {
        Self { is_begun: !is_first, finish: if is_last { self.finish } else { Finish::NOTHING }, ..self }
    }

    /// Stores the first `count` rows of a block.
    ///
    /// # Safety
    /// There must be that many rows, and the last vector must start within the columns.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the sums in registers")]
    pub unsafe fn store<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        mut sums: [[S::Vector; V]; R],
        count: usize,
    ) {
        // SAFETY: the caller's promise, and the finish was checked against the same shape.
        unsafe {
            if count < R || self.columns < V * S::LANES {
                let edge = sums;
                return self.store_edge(simd, &edge.as_flattened()[..count * V], V);
            }
            for (first, stride) in self.addends().into_iter().flatten() {
                for row in 0..R {
                    for vector in 0..V {
                        let addend = simd.read(first.add(row * stride + vector * S::LANES));
                        sums[row][vector] = simd.add(sums[row][vector], addend);
                    }
                }
            }
            let [least, most] = self.finish.bounds;
            let least = simd.splat(least);
            let most = simd.splat(most);
            for row in 0..R {
                for vector in 0..V {
                    let result = simd.min(most, simd.max(least, sums[row][vector]));
                    simd.write(self.first.add(row * self.stride + vector * S::LANES), result);
                }
            }
        }
    }

    /// Asks for the rows of a block that is soon to be stored. A shallow product would otherwise wait for each line.
    #[inline(always)]
    pub fn prefetch(&self, rows: usize, columns: usize) {
        let matrices = self.finish.addends.into_iter().flatten().filter(|&(_, stride)| stride > 0);
        for (first, stride) in matrices.chain([(self.first.cast_const(), self.stride)]) {
            for row in 0..rows {
                for column in (0..columns).step_by(CACHE_LINE / size_of::<f32>()) {
                    prefetch(first.wrapping_add(row * stride + column));
                }
            }
        }
    }

    #[inline(always)]
    fn addends(&self) -> [Option<(*const f32, usize)>; 3] {
        let earlier = self.is_begun.then_some((self.first.cast_const(), self.stride));
        [earlier, self.finish.addends[0], self.finish.addends[1]]
    }

    /// [`store`](Self::store) for rows of so many `vectors`, of which the last may be partial.
    #[inline(always)]
    pub unsafe fn store_edge<S: Simd>(&self, simd: S, sums: &[S::Vector], vectors: usize) {
        simd.outlined(
            #[inline(always)]
            || {
                let [least, most] = self.finish.bounds;
                for (row, sums) in sums.chunks_exact(vectors).enumerate() {
                    for (vector, mut sum) in sums.iter().copied().enumerate() {
                        let column = vector * S::LANES;
                        let count = S::LANES.min(self.columns - column);
                        // SAFETY: the caller's promise.
                        unsafe {
                            for (first, stride) in self.addends().into_iter().flatten() {
                                let addend = slice::from_raw_parts(first.add(row * stride + column), count);
                                sum = simd.add(sum, simd.load_partial(addend));
                            }
                            let to = slice::from_raw_parts_mut(self.first.add(row * self.stride + column), count);
                            simd.store_partial(to, crate::maths::clip(simd, sum, least, most));
                        }
                    }
                }
            },
        );
    }
}

/// Weights to fetch into the L2 cache while others are multiplied. They need not exist.
#[derive(Clone, Copy)]
pub(super) struct Upcoming {
    next: *const u8,
    /// The bytes to go on by for each row of a panel.
    step: usize,
}

impl Upcoming {
    /// For `bytes` of weights from `first` on, which so many `rows` are multiplied by in all.
    ///
    /// Weights that are used only once are fetched just ahead of their use. Any others leave time for those that follow.
    #[inline(always)]
    pub fn new<W>(first: *const W, bytes: usize, rows: usize, is_used_once: bool) -> Self {
        const JUST_AHEAD: usize = 4096;
        let distance = if is_used_once { JUST_AHEAD } else { bytes };
        Self { next: first.cast::<u8>().wrapping_add(distance), step: bytes.div_ceil(rows) }
    }
}

/// Some pixels times one panel, or a part of its rows.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, W> {
    pub windows: Grid,
    pub pixels: usize,
    pub runs: Runs,
    /// A row of `vectors` for each float of the runs.
    pub panel: *const W,
    pub vectors: usize,
    pub results: Results<'a>,
}

impl<W: Float> Block<'_, W> {
    /// # Safety
    /// The windows' runs, the panel's rows and the results must all be there.
    #[inline(always)]
    pub unsafe fn compute<S: Simd>(mut self, simd: S, upcoming: &mut Upcoming) {
        macro_rules! by_shape {
            ($($registers:literal: $($vectors:literal x $height:literal)*;)*) => {
                match self.vectors {
                    $($($vectors if const { S::REGISTERS == $registers } => {
                        const { assert!($height == full_height($registers, $vectors)) };
                        // SAFETY: the caller's promise.
                        unsafe { self.compute_with::<S, $height, $vectors>(simd, upcoming) }
                    })*)*
                    vectors => panic!("no kernel takes a panel of {vectors} vectors"),
                }
            };
        }
        by_shape! {
            32: 1 x 12 2 x 12 3 x 8 4 x 6;
            16: 1 x 12 2 x 6;
        }
    }

    #[inline(always)]
    unsafe fn compute_with<S: Simd, const R: usize, const V: usize>(&mut self, simd: S, upcoming: &mut Upcoming) {
        while self.pixels > 0 {
            // SAFETY: the caller's promise.
            unsafe {
                match self.pixels {
                    1 => self.advance::<S, 1, V>(simd, upcoming),
                    2 => self.advance::<S, 2, V>(simd, upcoming),
                    pixels if pixels <= 4 || pixels <= R * 2 / 3 => self.advance::<S, 4, V>(simd, upcoming),
                    _ => self.advance::<S, R, V>(simd, upcoming),
                }
            }
        }
    }

    /// Computes up to `R` pixels, and moves on past them.
    #[inline(always)]
    #[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the sums in registers")]
    unsafe fn advance<S: Simd, const R: usize, const V: usize>(&mut self, simd: S, upcoming: &mut Upcoming) {
        simd.outlined(
            #[inline(always)]
            || {
                let Self { runs, mut panel, results, .. } = *self;
                let count = R.min(self.pixels);
                let windows = self.windows.take::<R>(count);
                self.pixels -= count;
                self.results = results.from([count, 0]);
                self.results.prefetch(R, V * S::LANES);
                // Few pixels leave time for a row's worth of fetches, and need them.
                let fetches = if R <= 4 { (V * S::LANES * size_of::<W>()).div_ceil(CACHE_LINE) } else { 1 };
                let mut next = upcoming.next;
                let step = upcoming.step.min(fetches * CACHE_LINE);
                let mut sums = [[simd.zero(); V]; R];
                // SAFETY: the caller's promise.
                unsafe {
                    for row in 0..runs.counts[0] {
                        for column in 0..runs.counts[1] {
                            let start = runs.offset(row, column);
                            for index in start..start + runs.len {
                                for line in 0..fetches {
                                    prefetch_to_l2(next.wrapping_add(line * CACHE_LINE));
                                }
                                next = next.wrapping_add(step);
                                let mut weights = [simd.zero(); V];
                                for vector in 0..V {
                                    weights[vector] = simd.read(panel.add(vector * S::LANES));
                                }
                                panel = panel.add(V * S::LANES);
                                for pixel in 0..R {
                                    let input = simd.splat(*windows[pixel].add(index));
                                    for vector in 0..V {
                                        sums[pixel][vector] = simd.fma(input, weights[vector], sums[pixel][vector]);
                                    }
                                }
                            }
                        }
                    }
                    upcoming.next = next;
                    results.store(simd, sums, count);
                }
            },
        );
    }
}
