//! The kernel for many rows, which makes panels of floats that stay in the L2 cache, and hands them to the dense one.

use super::{CodedProduct, Format, Widen, Zeros, split};
use crate::{
    dense::{self, Left, Right, Strategy, panel_width, register_block::panel_width_for},
    matrix::Matrix,
};
use tilerun_model::{DType, Float, Target};
use tilerun_simd::{Kernel, MAX_LANES, Registers, Simd, dispatch};

/// Whole panels, which take at most half of the L2 cache unless one alone is larger.
pub(super) fn most_features(target: &Target, format: Format) -> usize {
    let width = panel_width_for(target);
    (target.l2_bytes / 2 / (format.depth * width * size_of::<f32>())).max(1) * width
}

fn panel_len(target: &Target, format: Format) -> usize {
    format.words() * format.codes_in_word() * panel_width_for(target)
}

/// Those of the panels, of a strip's scales and zeros, of those two transposed, and of the dense kernel's own.
pub(super) fn scratch_lens(target: &Target, dtype: DType, format: Format, [rows, features]: [usize; 2]) -> [usize; 6] {
    let panels = features.div_ceil(panel_width_for(target)) * panel_len(target, format);
    let numbers = MAX_LANES * format.blocks();
    let dense = Strategy::Panels.scratch_len(target, dtype, [rows, format.depth, features]);
    [panels, numbers, numbers, numbers, numbers, dense]
}

pub(super) fn multiply<T: Float>(target: &Target, product: CodedProduct<T>, words: &[f32], scratch: &mut [f32]) {
    let CodedProduct { left, weights, epilogue, out } = product;
    let format = weights.format;
    let shape @ [rows, features] = out.shape();
    let lanes = Registers::of(target.simd).lanes;
    let width = panel_width_for(target);
    let panel_len = panel_len(target, format);
    let [panels, scales, zeros, block_scales, block_zeros, scratch] =
        split(scratch, scratch_lens(target, T::DTYPE, format, shape));
    if let Zeros::Same(zero) = weights.zeros {
        zeros.fill(zero);
    }
    for first in (0..features).step_by(lanes) {
        let own = first..features.min(first + lanes);
        dispatch(target.simd, Widen { weights, features: own.clone(), scales, zeros });
        let strip = Strip {
            format,
            features: own.len(),
            words: &words[first * format.pitch()..],
            numbers: [(scales, block_scales), (zeros, block_zeros)],
            to: &mut panels[first / width * panel_len + first % width..],
        };
        dispatch(target.simd, strip);
    }
    let count = features.div_ceil(width);
    let panels = Matrix::row_major(panels, [count, panel_len]).window(0..count, 0..format.depth * width);
    let left = Left::Plain(Matrix::row_major(left, [rows, format.depth]));
    let right = Right::Packed { panels, depth: format.depth };
    Strategy::Panels.multiply(target, dense::DenseProduct { left, right, epilogue, out }, scratch);
}

/// Fills one vector of each row of a panel. Words are transposed, and not floats, since they are far fewer.
struct Strip<'a> {
    format: Format,
    /// At most a vector's worth.
    features: usize,
    words: &'a [f32],
    /// The scales and the zeros, each with room for a vector of them for each block.
    numbers: [(&'a [f32], &'a mut [f32]); 2],
    to: &'a mut [f32],
}

impl Kernel for Strip<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { format, features, words, mut numbers, to } = self;
        for (by_feature, by_block) in &mut numbers {
            if features < S::LANES {
                by_block.fill(0.0);
            }
            Matrix::row_major(by_feature, [features, format.blocks()]).transposed().copy_to(simd, by_block, S::LANES);
        }
        let [(_, scales), (_, zeros)] = numbers;
        let width = panel_width(S::LANES, S::REGISTERS);
        let mask = simd.splat_bits((1 << format.bits) - 1);
        let codes_in_word = format.codes_in_word();
        let words_in_block = format.words_in_block();
        for first in (0..format.words()).step_by(S::LANES) {
            let mut square = [simd.zero(); MAX_LANES];
            for (feature, row) in square[..features].iter_mut().enumerate() {
                *row = simd.load_partial(&words[feature * format.pitch() + first..]);
            }
            simd.transpose_square(&mut square);
            for (word, mut codes) in (first..format.words().min(first + S::LANES)).zip(square) {
                let block = word / words_in_block;
                let scale = simd.load(&scales[block * S::LANES..]);
                let zero = simd.load(&zeros[block * S::LANES..]);
                for index in word * codes_in_word..(word + 1) * codes_in_word {
                    let code = simd.int_to_float(simd.and(codes, mask));
                    simd.store(&mut to[index * width..], simd.mul(simd.sub(code, zero), scale));
                    codes = simd.shift_right(codes, format.bits as u32);
                }
            }
        }
    }
}
