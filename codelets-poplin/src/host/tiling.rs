//! Cuts a result into tiles for the threads.

use crate::cuts::{cut, part_counts};
use std::{fmt::Display, ops::Range};
use tilerun_kernels::dense::Strategy;
use tilerun_sdk::{DType, Graph, Result, Target};

/// Multiply-adds that take about as long as handing a tile to a thread.
const TILE_COST: f64 = 30_000.0;
/// Ctrl-C is noticed only between tiles, so none has more multiply-adds than this if it can be cut.
const MOST_TILE_WORK: f64 = 1e9;
/// No tiles are halved once there are this many, so that the plan stays small.
const MOST_TILES: usize = 1 << 16;
/// Multiply-adds that take about as long as fetching an element from beyond the L2 cache and laying it out.
pub(super) const FETCH_COST: f64 = 6.0;
/// Elements that could be fetched in the wait for the start of a row.
const ROW_START: f64 = 16.0;
/// What a tile loses by having an odd number of vectors, which kernels take in pairs, as a number of further columns.
const UNPAIRED_COST: f64 = 2.0;

/// A number for each axis of a result: the batch, the groups, the rows and the columns.
pub(super) type Sizes = [usize; 4];

/// A result to cut, and what its kernel allows.
pub(super) struct Tiling {
    pub sizes: Sizes,
    /// The products that make one element.
    pub depth: usize,
    /// The multiples of rows and of columns at which to cut.
    pub grains: [usize; 2],
    /// The most rows and columns of a tile.
    pub largest: [usize; 2],
    /// The multiply-adds that laying out an element of the right operand takes as long as.
    pub lay_out_cost: f64,
}

impl Tiling {
    pub fn of_products(target: &Target, strategy: Strategy, dtype: DType, sizes: Sizes, depth: usize) -> Self {
        let product = [sizes[2], depth, sizes[3]];
        let grains = strategy.grains(target, product);
        let largest = strategy.largest(target, dtype, product);
        Self { sizes, depth, grains, largest, lay_out_cost: FETCH_COST }
    }

    /// Returns each tile's number and its part of the result, and describes the plan.
    pub fn tiles(&self, graph: &mut Graph, kernel: impl Display) -> Result<Vec<(usize, [Range<usize>; 4])>> {
        let target = graph.target();
        let Self { sizes, depth, grains, largest, lay_out_cost } = *self;
        let key = (sizes, depth, grains, largest, lay_out_cost.to_bits());
        let parts @ [batch, groups, rows, columns] = graph.memo(&key, |_| Ok(self.search(target)))?;
        let count: usize = parts.iter().product();
        let tiles = target.tiles_in_words(count);
        graph.describe_plan(
            &format!("{kernel} on {tiles}: batch {batch} × groups {groups} × rows {rows} × columns {columns}"),
            2.0 * self.sizes.iter().product::<usize>() as f64 * self.depth as f64,
        );
        let range = |tile: usize, axis: usize| {
            let index = tile / parts[axis + 1..].iter().product::<usize>() % parts[axis];
            cut(0..self.sizes[axis], self.grain(axis), parts[axis], index)
        };
        Ok((0..count).map(|tile| (tile % target.tiles, std::array::from_fn(|axis| range(tile, axis)))).collect())
    }

    fn grain(&self, axis: usize) -> usize {
        [1, 1, self.grains[0], self.grains[1]][axis]
    }

    /// The parts of each axis that finish soonest.
    fn search(&self, target: &Target) -> Sizes {
        let [batches, groups, rows, columns] = [0, 1, 2, 3].map(|axis| self.candidates(axis, target.threads));
        let mut best = ([1; 4], f64::INFINITY);
        for &batch in &batches {
            for &groups in groups.iter().filter(|&groups| batch * groups <= 8 * target.threads) {
                for &rows in &rows {
                    for &columns in &columns {
                        let parts = [batch, groups, rows, columns];
                        let time = self.time(parts, target.threads);
                        if time < best.1 {
                            best = (parts, time);
                        }
                    }
                }
            }
        }
        self.with_short_tiles(best.0)
    }

    /// Halves the tiles until they are short enough: by batch and groups, which repeats no work, or else the longer side.
    fn with_short_tiles(&self, mut parts: Sizes) -> Sizes {
        loop {
            let lengths = [0, 1, 2, 3].map(|axis| self.largest_part(parts, axis));
            let work = lengths.iter().fold(self.depth as f64, |work, &length| work * length as f64);
            let divisible = (0..4).filter(|&axis| lengths[axis] > self.grain(axis));
            match divisible.max_by_key(|&axis| (axis < 2, lengths[axis])) {
                Some(axis) if work > MOST_TILE_WORK && parts.iter().product::<usize>() < MOST_TILES => {
                    parts[axis] = (2 * parts[axis]).min(self.sizes[axis].div_ceil(self.grain(axis)));
                }
                _ => return parts,
            }
        }
    }

    fn largest_part(&self, parts: Sizes, axis: usize) -> usize {
        self.sizes[axis].div_ceil(self.grain(axis) * parts[axis]) * self.grain(axis)
    }

    /// The numbers of parts worth trying for an axis: just above the fewest that are small enough, and its multiples.
    fn candidates(&self, axis: usize, threads: usize) -> Vec<usize> {
        let largest = [self.sizes[0], self.sizes[1], self.largest[0], self.largest[1]][axis];
        let grains = self.sizes[axis].div_ceil(self.grain(axis));
        let least = grains.div_ceil(largest.div_ceil(self.grain(axis)).max(1));
        let near = (least..least + threads).filter(|&parts| parts <= grains);
        let multiples = part_counts(grains.div_ceil(least), 8 * threads).map(|factor| grains.min(least * factor));
        near.chain(multiples).collect()
    }

    /// How long the threads take if each axis is cut into so many parts, in multiply-adds.
    fn time(&self, parts: Sizes, threads: usize) -> f64 {
        let [batch, groups, rows, mut columns] = [0, 1, 2, 3].map(|axis| self.largest_part(parts, axis) as f64);
        let vectors = self.sizes[3].div_ceil(self.grains[1]);
        if !vectors.is_multiple_of(2 * parts[3]) {
            columns += UNPAIRED_COST;
        }
        let multiply_and_lay_out = (rows + self.lay_out_cost) * columns;
        let fetch = FETCH_COST * (ROW_START + rows / 4.0);
        let each_term = multiply_and_lay_out + fetch;
        let tile = batch * groups * self.depth as f64 * each_term + TILE_COST;
        let rounds = parts.iter().product::<usize>().div_ceil(threads) as f64;
        // Threads never keep step, so some wait for the end of the last tile.
        tile * (rounds + if threads > 1 { 0.05 } else { 0.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_work_is_cut_for_one_thread() {
        let mut target = Target::preset("host").unwrap();
        target.threads = 1;
        let parts = |sizes: Sizes, depth| {
            let largest = [sizes[2], sizes[3]];
            Tiling { sizes, depth, grains: [8, 16], largest, lay_out_cost: FETCH_COST }.search(&target)
        };
        assert_eq!(parts([1, 1, 512, 512], 512), [1; 4]);
        assert_eq!(parts([64, 1, 512, 512], 512), [16, 1, 1, 1]);
        assert_eq!(parts([1, 1, 4096, 4096], 4096), [1, 1, 8, 16]);
    }
}
