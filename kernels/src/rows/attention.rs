//! One head of attention, a block of queries and keys at a time, with a running softmax.
//!
//! Each query has a lane of its own, so scores and results are held transposed. The softmax then combines no lanes, and
//! both products are one loop: single numbers of the keys or the values, times vectors of queries.

use super::one_query::{self, OneQuery};
use crate::{
    maths,
    matrix::{Matrix, MatrixMut, copy},
};
use std::ops::Range;
use tilerun_model::{Float, Isa};
use tilerun_simd::{self as simd, Kernel, MAX_LANES, Registers, Simd};

/// The keys whose scores are held at once. With their queries they fit the level 1 cache.
const KEY_BLOCK: usize = 64;
/// The most queries that are worked on at once. Cutting queries at multiples of it wastes no lanes.
pub const QUERY_BLOCK: usize = 4 * MAX_LANES;
/// Every register block's rows divide this, so operands are padded to it.
const ROW_GRAIN: usize = 8;
/// The columns of a [partial](Head::attend_partly) result that come before its weighted values.
pub const STATISTICS: usize = 2;

/// softmax(scale·queries·keysᵀ + mask)·values
#[derive(Clone, Copy)]
pub struct Head<'a, T> {
    /// `[queries, depth]`
    pub queries: Matrix<'a, T>,
    /// `[keys, depth]`
    pub keys: Matrix<'a, T>,
    /// `[keys, width]`
    pub values: Matrix<'a, T>,
    /// What is added to the scores.
    pub mask: Option<Mask<'a, T>>,
    /// Where this is zero the product of the query and the key counts as zero, even if it is not finite.
    pub keep: Option<Mask<'a, T>>,
    /// What the products of queries and keys are multiplied by.
    pub scale: f32,
}

/// A number for each query and key: `[queries, keys]`.
#[derive(Clone, Copy)]
pub enum Mask<'a, T> {
    /// In the type of the other operands.
    Alike(Matrix<'a, T>),
    /// In float, whose lowest value no half can stand for.
    Float(Matrix<'a, f32>),
}

impl<T: Float> Mask<'_, T> {
    /// Copies one query's numbers.
    pub(super) fn copy_row(self, isa: Isa, query: usize, to: &mut [f32]) {
        let keys = to.len();
        let to = MatrixMut::new(to, [1, keys], keys);
        match self {
            Self::Alike(mask) => copy(isa, mask.window(query..query + 1, 0..keys), to),
            Self::Float(mask) => copy(isa, mask.window(query..query + 1, 0..keys), to),
        }
    }

    /// Copies a block, with a row of `lanes` for each key.
    fn pack(self, isa: Isa, queries: Range<usize>, keys: Range<usize>, to: &mut [f32], lanes: usize) {
        let to = MatrixMut::new(to, [keys.len(), queries.len()], lanes);
        match self {
            Self::Alike(mask) => copy(isa, mask.window(queries, keys).transposed(), to),
            Self::Float(mask) => copy(isa, mask.window(queries, keys).transposed(), to),
        }
    }
}

/// Whether a query's softmax is NaN, by the sum of its weights: its scores are all -∞, or one is +∞ or NaN.
fn is_undefined(sum: f32) -> bool {
    sum == 0.0 || sum.is_nan()
}

/// The `f32`s of scratch memory that a head needs. It grows with the keys, and not with the queries.
pub fn scratch_len(keys: usize, depth: usize, width: usize) -> usize {
    one_query::scratch_len(keys).max(scratch_parts(keys, depth, width).iter().sum())
}

/// The lengths of the packed keys and values, and of a block's queries, scores, `keep` and running state.
fn scratch_parts(keys: usize, depth: usize, width: usize) -> [usize; 6] {
    let width = width.next_multiple_of(ROW_GRAIN);
    let [queries, scores, state] = [depth, KEY_BLOCK, STATISTICS + width].map(|rows| rows * QUERY_BLOCK);
    [keys.next_multiple_of(ROW_GRAIN) * depth, keys * width, queries, scores, scores, state]
        .map(|len| len.next_multiple_of(MAX_LANES))
}

impl<T: Float> Head<'_, T> {
    /// Sets `out`, `[queries, width]`. With `zero_nan_weights`, a softmax that is NaN counts as zeros. With no keys each
    /// query gets zeros.
    pub fn attend(self, isa: Isa, zero_nan_weights: bool, mut out: MatrixMut<T>, scratch: &mut [f32]) {
        let [keys, width] = self.values.shape();
        let in_blocks = self.attend_to_last_few(isa, &mut out, scratch);
        if in_blocks == 0 {
            return;
        }
        let head = Self { queries: self.queries.window(0..in_blocks, 0..self.queries.shape()[1]), ..self };
        head.for_each_block(isa, scratch, &mut |first, count, state, lanes| {
            let (statistics, weighted) = state.split_at_mut(STATISTICS * lanes);
            let sums = &mut statistics[lanes..];
            if zero_nan_weights {
                sums.iter_mut().filter(|sum| is_undefined(**sum)).for_each(|sum| *sum = 1.0);
            }
            if keys > 0 {
                simd::dispatch(isa, Divide { rows: weighted, by: sums });
            }
            let results = Matrix::new(weighted, [width, count], lanes).transposed();
            copy(isa, results, out.window(first..first + count, 0..width));
        });
    }

    /// Computes one at a time the last queries, if they would leave most lanes of a vector empty. Returns how many
    /// others there are.
    fn attend_to_last_few(self, isa: Isa, out: &mut MatrixMut<T>, scratch: &mut [f32]) -> usize {
        let lanes = Registers::of(isa).lanes;
        let queries = self.queries.shape()[0];
        let first = queries - queries % lanes;
        let have_rows = out.has_contiguous_rows()
            && [self.queries, self.keys, self.values].iter().all(|rows| rows.has_contiguous_rows());
        let is_worthwhile = have_rows && queries - first <= lanes / 4;
        let attend = |query| simd::dispatch(isa, OneQuery { isa, head: self, query, out: out.row(query), scratch });
        if is_worthwhile && (first..queries).all(attend) { first } else { queries }
    }

    /// For a head that has only some of the keys. Sets each row of `out` to the greatest score, the sum of the weights
    /// exp(score - greatest), and the `width` sums of weighted values. [`merge`] combines such rows.
    pub fn attend_partly(self, isa: Isa, mut out: MatrixMut<f32>, scratch: &mut [f32]) {
        let columns = STATISTICS + self.values.shape()[1];
        self.for_each_block(isa, scratch, &mut |first, count, state, lanes| {
            let results = Matrix::new(state, [columns, count], lanes).transposed();
            copy(isa, results, out.window(first..first + count, 0..columns));
        });
    }

    fn for_each_block(self, isa: Isa, mut scratch: &mut [f32], finish: &mut Finish) {
        let [queries, depth] = self.queries.shape();
        let [keys, width] = self.values.shape();
        let [packed_keys, packed_values, packed_queries, scores, keep, state] = scratch_parts(keys, depth, width)
            .map(|len| scratch.split_off_mut(..len).expect("the scratch is as long as `scratch_len`"));
        let padded_width = width.next_multiple_of(ROW_GRAIN);
        packed_keys[keys * depth..].fill(0.0);
        if padded_width > width {
            packed_values.fill(0.0);
        }
        copy(isa, self.keys, MatrixMut::new(packed_keys, [keys, depth], depth));
        copy(isa, self.values, MatrixMut::new(packed_values, [keys, width], padded_width));

        let registers = Registers::of(isa);
        let mut first = 0;
        let wide = registers.lanes * wide_vectors(registers.count);
        while first < queries {
            let lanes = if 2 * (queries - first) > wide { wide } else { registers.lanes };
            let count = lanes.min(queries - first);
            let block = first..first + count;
            let packed_queries = &mut packed_queries[..depth * lanes];
            if count < lanes {
                packed_queries.fill(0.0);
                scores[..KEY_BLOCK * lanes].fill(0.0);
            }
            let transposed = self.queries.window(block.clone(), 0..depth).transposed();
            copy(isa, transposed, MatrixMut::new(packed_queries, [depth, count], lanes));

            let state = &mut state[..(STATISTICS + padded_width) * lanes];
            // Not -∞, which would make NaN of a first block that is wholly masked.
            state[..lanes].fill(f32::MIN);
            state[lanes..].fill(0.0);
            for start in (0..keys).step_by(KEY_BLOCK) {
                let len = KEY_BLOCK.min(keys - start);
                if let Some(mask) = self.mask {
                    mask.pack(isa, block.clone(), start..start + len, scores, lanes);
                }
                if let Some(mask) = self.keep {
                    mask.pack(isa, block.clone(), start..start + len, keep, lanes);
                }
                let update = Update {
                    lanes,
                    depth,
                    key_count: len,
                    queries: packed_queries,
                    keys: &packed_keys[start * depth..],
                    values: &packed_values[start * padded_width..],
                    scale: self.scale,
                    has_mask: self.mask.is_some(),
                    keep: self.keep.map(|_| &*keep),
                    scores,
                    state,
                };
                simd::dispatch(isa, update);
            }
            self.unweight_nan_queries(count, state, lanes);
            finish(first, count, state, lanes);
            first += count;
        }
    }

    /// Gives each query whose weights are NaN what weights of zero would: NaN only where a value is not finite.
    fn unweight_nan_queries(self, count: usize, state: &mut [f32], lanes: usize) {
        let (statistics, weighted) = state.split_at_mut(STATISTICS * lanes);
        let sums = &statistics[lanes..][..count];
        if !sums.iter().any(|sum| sum.is_nan()) {
            return;
        }
        let [keys, width] = self.values.shape();
        for (column, results) in weighted.chunks_exact_mut(lanes).take(width).enumerate() {
            let unweighted = times_zero((0..keys).map(|key| self.values.get(key, column).to_f32()));
            results.iter_mut().zip(sums).filter(|(_, sum)| sum.is_nan()).for_each(|(result, _)| *result = unweighted);
        }
    }
}

/// The sum of numbers whose weights are all zero.
fn times_zero(mut numbers: impl Iterator<Item = f32>) -> f32 {
    if numbers.all(f32::is_finite) { 0.0 } else { f32::NAN }
}

/// Takes a block's first query, the number of its queries, its running state and the length of that state's rows.
type Finish<'a> = dyn FnMut(usize, usize, &mut [f32], usize) + 'a;

/// Combines one query's [partial](Head::attend_partly) results, which are the rows of `parts`, and gives each column's.
pub fn merge<'a>(
    parts: Matrix<'a, f32>,
    zero_nan_weights: bool,
    factors: &'a mut [f32],
) -> impl Iterator<Item = f32> + 'a {
    let [count, columns] = parts.shape();
    let greatest = (0..count).map(|part| parts.get(part, 0)).fold(f32::MIN, f32::max);
    for (part, factor) in factors[..count].iter_mut().enumerate() {
        *factor = (parts.get(part, 0) - greatest).exp();
    }
    let factors = &*factors;
    let total = move |column| (0..count).map(|part| factors[part] * parts.get(part, column)).sum::<f32>();
    let weights = total(1);
    let is_unweighted = zero_nan_weights && is_undefined(weights);
    (STATISTICS..columns).map(move |column| {
        if is_unweighted { times_zero((0..count).map(|part| parts.get(part, column))) } else { total(column) / weights }
    })
}

/// The vectors of queries in a wide register block, which has four rows and takes half of the registers.
const fn wide_vectors(registers: usize) -> usize {
    if registers >= 32 { 4 } else { 2 }
}

/// Takes a block of keys into a block of queries' running state. Every row of queries is `lanes` long.
struct Update<'a> {
    lanes: usize,
    depth: usize,
    key_count: usize,
    /// A row for each entry of the depth.
    queries: &'a [f32],
    keys: &'a [f32],
    values: &'a [f32],
    scale: f32,
    /// Whether `scores` holds the mask.
    has_mask: bool,
    /// A row for each key.
    keep: Option<&'a [f32]>,
    /// A row for each key.
    scores: &'a mut [f32],
    /// The greatest scores, the sums of weights, and a row for each column of the values.
    state: &'a mut [f32],
}

impl Kernel for Update<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { lanes, depth, key_count, queries, keys, values, scale, has_mask, keep, scores, state } = self;
        let (greatest, rest) = state.split_at_mut(lanes);
        let (sums, weighted) = rest.split_at_mut(lanes);
        let mut kept = [1.0; QUERY_BLOCK];

        let out = &mut scores[..key_count.next_multiple_of(ROW_GRAIN) * lanes];
        let mask_factors = has_mask.then_some(&kept);
        ScaledProduct { a: keys, a_strides: [depth, 1], b: queries, scale, gate: keep, kept: mask_factors, out }
            .run(simd, lanes);

        let scores = &mut scores[..key_count * lanes];
        for lane in (0..lanes).step_by(S::LANES) {
            let before = simd.load(&greatest[lane..]);
            let mut most = [before; 2];
            for row in scores.chunks_exact(lanes) {
                most = [most[1], simd.max(simd.load(&row[lane..]), most[0])];
            }
            let most = simd.max(most[0], most[1]);
            let mut sum = simd.zero();
            for row in scores.chunks_exact_mut(lanes) {
                let weight = maths::exp_of_negative(simd, simd.sub(simd.load(&row[lane..]), most));
                simd.store(&mut row[lane..], weight);
                sum = simd.add(sum, weight);
            }
            let shrink = maths::exp_of_negative(simd, simd.sub(before, most));
            let sum = simd.fma(simd.load(&sums[lane..]), shrink, sum);
            simd.store(&mut greatest[lane..], most);
            simd.store(&mut sums[lane..], sum);
            simd.store(&mut kept[lane..], shrink);
        }

        let a_strides = [1, weighted.len() / lanes];
        ScaledProduct { a: values, a_strides, b: scores, scale: 1.0, gate: None, kept: Some(&kept), out: weighted }
            .run(simd, lanes);
    }
}

/// Sets `out` to scale·a·b, plus what it held times a `kept` factor for each column.
struct ScaledProduct<'a> {
    a: &'a [f32],
    a_strides: [usize; 2],
    b: &'a [f32],
    scale: f32,
    /// Laid out as `out`. Where it is zero, so is the product.
    gate: Option<&'a [f32]>,
    kept: Option<&'a [f32; QUERY_BLOCK]>,
    out: &'a mut [f32],
}

impl ScaledProduct<'_> {
    /// `b` and `out` have `lanes` columns: one vector, or a wide register block's.
    #[inline(always)]
    fn run<S: Simd>(self, simd: S, lanes: usize) {
        simd.outlined(
            #[inline(always)]
            || {
                if lanes == S::LANES {
                    self.in_register_blocks::<S, 8, 1>(simd);
                } else if const { wide_vectors(S::REGISTERS) == 4 } {
                    self.in_register_blocks::<S, 4, 4>(simd);
                } else {
                    self.in_register_blocks::<S, 4, 2>(simd);
                }
            },
        );
    }

    #[inline(always)]
    fn in_register_blocks<S: Simd, const ROWS: usize, const VECTORS: usize>(self, simd: S) {
        let lanes = VECTORS * S::LANES;
        let [row_stride, step] = self.a_strides;
        let rows = self.out.len() / lanes;
        let depth = self.b.len() / lanes;
        assert!(rows == 0 || depth == 0 || (rows - 1) * row_stride + (depth - 1) * step < self.a.len());
        for (block, out) in self.out.chunks_exact_mut(ROWS * lanes).enumerate() {
            let mut sums = [[simd.zero(); VECTORS]; ROWS];
            let mut a = self.a.as_ptr().wrapping_add(block * ROWS * row_stride);
            for b in self.b.chunks_exact(lanes) {
                let mut vectors = [simd.zero(); VECTORS];
                for (index, vector) in vectors.iter_mut().enumerate() {
                    *vector = simd.load(&b[index * S::LANES..]);
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: the row is below `rows` and the step below `depth`, which the assertion covers.
                    let factor = simd.splat(unsafe { *a.add(row * row_stride) });
                    for (sum, vector) in sums.iter_mut().zip(vectors) {
                        *sum = simd.fma(factor, vector, *sum);
                    }
                }
                a = a.wrapping_add(step);
            }
            for (row, sums) in sums.into_iter().enumerate() {
                for (index, sum) in sums.into_iter().enumerate() {
                    let place = row * lanes + index * S::LANES;
                    let out = &mut out[place..];
                    let mut result = simd.mul(sum, simd.splat(self.scale));
                    if let Some(gate) = self.gate {
                        let is_shut = simd.eq(simd.load(&gate[block * ROWS * lanes + place..]), simd.zero());
                        result = simd.select(is_shut, simd.zero(), result);
                    }
                    if let Some(kept) = self.kept {
                        result = simd.fma(simd.load(out), simd.load(&kept[index * S::LANES..]), result);
                    }
                    simd.store(out, result);
                }
            }
        }
    }
}

/// Divides each row by another, which is a whole number of vectors long.
struct Divide<'a> {
    rows: &'a mut [f32],
    by: &'a [f32],
}

impl Kernel for Divide<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for lane in (0..self.by.len()).step_by(S::LANES) {
            let factor = simd.div(simd.splat(1.0), simd.load(&self.by[lane..]));
            for row in self.rows.chunks_exact_mut(self.by.len()) {
                let quotient = simd.mul(simd.load(&row[lane..]), factor);
                simd.store(&mut row[lane..], quotient);
            }
        }
    }
}
