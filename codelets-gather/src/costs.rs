//! What the vertices that work on a block of a table cost on an IPU, in tile cycles. Estimators and planners both ask
//! here. Positions are taken to be uniform, so no cost depends on their values.

use tilerun_sdk::{DType, Target};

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

/// Workers share the lookups, copy the rows that the block has, and skip the others.
pub(crate) fn slice(target: &Target, dtype: DType, block: BlockSizes) -> u64 {
    let lookups = (block.tables * block.lookups).div_ceil(target.workers);
    let hits = share(lookups, block.rows, block.all_rows);
    let vectors = block.columns.div_ceil(Target::vector_width(dtype));
    (target.workers * (30 + hits * (19 + 2 * vectors) + 8 * (lookups - hits))) as u64
}

/// The block is set, and then updated. Workers share its rows, so each looks at every position of its tables.
pub(crate) fn update(target: &Target, dtype: DType, block: BlockSizes) -> u64 {
    let workers_each = (target.workers / block.tables.max(1)).max(1);
    let lookups = block.tables.div_ceil(target.workers) * block.lookups;
    let hits = share(lookups, block.rows.div_ceil(workers_each), block.all_rows);
    let each_hit = 8 + 3 * (block.columns * dtype.size()).div_ceil(size_of::<f32>());
    let setting = target.copy_cycles((block.tables * block.rows * block.columns * dtype.size()) as u64);
    setting + (target.workers * (38 + hits * each_hit + 5 * (lookups - hits))) as u64
}

/// How many of `lookups` fall in `rows` of `all_rows`.
fn share(lookups: usize, rows: usize, all_rows: usize) -> usize {
    lookups.min(lookups.saturating_mul(rows).div_ceil(all_rows.max(1)))
}
