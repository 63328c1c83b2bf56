//! Softmax and norms: each row is rescaled by statistics of its own elements.
//!
//! One algorithm serves two layouts. A contiguous row is cut into vectors, whose lanes are combined at the end. Where
//! the columns are contiguous instead, each lane takes a row of its own and nothing is combined.

use crate::{
    maths,
    matrix::{Matrix, MatrixMut, copy},
};
use tilerun_model::{Float, Isa};
use tilerun_simd::{self as simd, Kernel, MAX_LANES, Simd};

/// What is made of each row.
#[derive(Clone, Copy)]
pub enum Formula<'a> {
    /// exp(x) over the sum of those, or its logarithm.
    Softmax {
        /// Whether the result is the logarithm.
        log: bool,
    },
    /// x over the root of its mean square, then scaled and shifted.
    Norm {
        /// Whether the row's mean is first taken from x.
        centre: bool,
        /// What is added to the mean square.
        epsilon: f32,
        /// A factor for each column.
        scale: &'a [f32],
        /// A term for each column.
        bias: &'a [f32],
    },
}

/// The `f32`s of scratch memory that [`normalise`] needs. What is enough for contiguous columns serves any layout.
pub fn scratch_len(columns: usize, columns_are_contiguous: bool) -> usize {
    // A vector for each column; or else a row in whole vectors, and that row as it is gathered and scattered.
    columns * if columns_are_contiguous { MAX_LANES } else { 3 } + MAX_LANES
}

/// Applies `formula` to each row of `x`. It is quick if `x` and `out` both have contiguous rows, or both columns.
///
/// `columns_are_contiguous` chooses the layout, and with it the order of the sums. Panics if the shapes differ.
pub fn normalise<T: Float>(
    isa: Isa,
    formula: Formula,
    x: Matrix<T>,
    mut out: MatrixMut<T>,
    columns_are_contiguous: bool,
    scratch: &mut [f32],
) {
    let [rows, columns] = x.shape();
    assert_eq!(x.shape(), out.shape());
    if columns == 0 {
        return;
    }
    if columns_are_contiguous || (x.has_contiguous_rows() && out.has_contiguous_rows()) {
        return simd::dispatch(isa, Normalise { formula, x, out, columns_are_contiguous, scratch });
    }
    let (rest, gathered) = scratch.split_at_mut(scratch.len() - 2 * columns);
    let (gathered, results) = gathered.split_at_mut(columns);
    let shape = [1, columns];
    for row in 0..rows {
        copy(isa, x.window(row..row + 1, 0..columns), MatrixMut::new(gathered, shape, columns));
        normalise(
            isa,
            formula,
            Matrix::new(gathered, shape, columns),
            MatrixMut::new(results, shape, columns),
            false,
            rest,
        );
        copy(isa, Matrix::new(results, shape, columns), out.window(row..row + 1, 0..columns));
    }
}

struct Normalise<'a, 'b, T> {
    formula: Formula<'a>,
    x: Matrix<'a, T>,
    out: MatrixMut<'b, T>,
    columns_are_contiguous: bool,
    scratch: &'a mut [f32],
}

impl<T: Float> Kernel for Normalise<'_, '_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { formula, x, mut out, columns_are_contiguous, scratch } = self;
        let [rows, columns] = x.shape();
        if columns_are_contiguous {
            for first in (0..rows).step_by(S::LANES) {
                let strip = first..rows.min(first + S::LANES);
                let x = x.window(strip.clone(), 0..columns).transposed();
                let lanes = RowInEachLane { x, out: out.window(strip, 0..columns).transposed() };
                apply(simd, formula, lanes, columns, &mut scratch[..columns * S::LANES]);
            }
        } else {
            let scratch = &mut scratch[..columns.next_multiple_of(S::LANES)];
            for row in 0..rows {
                apply(simd, formula, OneRow { x: x.row(row), out: out.row(row) }, columns, scratch);
            }
        }
    }
}

/// How rows are laid out as a series of vectors.
trait Vectors<S: Simd> {
    /// A vector of x.
    fn load(&self, simd: S, index: usize) -> S::Vector;
    /// For each lane, the first element of its row.
    fn first(&self, simd: S) -> S::Vector;
    /// Sets a vector of the result.
    fn store(&mut self, simd: S, index: usize, value: S::Vector);
    /// `value`, with `padding` in the lanes that are past the row's end.
    fn padded(&self, simd: S, index: usize, value: S::Vector, padding: f32) -> S::Vector;
    /// For each lane, the weight of its column.
    fn weights(simd: S, weights: &[f32], index: usize) -> S::Vector;
    /// For each lane, the sum over the lanes of its row.
    fn sum(simd: S, lanes: S::Vector) -> S::Vector;
    /// For each lane, the greatest of the lanes of its row.
    fn greatest(simd: S, lanes: S::Vector) -> S::Vector;
}

struct OneRow<'a, T> {
    x: &'a [T],
    out: &'a mut [T],
}

impl<S: Simd, T: Float> Vectors<S> for OneRow<'_, T> {
    #[inline(always)]
    fn load(&self, simd: S, index: usize) -> S::Vector {
        simd.load_partial(&self.x[index * S::LANES..])
    }

    #[inline(always)]
    fn first(&self, simd: S) -> S::Vector {
        simd.splat(self.x[0].to_f32())
    }

    #[inline(always)]
    fn store(&mut self, simd: S, index: usize, value: S::Vector) {
        simd.store_partial(&mut self.out[index * S::LANES..], value);
    }

    #[inline(always)]
    fn padded(&self, simd: S, index: usize, value: S::Vector, padding: f32) -> S::Vector {
        const LANE_NUMBERS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        let left = self.x.len() - index * S::LANES;
        if left >= S::LANES {
            return value;
        }
        simd.select(simd.lt(simd.load(&LANE_NUMBERS), simd.splat(left as f32)), value, simd.splat(padding))
    }

    #[inline(always)]
    fn weights(simd: S, weights: &[f32], index: usize) -> S::Vector {
        simd.load_partial(&weights[index * S::LANES..])
    }

    #[inline(always)]
    fn sum(simd: S, lanes: S::Vector) -> S::Vector {
        simd.splat(simd.sum(lanes))
    }

    #[inline(always)]
    fn greatest(simd: S, lanes: S::Vector) -> S::Vector {
        let mut values = [0f32; MAX_LANES];
        let mut left = S::LANES;
        simd.store(&mut values, lanes);
        while left > 1 {
            left /= 2;
            for lane in 0..left {
                values[lane] = if values[lane] > values[lane + left] { values[lane] } else { values[lane + left] };
            }
        }
        simd.splat(values[0])
    }
}

/// Up to a vector's worth of rows, transposed.
struct RowInEachLane<'a, 'b, T> {
    x: Matrix<'a, T>,
    out: MatrixMut<'b, T>,
}

impl<S: Simd, T: Float> Vectors<S> for RowInEachLane<'_, '_, T> {
    #[inline(always)]
    fn load(&self, simd: S, index: usize) -> S::Vector {
        simd.load_partial(self.x.row(index))
    }

    #[inline(always)]
    fn first(&self, simd: S) -> S::Vector {
        self.load(simd, 0)
    }

    #[inline(always)]
    fn store(&mut self, simd: S, index: usize, value: S::Vector) {
        simd.store_partial(self.out.row(index), value);
    }

    #[inline(always)]
    fn padded(&self, _: S, _: usize, value: S::Vector, _: f32) -> S::Vector {
        value
    }

    #[inline(always)]
    fn weights(simd: S, weights: &[f32], index: usize) -> S::Vector {
        simd.splat(weights[index])
    }

    #[inline(always)]
    fn sum(_: S, lanes: S::Vector) -> S::Vector {
        lanes
    }

    #[inline(always)]
    fn greatest(_: S, lanes: S::Vector) -> S::Vector {
        lanes
    }
}

/// `kept` has room for exactly the vectors of `rows`, so that x is read and converted once.
#[inline(always)]
fn apply<S: Simd, V: Vectors<S>>(simd: S, formula: Formula, rows: V, columns: usize, kept: &mut [f32]) {
    match formula {
        Formula::Softmax { log } => softmax(simd, rows, log, kept),
        Formula::Norm { centre, epsilon, scale, bias } => {
            norm(simd, rows, centre, epsilon, [&scale[..columns], &bias[..columns]], kept);
        }
    }
}

/// A NaN may be lost from the greatest, but it reaches the sum and so the whole row.
#[inline(always)]
fn softmax<S: Simd, V: Vectors<S>>(simd: S, mut rows: V, log: bool, kept: &mut [f32]) {
    let mut greatest = [simd.splat(f32::NEG_INFINITY); 2];
    for (index, kept) in kept.chunks_exact_mut(S::LANES).enumerate() {
        let x = rows.padded(simd, index, rows.load(simd, index), f32::NEG_INFINITY);
        simd.store(kept, x);
        greatest = [greatest[1], simd.max(x, greatest[0])];
    }
    let greatest = V::greatest(simd, simd.max(greatest[0], greatest[1]));

    let mut sum = Sum::new(simd);
    for kept in kept.chunks_exact_mut(S::LANES) {
        let shifted = simd.sub(simd.load(kept), greatest);
        let power = maths::exp_of_negative(simd, shifted);
        simd.store(kept, if log { shifted } else { power });
        sum.add(power);
    }
    let sum = V::sum(simd, sum.total());

    let (factor, term) = match log {
        true => (simd.splat(1.0), simd.neg(maths::log(simd, sum))),
        false => (simd.div(simd.splat(1.0), sum), simd.zero()),
    };
    for (index, kept) in kept.chunks_exact(S::LANES).enumerate() {
        rows.store(simd, index, simd.fma(simd.load(kept), factor, term));
    }
}

/// The mean is summed from the row's first element, so that of a constant row is exact. What its rounding leaves in the
/// centred values is measured with their squares and taken out too, so a large mean costs no precision.
#[inline(always)]
fn norm<S: Simd, V: Vectors<S>>(
    simd: S,
    mut rows: V,
    centre: bool,
    epsilon: f32,
    [scale, bias]: [&[f32]; 2],
    kept: &mut [f32],
) {
    let columns = simd.splat(scale.len() as f32);
    let first = rows.first(simd);
    let mut sum = Sum::new(simd);
    for (index, kept) in kept.chunks_exact_mut(S::LANES).enumerate() {
        let x = rows.load(simd, index);
        simd.store(kept, x);
        sum.add(rows.padded(simd, index, simd.sub(x, first), 0.0));
    }
    let mean = if centre { simd.add(first, simd.div(V::sum(simd, sum.total()), columns)) } else { simd.zero() };

    let mut remainders = Sum::new(simd);
    let mut squares = Sum::new(simd);
    for (index, kept) in kept.chunks_exact(S::LANES).enumerate() {
        let centred = rows.padded(simd, index, simd.sub(simd.load(kept), mean), 0.0);
        remainders.add(centred);
        squares.add_square(centred);
    }
    let remainder = if centre { simd.div(V::sum(simd, remainders.total()), columns) } else { simd.zero() };
    let mean_square = simd.div(V::sum(simd, squares.total()), columns);
    // If the squares overflow, the variance is infinite and not NaN.
    let square_of_mean = simd.min(simd.mul(remainder, remainder), simd.splat(f32::MAX));
    let variance = simd.max(simd.zero(), simd.sub(mean_square, square_of_mean));
    let factor = simd.div(simd.splat(1.0), simd.sqrt(simd.add(variance, simd.splat(epsilon))));
    let correction = simd.neg(if centre { simd.mul(remainder, factor) } else { simd.zero() });

    for (index, kept) in kept.chunks_exact(S::LANES).enumerate() {
        let normal = simd.fma(simd.sub(simd.load(kept), mean), factor, correction);
        rows.store(simd, index, simd.fma(normal, V::weights(simd, scale, index), V::weights(simd, bias, index)));
    }
}

/// Four sums that take terms in turn, so that no addition waits for the one before.
struct Sum<S: Simd>(S, [S::Vector; 4]);

impl<S: Simd> Sum<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        Self(simd, [simd.zero(); 4])
    }

    #[inline(always)]
    fn add(&mut self, term: S::Vector) {
        let Self(simd, [a, b, c, d]) = *self;
        self.1 = [b, c, d, simd.add(a, term)];
    }

    #[inline(always)]
    fn add_square(&mut self, root: S::Vector) {
        let Self(simd, [a, b, c, d]) = *self;
        self.1 = [b, c, d, simd.fma(root, root, a)];
    }

    #[inline(always)]
    fn total(self) -> S::Vector {
        let Self(simd, [a, b, c, d]) = self;
        simd.add(simd.add(a, b), simd.add(c, d))
    }
}
