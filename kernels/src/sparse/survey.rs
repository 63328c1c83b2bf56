//! What planning needs to know of a pattern.

use super::source::Source;
use std::hash::{Hash, Hasher};

/// Chunks start on a multiple of this many rows: whole blocks, and whole cache lines of a transposed result.
pub const ROW_GRAIN: usize = 16;
/// Reuse is measured on at most this many entries, which is several times what any cache remembers.
const SAMPLED_ENTRIES: usize = 1 << 18;

/// The figures of a pattern from which a product of any width is planned. Only making one reads the pattern.
#[derive(Debug, Clone)]
pub struct Survey {
    pub(super) shape: [usize; 2],
    pub(super) block: usize,
    /// How many values lie before each grain of rows, and in all.
    values_before: Vec<usize>,
    /// Entry `i` is the share of the blocks whose column was used by one of the last 2^i.
    reuse: [f32; 33],
}

impl Survey {
    /// Reads the pattern once.
    pub fn new(source: Source) -> Self {
        let pattern = source.pattern;
        let block = source.pattern.block();
        assert!(ROW_GRAIN.is_multiple_of(block), "no kernel takes blocks of {block}");
        let grains = source.shape()[0].div_ceil(ROW_GRAIN);
        let grain_shift = (ROW_GRAIN / block).ilog2();
        let mut values_before = vec![0; grains + 1];
        if source.transposed {
            pattern.columns().iter().for_each(|&column| values_before[1 + (column >> grain_shift) as usize] += 1);
        } else {
            (0..pattern.grid()[0]).for_each(|row| values_before[1 + (row >> grain_shift)] += pattern.row(row).len());
        }
        for grain in 1..=grains {
            values_before[grain] = values_before[grain - 1] + values_before[grain] * block * block;
        }
        Self { shape: source.shape(), block, values_before, reuse: reuse(source) }
    }

    /// If the pattern is a pruned layer: the survey of a typical one that has its shape, about its density, and about its
    /// share of the values in each of so many `parts` of the rows. Layers that have the same can share a plan.
    pub fn typical(&self, parts: usize) -> Option<Self> {
        /// Sparser patterns are graphs, whose plans depend on how they reuse their columns.
        const LEAST_DENSITY: f64 = 0.01;
        /// The steps in each doubling of the density.
        const DENSITY_STEPS: f64 = 4.0;
        /// The steps in a part's fair share. A thread's work is then within 8% of what the plan expects.
        const SHARE_STEPS: usize = 6;

        let [rows, columns] = self.shape;
        let places = rows as f64 * columns as f64;
        let values = self.value_count() as f64;
        if values == 0.0 || values < LEAST_DENSITY * places {
            return None;
        }
        let typical_values = (((values / places).log2() * DENSITY_STEPS).round() / DENSITY_STEPS).exp2() * places;
        let grains = self.values_before.len() - 1;
        let steps = (SHARE_STEPS * parts) as f64;
        let rounded_before = |grain: usize| (self.values_before[grain] as f64 / values * steps).round() / steps;
        let mut values_before = vec![0];
        for part in 0..parts {
            let [start, end] = [part, part + 1].map(|edge| grains * edge / parts);
            let [first, last] = [start, end].map(rounded_before);
            let share_before = |grain: usize| first + (last - first) * (grain - start) as f64 / (end - start) as f64;
            values_before.extend((start + 1..=end).map(|grain| (typical_values * share_before(grain)) as usize));
        }
        let reused = |power: usize| 1.0 - (-(power as f32).exp2() / (columns / self.block) as f32).exp();
        Some(Self { values_before, reuse: std::array::from_fn(reused), ..*self })
    }

    /// Tells [`typical`](Self::typical) surveys apart.
    pub fn hash_into(&self, hasher: &mut impl Hasher) {
        (self.shape, self.block, &self.values_before).hash(hasher);
    }

    pub(super) fn value_count(&self) -> usize {
        self.values_before[self.values_before.len() - 1]
    }

    /// The share of the entries whose column was used by one of the last `entries`.
    pub(super) fn reused_within(&self, entries: usize) -> f64 {
        let power = ((entries / self.block).max(1) as f64).log2().min(31.0);
        let [below, above] = [0, 1].map(|next| f64::from(self.reuse[power as usize + next]));
        below + (above - below) * power.fract()
    }

    /// Cuts the rows into about `chunks` runs of equal work, none longer than `max_rows`. A row costs `row_work` values
    /// more than it has. Returns the first row of each, and the end of the last.
    pub(super) fn cuts(&self, chunks: usize, max_rows: usize, row_work: usize) -> Vec<usize> {
        let grains = self.values_before.len() - 1;
        let max_grains = (max_rows / ROW_GRAIN).max(1);
        let work_before = |grain: usize| (self.values_before[grain] + grain * ROW_GRAIN * row_work) as f64;
        let mut cuts = vec![0];
        let mut start = 0;
        for chunk in 1..=chunks {
            let goal = work_before(grains) * chunk as f64 / chunks as f64;
            // Finds the first grain whose middle is past the goal.
            let mut end = start;
            let mut past = grains;
            while end < past {
                let grain = end.midpoint(past);
                let is_before = work_before(grain).midpoint(work_before(grain + 1)) <= goal;
                (end, past) = if is_before { (grain + 1, past) } else { (end, grain) };
            }
            let end = if chunk == chunks { grains } else { end };
            let pieces = (end - start).div_ceil(max_grains);
            let piece_end = |piece: usize| ((start + (end - start) * piece / pieces) * ROW_GRAIN).min(self.shape[0]);
            cuts.extend((1..=pieces).map(piece_end));
            start = end;
        }
        cuts
    }
}

/// Measures [`Survey::reuse`] on the middle of the pattern. A transposed source gets the figures of the pattern itself,
/// which spares transposing it.
fn reuse(source: Source) -> [f32; 33] {
    let all = source.pattern.columns();
    let count = all.len().min(SAMPLED_ENTRIES);
    let mut last_use = vec![0u32; source.pattern.grid()[1]];
    let mut tally = [0u32; 33];
    for (now, &column) in (1..).zip(&all[(all.len() - count) / 2..][..count]) {
        let last = std::mem::replace(&mut last_use[column as usize], now);
        let entries_between = now - last - 1;
        tally[(u32::BITS - entries_between.leading_zeros()) as usize] += u32::from(last != 0);
    }
    let mut total = 0;
    tally.map(|found| {
        total += found;
        total as f32 / count.max(1) as f32
    })
}
