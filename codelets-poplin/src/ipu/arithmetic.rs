//! The arithmetic of the convolution vertices.
//!
//! A *pass* multiplies one group of input channels by the weights of the kernel rows and columns that are
//! taken at once. The chip stores its partials after each pass, so half partials are rounded there.

use super::{
    method::{Dims, Method, SLIC_WINDOW, Unit, dim::*},
    walk::Walk,
};
use tilerun_sdk::{
    DType, Float, Isa, Result, ensure, f16,
    simd::{Kernel, MAX_LANES, Simd, dispatch, transpose},
};

/// Output positions whose sums are in registers at once.
const POSITIONS: usize = 8;

/// One vertex's work, with its strides unpacked.
pub(super) struct Arithmetic {
    block: Dims,
    walk: Walk,
    /// The rows and columns of input that are not padding.
    window: [usize; 2],
    /// The input channels in a group.
    channels: usize,
    /// The kernel rows in a pass, and the positions between them.
    height: usize,
    row_step: isize,
    /// The kernel columns in a pass.
    pass_columns: usize,
    half_partials: bool,
}

impl Arithmetic {
    pub fn new(unit: &Unit, block: Dims, window: [usize; 2], walk: Walk, row_step: isize) -> Result<Self> {
        let laid = [walk.rows(&block), walk.pitch(&block)];
        ensure!(
            (0..2).all(|axis| walk.lead[axis].saturating_add(window[axis]) <= laid[axis]),
            "an input of {window:?} after {:?} zeros is larger than the {laid:?} that the outputs read",
            walk.lead
        );
        let height = unit.height();
        let expected = walk.kernel_row_step(&block);
        ensure!(height == 1 || row_step == expected, "the packed row stride is {row_step}, but must be {expected}");
        let channels = if unit.method == Method::HorizontalMac { block[IN] } else { unit.grains()[IN] };
        let pass_columns = match unit.method {
            Method::Slic { .. } => SLIC_WINDOW,
            Method::VerticalMac => block[KERNEL_COLUMN],
            _ => 1,
        };
        let half_partials = unit.partials == DType::Half;
        Ok(Self { block, walk, window, channels, height, row_step, pass_columns, half_partials })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.scratch_lens().iter().fold(0, |sum: usize, &len| sum.saturating_add(len.saturating_mul(size_of::<f32>())))
    }

    /// The lengths of one convolution group's input, weights and partials as they are laid out here.
    fn scratch_lens(&self) -> [usize; 3] {
        let padded_channels = self.block[IN].next_multiple_of(self.channels);
        let input = [self.block[BATCH], self.walk.rows(&self.block), self.walk.pitch(&self.block), padded_channels];
        let positions = self.block[BATCH] * self.image_positions();
        [input.into_iter().fold(1, usize::saturating_mul), self.depth() * self.width(), positions * self.width()]
    }

    /// Takes the operands row-major, in the shapes of [`Conv`](crate::problem::Conv).
    pub fn run<T: Float, P: Float>(&self, isa: Isa, input: &[T], weights: &[T], out: &mut [P], scratch: &mut [f32]) {
        let [input_len, weights_len, partials_len] = self.scratch_lens();
        let (laid_input, rest) = scratch.split_at_mut(input_len);
        let (laid_weights, rest) = rest.split_at_mut(weights_len);
        let partials = &mut rest[..partials_len];
        let outs = self.block[OUT];
        let depth = self.depth();
        let width = self.width();
        let positions = self.image_positions();
        laid_input.fill(0.0);
        laid_weights.fill(0.0);
        for group in 0..self.block[GROUP] {
            self.lay_input(isa, group, input, laid_input);
            let from = &weights[group * outs * depth..];
            dispatch(isa, Transpose { shape: [outs, depth], from, to: laid_weights, strides: [depth, width] });
            dispatch(isa, Passes { arithmetic: self, input: laid_input, weights: laid_weights, partials });
            for (image, from) in partials.chunks(positions * width).enumerate() {
                let to = &mut out[(image * self.block[GROUP] + group) * outs * positions..];
                dispatch(isa, Transpose { shape: [positions, outs], from, to, strides: [width, positions] });
            }
        }
    }

    fn lay_input<T: Float>(&self, isa: Isa, group: usize, input: &[T], laid: &mut [f32]) {
        let Self { block, walk, window: [rows, columns], channels, .. } = *self;
        let plane = rows * columns;
        let pitch = walk.pitch(&block);
        if plane == 0 {
            return;
        }
        for (index, laid) in laid.chunks_mut(walk.rows(&block) * pitch * channels).enumerate() {
            let first = index / block[BATCH] * channels;
            let image = index % block[BATCH];
            let shape = [channels.min(block[IN] - first), columns];
            for row in 0..rows {
                let from = &input[((image * block[GROUP] + group) * block[IN] + first) * plane + row * columns..];
                let to = &mut laid[((walk.lead[0] + row) * pitch + walk.lead[1]) * channels..];
                dispatch(isa, Transpose { shape, from, to, strides: [plane, channels] });
            }
        }
    }

    /// For each output position in turn, where its input starts.
    fn pointers(&self) -> impl Iterator<Item = usize> {
        let Self { block, walk, channels, .. } = *self;
        let rows = walk.rows(&block);
        let pitch = walk.pitch(&block);
        (0..block[BATCH] * block[ROW]).flat_map(move |run| {
            let start = (run / block[ROW] * rows + run % block[ROW] * walk.stride[0]) * pitch;
            (start * channels..).step_by(walk.stride[1] * channels).take(block[COLUMN])
        })
    }

    fn image_positions(&self) -> usize {
        self.block[ROW] * self.block[COLUMN]
    }

    fn depth(&self) -> usize {
        self.block[IN] * self.block[KERNEL_ROW] * self.block[KERNEL_COLUMN]
    }

    /// The output channels, padded to whole vectors.
    fn width(&self) -> usize {
        self.block[OUT].next_multiple_of(MAX_LANES)
    }
}

struct Transpose<'a, A, B> {
    shape: [usize; 2],
    from: &'a [A],
    to: &'a mut [B],
    strides: [usize; 2],
}

impl<A: Float, B: Float> Kernel for Transpose<'_, A, B> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        transpose(simd, self.shape, self.from, self.strides[0], self.to, self.strides[1]);
    }
}

/// Every pass of one convolution group.
struct Passes<'a> {
    arithmetic: &'a Arithmetic,
    input: &'a [f32],
    /// `[input channels][kernel rows][kernel columns][width]`
    weights: &'a [f32],
    /// `[positions][width]`
    partials: &'a mut [f32],
}

impl Kernel for Passes<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let arithmetic = self.arithmetic;
        let width = self.arithmetic.width();
        let positions = self.partials.len() / width;
        let mut pointers = arithmetic.pointers();
        for first in (0..positions).step_by(POSITIONS) {
            let starts = std::array::from_fn(|_| pointers.next().unwrap_or(0));
            for channel in (0..arithmetic.block[OUT]).step_by(S::LANES) {
                let sums = self.sums(simd, starts, channel);
                for (position, sum) in (first..positions).zip(sums) {
                    let position = if arithmetic.walk.flip_out { positions - 1 - position } else { position };
                    simd.store(&mut self.partials[position * width + channel..], sum);
                }
            }
        }
    }
}

impl Passes<'_> {
    /// One vector of output channels at each of the positions whose inputs are at `starts`.
    #[inline(always)]
    fn sums<S: Simd>(&self, simd: S, starts: [usize; POSITIONS], out_channel: usize) -> [S::Vector; POSITIONS] {
        let Arithmetic { block, walk, channels, height, row_step, pass_columns, half_partials, .. } = *self.arithmetic;
        let rows = block[KERNEL_ROW];
        let columns = block[KERNEL_COLUMN];
        let width = self.arithmetic.width();
        let pitch = walk.pitch(&block);
        let offset = |tap: usize, taps: usize| if walk.flip_kernel { taps - 1 - tap } else { tap };
        let mut sums = [simd.zero(); POSITIONS];
        let mut group_start = 0;
        for first in (0..block[IN]).step_by(channels) {
            let live = channels.min(block[IN] - first);
            for top in (0..rows).step_by(height) {
                for column in 0..columns {
                    let mut position =
                        offset(top, rows) * walk.dilation[0] * pitch + offset(column, columns) * walk.dilation[1];
                    // Rows and channels that only pad a pass are skipped: zero times an infinity is not zero.
                    for row in top..rows.min(top + height) {
                        let input = &self.input[group_start + position * channels..];
                        let weights = &self.weights[((first * rows + row) * columns + column) * width + out_channel..];
                        multiply(simd, &mut sums, input, starts, live, weights, rows * columns * width);
                        position = position.wrapping_add_signed(row_step);
                    }
                    if half_partials && (pass_columns == 1 || (column + 1) % pass_columns == 0 || column + 1 == columns)
                    {
                        for sum in &mut sums {
                            let mut stored = [f16::ZERO; MAX_LANES];
                            simd.store(&mut stored, *sum);
                            *sum = simd.load(&stored);
                        }
                    }
                }
            }
            group_start += block[BATCH] * walk.rows(&block) * pitch * channels;
        }
        sums
    }
}

/// Adds to each sum the `channels` inputs at its start, times vectors of weights that are `weight_step` apart.
#[inline(always)]
fn multiply<S: Simd>(
    simd: S,
    sums: &mut [S::Vector; POSITIONS],
    input: &[f32],
    starts: [usize; POSITIONS],
    channels: usize,
    weights: &[f32],
    weight_step: usize,
) {
    let mut inputs = [input; POSITIONS];
    for (input, start) in inputs.iter_mut().zip(starts) {
        *input = &input[start..][..channels];
    }
    for channel in 0..channels {
        let weight = simd.load(&weights[channel * weight_step..]);
        for (sum, input) in sums.iter_mut().zip(inputs) {
            *sum = simd.fma(simd.splat(input[channel]), weight, *sum);
        }
    }
}
