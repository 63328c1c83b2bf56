//! Winograd's method for 3×3 windows (Lavin and Gray, 2016). A square of 2×2 or 4×4 outputs takes 16 or 36 products for
//! each channel, in place of 36 or 144. The inputs and the weights are transformed, then multiplied point by point and
//! summed over the channels, and the sums are transformed back.
//!
//! The transforms mix a square's inputs, so one infinity would spoil outputs that never read it. A square with any
//! output that is not finite is therefore computed again, plainly.
#![expect(clippy::needless_range_loop, reason = "constant bounds unroll, which keeps the vectors in registers")]

use super::{
    Work,
    band::Band,
    block::{self, Block, Grid, Results, Runs, Upcoming},
};
use crate::{
    epilogue::Finish,
    matrix::{Matrix, MatrixMut},
};
use tilerun_simd::{MAX_LANES, Simd};

/// The most points along a square's side.
const MOST_POINTS: usize = 6;
/// The filters of the widest panel of any token.
const WIDEST: usize = 4 * MAX_LANES;
const TAPS: usize = 9;

type Line<S> = [<S as Simd>::Vector; MOST_POINTS];

fn squares(work: &Work, side: usize) -> [usize; 2] {
    work.axes.map(|axis| axis.outputs().div_ceil(side))
}

/// The floats that a square takes, with so many for each point. The spare ones spread squares over the cache's sets.
fn pitch(side: usize, each: usize) -> usize {
    (side + 2).pow(2) * each + MAX_LANES
}

/// The floats for the transformed inputs, and for one panel's sums.
pub(super) fn scratch_len(work: &Work, side: usize) -> usize {
    let [down, across] = squares(work, side);
    down * across * (pitch(side, work.form.channels) + pitch(side, WIDEST))
}

/// Bᵀ·d
#[inline(always)]
fn transform_inputs<S: Simd, const SIDE: usize>(simd: S, d: Line<S>) -> Line<S> {
    if SIDE == 2 {
        return [simd.sub(d[0], d[2]), simd.add(d[1], d[2]), simd.sub(d[2], d[1]), simd.sub(d[1], d[3]), d[0], d[0]];
    }
    let even = simd.fma(simd.splat(-4.0), d[2], d[4]);
    let odd = simd.fma(simd.splat(-4.0), d[1], d[3]);
    let even_step = simd.sub(d[4], d[2]);
    let odd_step = simd.sub(d[3], d[1]);
    [
        simd.fma(simd.splat(4.0), simd.sub(d[0], d[2]), even_step),
        simd.add(even, odd),
        simd.sub(even, odd),
        simd.fma(simd.splat(2.0), odd_step, even_step),
        simd.fma(simd.splat(-2.0), odd_step, even_step),
        simd.fma(simd.splat(-4.0), odd_step, simd.sub(d[5], d[3])),
    ]
}

/// G·g
#[inline(always)]
fn transform_weights<S: Simd, const SIDE: usize>(simd: S, g: [S::Vector; 3]) -> Line<S> {
    let ends = simd.add(g[0], g[2]);
    let scale = simd.splat(if SIDE == 2 { 0.5 } else { -1.0 / 6.0 });
    let sum = simd.mul(simd.add(ends, g[1]), scale);
    let difference = simd.mul(simd.sub(ends, g[1]), scale);
    if SIDE == 2 {
        return [g[0], sum, difference, g[2], g[0], g[0]];
    }
    let even = simd.fma(simd.splat(4.0), g[2], g[0]);
    let scale = simd.splat(1.0 / 24.0);
    [
        simd.mul(g[0], simd.splat(0.25)),
        sum,
        difference,
        simd.mul(simd.fma(simd.splat(2.0), g[1], even), scale),
        simd.mul(simd.fma(simd.splat(-2.0), g[1], even), scale),
        g[2],
    ]
}

/// Aᵀ·m
#[inline(always)]
fn transform_sums<S: Simd, const SIDE: usize>(simd: S, m: Line<S>) -> Line<S> {
    let near_sum = simd.add(m[1], m[2]);
    let near_difference = simd.sub(m[1], m[2]);
    if SIDE == 2 {
        return [simd.add(m[0], near_sum), simd.sub(near_difference, m[3]), m[0], m[0], m[0], m[0]];
    }
    let far_sum = simd.add(m[3], m[4]);
    let far_difference = simd.sub(m[3], m[4]);
    [
        simd.add(simd.add(m[0], near_sum), far_sum),
        simd.fma(simd.splat(2.0), far_difference, near_difference),
        simd.fma(simd.splat(4.0), far_sum, near_sum),
        simd.add(simd.fma(simd.splat(8.0), far_difference, near_difference), m[5]),
        m[0],
        m[0],
    ]
}

/// The vectors of one column of a square.
#[inline(always)]
fn column_of<S: Simd>(simd: S, rows: &[Line<S>; MOST_POINTS], column: usize) -> Line<S> {
    let mut line = [simd.zero(); MOST_POINTS];
    for row in 0..MOST_POINTS {
        line[row] = rows[row][column];
    }
    line
}

/// Sets a panel, `[points][channels][width]`, from channels·taps × filters.
#[inline(always)]
pub(super) fn pack<S: Simd>(simd: S, side: usize, weights: Matrix<f32>, to: &mut [f32]) {
    simd.outlined(
        #[inline(always)]
        || if side == 2 { pack_for::<S, 2>(simd, weights, to) } else { pack_for::<S, 4>(simd, weights, to) },
    );
}

#[inline(always)]
fn pack_for<S: Simd, const SIDE: usize>(simd: S, weights: Matrix<f32>, to: &mut [f32]) {
    let [depth, filters] = weights.shape();
    let channels = depth / TAPS;
    let width = filters.next_multiple_of(S::LANES);
    // A vector's worth of channels has whole squares of weights to transpose.
    let mut staged = [0f32; MAX_LANES * TAPS * WIDEST];
    for first in (0..channels).step_by(S::LANES) {
        weights.window(first * TAPS..(first + S::LANES) * TAPS, 0..filters).copy_to(simd, &mut staged, width);
        for (channel, taps) in (first..first + S::LANES).zip(staged.chunks_exact(TAPS * width)) {
            for filter in (0..width).step_by(S::LANES) {
                let mut rows = [[simd.zero(); MOST_POINTS]; 3];
                for row in 0..3 {
                    let from = &taps[3 * row * width + filter..];
                    let line = [simd.load(from), simd.load(&from[width..]), simd.load(&from[2 * width..])];
                    rows[row] = transform_weights::<S, SIDE>(simd, line);
                }
                for column in 0..SIDE + 2 {
                    let line = transform_weights::<S, SIDE>(simd, [rows[0][column], rows[1][column], rows[2][column]]);
                    for row in 0..SIDE + 2 {
                        let point = row * (SIDE + 2) + column;
                        simd.store(&mut to[(point * channels + channel) * width + filter..], line[row]);
                    }
                }
            }
        }
    }
}

/// A work's operands.
pub(super) struct Squares<'a> {
    pub work: &'a Work,
    pub band: Band<'a>,
    pub packed: &'a [f32],
    /// The work's filters × channels·taps.
    pub weights: Matrix<'a, f32>,
}

impl Squares<'_> {
    /// # Safety
    /// The band, the packed weights and the results must have the work's shapes.
    #[inline(always)]
    pub unsafe fn convolve<S: Simd>(&self, simd: S, side: usize, results: Results, scratch: &mut [f32]) {
        let Self { work, packed, .. } = *self;
        let channels = work.form.channels;
        let count: usize = squares(work, side).iter().product();
        let (inputs, sums) = scratch.split_at_mut(count * pitch(side, channels));
        let first_filter = work.filters().start;
        // SAFETY: the caller's promise, and the scratch memory has room for every square.
        unsafe {
            simd.outlined(
                #[inline(always)]
                || if side == 2 { self.spread::<S, 2>(simd, inputs) } else { self.spread::<S, 4>(simd, inputs) },
            );
            for panel in work.panels.clone() {
                let vectors = work.form.vectors_of(panel);
                let width = vectors.len() * S::LANES;
                let panel = &packed[work.form.panel_start(panel)..][..work.form.depth() * width];
                let rows = count.div_ceil(block::full_height(S::REGISTERS, vectors.len())) * channels;
                let bytes = channels * width * size_of::<f32>();
                let mut upcoming = Upcoming::new(panel.as_ptr(), bytes, rows, false);
                let all_sums = Results::new(MatrixMut::row_major(sums, [count, pitch(side, width)]), Finish::NOTHING);
                for (point, weights) in panel.chunks_exact(channels * width).enumerate() {
                    let block = Block {
                        windows: Grid::new(inputs.as_ptr(), 1, [pitch(side, channels), 0]),
                        pixels: count,
                        runs: Runs::single(point * channels, channels),
                        panel: weights.as_ptr(),
                        vectors: vectors.len(),
                        results: all_sums.from([0, point * width]),
                    };
                    block.compute(simd, &mut upcoming);
                }
                let first = vectors.start * S::LANES - first_filter;
                simd.outlined(
                    #[inline(always)]
                    || match side {
                        2 => self.gather::<S, 2>(simd, sums, [first, width], results),
                        _ => self.gather::<S, 4>(simd, sums, [first, width], results),
                    },
                );
            }
        }
    }

    /// Where the inputs of the square at a row and a column of the outputs start.
    #[inline(always)]
    fn inputs_at(&self, [top, left]: [usize; 2]) -> *const f32 {
        self.band.first.wrapping_add(top * self.band.strides[0] + left * self.band.strides[1])
    }

    /// Sets `to` to `[squares][points][channels]`.
    #[inline(always)]
    unsafe fn spread<S: Simd, const SIDE: usize>(&self, simd: S, to: &mut [f32]) {
        let channels = self.work.form.channels;
        let across = squares(self.work, SIDE)[1];
        let [row_stride, pixel_stride] = self.band.strides;
        for (square, to) in to.chunks_exact_mut(pitch(SIDE, channels)).enumerate() {
            let corner = self.inputs_at([square / across * SIDE, square % across * SIDE]);
            for channel in (0..channels).step_by(S::LANES) {
                let mut rows = [[simd.zero(); MOST_POINTS]; MOST_POINTS];
                for row in 0..SIDE + 2 {
                    for column in 0..SIDE + 2 {
                        // SAFETY: the band's frame has whole squares, and the channels make whole vectors.
                        rows[row][column] =
                            unsafe { simd.read(corner.add(row * row_stride + column * pixel_stride + channel)) };
                    }
                    rows[row] = transform_inputs::<S, SIDE>(simd, rows[row]);
                }
                for column in 0..SIDE + 2 {
                    let line = transform_inputs::<S, SIDE>(simd, column_of(simd, &rows, column));
                    for row in 0..SIDE + 2 {
                        let point = row * (SIDE + 2) + column;
                        // SAFETY: the square's pitch has every channel of every point.
                        unsafe { simd.write(to.as_mut_ptr().add(point * channels + channel), line[row]) };
                    }
                }
            }
        }
    }

    /// Stores the outputs of `width` filters from `first` on, given `[squares][points][width]`.
    #[inline(always)]
    unsafe fn gather<S: Simd, const SIDE: usize>(
        &self,
        simd: S,
        sums: &[f32],
        [first, width]: [usize; 2],
        results: Results,
    ) {
        let [down, across] = squares(self.work, SIDE);
        let [height, out_width] = self.work.axes.map(|axis| axis.outputs());
        for (square, sums) in sums.chunks_exact(pitch(SIDE, width)).take(down * across).enumerate() {
            let corner @ [top, left] = [square / across * SIDE, square % across * SIDE];
            for filter in (0..width).step_by(S::LANES) {
                let mut columns = [[simd.zero(); MOST_POINTS]; MOST_POINTS];
                for column in 0..SIDE + 2 {
                    for row in 0..SIDE + 2 {
                        let point = row * (SIDE + 2) + column;
                        // SAFETY: the square's pitch has every filter of every point.
                        columns[column][row] = unsafe { simd.read(sums.as_ptr().add(point * width + filter)) };
                    }
                    columns[column] = transform_sums::<S, SIDE>(simd, columns[column]);
                }
                let mut outputs = [[[simd.zero(); 1]; SIDE]; SIDE];
                let mut all = simd.zero();
                for row in 0..SIDE {
                    let line = transform_sums::<S, SIDE>(simd, column_of(simd, &columns, row));
                    for column in 0..SIDE {
                        outputs[row][column] = [line[column]];
                        all = simd.add(all, line[column]);
                    }
                }
                let is_finite = simd.lt(simd.abs(all), simd.splat(f32::INFINITY));
                let spoilt = simd.select(is_finite, simd.zero(), simd.splat(1.0));
                // SAFETY: the caller's promise; only the rows and columns that the result has are stored.
                unsafe {
                    if simd.any(simd.lt(simd.zero(), spoilt)) {
                        outputs = self.plainly::<S, SIDE>(simd, corner, first + filter);
                    }
                    for (row, outputs) in (top..height).zip(outputs) {
                        let results = results.from([row * out_width + left, first + filter]);
                        results.store(simd, outputs, SIDE.min(out_width - left));
                    }
                }
            }
        }
    }

    /// A square's outputs for a vector of filters, from the weights as they were.
    #[inline(always)]
    unsafe fn plainly<S: Simd, const SIDE: usize>(
        &self,
        simd: S,
        [top, left]: [usize; 2],
        first: usize,
    ) -> [[[S::Vector; 1]; SIDE]; SIDE] {
        simd.outlined(
            #[inline(always)]
            || {
                let mut outputs = [[[simd.zero(); 1]; SIDE]; SIDE];
                let mut lanes = [0f32; MAX_LANES];
                for index in 0..self.work.form.channels * TAPS {
                    for (filter, lane) in (first..self.weights.shape()[0]).zip(&mut lanes[..S::LANES]) {
                        *lane = self.weights.get(filter, index);
                    }
                    let weights = simd.load(&lanes);
                    let channel = index / TAPS;
                    let tap = index % TAPS;
                    for (row, outputs) in outputs.iter_mut().enumerate() {
                        for (column, [output]) in outputs.iter_mut().enumerate() {
                            let pixel = self.inputs_at([top + row + tap / 3, left + column + tap % 3]);
                            // SAFETY: the band's frame has whole squares.
                            *output = simd.fma(simd.splat(unsafe { *pixel.add(channel) }), weights, *output);
                        }
                    }
                }
                outputs
            },
        )
    }
}
