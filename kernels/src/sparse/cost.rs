//! Estimates the CPU cycles of each kernel from the caches and the registers.

use super::{
    banded::{Banding, Group},
    direct,
    lines::CACHE_LINE,
    survey::Survey,
};
use crate::cpu::{BANDWIDTH, FMA_RATE, level_holding};
use tilerun_model::Target;
use tilerun_simd::Registers;

/// Loads of up to 32 bytes that a core starts in a cycle.
const LOAD_RATE: f64 = 2.0;
/// Loads of a whole cache line that it sustains in a cycle.
const LINE_LOAD_RATE: f64 = 1.3;
/// Cycles before an FMA's result can be added to.
const FMA_LATENCY: f64 = 4.0;
/// Bytes a cycle from L2 on a core whose vectors are whole cache lines, which has a path twice as wide.
const WIDE_L2_BANDWIDTH: f64 = 48.0;
/// Cycles to start and end a loop over a row whose length the CPU predicts, and one whose length it does not.
const LOOP_CYCLES: [f64; 2] = [4.0, 12.0];
/// Cycles to gather one element of the dense operand and multiply it.
const GATHER_CYCLES: f64 = 1.0;
/// Cycles for a step that takes its elements from a window.
const WINDOW_CYCLES: f64 = 3.5;
/// What that step takes more if it has no instruction that permutes two vectors at once.
const SECOND_PERMUTE_CYCLES: f64 = 1.0;
/// Tokens with fewer lanes have no instruction to permute with.
const LEAST_WINDOW_LANES: usize = 8;

/// A product, apart from how it is computed.
#[derive(Clone, Copy)]
pub struct Costs<'a> {
    pub survey: &'a Survey,
    /// How many values to plan for, which for a dynamic pattern may be more than it has.
    pub values: usize,
    /// The dense operand's columns.
    pub width: usize,
    pub element_bytes: usize,
    /// Whether the dense operand and the result are stored transposed.
    pub batch_major: bool,
    pub target: &'a Target,
    pub registers: Registers,
}

impl Costs<'_> {
    fn vectors_are_lines(self) -> bool {
        self.registers.lanes * size_of::<f32>() == CACHE_LINE
    }

    /// Loads of a vector in a cycle, from L1.
    fn load_rate(self) -> f64 {
        if self.vectors_are_lines() { LINE_LOAD_RATE } else { LOAD_RATE }
    }

    fn l2_bandwidth(self) -> f64 {
        if self.vectors_are_lines() { WIDE_L2_BANDWIDTH } else { BANDWIDTH[0] }
    }

    /// Bytes a cycle from the nearest level past L1 that holds this many.
    fn bandwidth(self, bytes: usize) -> f64 {
        match level_holding(self.target, bytes as f64) {
            0 => self.l2_bandwidth(),
            level => BANDWIDTH[level],
        }
    }

    /// The cycles of the sliced kernel with rows of `pitch` floats, if it only gathers.
    pub fn sliced(self, pitch: usize) -> f64 {
        let entry = GATHER_CYCLES + 2.0 * (pitch - 1) as f64 / self.registers.lanes as f64;
        (self.values + 2 * self.survey.shape[0]) as f64 * entry
    }

    /// What a step with a window costs, in percent of one that gathers, if it can be cheaper.
    pub fn window_percent(self) -> Option<usize> {
        let lanes = self.registers.lanes as f64;
        // The matrix is shared out among the threads' caches, but no choice that changes a sum may depend on how many.
        let bandwidth = self.bandwidth(self.values * size_of::<f32>() / 2);
        let step = WINDOW_CYCLES + if self.vectors_are_lines() { 0.0 } else { SECOND_PERMUTE_CYCLES };
        let window = step + lanes * (size_of::<f32>() + size_of::<u8>()) as f64 / bandwidth;
        let gather = lanes * (GATHER_CYCLES + (size_of::<f32>() + size_of::<u16>()) as f64 / bandwidth);
        (self.registers.lanes >= LEAST_WINDOW_LANES).then_some((100.0 * window / gather) as usize)
    }

    /// The cycles of the direct kernel, and whether it should prefetch.
    pub fn direct(self) -> (f64, bool) {
        let [rows, columns] = self.survey.shape;
        let row_bytes = (self.width * self.element_bytes).next_multiple_of(CACHE_LINE / 2);
        let vectors = self.width.div_ceil(self.registers.lanes);
        let bytes = row_bytes as f64;
        let strips = vectors.div_ceil(direct::VECTORS) as f64;
        let [past_l1, past_l2] = [self.target.l1_bytes, self.target.l2_bytes].map(|cache| {
            // A read hits if the whole operand fits, or if the rows read since its row was last read do.
            if columns * row_bytes <= cache / 2 { 0.0 } else { 1.0 - self.survey.reused_within(cache / row_bytes) }
        });
        let compute = ((vectors as f64 + 2.0 * strips) / self.load_rate()).max(FMA_LATENCY * strips);
        let fetch = bytes * ((past_l1 - past_l2) / self.l2_bandwidth() + past_l2 / self.bandwidth(columns * row_bytes));
        // Fetching and computing overlap, but not fully.
        let entry = compute.max(fetch) + compute.min(fetch) / 2.0;
        let mut cycles = self.values as f64 * entry + rows as f64 * strips * LOOP_CYCLES[1];
        if self.batch_major {
            cycles += 2.0 * columns as f64 * bytes / self.bandwidth(columns * row_bytes).min(BANDWIDTH[1]);
        }
        // Where most loads hit, prefetching costs more than the few misses; and the CPU follows long rows by itself.
        (cycles, past_l2 > 0.3 && row_bytes <= direct::PAGE / 2)
    }

    /// The cycles of the banded kernel for `width` columns and one of `parts` equal parts of the rows.
    pub fn banded(self, banding: Banding, parts: usize, width: usize) -> f64 {
        let strips = width.div_ceil(banding.strip);
        let vectors = width.div_ceil(self.registers.lanes) as f64 / strips as f64;
        strips as f64 * self.banded_strip(banding, parts, vectors)
    }

    /// The cycles of one strip. The result's bytes are left out: every kernel stores them.
    fn banded_strip(self, banding: Banding, parts: usize, vectors: f64) -> f64 {
        let [rows, columns] = self.survey.shape;
        let target = self.target;
        let group = banding.group;
        let rows = rows.div_ceil(parts);
        let values = self.values as f64 / parts as f64;
        let height = group.height() as f64;
        let bands = banding.bands(columns);
        let pitch_bytes = banding.strip * size_of::<f32>();
        let bytes = vectors * (self.registers.lanes * size_of::<f32>()) as f64;

        let loads = if group == Group::Block { vectors + height + 1.0 } else { vectors + 0.5 };
        // A sum that is added to as often as its latency allows stalls on every hiccup, hence the extra cycle.
        let step =
            (loads / self.load_rate()).max(vectors * height / FMA_RATE).max((FMA_LATENCY + 1.0) / group.lines() as f64);
        let misses = (1.0 - target.l1_bytes as f64 / (banding.band * pitch_bytes) as f64).max(0.0);
        let missing_step = step.max(bytes.max(CACHE_LINE as f64) / self.l2_bandwidth() + 0.5);
        let entry_bytes = height * size_of::<f32>() as f64 + size_of::<u16>() as f64;
        let multiply = values / height * (step + misses * (missing_step - step) + entry_bytes / self.l2_bandwidth());

        // The share of lines that have entries in a band, if entries fall at random.
        let visits = (rows * bands) as f64;
        let filled = 1.0 - (-values / self.survey.block as f64 / visits.max(1.0)).exp();
        // The sums of a visit are fetched, and later written back.
        let spill = if bands > 1 { bytes / self.bandwidth(rows * pitch_bytes).min(BANDWIDTH[0]) } else { 0.0 };
        let resume = (visits * filled).max(rows as f64) * (LOOP_CYCLES[0] + spill);

        // A strip takes a piece of each row, and each piece starts a new burst of misses. So wide strips cost less.
        let is_whole = self.batch_major || self.width <= banding.strip;
        let burst = if is_whole { 0.0 } else { CACHE_LINE as f64 };
        let [to_result, from_operand] =
            self.survey.shape.map(|rows| self.bandwidth(rows * self.width * self.element_bytes));
        let copy = columns as f64 * (LOOP_CYCLES[0] + (bytes + 2.0 * burst) / from_operand);
        let scatter = rows as f64 * burst / to_result;
        multiply + resume + copy + scatter
    }
}
