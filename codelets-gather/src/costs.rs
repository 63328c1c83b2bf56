//! What the vertices that work on a block of a table cost on an IPU. Estimators and planners both ask here.
//!
//! Positions are taken to be uniform, so no cost depends on their values. An estimate may not know those: they can come
//! from floats that it does not compute.

use tilerun_sdk::{Cycles, DType, Target};

/// A tile's block of a table, and the lookups that it is given.
#[derive(Clone, Copy)]
pub(crate) struct BlockSizes {
    pub tables: usize,
    pub rows: usize,
    pub columns: usize,
    /// For each table.
    pub lookups: usize,
    /// The rows of a whole table.
    pub all_rows: usize,
}

/// One worker's loop over lookups, of which the `share` that find one of its own rows are hits.
#[derive(Clone, Copy)]
pub(crate) struct Loop {
    lookups: usize,
    share: f64,
    /// Instructions to start, for a hit and for a miss.
    instructions: [usize; 3],
}

impl Loop {
    /// The tile cycles of a worker whose hits are so many standard deviations above their mean.
    fn with_luck(self, target: &Target, deviations: f64) -> u64 {
        let mean = self.lookups as f64 * self.share;
        let [start, hit, miss] = self.instructions;
        let hits = self.lookups.min((mean + deviations * (mean * (1.0 - self.share)).sqrt()).ceil() as usize);
        (target.workers * (start + hits * hit + (self.lookups - hits) * miss)) as u64
    }

    /// What PopLibs' planner expects.
    pub fn mean(self, target: &Target) -> u64 {
        self.with_luck(target, 0.0)
    }

    /// A superstep waits for the unluckiest of a chip's workers. Of n normal draws, the greatest is about √(2 ln n).
    pub fn cycles(self, target: &Target) -> Cycles {
        let deviations = (2.0 * ((target.tiles * target.workers) as f64).ln()).sqrt();
        Cycles::busiest(
            (0..target.workers).map(|worker| self.with_luck(target, if worker == 0 { deviations } else { 0.0 })),
        )
    }
}

impl BlockSizes {
    /// Workers share the lookups, copy the rows that the block has, and skip the others.
    pub fn slice(&self, target: &Target, dtype: DType) -> Loop {
        let vectors = self.columns.div_ceil(Target::vector_width(dtype));
        let lookups = (self.tables * self.lookups).div_ceil(target.workers);
        Loop { lookups, share: self.share_of(self.rows), instructions: [30, 19 + 2 * vectors, 8] }
    }

    /// Workers share the block's rows, so each looks at every position of its tables.
    pub fn update(&self, target: &Target, dtype: DType) -> Loop {
        // Rows of one or two vectors have loops of their own.
        let each_hit = match (dtype, self.columns) {
            (DType::Half, 4) => 9,
            (DType::Half, odd) if odd % 2 == 1 => 13 + 20 * odd,
            (DType::Half, even) => 10 + 3 * even / 2,
            (DType::Float, 2) => 8,
            (DType::Float, 4) => 16,
            (_, columns) => 8 + 3 * columns,
        };
        let workers_each = (target.workers / self.tables.max(1)).max(1);
        let lookups = self.tables.div_ceil(target.workers) * self.lookups;
        Loop { lookups, share: self.share_of(self.rows.div_ceil(workers_each)), instructions: [38, each_hit, 5] }
    }

    fn share_of(&self, rows: usize) -> f64 {
        (rows as f64 / self.all_rows.max(1) as f64).min(1.0)
    }
}

/// Adding up this many float partials in all, which arrive in many separate pieces: PopLibs' irregular reduction.
pub(crate) fn sum_partials(target: &Target, partials: usize) -> u64 {
    let each_round = 2 * Target::vector_width(DType::Float) * target.workers;
    (target.workers * (60 + 9 * partials.div_ceil(each_round))) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_are_those_worked_by_hand() {
        let target = &Target::preset("mk2").unwrap();
        let block = BlockSizes { tables: 1, rows: 48, columns: 6, lookups: 192, all_rows: 256 };
        assert_eq!(block.slice(target, DType::Float).mean(target), 6 * (30 + 6 * (19 + 6) + 26 * 8));
        let update = block.update(target, DType::Float);
        assert_eq!(update.mean(target), 6 * (38 + 6 * (8 + 18) + 186 * 5));
        // The deviation is 2.41 hits, and the unluckiest of 8,832 workers is 4.26 of those above the mean.
        assert_eq!(update.cycles(target).total(), 6 * (38 + 17 * (8 + 18) + 175 * 5));
        assert_eq!(sum_partials(target, 25), 6 * (60 + 2 * 9));
    }
}
