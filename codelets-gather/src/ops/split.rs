//! How lookups in a batch of tables are shared among tiles.

use crate::costs::BlockSizes;
use std::ops::Range;
use tilerun_kernels::pieces;
use tilerun_sdk::{DType, Target, Traffic, cycles};

/// The share of a tile's memory that its block and temporaries should stay within.
const MEMORY_SHARE: f64 = 0.6;
/// On the host, the most elements of a block that is summed in scratch memory.
const MOST_HOST_SUMS: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    /// Copies rows out. Where tiles share a table's rows, a second compute set chooses among what each found.
    Gather,
    /// Adds rows up. Where tiles share the lookups, a second compute set adds up their sums.
    Gradient,
    /// Updates rows in order, so tiles cannot share the lookups.
    Scatter,
}

/// A number for each dimension of the work: its size, or how many parts it is cut into.
#[derive(Clone, Copy)]
pub(super) struct Dimensions {
    pub tables: usize,
    pub rows: usize,
    pub columns: usize,
    /// In each table.
    pub lookups: usize,
}

/// One tile's work.
pub(super) struct Part {
    pub tile: usize,
    pub tables: Range<usize>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub lookups: Range<usize>,
    /// Which of the parts of the rows, and of the lookups, it has.
    pub row_part: usize,
    pub lookup_part: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Split {
    sizes: Dimensions,
    dtype: DType,
    pub parts: Dimensions,
}

impl Split {
    /// `is_placed` says whether the tables are on a chip's tiles already.
    pub fn choose(target: &Target, pass: Pass, dtype: DType, sizes: Dimensions, is_placed: bool) -> Self {
        let whole = Self { sizes, dtype, parts: Dimensions { tables: 1, rows: 1, columns: 1, lookups: 1 } };
        if target.is_host() { whole.for_threads(target, pass) } else { whole.for_tiles(target, pass, is_placed) }
    }

    /// Only the result is cut, so no sum depends on the threads.
    fn for_threads(mut self, target: &Target, pass: Pass) -> Self {
        let Dimensions { tables, rows, columns, lookups } = self.sizes;
        let moved = (tables * columns).saturating_mul(lookups);
        let count = if pass == Pass::Gather {
            pieces::count(target, moved)
        } else {
            let elements = (tables * columns).saturating_mul(rows);
            pieces::count(target, moved.max(elements)).max(elements / MOST_HOST_SUMS).min(target.tiles)
        };
        self.parts.tables = even_parts(tables, count);
        let left = count / self.parts.tables;
        match pass {
            Pass::Gather => self.parts.lookups = even_parts(lookups, left),
            _ => self.parts.rows = even_parts(rows, left),
        }
        self.parts.columns = even_parts(self.column_grains(), target.threads.min(count / self.tiles()));
        self
    }

    /// The quickest split that stays within its share of memory, or else the smallest.
    fn for_tiles(self, target: &Target, pass: Pass, is_placed: bool) -> Self {
        let tables = even_parts(self.sizes.tables, target.tiles);
        let mut candidates = Vec::new();
        for columns in part_counts(self.column_grains(), target.tiles / tables) {
            for rows in part_counts(self.sizes.rows, target.tiles / (tables * columns)) {
                let left = if pass == Pass::Scatter { 1 } else { target.tiles / (tables * columns * rows) };
                let split = |lookups| Self { parts: Dimensions { tables, rows, columns, lookups }, ..self };
                candidates.extend(part_counts(self.sizes.lookups, left).map(split));
            }
        }
        let badness = |split: &Self| {
            let (cycles, bytes) = split.cost(target, pass, is_placed);
            (bytes.max((MEMORY_SHARE * target.tile_bytes as f64) as usize), cycles, split.tiles())
        };
        candidates.into_iter().min_by_key(badness).unwrap_or(self)
    }

    /// The cycles and the bytes of the busiest tile.
    fn cost(&self, target: &Target, pass: Pass, is_placed: bool) -> (u64, usize) {
        let block = self.largest_block();
        let parts = self.parts;
        let size = self.dtype.size();
        let elements = |rows: usize| (block.tables * block.columns).saturating_mul(rows);
        let table = elements(block.rows) * size;
        let picked = elements(block.lookups) * size;
        let positions = block.tables * block.lookups * size_of::<u32>();
        let superstep = |bytes: usize, compute| target.superstep_cycles(Traffic::receiving(bytes, 0), compute);
        // What a tile keeps beyond an even share is charged as if it moved, so that a table is spread widely.
        let Dimensions { tables, rows, columns, .. } = self.sizes;
        let kept = table.div_ceil(parts.lookups);
        let excess = kept.saturating_sub((tables * columns * size).saturating_mul(rows).div_ceil(target.tiles));

        if pass == Pass::Gather {
            let received = if is_placed || parts.lookups > 1 { table } else { 0 };
            let slicing = superstep(excess + received + positions, block.slice(target, self.dtype).mean(target));
            let bytes = kept + received + positions + picked;
            if parts.rows == 1 {
                return (slicing, bytes);
            }
            let chosen = BlockSizes { lookups: block.lookups.div_ceil(parts.rows), all_rows: block.rows, ..block };
            return (slicing + superstep(picked, chosen.slice(target, self.dtype).mean(target)), bytes + picked);
        }
        let receiving = superstep(excess + positions + picked, 0);
        let bytes = positions + picked + table;
        if parts.lookups == 1 {
            return (receiving + block.update(target, self.dtype).mean(target), bytes);
        }
        let partials = elements(block.rows.next_multiple_of(parts.lookups));
        let partial_bytes = partials * size_of::<f32>();
        let updating = cycles::zero(target, partial_bytes) + block.update(target, DType::Float).mean(target);
        let adding = cycles::reduce_add(target, DType::Float, self.dtype, parts.lookups, partials / parts.lookups);
        (receiving + updating + superstep(partial_bytes, adding), bytes + 2 * partial_bytes)
    }

    /// Whether the tiles can hold a result of this many bytes cut apart, on its way, and joined.
    pub fn has_room_to_join(target: &Target, bytes: usize) -> bool {
        3.0 * bytes as f64 <= MEMORY_SHARE * (target.tiles * target.tile_bytes) as f64
    }

    fn largest_block(&self) -> BlockSizes {
        let sizes = self.sizes;
        let parts = self.parts;
        BlockSizes {
            tables: sizes.tables.div_ceil(parts.tables),
            rows: self.rows_each(),
            columns: self.columns_each(),
            lookups: sizes.lookups.div_ceil(parts.lookups),
            all_rows: sizes.rows,
        }
    }

    /// Columns are cut between 64-bit vectors.
    fn column_grains(&self) -> usize {
        self.sizes.columns.div_ceil(Target::vector_width(self.dtype))
    }

    /// The columns of the widest part.
    pub fn columns_each(&self) -> usize {
        self.sizes.columns.min(self.column_grains().div_ceil(self.parts.columns) * Target::vector_width(self.dtype))
    }

    /// The rows of every part but the last, so that a division tells which part has a row.
    pub fn rows_each(&self) -> usize {
        self.sizes.rows.div_ceil(self.parts.rows)
    }

    pub fn tiles(&self) -> usize {
        self.parts.tables * self.parts.columns * self.parts.rows * self.parts.lookups
    }

    pub fn all_parts(self) -> impl Iterator<Item = Part> {
        let sizes = self.sizes;
        let parts = self.parts;
        let rows_each = self.rows_each();
        (0..self.tiles()).map(move |tile| {
            let lookup_part = tile % parts.lookups;
            let rest = tile / parts.lookups;
            let row_part = rest % parts.rows;
            let rest = rest / parts.rows;
            let column_part = rest % parts.columns;
            let table_part = rest / parts.columns;
            Part {
                tile,
                tables: pieces::part(sizes.tables, 1, table_part, parts.tables),
                rows: row_part * rows_each..sizes.rows.min((row_part + 1) * rows_each),
                columns: pieces::part(sizes.columns, Target::vector_width(self.dtype), column_part, parts.columns),
                lookups: pieces::part(sizes.lookups, 1, lookup_part, parts.lookups),
                row_part,
                lookup_part,
            }
        })
    }
}

/// The fewest parts of `size` that are as short as `most` parts would be. There is always one.
fn even_parts(size: usize, most: usize) -> usize {
    size.div_ceil(size.div_ceil(most.max(1)).max(1)).max(1)
}

/// Numbers of parts worth trying, from the most that are of use: the fewest that give each size of part.
fn part_counts(size: usize, most: usize) -> impl Iterator<Item = usize> {
    let fewer = move |&parts: &usize| (parts > 1).then(|| even_parts(size, parts - 1));
    std::iter::successors(Some(even_parts(size, most)), fewer)
}
