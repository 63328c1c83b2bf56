//! Products whose weights are codes of 2, 4 or 8 bits, with a scale and a zero point for each block of them.
//!
//! Both kernels read the codes where they lie, a 32-bit word to a lane, so the weights are never packed or held twice.

mod dots;
mod panels;

use super::Strategy;
use crate::{epilogue::Epilogue, matrix::MatrixMut};
use std::ops::Range;
use tilerun_model::{Float, Target};
use tilerun_simd::{Kernel, Simd, convert};

/// How the weights of one feature are stored. The first code of a byte is in its low bits.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    /// Those of a code: 2, 4 or 8.
    pub bits: usize,
    /// The codes that share a scale and a zero point.
    pub block_size: usize,
    /// The weights.
    pub depth: usize,
    /// The bytes that hold their codes, with any padding.
    pub bytes: usize,
}

impl Format {
    /// Whether the kernels take it: each feature and each block must start a word.
    pub fn has_whole_words(self) -> bool {
        let starts_blocks = self.block_size.is_multiple_of(self.codes_in_word()) || self.blocks() == 1;
        starts_blocks && self.bytes.is_multiple_of(size_of::<u32>())
    }

    /// The blocks of a feature.
    #[inline]
    pub fn blocks(self) -> usize {
        self.depth.div_ceil(self.block_size)
    }

    /// Code `index` of some bytes.
    #[inline]
    pub fn code(self, bytes: &[u8], index: usize) -> u8 {
        let bit = index * self.bits;
        bytes[bit / 8] >> (bit % 8) & u8::MAX >> (8 - self.bits)
    }

    /// The kernel for a product with this many rows. Making floats of the weights first pays only for many.
    pub fn strategy(self, rows: usize) -> Strategy {
        if rows <= dots::MOST_ROWS { Strategy::Dots } else { Strategy::Panels }
    }

    /// The most features to compute in one call, so that the work stays in the caches.
    pub fn most_features(self, target: &Target, strategy: Strategy) -> usize {
        if strategy == Strategy::Dots { dots::MOST_FEATURES } else { panels::most_features(target, self) }
    }

    #[inline]
    fn codes_in_word(self) -> usize {
        u32::BITS as usize / self.bits
    }

    /// The words of a feature that hold any weight.
    #[inline]
    fn words(self) -> usize {
        self.depth.div_ceil(self.codes_in_word())
    }

    /// The words from one feature to the next.
    #[inline]
    fn pitch(self) -> usize {
        self.bytes / size_of::<u32>()
    }

    #[inline]
    fn words_in_block(self) -> usize {
        self.block_size.div_ceil(self.codes_in_word())
    }
}

/// The codes that stand for zero.
#[derive(Clone, Copy)]
pub enum Zeros<'a, T> {
    /// One for all.
    Same(f32),
    /// Features × blocks.
    Bytes(&'a [u8]),
    /// Likewise.
    Reals(&'a [T]),
}

/// Features × depth weights, each of which is (code - zero)·scale.
#[derive(Clone, Copy)]
pub struct Weights<'a, T> {
    /// It has whole words.
    pub format: Format,
    /// Features × bytes.
    pub codes: &'a [u8],
    /// Features × blocks.
    pub scales: &'a [T],
    /// The zero points.
    pub zeros: Zeros<'a, T>,
}

impl<T: Float> Weights<'_, T> {
    fn get(&self, feature: usize, index: usize) -> f32 {
        let format = self.format;
        let block = feature * format.blocks() + index / format.block_size;
        let zero = match self.zeros {
            Zeros::Same(zero) => zero,
            Zeros::Bytes(zeros) => zeros[block].into(),
            Zeros::Reals(zeros) => zeros[block].to_f32(),
        };
        (f32::from(format.code(&self.codes[feature * format.bytes..], index)) - zero) * self.scales[block].to_f32()
    }
}

/// `out = left · weightsᵀ`, finished by the epilogue. No dimension is empty.
pub struct CodedProduct<'a, T> {
    /// Rows × depth.
    pub left: &'a [T],
    /// Those of just the features of `out`.
    pub weights: Weights<'a, T>,
    /// Its places are those of `out`.
    pub epilogue: Epilogue<'a, T>,
    /// Rows × features. It may hold anything beforehand.
    pub out: MatrixMut<'a, T>,
}

impl<T: Float> CodedProduct<'_, T> {
    /// The floats of scratch memory that [`compute`](Self::compute) needs for a result of `[rows, features]`.
    pub fn scratch_len(target: &Target, strategy: Strategy, format: Format, shape: [usize; 2]) -> usize {
        match strategy {
            Strategy::Dots => dots::scratch_lens(target, format, shape).iter().sum(),
            _ => panels::scratch_lens(target, T::DTYPE, format, shape).iter().sum(),
        }
    }

    /// Computes it with the target's instruction set. It may be cut anywhere without changing a bit.
    ///
    /// # Panics
    /// If the shapes disagree, or the scratch memory is too short.
    pub fn compute(self, target: &Target, strategy: Strategy, scratch: &mut [f32]) {
        assert!(self.weights.format.has_whole_words());
        let aligned: Vec<f32>;
        // Vectors hold any bits as floats.
        let words = match bytemuck::try_cast_slice(self.weights.codes) {
            Ok(words) => words,
            Err(_) => {
                aligned = self.weights.codes.chunks(size_of::<f32>()).map(bytemuck::pod_read_unaligned).collect();
                &aligned
            }
        };
        match strategy {
            Strategy::Dots => dots::multiply(target, self, words, scratch),
            _ => panels::multiply(target, self, words, scratch),
        }
    }
}

/// Makes floats of the scales of some features, and of their zero points if those differ.
struct Widen<'a, 'b, T> {
    weights: Weights<'a, T>,
    features: Range<usize>,
    scales: &'b mut [f32],
    zeros: &'b mut [f32],
}

impl<T: Float> Kernel for Widen<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let blocks = self.weights.format.blocks();
        let own = self.features.start * blocks..self.features.end * blocks;
        let zeros = &mut self.zeros[..own.len()];
        convert(simd, &self.weights.scales[own.clone()], &mut self.scales[..own.len()]);
        match self.weights.zeros {
            Zeros::Same(_) => {}
            Zeros::Reals(reals) => convert(simd, &reals[own], zeros),
            Zeros::Bytes(bytes) => {
                for (from, to) in bytes[own].chunks(S::LANES).zip(zeros.chunks_mut(S::LANES)) {
                    simd.store_partial(to, simd.int_to_float(simd.load_bytes(from)));
                }
            }
        }
    }
}

fn split<const COUNT: usize>(mut scratch: &mut [f32], lens: [usize; COUNT]) -> [&mut [f32]; COUNT] {
    lens.map(|len| scratch.split_off_mut(..len).expect("the scratch memory is too short"))
}
