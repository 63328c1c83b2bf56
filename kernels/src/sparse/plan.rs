//! Chooses a product's kernel and form, and cuts it into tiles.
//!
//! The banded and the direct kernel add a sum's terms in the same order, so the choice between them, and their chunks,
//! may depend on the threads. Nothing that changes that order may: not the choice of the sliced kernel, nor its chunks.

use super::{
    banded::{BLOCK_LINE, Banding, Group},
    cost::Costs,
    double::FLOATS_PER_DOUBLE,
    masked,
    packed::{Form, Method},
    sliced::{self, Slicing},
    source::Source,
    survey::{ROW_GRAIN, Survey},
};
use crate::cpu::{BANDWIDTH, CLOCK_HZ};
use std::{fmt, ops::Range};
use tilerun_model::{DType, PatternRef, Target};
use tilerun_simd::Registers;

/// Cycles to hand work to other threads and wait for them.
const FORK_CYCLES: f64 = 3000.0;
/// Where tiles cost nothing extra, each thread gets this many, so that one that falls behind can be relieved.
const TILES_PER_THREAD: usize = 4;
/// Ctrl-C is noticed only between tiles, so none takes much longer than this.
const MOST_TILE_CYCLES: f64 = 1e8;
/// A chunk of the direct kernel has at most about this many values, so that its tiles can be that short.
const MOST_DIRECT_VALUES: usize = 1 << 18;
/// A banded form serves every width, and is chosen to suit this one.
const TYPICAL_WIDTH: usize = 256;
/// A chunk of the sliced kernel has about this many values, unless its rows limit it.
const CHUNK_VALUES: usize = 1 << 13;
/// A tile's sums may be this many times what stays in the level 2 cache, if that saves copying the dense operand.
const MOST_SPILL: usize = 4;
/// Storing a row costs about as much as this many of its values.
const ROW_WORK: usize = 2;
/// A kernel that needs a form of its own must be this many times quicker than the one that the typical width uses.
const WORTH_A_FORM: f64 = 1.25;

/// A product to plan. Start from [`Problem::new`] and change any field.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Problem<'a> {
    /// The sparse operand.
    pub survey: &'a Survey,
    /// How many values to plan for, if later patterns may have more than the surveyed one.
    pub values: usize,
    /// Whether the values come only after packing, so that [`Form::max_words`] is needed.
    pub computed_values: bool,
    /// The dense operand's columns.
    pub width: usize,
    /// The type of the dense operand and of the result.
    pub dtype: DType,
    /// Whether those two are stored transposed.
    pub batch_major: bool,
    /// The caches and the threads.
    pub target: &'a Target,
    /// Those of the token that will multiply.
    pub registers: Registers,
}

/// How a product is computed.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// How to pack the sparse operand.
    pub form: Form,
    /// The pieces of the result, row after row.
    pub tiles: Vec<Tile>,
    /// If the kernel is [`MultiplyNarrow`](super::MultiplyNarrow), how long it needs the dense operand's rows to be.
    pub narrow_pitch: Option<usize>,
    /// Whether the rows of the dense operand are likely to miss the caches.
    pub prefetch: bool,
    /// An estimate of the time, on the target's threads.
    pub(super) cycles: f64,
}

/// One thread's piece of a product.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tile {
    /// Its chunks of the sparse operand.
    pub chunks: Range<usize>,
    /// Their rows.
    pub rows: Range<usize>,
    /// Its columns of the result.
    pub columns: Range<usize>,
}

/// A rough estimate of the time that one thread takes to multiply a float matrix of this pattern by `width` columns.
///
/// # Panics
/// Unless the pattern's block divides 16.
pub fn seconds(target: &Target, pattern: PatternRef, width: usize) -> f64 {
    let survey = Survey::new(Source::new(pattern, false));
    let mut one_thread = target.clone();
    one_thread.threads = 1;
    Problem::new(&survey, width, &one_thread).plan().cycles / CLOCK_HZ
}

/// How many tiles to cut work of about this many cycles into, if it loses nothing by being cut.
pub fn tiles_worth_making(cycles: f64, target: &Target) -> usize {
    /// A thread gets several tiles only if each lasts this many times as long as handing it over.
    const FORKS_PER_EXTRA_TILE: usize = 16;
    let worthwhile = (cycles / FORK_CYCLES) as usize;
    let threads = target.threads;
    let for_threads = match worthwhile {
        _ if threads == 1 => 1,
        _ if worthwhile <= threads => worthwhile.max(1),
        _ => threads * (worthwhile / threads / FORKS_PER_EXTRA_TILE).clamp(1, TILES_PER_THREAD),
    };
    for_threads.max((cycles / MOST_TILE_CYCLES) as usize)
}

impl<'a> Problem<'a> {
    /// A product with `width` row-major columns of floats, in the target's instruction set.
    pub fn new(survey: &'a Survey, width: usize, target: &'a Target) -> Self {
        let values = survey.value_count();
        let registers = Registers::of(target.simd);
        Self {
            survey,
            values,
            computed_values: false,
            width,
            dtype: DType::Float,
            batch_major: false,
            target,
            registers,
        }
    }

    /// The quickest plan.
    pub fn plan(&self) -> Plan {
        if self.dtype == DType::Double {
            return self.plan_doubles();
        }
        let costs = self.costs();
        let width = costs.width;
        if width == 1 {
            return if self.suits_masks() { self.masked() } else { self.sliced(costs, 1) };
        }
        let typical = Costs { width: TYPICAL_WIDTH, batch_major: false, ..costs };
        let Some((banding, typical_cycles)) = best_banding(typical) else {
            return self.narrow_pitch().map_or_else(|| self.direct(costs), |pitch| self.sliced(costs, pitch));
        };
        let bands_are_typical = typical_cycles < typical.direct().0;
        // A model's layer meets every number of tokens, so a form for just a few would be packed and held as well.
        if let Some(pitch) = self.narrow_pitch()
            && (!bands_are_typical
                || !self.batch_major && costs.sliced(pitch) * WORTH_A_FORM < costs.banded(banding, 1, width))
        {
            return self.sliced(costs, pitch);
        }
        let banded = self.banded(costs, banding);
        let direct = self.direct(costs);
        let (usual, other) = if bands_are_typical { (banded, direct) } else { (direct, banded) };
        if other.cycles * WORTH_A_FORM < usual.cycles { other } else { usual }
    }

    fn costs(&self) -> Costs<'a> {
        let Self { survey, values, batch_major, target, registers, .. } = *self;
        let width = self.width.max(1);
        Costs { survey, values, width, element_bytes: self.dtype.size(), batch_major, target, registers }
    }

    /// Doubles fill the registers and the caches as twice as many floats do, so they take the plan for those.
    fn plan_doubles(&self) -> Plan {
        let floats = Self { width: self.width * FLOATS_PER_DOUBLE, dtype: DType::Float, ..*self };
        let mut plan = if floats.width <= sliced::MAX_PITCH { floats.narrow_doubles() } else { floats.plan() };
        for Tile { columns, .. } in &mut plan.tiles {
            *columns = columns.start / FLOATS_PER_DOUBLE..columns.end / FLOATS_PER_DOUBLE;
        }
        plan
    }

    /// The plan for a few doubles that are counted as floats. Bands of a narrow strip sort the rows as slices would.
    fn narrow_doubles(&self) -> Plan {
        /// Sorting more rows would scatter their sums beyond the level 1 cache.
        const CHUNK_ROWS: usize = 1024;
        const CYCLES_PER_VALUE: f64 = 1.5;

        let [rows, columns] = self.survey.shape;
        let strip = if self.width <= FLOATS_PER_DOUBLE { FLOATS_PER_DOUBLE } else { sliced::MAX_PITCH };
        let group = if self.survey.block.is_multiple_of(BLOCK_LINE) { Group::Block } else { Group::Four };
        let banding = Banding::filling(self.target.l2_bytes / 2, group, strip, columns);
        let threads = self.target.threads;
        // Every band may visit every row, and every thread copies the whole dense operand.
        let overhead = 2 * (banding.bands(columns) - 1) * rows + columns * strip * threads / sliced::MAX_PITCH;
        if overhead > self.values {
            return self.direct(self.costs());
        }
        let chunks = rows.div_ceil(CHUNK_ROWS).next_multiple_of(threads);
        let form = Form { method: Method::Banded(banding), cuts: self.cuts(chunks, 2 * CHUNK_ROWS) };
        let plan = self.split_by_rows(form, self.work() as f64 * CYCLES_PER_VALUE);
        Plan { tiles: tiles(&plan.form, plan.tiles.len().min(threads), self.width, self.width), ..plan }
    }

    /// The length of the dense operand's rows in the sliced kernel, if that takes so many columns.
    fn narrow_pitch(&self) -> Option<usize> {
        (self.width <= sliced::MAX_PITCH.min(self.registers.lanes)).then(|| self.width.next_power_of_two())
    }

    fn cuts(&self, chunks: usize, max_rows: usize) -> Vec<usize> {
        // Values still to come may fall anywhere.
        let to_come = self.values.saturating_sub(self.survey.value_count());
        self.survey.cuts(chunks.max(1), max_rows, ROW_WORK + to_come / self.survey.shape[0].max(1))
    }

    fn work(&self) -> usize {
        self.values + ROW_WORK * self.survey.shape[0]
    }

    fn sliced(&self, costs: Costs, pitch: usize) -> Plan {
        /// Sorting fewer slices than this leaves much padding.
        const LEAST_SLICES: usize = 4;
        /// Rows of blocks take all the lanes each if they average this many values.
        const LONG_ROW: usize = 32;
        let rows = self.survey.shape[0];
        let lanes = self.registers.lanes;
        let has_long_blocks = self.survey.block.is_multiple_of(sliced::NEIGHBOURS) && self.values >= LONG_ROW * rows;
        let in_blocks = pitch == 1 && has_long_blocks;
        let window_cost = costs.window_percent().filter(|_| pitch == 1 && !in_blocks && !self.computed_values);
        let by_work = (self.work() / CHUNK_VALUES).min(rows.div_ceil(LEAST_SLICES * lanes).max(2));
        let chunks = by_work.max(rows.div_ceil(sliced::MAX_CHUNK));
        // A power of two shares out evenly among most numbers of threads.
        let chunks = if chunks < 64 { chunks.next_power_of_two() } else { chunks };
        let method = Method::Sliced(Slicing { lanes, one_column: pitch == 1, in_blocks, window_cost });
        let form = Form { method, cuts: self.cuts(chunks, sliced::MAX_CHUNK) };
        Plan { narrow_pitch: Some(pitch), ..self.split_by_rows(form, costs.sliced(pitch)) }
    }

    /// A model's weights come from memory, and a bit for each column costs fewer bytes than a number for each value.
    fn suits_masks(&self) -> bool {
        /// In a sparser layer, stepping over the empty columns takes longer than the bytes that it saves.
        const LEAST_DENSITY: f64 = 0.15;
        /// Tokens with fewer lanes have no instruction to spread values with.
        const LEAST_LANES: usize = 8;

        let [rows, columns] = self.survey.shape;
        let is_dense_enough = self.values as f64 >= LEAST_DENSITY * rows as f64 * columns as f64;
        self.batch_major && !self.computed_values && self.registers.lanes >= LEAST_LANES && is_dense_enough
    }

    fn masked(&self) -> Plan {
        let cycles = (self.work() * size_of::<f32>()) as f64 / BANDWIDTH[2];
        // Longer chunks make longer streams.
        let chunks = tiles_worth_making(cycles / TILES_PER_THREAD as f64, self.target).max(self.target.threads);
        let form = Form { method: Method::Masked, cuts: self.cuts(chunks, masked::MAX_CHUNK) };
        Plan { narrow_pitch: Some(1), ..self.split_by_rows(form, cycles) }
    }

    fn direct(&self, costs: Costs) -> Plan {
        let (cycles, prefetch) = costs.direct();
        let threads = self.target.threads;
        let chunks = if threads == 1 { 1 } else { threads * TILES_PER_THREAD };
        let chunks = chunks * (self.work() / MOST_DIRECT_VALUES / chunks).max(1);
        let form = Form { method: Method::Direct, cuts: self.cuts(chunks, usize::MAX) };
        Plan { prefetch, ..self.split_by_rows(form, cycles) }
    }

    /// The plan for a kernel whose chunks share nothing.
    fn split_by_rows(&self, form: Form, cycles: f64) -> Plan {
        let parts = tiles_worth_making(cycles, self.target).min(form.cuts.len() - 1);
        let cycles = if parts <= 1 { cycles } else { cycles / parts.min(self.target.threads) as f64 + FORK_CYCLES };
        Plan { tiles: tiles(&form, parts, self.width, self.width), form, narrow_pitch: None, prefetch: false, cycles }
    }

    fn banded(&self, costs: Costs, banding: Banding) -> Plan {
        let rows = self.survey.shape[0];
        let threads = self.target.threads;
        let longest = rows_in_l2(banding, self.target);
        let chunks = rows.div_ceil(longest).next_multiple_of(threads);
        let form =
            Form { method: Method::Banded(banding), cuts: self.cuts(chunks, (2 * longest).min(Banding::MAX_CHUNK)) };
        let (cycles, down, width) = self.cut_banded(costs, banding, (form.cuts.len() - 1).max(1));
        // A long tile gives up strips first, since that repeats no work, and then rows.
        let excess = |width: usize| ((costs.banded(banding, down, width) / MOST_TILE_CYCLES) as usize).max(1);
        let width = width.div_ceil(excess(width)).next_multiple_of(banding.strip).min(width);
        let down = down.saturating_mul(excess(width));
        Plan { tiles: tiles(&form, down, self.width, width), form, narrow_pitch: None, prefetch: false, cycles }
    }

    /// The cycles of the quickest cut into tiles, its parts of the rows, and the columns of a tile.
    ///
    /// More parts of the rows copy the dense operand more often; more parts of the columns may narrow the strips.
    fn cut_banded(&self, costs: Costs, banding: Banding, chunks: usize) -> (f64, usize, usize) {
        let rows = self.survey.shape[0];
        let threads = self.target.threads;
        let vectors = costs.width.div_ceil(self.registers.lanes);
        let strips = costs.width.div_ceil(banding.strip);
        let mut best = (f64::INFINITY, 1, costs.width);
        let fewest_parts = rows.div_ceil(MOST_SPILL * rows_in_l2(banding, self.target)).clamp(1, chunks);
        let chunks_per_part = (1..=chunks.div_ceil(fewest_parts)).rev();
        let mut row_parts: Vec<usize> = chunks_per_part.map(|count| chunks.div_ceil(count)).collect();
        row_parts.dedup();
        for down in row_parts {
            // The parts of the columns that give every thread so many tiles.
            let filling = [TILES_PER_THREAD, 2, 1].map(|rounds| (rounds * threads).div_ceil(down));
            for across in filling.into_iter().chain([strips.min(filling[0]), 1]) {
                let across = if threads == 1 { 1 } else { across.min(vectors) };
                let width = (vectors.div_ceil(across) * self.registers.lanes).min(costs.width);
                let tiles = down * costs.width.div_ceil(width);
                let imbalance = (chunks.div_ceil(down) * down) as f64 / chunks as f64;
                let busiest = tiles.div_ceil(threads) as f64 * imbalance * costs.banded(banding, down, width);
                let cycles = busiest + if threads > 1 && tiles > 1 { FORK_CYCLES } else { 0.0 };
                // Rounding must not upset the order of preference among equals.
                if cycles < best.0 * (1.0 - 1e-6) {
                    best = (cycles, down, width);
                }
            }
        }
        best
    }
}

/// Cuts the chunks into `parts`, and `all_width` columns into runs of `width`.
pub(super) fn tiles(form: &Form, parts: usize, all_width: usize, width: usize) -> Vec<Tile> {
    let count = form.cuts.len() - 1;
    let mut tiles = Vec::new();
    let parts = parts.min(count);
    for part in 0..parts {
        let chunks = count * part / parts..count * (part + 1) / parts;
        let rows = form.cuts[chunks.start]..form.cuts[chunks.end];
        for left in (0..all_width).step_by(width.max(1)) {
            tiles.push(Tile { chunks: chunks.clone(), rows: rows.clone(), columns: left..all_width.min(left + width) });
        }
    }
    tiles
}

/// The rows whose sums stay in the level 2 cache.
fn rows_in_l2(banding: Banding, target: &Target) -> usize {
    (target.l2_bytes / 2 / size_of::<f32>() / banding.strip).clamp(ROW_GRAIN, Banding::MAX_CHUNK)
}

/// The quickest of every group and strip, with panels that fill L1 or L2, and its cycles on one thread.
fn best_banding(costs: Costs) -> Option<(Banding, f64)> {
    let [rows, columns] = costs.survey.shape;
    let target = costs.target;
    let registers = costs.registers;
    let in_blocks = costs.survey.block.is_multiple_of(BLOCK_LINE);
    let groups: &[Group] = if in_blocks { &[Group::Block] } else { &[Group::Four, Group::Two] };
    let mut best: Option<(Banding, f64)> = None;
    for &group in groups {
        let widest = group.max_vectors(registers.count);
        for strip in [widest, widest / 2].map(|vectors| vectors * registers.lanes) {
            for panel_bytes in [target.l1_bytes, target.l2_bytes / 2] {
                let banding = Banding::filling(panel_bytes, group, strip, columns);
                // Packing keeps a cursor for each line of each band.
                if banding.bands(columns) * rows > costs.values + rows {
                    continue;
                }
                for sums_rows in [1, MOST_SPILL].map(|spill| spill * rows_in_l2(banding, target)) {
                    let parts = rows.div_ceil(sums_rows).max(1);
                    let cycles = parts as f64 * costs.banded(banding, parts, costs.width);
                    best = best.filter(|best| best.1 <= cycles).or(Some((banding, cycles)));
                }
            }
        }
    }
    best
}

impl Plan {
    /// Whether the kernel lays the dense operand out itself. The others need it as a row-major matrix.
    pub fn is_banded(&self) -> bool {
        matches!(self.form.method, Method::Banded(_))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.form.method {
            Method::Banded(Banding { group, strip, band }) => {
                let rows = group.lines() * group.height();
                write!(f, "banded: {rows}x{strip} sums in registers, bands of {band}")
            }
            Method::Direct => f.write_str("direct"),
            Method::Masked => f.write_str("masked"),
            Method::Sliced(_) => f.write_str("sliced"),
        }
    }
}
