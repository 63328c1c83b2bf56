//! What the planner knows of a pattern: how its non-zeros are spread over the rows and the columns.

use std::ops::Range;
use tilerun_sdk::PatternRef;

/// The rows or the columns in the order that the planner takes them: the nearly empty ones last.
pub(super) struct Lines {
    pub order: Vec<u32>,
    /// How many hold more than a tenth of the mean count. Estimates leave the others out.
    pub heavy: usize,
}

impl Lines {
    fn new(counts: &[u32], total: usize) -> Self {
        let is_heavy = |&line: &u32| 10 * u128::from(counts[line as usize]) * counts.len() as u128 > total as u128;
        let (mut order, light): (Vec<_>, Vec<_>) = (0..counts.len() as u32).partition(is_heavy);
        let heavy = order.len();
        order.extend(light);
        Self { order, heavy }
    }
}

pub(super) struct Census {
    pub rows: Lines,
    pub columns: Lines,
    /// The non-zeros before each place in the columns' order, and in all.
    before: Vec<usize>,
}

/// A run of the columns' order.
#[derive(Debug, Clone)]
pub(super) struct Band {
    pub places: Range<usize>,
    pub entries: usize,
}

impl Census {
    pub fn new(pattern: PatternRef) -> Self {
        let row_counts: Vec<u32> = pattern.offsets().array_windows().map(|[start, end]| end - start).collect();
        let mut column_counts = vec![0; pattern.grid()[1]];
        pattern.columns().iter().for_each(|&column| column_counts[column as usize] += 1);
        let [rows, columns] = [&row_counts, &column_counts].map(|counts| Lines::new(counts, pattern.block_count()));
        let mut before = vec![0];
        for &column in &columns.order {
            before.push(before[before.len() - 1] + column_counts[column as usize] as usize);
        }
        Self { rows, columns, before }
    }

    /// How many non-zeros there are.
    pub fn entries(&self) -> usize {
        self.before[self.before.len() - 1]
    }

    /// The density of the heavy rows and columns.
    pub fn density(&self) -> f64 {
        (self.entries() as f64 / (self.rows.heavy * self.columns.heavy).max(1) as f64).min(1.0)
    }

    /// Cuts the columns into `count` bands of about equal non-zeros, or fewer where one column outweighs a band.
    pub fn bands(&self, count: usize) -> Vec<Band> {
        let mut cuts = vec![0];
        for band in 1..count {
            let cut = self.before.partition_point(|&before| before * count < self.entries() * band);
            if cut > cuts[cuts.len() - 1] && self.before[cut] < self.entries() {
                cuts.push(cut);
            }
        }
        cuts.push(self.columns.order.len());
        let band =
            |&[start, end]: &[usize; 2]| Band { places: start..end, entries: self.before[end] - self.before[start] };
        cuts.array_windows().map(band).collect()
    }
}

/// Shares `tiles` tiles among the bands: in pairs, in proportion to their non-zeros, and at least one pair each.
pub(super) fn tiles_of_bands(bands: &[Band], tiles: usize) -> Vec<usize> {
    if tiles == 1 {
        return vec![1];
    }
    let pairs = tiles / 2;
    let entries = bands.iter().map(|band| band.entries).sum::<usize>().max(1);
    let mut shares: Vec<usize> = bands.iter().map(|band| 1 + band.entries * (pairs - bands.len()) / entries).collect();
    for _ in shares.iter().sum()..pairs {
        let load = |&band: &usize| bands[band].entries as f64 / shares[band] as f64;
        let busiest = (0..bands.len()).max_by(|a, b| load(a).total_cmp(&load(b)));
        shares[busiest.expect("there is always a band")] += 1;
    }
    shares.iter().map(|share| 2 * share).collect()
}
