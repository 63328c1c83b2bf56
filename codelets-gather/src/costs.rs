//! What the vertices that work on a block of a table cost on an IPU. A planner takes positions to be uniform, and an
//! estimator counts those that its tile was given.

use tilerun_sdk::{Cycles, DType, Target, View, divide_work};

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

/// The lookups that one worker meets.
#[derive(Clone, Copy)]
struct Met {
    all: usize,
    /// Those that find one of its own rows.
    hits: usize,
}

impl Met {
    /// Of uniform lookups, when the worker has `rows` of `all_rows`.
    fn expected(all: usize, rows: usize, all_rows: usize) -> Self {
        Self { all, hits: all.min(all.saturating_mul(rows).div_ceil(all_rows.max(1))) }
    }
}

impl BlockSizes {
    /// In a slice, workers share the lookups, copy the rows that the block has, and skip the others.
    fn slice_cycles(&self, target: &Target, dtype: DType, Met { all, hits }: Met) -> u64 {
        let vectors = self.columns.div_ceil(Target::vector_width(dtype));
        (target.workers * (30 + hits * (19 + 2 * vectors) + 8 * (all - hits))) as u64
    }

    pub fn expected_slice(&self, target: &Target, dtype: DType) -> u64 {
        let lookups = (self.tables * self.lookups).div_ceil(target.workers);
        self.slice_cycles(target, dtype, Met::expected(lookups, self.rows, self.all_rows))
    }

    /// `positions` is `[tables, lookups]`.
    pub fn slice(&self, target: &Target, dtype: DType, positions: View<u32>, first_row: u32) -> Cycles {
        let is_hit = |&lookup: &usize| {
            let position = positions.get([lookup / self.lookups, lookup % self.lookups]);
            (position.wrapping_sub(first_row) as usize) < self.rows
        };
        Cycles::busiest((0..target.workers).map(|worker| {
            let own = divide_work(self.tables * self.lookups, 1, worker, target.workers);
            self.slice_cycles(target, dtype, Met { all: own.len(), hits: own.filter(is_hit).count() })
        }))
    }

    /// In an update, workers share the rows, so each looks at every position of its tables.
    fn update_cycles(&self, target: &Target, dtype: DType, Met { all, hits }: Met) -> u64 {
        // Rows of one or two vectors have loops of their own.
        let each_hit = match (dtype, self.columns) {
            (DType::Half, 4) => 9,
            (DType::Half, odd) if odd % 2 == 1 => 13 + 20 * odd,
            (DType::Half, even) => 10 + 3 * even / 2,
            (DType::Float, 2) => 8,
            (DType::Float, 4) => 16,
            (_, columns) => 8 + 3 * columns,
        };
        (target.workers * (38 + hits * each_hit + 5 * (all - hits))) as u64
    }

    /// How many workers share a table, and how many rows each of them has.
    fn team(&self, target: &Target) -> (usize, usize) {
        let workers = (target.workers / self.tables.max(1)).max(1);
        (workers, self.rows.div_ceil(workers))
    }

    pub fn expected_update(&self, target: &Target, dtype: DType) -> u64 {
        let lookups = self.tables.div_ceil(target.workers) * self.lookups;
        self.update_cycles(target, dtype, Met::expected(lookups, self.team(target).1, self.all_rows))
    }

    /// `positions` is `[tables, lookups]`.
    pub fn update(&self, target: &Target, dtype: DType, positions: View<u32>, first_row: u32) -> Cycles {
        let (team, rows_each) = self.team(target);
        Cycles::busiest((0..target.workers).map(|worker| {
            let tables = divide_work(self.tables, 1, worker / team, target.workers.div_ceil(team));
            let own_rows = worker % team * rows_each..self.rows.min((worker % team + 1) * rows_each);
            let hits_in = |table: usize| {
                let row = |lookup: usize| positions.get([table, lookup]).wrapping_sub(first_row) as usize;
                (0..self.lookups).filter(|&lookup| own_rows.contains(&row(lookup))).count()
            };
            self.update_cycles(target, dtype, Met { all: tables.len() * self.lookups, hits: tables.map(hits_in).sum() })
        }))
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
    use tilerun_sdk::testing::Harness;

    #[test]
    fn expected_costs_are_those_worked_by_hand() {
        let target = &Target::preset("mk2").unwrap();
        let block = BlockSizes { tables: 1, rows: 60, columns: 6, lookups: 120, all_rows: 240 };
        assert_eq!(block.expected_slice(target, DType::Float), 6 * (30 + 5 * (19 + 6) + 15 * 8));
        assert_eq!(block.expected_update(target, DType::Float), 6 * (38 + 5 * (8 + 18) + 115 * 5));
        assert_eq!(sum_partials(target, 25), 6 * (60 + 2 * 9));
    }

    #[test]
    fn an_update_waits_for_the_worker_whose_rows_are_hit() {
        let cycles = |positions: [u32; 6]| {
            (Harness::new::<crate::vertices::MultiUpdateAdd<f32, f32>>())
                .shaped("grad", &[1, 6, 2], &[0f32; 12])
                .shaped("positions", &[1, 6], &positions)
                .shaped("block", &[1, 6, 2], &[0f32; 12])
                .scalar("first_row", 0)
                .scalar("all_rows", 6)
                .cycles()
        };
        assert_eq!(cycles([0, 1, 2, 3, 4, 5]), Ok(6 * (12 + 1) + 6 * (38 + 8 + 5 * 5)));
        assert_eq!(cycles([3; 6]), Ok(6 * (12 + 1) + 6 * (38 + 6 * 8)));
    }
}
