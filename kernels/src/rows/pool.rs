//! Pooling of one plane. A window's rows are combined first and then its columns, each with whole vectors.

use crate::{
    maths,
    matrix::{Matrix, MatrixMut},
};
use tilerun_model::{Float, Isa};
use tilerun_simd::{self as simd, Kernel, MAX_LANES, Simd};

/// How a window slides along one axis of a plane.
#[derive(Debug, Clone, Copy)]
pub struct Slide {
    /// The window's taps.
    pub kernel: usize,
    /// The inputs between two outputs.
    pub stride: usize,
    /// The inputs between two taps.
    pub dilation: usize,
    /// The padding before the first input. It is negative if the first window starts further in.
    pub before: isize,
    /// The padding after the last input. A window may reach beyond it.
    pub after: usize,
}

impl Slide {
    /// The inputs and padding that `outputs` windows span.
    pub fn span(&self, outputs: usize) -> usize {
        outputs.saturating_sub(1) * self.stride + self.kernel.saturating_sub(1) * self.dilation + 1
    }

    /// Where the taps of an output are, counted from the first input.
    #[inline(always)]
    fn taps(self, output: usize) -> impl Iterator<Item = isize> {
        (0..self.kernel).map(move |tap| (output * self.stride + tap * self.dilation) as isize - self.before)
    }

    /// How many of an output's taps a mean counts.
    fn counted(self, output: usize, inputs: usize, count_padding: bool) -> f32 {
        let counted = if count_padding { -self.before..(inputs + self.after) as isize } else { 0..inputs as isize };
        self.taps(output).filter(|tap| counted.contains(tap)).count() as f32
    }
}

/// What is made of a window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Summary {
    /// The greatest input, or NaN if any is.
    Max,
    /// The mean.
    Mean {
        /// Whether padding counts as zeros.
        count_padding: bool,
    },
}

/// Pools planes of one shape.
pub struct Pooler<'a> {
    summary: Summary,
    slides: [Slide; 2],
    inputs: [usize; 2],
    /// One row with its padding, and room for a vector more.
    line: &'a mut [f32],
    /// The window that starts at each place of the line.
    windows: &'a mut [f32],
    /// For each column of the result: the taps that a mean counts.
    counts: &'a mut [f32],
}

impl<'a> Pooler<'a> {
    /// The `f32`s of scratch memory for results of this many columns.
    pub fn scratch_len(across: &Slide, columns: usize) -> usize {
        2 * (across.span(columns) + MAX_LANES) + columns
    }

    /// Prepares for planes of `inputs` rows and columns, and results of `columns`. `slides` go down and across.
    pub fn new(
        summary: Summary,
        slides: [Slide; 2],
        inputs: [usize; 2],
        columns: usize,
        scratch: &'a mut [f32],
    ) -> Self {
        let (line, rest) = scratch.split_at_mut(slides[1].span(columns) + MAX_LANES);
        let (windows, rest) = rest.split_at_mut(line.len());
        let counts = &mut rest[..columns];
        line.fill(summary.neutral());
        if let Summary::Mean { count_padding } = summary {
            for (column, count) in counts.iter_mut().enumerate() {
                *count = slides[1].counted(column, inputs[1], count_padding);
            }
        }
        Self { summary, slides, inputs, line, windows, counts }
    }

    /// Pools one plane. Panics if its shape is another, or if rows are not contiguous.
    pub fn plane<T: Float>(&mut self, isa: Isa, x: Matrix<T>, out: MatrixMut<T>) {
        assert!(x.shape() == self.inputs && out.shape()[1] == self.counts.len());
        simd::dispatch(isa, Plane { pool: self, x, out });
    }
}

impl Summary {
    fn neutral(self) -> f32 {
        if self == Self::Max { f32::NEG_INFINITY } else { 0.0 }
    }

    #[inline(always)]
    fn combine<S: Simd>(self, simd: S, a: S::Vector, b: S::Vector) -> S::Vector {
        if matches!(self, Self::Max) { maths::maximum(simd, a, b) } else { simd.add(a, b) }
    }
}

struct Plane<'a, 'b, 'c, T> {
    pool: &'a mut Pooler<'b>,
    x: Matrix<'a, T>,
    out: MatrixMut<'c, T>,
}

impl<T: Float> Kernel for Plane<'_, '_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { pool, x, mut out } = self;
        let summary = pool.summary;
        let [down, across] = pool.slides;
        let [height, width] = pool.inputs;
        let [rows, columns] = out.shape();
        let neutral = simd.splat(summary.neutral());
        // The inputs that some window reaches, and their place in the line.
        let span = across.span(columns);
        let skipped = width.min((-across.before).max(0) as usize);
        let padding = span.min(across.before.max(0) as usize);
        let used = (width - skipped).min(span - padding);
        let x = x.window(0..height, skipped..skipped + used);

        for row in 0..rows {
            for (index, line) in pool.line[padding..padding + used].chunks_mut(S::LANES).enumerate() {
                let mut combined = neutral;
                for tap in down.taps(row) {
                    if (0..height as isize).contains(&tap) {
                        let input = simd.load_partial(&x.row(tap as usize)[index * S::LANES..]);
                        combined = summary.combine(simd, combined, input);
                    }
                }
                simd.store_partial(line, combined);
            }
            for start in (0..=columns.saturating_sub(1) * across.stride).step_by(S::LANES) {
                let mut combined = neutral;
                for tap in 0..across.kernel {
                    combined = summary.combine(simd, combined, simd.load(&pool.line[start + tap * across.dilation..]));
                }
                simd.store(&mut pool.windows[start..], combined);
            }
            for column in 1..columns {
                pool.windows[column] = pool.windows[column * across.stride];
            }
            let results = &mut pool.windows[..columns];
            if let Summary::Mean { count_padding } = summary {
                let counted_rows = down.counted(row, height, count_padding);
                for (result, counted_columns) in results.iter_mut().zip(&*pool.counts) {
                    *result /= counted_rows * counted_columns;
                }
            }
            simd::convert(simd, results, out.row(row));
        }
    }
}
