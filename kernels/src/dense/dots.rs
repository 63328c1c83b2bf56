//! The kernel for very few columns, as in a matrix times a vector: dot products along the left operand's rows.

use super::product::{DenseProduct, Left, Right, finish};
use tilerun_model::Float;
use tilerun_simd::Simd;

/// The most columns.
pub(super) const COLUMNS: usize = 4;
/// The most rows that are read side by side.
pub(super) const ROWS: usize = 4;

/// The right operand's columns, and the sums.
pub(super) fn scratch_len([rows, depth, columns]: [usize; 3]) -> usize {
    (depth + rows) * columns
}

#[inline(always)]
pub(super) fn multiply<S: Simd, T: Float>(simd: S, product: DenseProduct<T>, scratch: &mut [f32]) {
    let DenseProduct { left, right, epilogue, mut out } = product;
    let [rows, columns] = out.shape();
    let depth = right.depth();
    assert!(columns <= COLUMNS, "dot products take at most {COLUMNS} columns");
    let (inputs, sums) = scratch[..scratch_len([rows, depth, columns])].split_at_mut(depth * columns);
    match right {
        Right::Plain(matrix) => matrix.transposed().copy_to(simd, inputs, depth),
        Right::Patches(patches) => patches.copy_columns(inputs),
        Right::Packed { .. } => panic!("dot products take no packed right operand"),
    }
    simd.outlined(
        #[inline(always)]
        || match columns {
            1 => all_rows::<S, T, ROWS, 1>(simd, left, inputs, depth, sums),
            2 => all_rows::<S, T, ROWS, 2>(simd, left, inputs, depth, sums),
            _ => all_rows::<S, T, 2, COLUMNS>(simd, left, inputs, depth, sums),
        },
    );
    finish(simd, &epilogue, Some(sums), &mut out, 0..rows);
}

/// Takes `R` rows by `C` columns at once.
#[inline(always)]
fn all_rows<S: Simd, T: Float, const R: usize, const C: usize>(
    simd: S,
    left: Left<T>,
    inputs: &[f32],
    depth: usize,
    sums: &mut [f32],
) {
    let columns = inputs.len() / depth;
    let rows = sums.len() / columns;
    let block_depth = if let Left::Packed { block_depth, .. } = left { block_depth } else { depth };
    for top in (0..rows).step_by(R) {
        let mut vectors = [[simd.zero(); C]; R];
        for start in (0..depth).step_by(block_depth) {
            let block = start..depth.min(start + block_depth);
            // Past the last row or column, that one is repeated.
            let window = left.window(top..rows.min(top + R), block.clone());
            let weights = std::array::from_fn(|row| window.row(row.min(rows - top - 1)));
            let inputs = std::array::from_fn(|column| &inputs[column.min(columns - 1) * depth..][block.clone()]);
            accumulate(simd, &mut vectors, weights, inputs);
        }
        // Indexing a copy lets the sums above stay in registers.
        let vectors = vectors;
        for (row, vectors) in (top..rows).zip(&vectors) {
            for (sum, &vector) in sums[row * columns..][..columns].iter_mut().zip(vectors) {
                *sum = simd.sum(vector);
            }
        }
    }
}

/// Adds the products of each row of `weights` and each of `inputs`, which all have one length.
#[inline(always)]
fn accumulate<S: Simd, T: Float, const R: usize, const C: usize>(
    simd: S,
    sums: &mut [[S::Vector; C]; R],
    weights: [&[T]; R],
    inputs: [&[f32]; C],
) {
    let len = inputs[0].len();
    assert!(weights.iter().all(|row| row.len() == len) && inputs.iter().all(|column| column.len() == len));
    let whole = len / S::LANES * S::LANES;
    for start in (0..whole).step_by(S::LANES) {
        for (sums, weights) in sums.iter_mut().zip(weights) {
            // SAFETY: every slice has `len` elements, and the vector ends within them.
            let weight = unsafe { simd.read(weights.as_ptr().add(start)) };
            for (sum, inputs) in sums.iter_mut().zip(inputs) {
                // SAFETY: as above.
                *sum = simd.fma(weight, unsafe { simd.read(inputs.as_ptr().add(start)) }, *sum);
            }
        }
    }
    if whole < len {
        let mut last_inputs = [simd.zero(); C];
        for (last, inputs) in last_inputs.iter_mut().zip(inputs) {
            *last = simd.load_partial(&inputs[whole..]);
        }
        for (sums, weights) in sums.iter_mut().zip(weights) {
            let weight = simd.load_partial(&weights[whole..]);
            for (sum, input) in sums.iter_mut().zip(last_inputs) {
                *sum = simd.fma(weight, input, *sum);
            }
        }
    }
}
