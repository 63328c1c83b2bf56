//! The weight gradient: a dense product that is computed only at a pattern's entries.

use super::banded::BLOCK_LINE;
use tilerun_model::{Float, PatternRef};
use tilerun_simd::{Kernel, MAX_LANES, Simd};

/// A copy of a pattern that keeps its allocations.
#[derive(Debug, Default)]
pub struct Positions {
    block: usize,
    offsets: Vec<u32>,
    columns: Vec<u32>,
}

impl Positions {
    /// Replaces the content.
    pub fn copy_from(&mut self, pattern: PatternRef) {
        self.block = pattern.block();
        pattern.offsets().clone_into(&mut self.offsets);
        pattern.columns().clone_into(&mut self.columns);
    }
}

/// Sets `values`, the blocks from number `first` on, to the dot products of rows of `left` with rows of `right`. Blocks
/// past the pattern's last become zero.
pub struct Sample<'a, T> {
    /// The pattern.
    pub positions: &'a Positions,
    /// The number of the first block to compute.
    pub first: usize,
    /// A row for each of the pattern's rows.
    pub left: &'a [T],
    /// A row for each of the pattern's columns.
    pub right: &'a [T],
    /// The length of those rows: a whole number of vectors, and not zero.
    pub depth: usize,
    /// How many block columns are visited at a time, so that their rows of `right` stay in the cache.
    pub band: usize,
    /// The blocks, each row-major.
    pub values: &'a mut [T],
}

impl<T: Float> Kernel for Sample<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { positions: Positions { block, offsets, columns }, first, left, right, depth, band, values } = self;
        let area = block * block;
        let block = *block;
        assert!(block == 1 || block.is_multiple_of(BLOCK_LINE));
        let end = (first + values.len() / area).min(columns.len()).max(first);
        values[(end - first) * area..].fill(T::default());
        let row_of = |number: usize| offsets.partition_point(|&offset| offset as usize <= number) - 1;
        let rows = if first < end { row_of(first)..row_of(end - 1) + 1 } else { 0..0 };

        for band_start in (0..right.len() / depth / block).step_by(band) {
            for row in rows.clone() {
                let start = (offsets[row] as usize).max(first);
                let found = &columns[start..(offsets[row + 1] as usize).min(end)];
                let skipped = found.partition_point(|&column| (column as usize) < band_start);
                let found = &found[skipped..found.partition_point(|&column| (column as usize) < band_start + band)];
                let values = &mut values[(start + skipped - first) * area..][..found.len() * area];
                let dots = Dots { simd, left, right, depth };
                if block == 1 {
                    dots.elements(row, found, values);
                } else if S::REGISTERS >= 32 {
                    dots.blocks::<4>(block, row, found, values);
                } else {
                    dots.blocks::<2>(block, row, found, values);
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Dots<'a, S, T> {
    simd: S,
    left: &'a [T],
    right: &'a [T],
    depth: usize,
}

#[expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the sums in registers")]
impl<S: Simd, T: Float> Dots<'_, S, T> {
    #[inline(always)]
    fn elements(self, row: usize, columns: &[u32], values: &mut [T]) {
        const AT_ONCE: usize = 4;
        for (columns, values) in columns.chunks(AT_ONCE).zip(values.chunks_mut(AT_ONCE)) {
            let columns = std::array::from_fn(|index| columns[index.min(columns.len() - 1)] as usize);
            let [dots] = self.register_block::<1, AT_ONCE>(row, columns);
            for index in 0..AT_ONCE {
                if let Some(value) = values.get_mut(index) {
                    *value = dots[index];
                }
            }
        }
    }

    #[inline(always)]
    fn blocks<const WIDTH: usize>(self, block: usize, row: usize, columns: &[u32], values: &mut [T]) {
        for (&column, values) in columns.iter().zip(values.chunks_exact_mut(block * block)) {
            for top in (0..block).step_by(BLOCK_LINE) {
                for left in (0..block).step_by(WIDTH) {
                    let columns = std::array::from_fn(|index| column as usize * block + left + index);
                    let dots = self.register_block::<BLOCK_LINE, WIDTH>(row * block + top, columns);
                    for inner in 0..BLOCK_LINE {
                        values[(top + inner) * block + left..][..WIDTH].copy_from_slice(&dots[inner]);
                    }
                }
            }
        }
    }

    /// The dot product of each of `HEIGHT` rows of `left`, from `top` on, with each of these rows of `right`.
    #[inline(always)]
    fn register_block<const HEIGHT: usize, const WIDTH: usize>(
        self,
        top: usize,
        columns: [usize; WIDTH],
    ) -> [[T; WIDTH]; HEIGHT] {
        let Self { simd, left, right, depth } = self;
        let left = left[top * depth..][..HEIGHT * depth].as_ptr();
        let right = columns.map(|column| right[column * depth..][..depth].as_ptr());
        let mut totals = [[simd.zero(); WIDTH]; HEIGHT];
        for vector in 0..depth / S::LANES {
            for row in 0..HEIGHT {
                for column in 0..WIDTH {
                    let at = vector * S::LANES;
                    // SAFETY: the slicing above checked that each row has `depth` elements.
                    let (a, b) = unsafe { (simd.read(left.add(row * depth + at)), simd.read(right[column].add(at))) };
                    totals[row][column] = simd.fma(a, b, totals[row][column]);
                }
            }
        }
        let mut dots = [[T::default(); WIDTH]; HEIGHT];
        let mut lanes = [T::default(); MAX_LANES];
        for row in 0..HEIGHT {
            for column in 0..WIDTH {
                simd.store(&mut lanes, simd.splat(simd.sum(totals[row][column])));
                dots[row][column] = lanes[0];
            }
        }
        dots
    }
}
