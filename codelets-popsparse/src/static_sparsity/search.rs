//! Chooses how many slices of Z and bands of R's columns to use.

use super::{
    census::{Band, Census, tiles_of_bands},
    partition::{Partition, RunSize, slice_width},
    vertices::{block_cycles, element_wise_cycles},
};
use crate::problem::{is_worth_sharing, misfit};
use std::sync::Arc;
use tilerun_sdk::{DType, PatternRef, Result, Target, Traffic, cycles};

const MAX_SLICES: usize = 32;
const MAX_BANDS: usize = 128;
/// How much of S the IPU's element-wise vertex reaches with its 16-bit byte offsets.
const OFFSET_REACH: usize = 1 << 16;
/// Columns and row lengths are 16-bit words.
const MAX_TILE_COLUMNS: usize = u16::MAX as usize;
/// So is the count of a row's partials, of which each tile of a slice may have one.
const MAX_SLICE_TILES: usize = u16::MAX as usize - 1;

/// All that a plan depends on, besides the pattern and the target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Problem {
    /// Z.
    pub batch: usize,
    pub input: DType,
    pub partials: DType,
    /// The bytes of a tile that temporaries may use.
    pub available_bytes: usize,
}

struct Candidate {
    slices: usize,
    bands: usize,
    cycles: u64,
    /// Temporaries, and with them all that stays on the tile.
    bytes: [usize; 2],
    within_reach: bool,
}

struct Search<'a> {
    census: Census,
    pattern: PatternRef<'a>,
    problem: Problem,
    target: &'a Target,
}

/// The partition with the fewest estimated cycles among those that fit, unless one of `resident`, which are already on
/// the tiles, is nearly as good. `finish` is applied to a new one.
pub(super) fn best_partition(
    pattern: PatternRef,
    problem: Problem,
    target: &Target,
    resident: &[Arc<Partition>],
    finish: impl FnOnce(&mut Partition),
) -> Result<Arc<Partition>> {
    let search = Search { census: Census::new(pattern), pattern, problem, target };
    let mut candidates = search.candidates();
    let least = |kind: usize| candidates.iter().map(|candidate| candidate.bytes[kind]).min().unwrap_or(0);
    let mut needed = [least(0), least(1)];
    candidates.retain(|candidate| candidate.bytes[0] <= problem.available_bytes);
    candidates.retain(|candidate| candidate.bytes[1] <= target.tile_bytes);
    // A plan beyond the offsets' reach is a last resort, for a few tiles and a large S.
    candidates.sort_by_key(|candidate| (!candidate.within_reach, candidate.cycles));

    if let Some(partition) = candidates.first().and_then(|best| search.reusable(resident, best)) {
        return Ok(partition.clone());
    }

    // The estimates take the pattern to be uniform. Where it is not, try again with a plan that has more to spare.
    let mut ceiling = usize::MAX;
    for Candidate { slices, bands, bytes: [estimated, _], .. } in candidates {
        if estimated >= ceiling {
            continue;
        }
        let grain = Target::vector_width(problem.input);
        let mut partition = Partition::new(pattern, &search.census, bands, search.tiles(slices), slices, grain);
        let bytes = search.temporary_bytes(&partition);
        if bytes <= problem.available_bytes && partition.loads().all(|load| load.columns <= MAX_TILE_COLUMNS) {
            finish(&mut partition);
            return Ok(Arc::new(partition));
        }
        ceiling = estimated * 7 / 8;
        needed[0] = bytes;
    }
    let tiles = target.tiles;
    let [temporary, total] = needed;
    let available = problem.available_bytes;
    Err(misfit(if total > target.tile_bytes {
        format!("the fullest of {tiles} tiles needs {total} bytes, but has {}; use more tiles", target.tile_bytes)
    } else if temporary > available {
        format!(
            "the fullest of {tiles} tiles needs {temporary} bytes of temporaries, but available_memory allows \
             {available}; raise it or use more tiles"
        )
    } else {
        format!(
            "no plan for {tiles} tiles fits their memory with at most {MAX_TILE_COLUMNS} columns a tile; use more tiles"
        )
    }))
}

impl Search<'_> {
    fn candidates(&self) -> Vec<Candidate> {
        let pairs = (self.target.tiles / 2).max(1);
        let mut candidates = Vec::new();
        for count in 1..=MAX_BANDS.min(pairs) {
            let bands = self.census.bands(count);
            if bands.len() < count {
                continue;
            }
            for slices in 1..=MAX_SLICES.min(pairs / count) {
                // More slices of the same width would only leave some empty.
                if slices == 1 || self.width(slices) < self.width(slices - 1) {
                    candidates.push(self.estimate(slices, &bands));
                }
            }
        }
        candidates
    }

    /// The quickest of `resident` that fits this problem and is not much worse than `best`.
    fn reusable<'a>(&self, resident: &'a [Arc<Partition>], best: &Candidate) -> Option<&'a Arc<Partition>> {
        let estimate =
            |partition: &Partition| self.estimate(partition.slices, &self.census.bands(partition.bands.len()));
        let suits = |(partition, candidate): &(&Arc<Partition>, Candidate)| {
            self.temporary_bytes(partition).max(candidate.bytes[0]) <= self.problem.available_bytes
                && candidate.bytes[1] <= self.target.tile_bytes
                && (candidate.within_reach || !best.within_reach)
                && is_worth_sharing(candidate.cycles, best.cycles)
        };
        let estimated = resident.iter().map(|partition| (partition, estimate(partition)));
        estimated.filter(suits).min_by_key(|(_, candidate)| candidate.cycles).map(|(partition, _)| partition)
    }

    /// The most that a tile really holds while it multiplies.
    fn temporary_bytes(&self, partition: &Partition) -> usize {
        partition.loads().map(|load| self.operand_bytes(load, partition.slices).iter().sum()).max().unwrap_or(0)
    }

    /// The columns of Z in a slice: whole vectors.
    fn width(&self, slices: usize) -> usize {
        slice_width(self.problem.batch, slices, Target::vector_width(self.problem.input))
    }

    /// The tiles of a slice.
    fn tiles(&self, slices: usize) -> usize {
        (self.target.tiles / 2 / slices * 2).clamp(1, MAX_SLICE_TILES)
    }

    /// The bytes of S, of values from other tiles and of partials that a tile holds while it multiplies.
    fn operand_bytes(&self, load: RunSize, slices: usize) -> [usize; 3] {
        let Problem { input, partials, .. } = self.problem;
        let block = self.pattern.block();
        let values = if slices > 1 { load.entries * block * block * input.size() } else { 0 };
        let line = block * self.width(slices);
        [load.columns * line * input.size(), values, load.rows * line * partials.size()]
    }

    /// The load of the tile with most non-zeros if the pattern is uniform, and how many columns it spans.
    fn busiest(&self, bands: &[Band], tiles: usize) -> (RunSize, usize) {
        let shares = bands.iter().zip(tiles_of_bands(bands, tiles));
        let (band, tiles) = (shares.max_by_key(|(band, tiles)| band.entries.div_ceil(*tiles))).expect("a band");
        let entries = band.entries.div_ceil(tiles);
        let columns = (band.places.start..band.places.end.min(self.census.columns.heavy)).len().max(1);
        let rows = self.census.rows.heavy.div_ceil(tiles);
        // The mean plus one standard deviation of how many lines have an entry among their `length` places.
        let occupied = |lines: usize, length: usize| {
            let chance = 1.0 - (1.0 - self.census.density()).powf(length as f64);
            let mean = lines as f64 * chance;
            ((mean + (mean * (1.0 - chance)).sqrt()).ceil() as usize).min(lines).min(entries)
        };
        (RunSize { entries, rows: occupied(rows, columns), columns: occupied(columns, rows) }, columns)
    }

    fn estimate(&self, slices: usize, bands: &[Band]) -> Candidate {
        let Problem { input, partials, .. } = self.problem;
        let target = self.target;
        let block = self.pattern.block();
        let width = self.width(slices);
        let tiles = self.tiles(slices);
        let workers = target.workers;
        let (load, spanned) = self.busiest(bands, tiles);
        let [dense_bytes, value_bytes, partial_bytes] = self.operand_bytes(load, slices);
        let [outputs, inputs] = self.pattern.shape().map(|lines| (lines * width).div_ceil(tiles));

        // Charging every column that the tile spans favours plans whose tiles share one multicast.
        let dense = Traffic::receiving(spanned * block * width * input.size(), 0).paired_if(true);
        let exchange = target.transfer_cycles(dense + Traffic::receiving(value_bytes + partial_bytes, 0));
        let multiply = if block == 1 {
            let rows = load.rows.div_ceil(workers);
            element_wise_cycles(target, input, rows, rows * load.entries / load.rows.max(1), width)
        } else {
            block_cycles(target, [input, partials], block, load.rows, load.entries, width.div_ceil(workers))
                + cycles::zero(target, partial_bytes)
        };
        let reduce = cycles::reduce_rows(target, partials, outputs * bands.len(), outputs);
        let result_bytes = outputs * input.size();

        let temporary = (dense_bytes + value_bytes + partial_bytes).max(2 * partial_bytes);
        let own_values = (load.entries * block * block).div_ceil(slices);
        let resident = (own_values + inputs) * input.size() + size_of::<u16>() * (load.entries + load.rows);
        let peak = (dense_bytes + value_bytes).max(partial_bytes + result_bytes) + partial_bytes;
        Candidate {
            slices,
            bands: bands.len(),
            // As in PopLibs, a cycle for each byte stands in for placing the result.
            cycles: exchange + multiply + reduce + result_bytes as u64,
            bytes: [temporary, resident + peak],
            within_reach: block > 1 || dense_bytes <= OFFSET_REACH,
        }
    }
}
