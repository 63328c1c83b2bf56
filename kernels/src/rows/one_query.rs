//! Attention for a single query, as in generating a token. The keys and the values are read once, where they lie.

use super::attention::Head;
use crate::maths;
use tilerun_model::{Float, Isa};
use tilerun_simd::{Kernel, MAX_LANES, Simd};

/// The vectors of the result that are summed in one pass over the values.
const VECTORS: usize = 4;

/// The floats for the scores and for a mask, each in whole vectors.
pub(super) fn scratch_len(keys: usize) -> usize {
    2 * keys.next_multiple_of(MAX_LANES)
}

/// It returns false, and leaves `out` unset, if the softmax is not made of ordinary numbers.
pub(super) struct OneQuery<'a, 'b, T> {
    pub isa: Isa,
    /// Its queries, keys and values have contiguous rows.
    pub head: Head<'a, T>,
    pub query: usize,
    pub out: &'b mut [T],
    pub scratch: &'b mut [f32],
}

impl<T: Float> Kernel for OneQuery<'_, '_, T> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let Self { isa, head, query, out, scratch } = self;
        let keys = head.keys.shape()[0];
        let (scores, mask) = scratch[..scratch_len(keys)].split_at_mut(scratch_len(keys) / 2);
        let mask = &mut mask[..keys];
        multiply_keys(simd, head, query, scores);
        scores[keys..].fill(f32::NEG_INFINITY);
        if let Some(keep) = head.keep {
            keep.copy_row(isa, query, mask);
            scores.iter_mut().zip(&*mask).for_each(|(score, &keep)| *score = if keep == 0.0 { 0.0 } else { *score });
        }
        if let Some(addends) = head.mask {
            addends.copy_row(isa, query, mask);
            scores.iter_mut().zip(&*mask).for_each(|(score, addend)| *score += addend);
        }
        let total = exponentiate(simd, scores);
        if !total.is_normal() {
            return false;
        }
        let factor = simd.splat(total.recip());
        for (part, out) in out.chunks_mut(VECTORS * S::LANES).enumerate() {
            let mut sums = [simd.zero(); VECTORS];
            for (key, &weight) in scores[..keys].iter().enumerate() {
                let values = &head.values.row(key)[part * VECTORS * S::LANES..];
                for (sum, values) in sums.iter_mut().zip(values.chunks(S::LANES)) {
                    *sum = simd.fma(simd.splat(weight), simd.load_partial(values), *sum);
                }
            }
            for (out, sum) in out.chunks_mut(S::LANES).zip(sums) {
                simd.store_partial(out, simd.mul(sum, factor));
            }
        }
        true
    }
}

#[inline(always)]
fn multiply_keys<S: Simd, T: Float>(simd: S, head: Head<T>, query: usize, scores: &mut [f32]) {
    let query = head.queries.row(query);
    for (key, score) in scores[..head.keys.shape()[0]].iter_mut().enumerate() {
        let mut sum = simd.zero();
        for (query, key) in query.chunks(S::LANES).zip(head.keys.row(key).chunks(S::LANES)) {
            sum = simd.fma(simd.load_partial(query), simd.load_partial(key), sum);
        }
        *score = simd.sum(sum) * head.scale;
    }
}

/// Turns each score into exp(score - greatest), and returns their sum.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, scores: &mut [f32]) -> f32 {
    let mut greatest = simd.splat(f32::MIN);
    for scores in scores.chunks_exact(S::LANES) {
        greatest = simd.max(simd.load(scores), greatest);
    }
    let mut lanes = [f32::MIN; MAX_LANES];
    simd.store(&mut lanes, greatest);
    let greatest = simd.splat(lanes.into_iter().fold(f32::MIN, f32::max));
    let mut total = simd.zero();
    for scores in scores.chunks_exact_mut(S::LANES) {
        let weights = maths::exp_of_negative(simd, simd.sub(simd.load(scores), greatest));
        simd.store(scores, weights);
        total = simd.add(total, weights);
    }
    simd.sum(total)
}
