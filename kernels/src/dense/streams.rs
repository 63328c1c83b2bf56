//! The kernel for a product with very few rows, as in a vector times a matrix, where reading the right operand is all
//! the work. Its rows stream past once, from where they lie, and are added to sums that stay in the L1 cache.

use super::product::{DenseProduct, Right, finish};
use crate::matrix::Matrix;
use tilerun_model::{Float, Target};
use tilerun_simd::Simd;

/// With more rows than this, panels are used often enough to pay.
pub(super) const MOST_ROWS: usize = 5;
/// Rows of the right operand that are read side by side. It divides the depth of a packed block.
const STREAMS: usize = 4;

pub(super) fn most_columns(target: &Target, rows: usize) -> usize {
    target.l1_bytes / ((STREAMS + rows) * size_of::<f32>())
}

pub(super) fn scratch_len([rows, _, columns]: [usize; 3]) -> usize {
    rows * columns
}

#[inline(always)]
pub(super) fn multiply<S: Simd, T: Float>(simd: S, product: DenseProduct<T>, scratch: &mut [f32]) {
    let DenseProduct { left, right, epilogue, mut out } = product;
    let Right::Plain(right) = right else { panic!("only a plain right operand can be streamed") };
    let [rows, columns] = out.shape();
    let depth = right.shape()[0];
    let sums = &mut scratch[..scratch_len([rows, depth, columns])];
    sums.fill(0.0);
    simd.outlined(
        #[inline(always)]
        || {
            let whole = depth / STREAMS * STREAMS;
            for start in (0..whole).step_by(STREAMS) {
                let terms = start..start + STREAMS;
                add::<S, T, STREAMS>(simd, left.window(0..rows, terms.clone()), right.window(terms, 0..columns), sums);
            }
            for start in whole..depth {
                let term = start..start + 1;
                add::<S, T, 1>(simd, left.window(0..rows, term.clone()), right.window(term, 0..columns), sums);
            }
        },
    );
    finish(simd, &epilogue, Some(sums), &mut out, 0..rows);
}

/// Adds the product of `N` columns of the left operand and `N` rows of the right.
#[inline(always)]
fn add<S: Simd, T: Float, const N: usize>(simd: S, left: Matrix<T>, right: Matrix<T>, sums: &mut [f32]) {
    let columns = right.shape()[1];
    let inputs: [_; N] = std::array::from_fn(|index| right.row(index));
    let whole = columns / S::LANES * S::LANES;
    for row in 0..left.shape()[0] {
        let sums = &mut sums[row * columns..][..columns];
        let mut factors = [simd.zero(); N];
        for (index, factor) in factors.iter_mut().enumerate() {
            *factor = simd.splat(left.get(row, index).to_f32());
        }
        for (index, sums) in sums.chunks_exact_mut(S::LANES).enumerate() {
            let mut sum = simd.load(sums);
            for (factor, inputs) in factors.into_iter().zip(inputs) {
                // SAFETY: each row of inputs is as long as the row of sums that this vector lies in.
                sum = simd.fma(factor, unsafe { simd.read(inputs.as_ptr().add(index * S::LANES)) }, sum);
            }
            simd.store(sums, sum);
        }
        if whole < columns {
            let mut sum = simd.load_partial(&sums[whole..]);
            for (factor, inputs) in factors.into_iter().zip(inputs) {
                sum = simd.fma(factor, simd.load_partial(&inputs[whole..]), sum);
            }
            simd.store_partial(&mut sums[whole..], sum);
        }
    }
}
