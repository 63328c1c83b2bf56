//! The kernel for a few rows, which reads the codes once from end to end and makes floats of them only in registers.
//!
//! A *chunk* is a vector of words. A code is masked out of its word but not shifted down, so the input that it meets
//! has been divided by the same power of two. A word's zero point and scale are applied to its sum.

use super::{CodedProduct, Format, Widen, Zeros, split};
use crate::{dense::product::finish, epilogue::Epilogue, matrix::MatrixMut};
use tilerun_model::{Float, Target};
use tilerun_simd::{Kernel, MAX_LANES, Registers, Simd, dispatch, prefetch, prefetch_to_l2};

pub(super) const MOST_ROWS: usize = 12;
pub(super) const MOST_FEATURES: usize = 4096;
/// The features whose scales are made floats at a time.
const GROUP: usize = 32;
/// With a larger input, the sum before the zero point is taken off could be infinite where the true one is not.
const LARGEST_INPUT: f32 = 1e30;
/// How many words ahead to fetch, since the hardware stops at the end of each page.
const AHEAD: usize = 256;
/// The same, into the L2 cache, which can wait for more lines at once.
const FAR_AHEAD: usize = 2048;

/// Those of the inputs, of each lane's block, of a group's scales and zeros, of each chunk's block, and of the sums.
pub(super) fn scratch_lens(target: &Target, format: Format, [rows, features]: [usize; 2]) -> [usize; 6] {
    let lanes = Registers::of(target.simd).lanes;
    let chunks = format.words().div_ceil(lanes);
    let inputs = rows * chunks * (format.codes_in_word() + 1) * lanes;
    let numbers = GROUP * format.blocks() + MAX_LANES;
    [inputs, chunks * lanes, numbers, numbers, chunks, rows * features]
}

pub(super) fn multiply<T: Float>(target: &Target, product: CodedProduct<T>, words: &[f32], scratch: &mut [f32]) {
    let CodedProduct { left, weights, epilogue, out } = product;
    let format = weights.format;
    let shape @ [rows, features] = out.shape();
    let lanes = Registers::of(target.simd).lanes;
    let [inputs, lane_blocks, scales, zeros, first_blocks, sums] = split(scratch, scratch_lens(target, format, shape));
    let same_zero = if let Zeros::Same(zero) = weights.zeros { Some(zero) } else { None };
    find_blocks(format, lanes, first_blocks, lane_blocks);
    let row_len = inputs.len() / rows;
    for (row, to) in left.chunks(format.depth).zip(inputs.chunks_mut(row_len)) {
        let lay_out = match format.bits {
            2 => lay_out::<T, 16>,
            4 => lay_out::<T, 8>,
            _ => lay_out::<T, 4>,
        };
        lay_out(row, lanes, same_zero.unwrap_or(1.0), to);
    }
    for first in (0..features).step_by(GROUP) {
        let group = first..features.min(first + GROUP);
        let next_scales = weights.scales.as_ptr().wrapping_add(group.end * format.blocks());
        for byte in (0..GROUP * format.blocks() * size_of::<T>()).step_by(64) {
            prefetch(next_scales.wrapping_byte_add(byte));
        }
        dispatch(target.simd, Widen { weights, features: group.clone(), scales, zeros });
        let dots = Dots {
            format,
            shape: [rows, group.len()],
            words: &words[first * format.pitch()..],
            scales,
            zeros: same_zero.is_none().then_some(zeros),
            first_blocks,
            lane_blocks,
            inputs,
            sums: &mut sums[first..],
            sums_pitch: features,
        };
        dispatch(target.simd, dots);
    }
    for (row, sums) in left.chunks(format.depth).zip(sums.chunks_mut(features)) {
        if row.iter().fold(false, |is_huge, input| is_huge | (input.to_f32().abs() > LARGEST_INPUT)) {
            for (feature, sum) in sums.iter_mut().enumerate() {
                *sum = row.iter().enumerate().map(|(index, input)| input.to_f32() * weights.get(feature, index)).sum();
            }
        }
    }
    dispatch(target.simd, Finish { epilogue, sums, out });
}

/// Sets the bits of each chunk's first block, and of how many blocks later each of its lanes is.
fn find_blocks(format: Format, lanes: usize, first_blocks: &mut [f32], lane_blocks: &mut [f32]) {
    let last = format.blocks() - 1;
    let mut blocks = (0..last).flat_map(|block| std::iter::repeat_n(block, format.words_in_block())).peekable();
    for (first_block, lane_blocks) in first_blocks.iter_mut().zip(lane_blocks.chunks_mut(lanes)) {
        let first = blocks.peek().copied().unwrap_or(last);
        *first_block = f32::from_bits(first as u32);
        lane_blocks.fill_with(|| f32::from_bits((blocks.next().unwrap_or(last) - first) as u32));
    }
}

/// Gives each chunk a vector of inputs for each of the `CODES` of a word, and then one of their sums times `-zero`.
fn lay_out<T: Float, const CODES: usize>(row: &[T], lanes: usize, zero: f32, to: &mut [f32]) {
    let factors: [f32; CODES] = std::array::from_fn(|code| 1.0 / (1 << (code * 32 / CODES % 16)) as f32);
    for (inputs, to) in row.chunks(CODES * lanes).zip(to.chunks_mut((CODES + 1) * lanes)) {
        if inputs.len() < CODES * lanes {
            to.fill(0.0);
        }
        for (lane, inputs) in inputs.chunks(CODES).enumerate() {
            let mut sum = 0.0;
            for (code, (input, factor)) in inputs.iter().zip(factors).enumerate() {
                to[code * lanes + lane] = input.to_f32() * factor;
                sum += input.to_f32();
            }
            to[CODES * lanes + lane] = sum * -zero;
        }
    }
}

/// Every row's sums for a group of features.
struct Dots<'a> {
    format: Format,
    shape: [usize; 2],
    /// A feature's last chunk may reach into the next feature, whose codes then meet zeros.
    words: &'a [f32],
    scales: &'a [f32],
    zeros: Option<&'a [f32]>,
    first_blocks: &'a [f32],
    lane_blocks: &'a [f32],
    inputs: &'a [f32],
    sums: &'a mut [f32],
    sums_pitch: usize,
}

impl Kernel for Dots<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        match self.format.bits {
            2 => self.all_rows::<S, 2>(simd),
            4 => self.all_rows::<S, 4>(simd),
            _ => self.all_rows::<S, 8>(simd),
        }
    }
}

impl Dots<'_> {
    #[inline(always)]
    fn all_rows<S: Simd, const BITS: usize>(&mut self, simd: S) {
        let mut row = 0;
        while row < self.shape[0] {
            row += match self.shape[0] - row {
                4.. => self.some_rows::<S, BITS, 4>(simd, row),
                2.. => self.some_rows::<S, BITS, 2>(simd, row),
                _ => self.some_rows::<S, BITS, 1>(simd, row),
            };
        }
    }

    /// Computes `ROWS` rows from `top` on, and returns `ROWS`.
    #[inline(always)]
    fn some_rows<S: Simd, const BITS: usize, const ROWS: usize>(&mut self, simd: S, top: usize) -> usize {
        let Self { format, shape, words, scales, zeros, first_blocks, lane_blocks, inputs, sums_pitch, .. } = *self;
        let sums = &mut self.sums[top * sums_pitch..];
        simd.outlined(
            #[inline(always)]
            move || {
                let blocks = format.blocks();
                let chunk_len = (32 / BITS + 1) * S::LANES;
                let row_len = first_blocks.len() * chunk_len;
                let inputs = &inputs[top * row_len..][..ROWS * row_len];
                let pitch = format.pitch();
                for feature in 0..shape[1] {
                    let mut totals = [simd.zero(); ROWS];
                    let chunks = first_blocks.iter().zip(lane_blocks.chunks_exact(S::LANES));
                    for (chunk, (first_block, lane_blocks)) in chunks.enumerate() {
                        let words = &words[feature * pitch + chunk * S::LANES..];
                        prefetch(words.as_ptr().wrapping_add(AHEAD));
                        prefetch_to_l2(words.as_ptr().wrapping_add(FAR_AHEAD));
                        let block = feature * blocks + first_block.to_bits() as usize;
                        let lane_blocks = simd.load(lane_blocks);
                        let scale = simd.permute(simd.load(&scales[block..]), lane_blocks);
                        let own = inputs[chunk * chunk_len..].as_ptr();
                        let mut starts = [simd.zero(); ROWS];
                        for (row, start) in starts.iter_mut().enumerate() {
                            // SAFETY: `inputs` was cut to this many rows of whole chunks.
                            *start = unsafe { simd.read(own.add(row * row_len + chunk_len - S::LANES)) };
                        }
                        if let Some(zeros) = zeros {
                            let zero = simd.permute(simd.load(&zeros[block..]), lane_blocks);
                            for start in &mut starts {
                                *start = simd.mul(*start, zero);
                            }
                        }
                        let low = simd.load_partial(words);
                        let halves = [(low, starts), (simd.shift_right(low, 16), [simd.zero(); ROWS])];
                        for (half, (codes, starts)) in halves.into_iter().enumerate() {
                            let first = own.wrapping_add(half * 16 / BITS * S::LANES);
                            // SAFETY: as above.
                            let parts = unsafe { half_word::<S, BITS, ROWS>(simd, codes, (first, row_len), starts) };
                            for (total, part) in totals.iter_mut().zip(parts) {
                                *total = simd.fma(part, scale, *total);
                            }
                        }
                    }
                    for (row, total) in totals.into_iter().enumerate() {
                        sums[row * sums_pitch + feature] = simd.sum(total);
                    }
                }
            },
        );
        ROWS
    }
}

/// `sums` plus the products of the codes in the low 16 bits of each lane.
///
/// # Safety
/// Each row, `row_len` after the one before, must have a vector of `inputs` for each of those codes.
#[inline(always)]
unsafe fn half_word<S: Simd, const BITS: usize, const ROWS: usize>(
    simd: S,
    codes: S::Vector,
    (inputs, row_len): (*const f32, usize),
    mut sums: [S::Vector; ROWS],
) -> [S::Vector; ROWS] {
    for code in 0..16 / BITS {
        let mask = simd.splat_bits(((1 << BITS) - 1) << (code * BITS));
        let weight = simd.int_to_float(simd.and(codes, mask));
        for (row, sum) in sums.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            *sum = simd.fma(weight, unsafe { simd.read(inputs.add(row * row_len + code * S::LANES)) }, *sum);
        }
    }
    sums
}

struct Finish<'a, 'b, T> {
    epilogue: Epilogue<'a, T>,
    sums: &'b [f32],
    out: MatrixMut<'a, T>,
}

impl<T: Float> Kernel for Finish<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let rows = 0..self.out.shape()[0];
        finish(simd, &self.epilogue, Some(self.sums), &mut self.out, rows);
    }
}
