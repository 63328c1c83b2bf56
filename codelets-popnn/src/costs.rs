//! What the vertices cost on an IPU, in tile cycles. Estimators and planners both ask here.

use tilerun_kernels::rows::attention::STATISTICS;
use tilerun_sdk::{DType, Target};

/// A worker's instructions to enter a vertex, and to start one loop over a row.
const TO_ENTER: usize = 20;
const TO_START_A_LOOP: usize = 12;
/// Instructions for one float division or square root.
const DIVISION: usize = 5;

/// Instructions for a vector of a reduction, which only loads, and of a loop that also stores.
const REDUCTION: usize = 1;
const ARITHMETIC: usize = 2;

/// Instructions for the exponentials of a vector.
fn exp(dtype: DType) -> usize {
    if dtype == DType::Half { 4 } else { 6 }
}

/// Loops over each of `rows` rows, given as their instructions for a vector. `each_row` more are spent on a row's
/// statistics. Workers take whole rows, or else share each row and add up one another's statistics.
fn row_loops(target: &Target, dtype: DType, [rows, columns]: [usize; 2], loops: &[usize], each_row: usize) -> u64 {
    let vectors = columns.div_ceil(Target::vector_width(dtype));
    let workers = target.workers;
    let row = |vectors: usize| each_row + loops.iter().map(|each| TO_START_A_LOOP + each * vectors).sum::<usize>();
    let whole_rows = rows.div_ceil(workers) * row(vectors);
    let shared_rows = rows * (row(vectors.div_ceil(workers)) + loops.len() * workers);
    (workers * (TO_ENTER + whole_rows.min(shared_rows))) as u64
}

/// The greatest; a subtraction, an exponential and a sum; and a product.
pub(crate) fn softmax(target: &Target, dtype: DType, shape: [usize; 2]) -> u64 {
    row_loops(target, dtype, shape, &[REDUCTION, ARITHMETIC + exp(dtype) + REDUCTION, ARITHMETIC], DIVISION)
}

/// The mean and its subtraction if rows are centred; the squares; and one loop for the factor and each of `weights`.
pub(crate) fn norm(target: &Target, dtype: DType, shape: [usize; 2], centre: bool, weights: usize) -> u64 {
    let loops = [REDUCTION, ARITHMETIC, REDUCTION, (1 + weights) * ARITHMETIC];
    row_loops(target, dtype, shape, &loops[if centre { 0 } else { 2 }..], 2 * DIVISION)
}

/// Pooling with `taps` positions in a window, to results of this shape. A vector holds neighbouring channels, and
/// workers share the positions, in runs that end with a row.
pub(crate) fn pool(target: &Target, dtype: DType, is_mean: bool, taps: usize, out: [usize; 4]) -> u64 {
    let [batch, channels, rows, columns] = out;
    let vectors = channels.div_ceil(Target::vector_width(dtype));
    let positions = (batch * rows * columns).div_ceil(target.workers);
    let runs = positions.div_ceil(columns.max(1));
    let scaling = usize::from(is_mean);
    let each_tap = runs * (25 + vectors * (4 + scaling)) + 3 * vectors * positions;
    13 + (target.workers * (45 + scaling + vectors * positions + 15 * runs + taps * each_tap)) as u64
}

/// A product on the AMP: `held`×`depth` weights are loaded a block at a time, and `streamed` rows pass each block.
fn product(target: &Target, dtype: DType, held: usize, depth: usize, streamed: usize) -> u64 {
    let units = target.amp_units(dtype, DType::Float);
    let width = Target::vector_width(dtype);
    // A unit holds four 64-bit words of weights, and a row takes 4 cycles to pass them in half or 8 in float.
    let blocks = held.div_ceil(units) * depth.div_ceil(4 * width);
    let row_cycles = 16 / width;
    let loading = 4 * units + target.workers * TO_START_A_LOOP;
    (blocks * (loading + streamed.next_multiple_of(target.workers) * row_cycles)) as u64
}

/// The sizes of one head of attention.
#[derive(Clone, Copy)]
pub(crate) struct HeadSizes {
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub width: usize,
}

/// Two products with float partials, and between them a softmax in float, whose first loop also scales and masks.
pub(crate) fn attention(target: &Target, dtype: DType, head: HeadSizes) -> u64 {
    let HeadSizes { queries, keys, depth, width } = head;
    let loops = [ARITHMETIC + REDUCTION, ARITHMETIC + exp(DType::Float) + REDUCTION];
    product(target, dtype, queries, depth, keys)
        + row_loops(target, DType::Float, [queries, keys], &loops, 0)
        + product(target, dtype, queries, keys, width)
        + row_loops(target, DType::Float, [queries, width], &[ARITHMETIC], DIVISION)
}

/// For each query, a factor for each of its partial results, their weighted sum, and its scaling.
pub(crate) fn merge(target: &Target, queries: usize, parts: usize, width: usize) -> u64 {
    let factors = parts * (STATISTICS + exp(DType::Float));
    row_loops(target, DType::Float, [queries, width], &[parts * REDUCTION, ARITHMETIC], factors + DIVISION)
}

/// One step of a recurrent layer: for each of `sums` in each row, a product of this depth and an activation.
pub(crate) fn recurrent_step(target: &Target, rows: usize, sums: usize, depth: usize) -> u64 {
    let by_workers = scalar_loop(target, rows * sums, TO_START_A_LOOP + depth.div_ceil(2));
    let gates = [ARITHMETIC, 2 * exp(DType::Float), ARITHMETIC];
    by_workers.min(product(target, DType::Float, sums, depth, rows))
        + row_loops(target, DType::Float, [1, rows * sums], &gates, 0)
}

/// Instructions to load a place and a weight, and to add the element there times that.
pub(crate) const WEIGHTED_READ: usize = 3;

/// Instructions to find the first `k` of `length` elements in order: a test of each, and a heap of the best so far.
pub(crate) fn selection(length: usize, k: usize) -> usize {
    let levels = |count: usize| count.max(1).ilog2() as usize + 1;
    3 * length + 8 * k * levels(length / k.max(1)) * levels(k)
}

/// Workers share `items`, and take `each` instructions for one.
pub(crate) fn scalar_loop(target: &Target, items: usize, each: usize) -> u64 {
    let instructions = items.div_ceil(target.workers).saturating_mul(each).saturating_add(TO_ENTER);
    instructions.saturating_mul(target.workers) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use DType::{Float, Half};

    #[test]
    fn costs_are_those_worked_by_hand() {
        let target = &Target::preset("mk2").unwrap();
        assert_eq!(softmax(target, Half, [12, 128]), 6 * (20 + 2 * (5 + 3 * 12 + 10 * 32)));
        assert_eq!(norm(target, Half, [1, 768], true, 2), 6 * (20 + 10 + 4 * 12 + 10 * 32 + 4 * 6));
        assert_eq!(pool(target, Half, false, 9, [1, 4, 1, 54]), 13 + 6 * (41 + 4 + 9 + 15 + 9 * (19 + 6 + 4 + 3 * 9)));
        assert_eq!(product(target, Float, 16, 64, 60), 8 * (64 + 72 + 60 * 8));
    }
}
