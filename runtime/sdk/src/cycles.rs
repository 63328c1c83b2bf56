//! What the `popops` vertices that move and reduce data cost, in tile cycles.
//!
//! Their estimators call these functions, so a planner that does the same costs a plan as it will be charged.

use crate::{DType, Target};

/// A multi-vertex that takes `setup` instructions, then `each` for every vector of its busiest worker.
fn shared_loop(target: &Target, setup: u64, vectors: usize, each: u64) -> u64 {
    target.workers as u64 * (setup + vectors.div_ceil(target.workers) as u64 * each)
}

/// The partials that one instruction adds: 128 bits of them.
fn accumulator_width(partials: DType) -> usize {
    2 * Target::vector_width(partials)
}

/// `popops::Zero` on a tensor of this many bytes.
pub fn zero(target: &Target, bytes: usize) -> u64 {
    shared_loop(target, 12, bytes / 8, 1)
}

/// `popops::Cast` on this many elements.
pub fn cast(target: &Target, elements: usize) -> u64 {
    shared_loop(target, 26, elements.div_ceil(2), 1)
}

/// `popops::Reduce`, combining `depth` rows of partials into `outputs` elements. Workers share the columns, and each
/// instruction loads and combines one vector.
pub fn reduce(target: &Target, partials: DType, out: DType, depth: usize, outputs: usize) -> u64 {
    let store = match (partials.size(), out.size()) {
        (4.., _) => 10,
        (_, 4..) => 12,
        _ => 13,
    };
    shared_loop(target, 16, outputs.div_ceil(Target::vector_width(partials)), depth as u64 + store)
}

/// `popops::Reduce`, where the `depth` partials of each output follow one another.
pub fn reduce_runs(target: &Target, partials: DType, depth: usize, outputs: usize) -> u64 {
    shared_loop(target, 17, outputs, 12 + depth.div_ceil(Target::vector_width(partials)) as u64)
}

/// `popops::ReduceAdd`, adding `depth` partials for each of `outputs` elements. Each row of a product's partials has a
/// pointer of its own, whose load is a third instruction for each two vectors.
pub fn reduce_add(target: &Target, partials: DType, out: DType, depth: usize, outputs: usize) -> u64 {
    let store = 6 + u64::from(partials.size() == 2) + u64::from(out.size() == 4);
    shared_loop(target, 32, outputs.div_ceil(accumulator_width(partials)), 3 * depth as u64 + store)
}

/// `popops::ReduceRows`, adding `elements` partials in all to make `outputs` elements.
pub fn reduce_rows(target: &Target, partials: DType, elements: usize, outputs: usize) -> u64 {
    let rounds = outputs.div_ceil(accumulator_width(partials) * target.workers) as u128;
    let loads = (rounds * elements as u128).div_ceil(outputs.max(1) as u128) as u64;
    let store = if partials.size() == 4 { 10 } else { 13 };
    target.workers as u64 * (16 + loads + rounds as u64 * store)
}

/// `popsparse::LayOutResult`: putting `outputs` sums in their places, at least a grain of them to a worker.
///
/// Measured static products show this cost, which follows the size of the result and not the depth of the sums.
pub fn place_results(target: &Target, outputs: usize) -> u64 {
    let share = outputs.div_ceil(target.workers).max(target.result_grain).min(outputs);
    (target.workers * share) as u64 * target.result_instructions
}

/// `popops::Transpose` on `[matrices, rows, columns]`. Workers that outnumber the matrices share their longer side.
pub fn transpose(target: &Target, dtype: DType, [matrices, rows, columns]: [usize; 3]) -> u64 {
    let width = Target::vector_width(dtype);
    let mut rows = rows.div_ceil(width).max(1);
    let mut columns = columns.div_ceil(width).max(1);
    let longer = if rows >= columns { &mut rows } else { &mut columns };
    *longer = longer.div_ceil((target.workers / matrices.max(1)).max(1));
    let [matrices, rows, columns] = [matrices.div_ceil(target.workers), rows, columns].map(|count| count as u64);
    let square = if dtype.size() == 4 { 3 } else { 4 };
    let instructions = match (matrices, rows, columns) {
        (_, _, 2..) => 29 + matrices * (18 + rows * (12 + square * (columns - 2))),
        (_, 2.., _) => 27 + matrices * (35 + square * (rows - 2)),
        (2.., _, _) => 37 + square * (matrices - 2),
        _ => 29,
    };
    7 + target.workers as u64 * instructions
}

#[cfg(test)]
mod tests {
    use super::*;
    use DType::{Float, Half};

    #[test]
    fn costs_are_those_worked_by_hand() {
        let target = &Target::preset("mk2").unwrap();
        assert_eq!(zero(target, 100), 6 * (12 + 2));
        assert_eq!(cast(target, 25), 6 * (26 + 3));
        assert_eq!(reduce(target, Half, Float, 5, 49), 6 * (16 + 3 * (5 + 12)));
        assert_eq!(reduce_runs(target, Float, 9, 7), 6 * (17 + 2 * (12 + 5)));
        assert_eq!(reduce_add(target, Float, Half, 5, 49), 6 * (32 + 3 * (15 + 6)));
        assert_eq!(reduce_add(target, Half, Float, 5, 49), 6 * (32 + 2 * (15 + 8)));
        assert_eq!(reduce_rows(target, Half, 5 * 49, 49), 6 * (16 + 2 * (5 + 13)));
        let placing = [49, 96, 600].map(|outputs| place_results(target, outputs) / target.result_instructions);
        assert_eq!(placing, [6 * 49, 6 * 64, 6 * 100]);
        assert_eq!(transpose(target, Half, [12, 8, 16]), 7 + 6 * (29 + 2 * (18 + 2 * (12 + 4 * 2))));
        assert_eq!(transpose(target, Float, [1, 36, 2]), 7 + 6 * (27 + 35 + 3));
    }
}
