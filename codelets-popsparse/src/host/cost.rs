//! Chooses a product's kernel and cuts it into tiles, by estimating CPU cycles from the caches and the registers.
//!
//! The choice between the banded and the direct kernel may depend on the threads, since both add a sum's terms in the
//! same order. Nothing that changes that order may.

use super::{
    banded::{self, BLOCK_LINE, Group},
    dense::CACHE_LINE,
    direct,
    source::Source,
    vector,
};
use tilerun_sdk::{Target, simd::Registers};

/// Loads, and likewise FMAs, that a core starts in a cycle.
const ISSUE_RATE: f64 = 2.0;
/// Cycles before an FMA's result can be added to.
const FMA_LATENCY: f64 = 4.0;
/// Bytes that reach a core in a cycle from L2, from L3 and from memory.
const BANDWIDTH: [f64; 3] = [28.0, 14.0, 4.0];
/// Cycles to start and end a loop over a row whose length the CPU predicts, and one whose length it does not.
const LOOP_CYCLES: [f64; 2] = [4.0, 12.0];
/// Cycles to hand work to other threads and wait for them.
const FORK_CYCLES: f64 = 3000.0;
/// Where tiles cost nothing extra, each thread gets this many, so that one that falls behind can be relieved.
const TILES_PER_THREAD: usize = 4;
/// Chunks start on a multiple of this many rows: whole blocks, and whole cache lines of a transposed result.
const ROW_GRAIN: usize = 16;

/// A kernel and its parameters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Banded(banded::Layout),
    Direct { prefetch: bool },
    Vector(vector::Layout),
}

/// How a product is computed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plan {
    pub method: Method,
    /// The first row of each chunk, and the end of the last.
    pub cuts: Vec<usize>,
}

/// A product to plan.
#[derive(Clone, Copy)]
pub struct Problem<'a> {
    pub source: Source<'a>,
    /// How many values to plan for, which for a dynamic pattern may be more than it has.
    pub values: usize,
    /// The dense operand's columns.
    pub n: usize,
    pub element_bytes: usize,
    /// Whether the dense operand and the result are stored transposed.
    pub batch_major: bool,
    pub target: &'a Target,
    pub registers: Registers,
}

struct Candidate {
    cycles: f64,
    method: Method,
    chunks: usize,
}

impl Problem<'_> {
    pub fn plan(self) -> Plan {
        let best = match self.n {
            1 => self.vector(),
            _ => self.banded().fold(self.direct(), |best, next| if next.cycles < best.cycles { next } else { best }),
        };
        let max_rows = match best.method {
            Method::Banded(_) => banded::Layout::MAX_CHUNK,
            Method::Direct { .. } => usize::MAX,
            Method::Vector(_) => vector::MAX_CHUNK,
        };
        Plan { method: best.method, cuts: self.cuts(best.chunks, max_rows) }
    }

    /// Cuts the rows into about `chunks` chunks of equal work, none longer than `max_rows`.
    fn cuts(self, chunks: usize, max_rows: usize) -> Vec<usize> {
        let lengths = self.source.row_lengths();
        // A row costs something to store, and values still to come may fall anywhere.
        let to_come = self.values.saturating_sub(self.source.pattern.value_count());
        let base = 2 + to_come / lengths.len().max(1);
        let work = |rows: &[u32]| rows.iter().map(|&length| length as usize + base).sum::<usize>();
        let (share, mut done, mut cuts) = (work(&lengths).div_ceil(chunks), 0, vec![0]);
        for (number, grain) in lengths.chunks(ROW_GRAIN).enumerate() {
            let (row, work) = (number * ROW_GRAIN, work(grain));
            let start = cuts[cuts.len() - 1];
            if row > start && (done + work / 2 >= share * cuts.len() || row - start + grain.len() > max_rows) {
                cuts.push(row);
            }
            done += work;
        }
        cuts.push(lengths.len());
        cuts
    }

    fn vector(self) -> Candidate {
        let rows = self.source.shape()[0];
        let runs = self.source.pattern.block().is_multiple_of(vector::RUN) && self.values >= 32 * rows;
        let cycles = (self.values + 2 * rows) as f64;
        let chunks = free_tiles(cycles, self.target).max(rows.div_ceil(vector::MAX_CHUNK));
        Candidate { cycles, method: Method::Vector(vector::Layout { lanes: self.registers.lanes, runs }), chunks }
    }

    fn direct(self) -> Candidate {
        let ([rows, columns], target) = (self.source.shape(), self.target);
        let row_bytes = (self.n * self.element_bytes).next_multiple_of(CACHE_LINE / 2);
        let (vectors, bytes) = (self.n.div_ceil(self.registers.lanes), row_bytes as f64);
        let strips = vectors.div_ceil(direct::VECTORS) as f64;
        let [past_l1, past_l2] = self.miss_shares(row_bytes);
        let compute = ((vectors as f64 + 2.0 * strips) / ISSUE_RATE).max(FMA_LATENCY * strips);
        let fetch = bytes * ((past_l1 - past_l2) / BANDWIDTH[0] + past_l2 / self.bandwidth(columns * row_bytes));
        // Fetching and computing overlap, but not fully.
        let entry = compute.max(fetch) + compute.min(fetch) / 2.0;
        let mut cycles = self.values as f64 * entry + rows as f64 * strips * LOOP_CYCLES[1];
        if self.batch_major {
            cycles += 2.0 * columns as f64 * bytes / self.bandwidth(columns * row_bytes).min(BANDWIDTH[1]);
        }
        let chunks = free_tiles(cycles, target);
        let cycles = if chunks == 1 { cycles } else { cycles / chunks.min(target.threads) as f64 + FORK_CYCLES };
        // Where most loads hit, prefetching costs more than the few misses; and the CPU follows long rows by itself.
        let prefetch = past_l2 > 0.3 && row_bytes <= direct::PAGE / 2;
        Candidate { cycles, method: Method::Direct { prefetch }, chunks }
    }

    /// The shares of the direct kernel's reads that miss L1 and L2. A read hits if the whole operand fits, or if the
    /// rows read since its row was last read do. The pattern stands in for its transpose.
    fn miss_shares(self, row_bytes: usize) -> [f64; 2] {
        let pattern = self.source.pattern;
        let capacities = [self.target.l1_bytes, self.target.l2_bytes].map(|bytes| bytes / row_bytes / pattern.block());
        let (mut last_read, mut hits) = (vec![0u32; pattern.grid()[1]], [0usize; 2]);
        for (now, &column) in (1..).zip(pattern.columns()) {
            let last = std::mem::replace(&mut last_read[column as usize], now);
            for (hits, capacity) in hits.iter_mut().zip(capacities) {
                *hits += usize::from((last != 0) & ((now - last) as usize <= capacity));
            }
        }
        let fits = capacities.map(|capacity| self.source.shape()[1] / pattern.block() <= capacity / 2);
        [0, 1]
            .map(|level| if fits[level] { 0.0 } else { 1.0 - hits[level] as f64 / pattern.block_count().max(1) as f64 })
    }

    /// Bytes a cycle from the nearest level past L1 that holds this many.
    fn bandwidth(self, bytes: usize) -> f64 {
        BANDWIDTH[usize::from(bytes > self.target.l2_bytes / 2) + usize::from(bytes > self.target.l3_bytes / 2)]
    }

    /// Every group and strip, with panels that fill L1 or L2, and chunks whose sums fit L2 or spill from it.
    fn banded(self) -> impl Iterator<Item = Candidate> {
        let ([rows, columns], target, registers) = (self.source.shape(), self.target, self.registers);
        let in_blocks = self.source.pattern.block().is_multiple_of(BLOCK_LINE);
        let groups: &[Group] = if in_blocks { &[Group::Block] } else { &[Group::Four, Group::Two] };
        let layouts = groups.iter().flat_map(move |&group| {
            let widest = group.max_vectors(registers.count).min(self.n.div_ceil(registers.lanes));
            (widest.div_ceil(2)..=widest).flat_map(move |vectors| {
                let strip = vectors * registers.lanes;
                [target.l1_bytes, target.l2_bytes / 2].map(|bytes| {
                    let longest = (bytes / size_of::<f32>() / strip).clamp(2, banded::Layout::max_band(strip));
                    banded::Layout { group, strip, band: columns.div_ceil(columns.div_ceil(longest).max(1)).max(2) }
                })
            })
        });
        // The encoder keeps a cursor for each line of each band.
        let layouts = layouts.filter(move |layout| columns.div_ceil(layout.band) * rows <= self.values + rows);
        layouts.flat_map(move |layout| {
            let strips = self.n.div_ceil(layout.strip);
            [target.l2_bytes / 2, target.l2_bytes * 2].into_iter().flat_map(move |sums_bytes| {
                let longest =
                    (sums_bytes / size_of::<f32>() / layout.strip).clamp(ROW_GRAIN, banded::Layout::MAX_CHUNK);
                let fewest = rows.div_ceil(longest).max(1);
                let rounds = (fewest * strips).div_ceil(target.threads);
                let filling = [rounds, rounds + 1].map(|rounds| (rounds * target.threads).div_ceil(strips));
                [fewest, filling[0], filling[1], fewest.next_multiple_of(target.threads)].map(|chunks| {
                    let chunks = chunks.min(rows.div_ceil(ROW_GRAIN)).max(1);
                    Candidate { cycles: self.banded_cycles(layout, chunks), method: Method::Banded(layout), chunks }
                })
            })
        })
    }

    fn banded_cycles(self, layout: banded::Layout, chunks: usize) -> f64 {
        let (whole, rest, threads) = (self.n / layout.strip, self.n % layout.strip, self.target.threads);
        let tile = |width| if width == 0 { 0.0 } else { self.tile_cycles(layout, chunks, width) };
        let total = chunks as f64 * (whole as f64 * tile(layout.strip) + tile(rest));
        if threads == 1 || chunks * self.n.div_ceil(layout.strip) == 1 {
            return total;
        }
        let (tiles, width) = if whole == 0 { (chunks, rest) } else { (chunks * whole, layout.strip) };
        FORK_CYCLES + (total / threads as f64).max(tiles.div_ceil(threads) as f64 * tile(width))
    }

    /// The cycles of a tile whose strip has `width` columns. The result's bytes are left out: every kernel stores them.
    fn tile_cycles(self, layout: banded::Layout, chunks: usize, width: usize) -> f64 {
        let ([rows, columns], target, group) = (self.source.shape(), self.target, layout.group);
        let (rows, values) = (rows.div_ceil(chunks), self.values as f64 / chunks as f64);
        let (height, bands) = (group.height() as f64, columns.div_ceil(layout.band));
        let vectors = width.div_ceil(self.registers.lanes) as f64;
        let pitch_bytes = layout.strip * size_of::<f32>();
        let bytes = vectors * (self.registers.lanes * size_of::<f32>()) as f64;

        let loads = if group == Group::Block { vectors + height + 1.0 } else { vectors + 0.5 };
        // A sum that is added to as often as its latency allows stalls on every hiccup, hence the extra cycle.
        let step = (loads.max(vectors * height) / ISSUE_RATE).max((FMA_LATENCY + 1.0) / group.lines() as f64);
        let misses = (1.0 - target.l1_bytes as f64 / (layout.band * pitch_bytes) as f64).max(0.0);
        let missing_step = step.max(bytes.max(CACHE_LINE as f64) / BANDWIDTH[0] + 0.5);
        let entry_bytes = height * size_of::<f32>() as f64 + size_of::<u16>() as f64;
        let multiply = values / height * (step + misses * (missing_step - step) + entry_bytes / BANDWIDTH[0]);

        // The share of lines that have entries in a band, if entries fall at random.
        let visits = (rows * bands) as f64;
        let filled = 1.0 - (-values / self.source.pattern.block() as f64 / visits.max(1.0)).exp();
        let spill = if bands > 1 { bytes / self.bandwidth(rows * pitch_bytes) } else { 0.0 };
        let resume = (visits * filled).max(rows as f64) * (LOOP_CYCLES[0] + spill);

        // A strip takes a piece of each row, and each piece starts a new burst of misses. So wide strips cost less.
        let burst = if self.batch_major || width == self.n { 0.0 } else { CACHE_LINE as f64 };
        let [to_result, from_operand] =
            self.source.shape().map(|rows| self.bandwidth(rows * self.n * self.element_bytes));
        let pack = columns as f64 * (LOOP_CYCLES[0] + (bytes + 2.0 * burst) / from_operand);
        let scatter = rows as f64 * burst / to_result;
        multiply + resume + pack + scatter
    }
}

/// How many tiles to cut work into that loses nothing by being cut.
pub fn free_tiles(cycles: f64, target: &Target) -> usize {
    let (worthwhile, threads) = ((cycles / FORK_CYCLES) as usize, target.threads);
    match worthwhile {
        _ if threads == 1 => 1,
        _ if worthwhile <= threads => worthwhile.max(1),
        _ => threads * (worthwhile / threads / TILES_PER_THREAD).clamp(1, TILES_PER_THREAD),
    }
}
