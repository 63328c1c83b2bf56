//! The arithmetic of one sub-group, on panels of floats.

use crate::dynamic_sparsity::meta::{Row, SubGroup};
use tilerun_sdk::{
    f16,
    simd::{Kernel, MAX_LANES, Simd},
};

/// How a sub-group's entries meet the panels.
#[derive(Clone, Copy)]
pub(super) enum Method {
    /// An entry is a column, and its row is a row of the output.
    Gather,
    /// The same, but an entry also gives the place of its value.
    GatherIndexed,
    /// An entry is a column, which is a row of the output.
    Scatter,
    /// With `swapped`, a block's column is its row of the output. With `round`, sums are halves after each block.
    Blocks { side: usize, swapped: bool, round: bool },
}

/// Adds a sub-group's product with `dense` to `out`.
pub(super) struct Multiply<'a> {
    pub method: Method,
    pub group: SubGroup<'a>,
    /// The whole bucket's.
    pub values: &'a [f32],
    pub dense: &'a [f32],
    pub out: &'a mut [f32],
    /// Of both panels.
    pub stride: usize,
}

impl Kernel for Multiply<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let mut start = 0;
        while start < self.stride {
            let vectors = (self.stride - start) / S::LANES;
            start += match self.method {
                Method::Blocks { side, swapped, round } if vectors >= 2 => {
                    self.blocks::<S, 2>(simd, start, side, swapped, round)
                }
                Method::Blocks { side, swapped, round } => self.blocks::<S, 1>(simd, start, side, swapped, round),
                _ if vectors >= 8 => self.elements::<S, 8, 1>(simd, start),
                _ if vectors >= 4 => self.elements::<S, 4, 2>(simd, start),
                _ if vectors >= 2 => self.elements::<S, 2, 4>(simd, start),
                _ => self.elements::<S, 1, 4>(simd, start),
            };
        }
    }
}

impl Multiply<'_> {
    /// Does a strip of `N` vectors from column `start`, and returns its width. A row is summed in `CHAINS` parts,
    /// so that a narrow strip does not wait for each addition.
    #[inline(always)]
    fn elements<S: Simd, const N: usize, const CHAINS: usize>(&mut self, simd: S, start: usize) -> usize {
        // No tile has a longer row, and the bound spares each entry a check for overflow.
        let method = self.method;
        let values = self.values;
        let stride = self.stride.min(u32::MAX as usize);
        let dense = &self.dense[start..];
        let out = &mut self.out[start..];
        for Row { index, first_value, entries } in self.group.rows() {
            if let Method::Scatter = method {
                let from = load::<S, N>(simd, dense, index * stride);
                for (&column, &value) in entries.iter().zip(&values[first_value..][..entries.len()]) {
                    let mut sums = load::<S, N>(simd, out, usize::from(column) * stride);
                    add_scaled(simd, &mut sums, value, from);
                    store(simd, out, usize::from(column) * stride, sums);
                }
                continue;
            }
            let mut sums = load::<S, N>(simd, out, index * stride);
            if let Method::GatherIndexed = method {
                for &[column, place] in entries.as_chunks().0 {
                    add_scaled(
                        simd,
                        &mut sums,
                        values[usize::from(place)],
                        load(simd, dense, usize::from(column) * stride),
                    );
                }
            } else {
                let (columns, last_columns) = entries.as_chunks::<CHAINS>();
                let (values, last_values) = values[first_value..][..entries.len()].as_chunks::<CHAINS>();
                let mut chains = [[simd.zero(); N]; CHAINS];
                for (columns, values) in columns.iter().zip(values) {
                    for (chain, sums) in chains.iter_mut().enumerate() {
                        add_scaled(simd, sums, values[chain], load(simd, dense, usize::from(columns[chain]) * stride));
                    }
                }
                for (&column, &value) in last_columns.iter().zip(last_values) {
                    add_scaled(simd, &mut sums, value, load(simd, dense, usize::from(column) * stride));
                }
                for chain in chains {
                    add_scaled(simd, &mut sums, 1.0, chain);
                }
            }
            store(simd, out, index * stride, sums);
        }
        N * S::LANES
    }

    /// Like [`elements`](Self::elements), four rows of a block at a time.
    #[inline(always)]
    fn blocks<S: Simd, const N: usize>(
        &mut self,
        simd: S,
        start: usize,
        side: usize,
        swapped: bool,
        round: bool,
    ) -> usize {
        let stride = self.stride;
        let area = side * side;
        let dense = &self.dense[start..];
        let out = &mut self.out[start..];
        for Row { index, first_value, entries } in self.group.rows() {
            let blocks = &self.values[first_value * area..][..entries.len() * area];
            for (&column, block) in entries.iter().zip(blocks.chunks_exact(area)) {
                let (to, from) = if swapped { (column.into(), index) } else { (index, column.into()) };
                for (quad, weights) in block.chunks_exact(4 * side).enumerate() {
                    let top = to * side + 4 * quad;
                    let mut sums = [[simd.zero(); N]; 4];
                    for (row, sums) in sums.iter_mut().enumerate() {
                        *sums = load(simd, out, (top + row) * stride);
                    }
                    for inner in 0..side {
                        let from = load(simd, dense, (from * side + inner) * stride);
                        for (row, sums) in sums.iter_mut().enumerate() {
                            add_scaled(simd, sums, weights[row * side + inner], from);
                        }
                    }
                    for (row, mut sums) in sums.into_iter().enumerate() {
                        if round {
                            round_to_half(simd, &mut sums);
                        }
                        store(simd, out, (top + row) * stride, sums);
                    }
                }
            }
        }
        N * S::LANES
    }
}

#[inline(always)]
fn load<S: Simd, const N: usize>(simd: S, panel: &[f32], start: usize) -> [S::Vector; N] {
    let strip = &panel[start..start + N * S::LANES];
    let mut vectors = [simd.zero(); N];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = simd.load(&strip[index * S::LANES..]);
    }
    vectors
}

#[inline(always)]
fn store<S: Simd, const N: usize>(simd: S, panel: &mut [f32], start: usize, vectors: [S::Vector; N]) {
    let strip = &mut panel[start..start + N * S::LANES];
    for (index, vector) in vectors.into_iter().enumerate() {
        simd.store(&mut strip[index * S::LANES..], vector);
    }
}

#[inline(always)]
fn add_scaled<S: Simd, const N: usize>(simd: S, sums: &mut [S::Vector; N], scale: f32, vectors: [S::Vector; N]) {
    let scale = simd.splat(scale);
    for index in 0..N {
        sums[index] = simd.fma(scale, vectors[index], sums[index]);
    }
}

#[inline(always)]
fn round_to_half<S: Simd>(simd: S, vectors: &mut [S::Vector]) {
    let mut halves = [f16::ZERO; MAX_LANES];
    for vector in vectors {
        simd.store(&mut halves, *vector);
        *vector = simd.load(&halves);
    }
}

/// At each value of a sub-group, adds the dot product of its row of `gradient` and its column's row of `dense`.
pub(super) struct Correlate<'a> {
    pub group: SubGroup<'a>,
    pub side: usize,
    pub gradient: &'a [f32],
    pub dense: &'a [f32],
    /// Of both panels.
    pub stride: usize,
    /// The whole bucket's.
    pub sums: &'a mut [f32],
}

impl Kernel for Correlate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { side, stride, .. } = self;
        for Row { index, first_value, entries } in self.group.rows() {
            let blocks = &mut self.sums[first_value * side * side..][..entries.len() * side * side];
            for (&column, block) in entries.iter().zip(blocks.chunks_exact_mut(side * side)) {
                for (row, sums) in block.chunks_exact_mut(side).enumerate() {
                    let left = &self.gradient[(index * side + row) * stride..][..stride];
                    for (inner, sum) in sums.iter_mut().enumerate() {
                        let right = &self.dense[(usize::from(column) * side + inner) * stride..][..stride];
                        let mut products = simd.zero();
                        for (left, right) in left.chunks_exact(S::LANES).zip(right.chunks_exact(S::LANES)) {
                            products = simd.fma(simd.load(left), simd.load(right), products);
                        }
                        *sum += simd.sum(products);
                    }
                }
            }
        }
    }
}
