//! The product of a few rows and a narrow matrix, which is all that one step of a recurrence can do at a time.

use tilerun_sdk::{
    Isa,
    simd::{self, Kernel, Simd},
};

/// Adds the product of the `rows` rows of `x` and `weights` to `sums`, whose rows start `stride` apart.
///
/// Each sum takes its terms in order, so it does not depend on which others are computed with it.
pub(super) fn add_products(isa: Isa, x: &[f32], rows: usize, weights: &[f32], sums: &mut [f32], stride: usize) {
    let depth = x.len() / rows;
    simd::dispatch(isa, Products { x, weights, sums, rows, depth, width: weights.len() / depth, stride });
}

struct Products<'a> {
    x: &'a [f32],
    weights: &'a [f32],
    sums: &'a mut [f32],
    rows: usize,
    depth: usize,
    width: usize,
    stride: usize,
}

impl Kernel for Products<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let together = self.rows / 4 * 4;
        for row in (0..together).step_by(4) {
            // Only the widest vectors come with registers for sixteen sums.
            if S::LANES == 16 { self.of_rows::<S, 4, 4>(simd, row) } else { self.of_rows::<S, 4, 2>(simd, row) }
        }
        for row in together..self.rows {
            if S::LANES == 16 { self.of_rows::<S, 1, 4>(simd, row) } else { self.of_rows::<S, 1, 8>(simd, row) }
        }
    }
}

impl Products<'_> {
    #[inline(always)]
    fn of_rows<S: Simd, const ROWS: usize, const VECTORS: usize>(&mut self, simd: S, row: usize) {
        let block = VECTORS * S::LANES;
        let in_blocks = self.width / block * block;
        for column in (0..in_blocks).step_by(block) {
            self.of_block::<S, ROWS, VECTORS>(simd, row, column, S::LANES);
        }
        for column in (in_blocks..self.width).step_by(S::LANES) {
            self.of_block::<S, ROWS, 1>(simd, row, column, S::LANES.min(self.width - column));
        }
    }

    #[inline(always)]
    fn of_block<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        first_row: usize,
        column: usize,
        lanes: usize,
    ) {
        let x: [_; ROWS] = std::array::from_fn(|row| &self.x[(first_row + row) * self.depth..][..self.depth]);
        let mut totals = [[simd.zero(); VECTORS]; ROWS];
        for (term, weights) in (0..self.depth).zip(self.weights.chunks_exact(self.width)) {
            let weights = &weights[column..column + VECTORS * lanes];
            for vector in 0..VECTORS {
                let weight = simd.load_partial(&weights[vector * lanes..][..lanes]);
                for (totals, x) in totals.iter_mut().zip(x) {
                    totals[vector] = simd.fma(simd.splat(x[term]), weight, totals[vector]);
                }
            }
        }
        for (row, totals) in totals.into_iter().enumerate() {
            for (vector, total) in totals.into_iter().enumerate() {
                let sums = &mut self.sums[(first_row + row) * self.stride + column + vector * lanes..][..lanes];
                simd.store_partial(sums, simd.add(simd.load_partial(sums), total));
            }
        }
    }
}
