//! Seeded tensors. Only integer arithmetic and exact conversions are used, so a seed means the same everywhere.
//! Users' results depend on every detail here: the tests pin them.

use crate::{
    element::{Buffer, Conversion, Number, encode},
    layout, memory,
};
use std::collections::BTreeSet;
use tilerun_model::{Array, DType, Outline, Pattern, Result, Values, bail, ensure, f16, limits};

/// A tensor drawn from a seed. One seed gives the same tensor on every machine.
#[derive(Debug, Clone, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Random {
    /// The dimensions.
    pub shape: Vec<usize>,
    /// Chooses the values, which are uniform in [-1, 1), and the pattern.
    #[serde(default)]
    pub seed: u64,
    /// Makes a sparse matrix with this share of its blocks, placed uniformly.
    #[schemars(range(min = 0, max = 1))]
    pub density: Option<f64>,
    /// Draws whole numbers from 0 to `below` - 1 instead, such as indices. `dtype` then defaults to `int`.
    #[schemars(range(min = 1))]
    pub below: Option<u32>,
}

/// A `float`, `half` or `double` tensor with values uniform in [-1, 1), as a config's `random` makes it.
///
/// With a `density` it is a sparse matrix of `block`×`block` blocks; without one, `block` is not used.
pub fn random(shape: &[usize], dtype: DType, seed: u64, density: Option<f64>, block: usize) -> Result<Array> {
    let random = Random { shape: shape.to_vec(), seed, density, below: None };
    random.fill(&random.outline(Some(dtype), block)?)
}

impl Random {
    pub(crate) fn outline(&self, dtype: Option<DType>, block: usize) -> Result<Outline> {
        let dtype = dtype.unwrap_or(if self.below.is_some() { DType::Int } else { DType::Float });
        match self.below {
            Some(0) => bail!("below must be at least 1"),
            Some(below) => _ = Conversion::new(Some(dtype), dtype).apply(Number::Integer((below - 1).into()))?,
            None => ensure!(dtype.is_real(), "random {dtype} values need a bound: add `below = N` for 0 to N - 1"),
        }
        let Some(density) = self.density else { return Outline::dense(dtype, &self.shape) };
        ensure!((0.0..=1.0).contains(&density), "density must be from 0 to 1, not {density}");
        let [rows, cols] = self.shape[..] else {
            bail!("a density makes a sparse matrix, which has 2 dimensions, but the shape is {:?}", self.shape)
        };
        Ok(Outline::sparse(dtype, pattern([rows, cols], block, density, Generator::new(self.seed, PATTERN))?))
    }

    pub(crate) fn fill(&self, outline: &Outline) -> Result<Array> {
        let dtype = outline.dtype();
        let count = outline.value_count();
        let mut generator = Generator::new(self.seed, VALUES);
        let values = Values::from(match (self.below, dtype) {
            (Some(below), _) => Buffer::from_fn(dtype, count, |_| {
                encode(dtype, generator.below(below.into()) as f64).expect("the bound was checked")
            }),
            (None, DType::Half) => Buffer::from_fn(dtype, count, |_| {
                const LARGEST_HALF_BELOW_ONE: f32 = 1.0 - 1.0 / 2048.0;
                f16::from_f32(generator.signed_unit().min(LARGEST_HALF_BELOW_ONE)).to_bits().into()
            }),
            (None, DType::Double) => Buffer::from_fn(dtype, count, |_| generator.fine_signed_unit().to_bits()),
            (None, _) => Buffer::from_fn(dtype, count, |_| generator.signed_unit().to_bits().into()),
        }?);
        match outline.pattern() {
            Some(pattern) => Array::sparse(pattern.clone(), values),
            None => Array::dense(outline.shape(), values),
        }
    }
}

/// The two independent streams of a seed.
const VALUES: u64 = 0;
const PATTERN: u64 = 1;

/// SplitMix64 (Steele, Lea and Flood, 2014).
struct Generator(u64);

impl Generator {
    fn new(seed: u64, stream: u64) -> Self {
        Self(Self(Self(seed).next() ^ stream).next())
    }

    #[inline(always)]
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    #[inline(always)]
    fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.next()) * u128::from(bound)) >> 64) as u64
    }

    #[inline(always)]
    fn signed_unit(&mut self) -> f32 {
        (self.next() as i64 >> 40) as f32 / (1 << 23) as f32
    }

    /// What [`signed_unit`](Self::signed_unit) would give, with 29 more bits.
    #[inline(always)]
    fn fine_signed_unit(&mut self) -> f64 {
        (self.next() as i64 >> 11) as f64 / (1u64 << 52) as f64
    }
}

fn pattern(shape: [usize; 2], block: usize, density: f64, generator: Generator) -> Result<Pattern> {
    /// Visiting a place costs about this many times less than sorting one.
    const SCAN_ADVANTAGE: usize = 20;

    Pattern::check_block(shape, block)?;
    let [rows, cols] = shape.map(|size| size / block);
    let count = (((rows * cols) as f64 * density).round() as usize).min(rows * cols);
    ensure!(
        count <= limits::BLOCKS,
        "density {density} gives {count} blocks, more than the limit of {}",
        limits::BLOCKS
    );
    // The spare column lets `scan` store before it knows whether the place is taken.
    let mut offsets = memory::zeroed(rows + 1)?;
    let mut columns = memory::zeroed(count + 1)?;
    if count * SCAN_ADVANTAGE >= rows * cols {
        scan(cols, &mut offsets[1..], &mut columns, generator);
    } else {
        draw(cols, &mut offsets[1..], &mut columns[..count], generator)?;
    }
    columns.pop();
    Pattern::new(shape, block, offsets, columns)
}

/// Visits every place and takes it with the probability that leaves the total exact (Knuth's Algorithm S).
fn scan(cols: usize, row_ends: &mut [u32], columns: &mut [u32], mut generator: Generator) {
    let count = columns.len() - 1;
    let mut taken = 0;
    let mut unvisited = (row_ends.len() * cols) as u64;
    for end in row_ends {
        for column in 0..cols as u32 {
            columns[taken] = column;
            taken += usize::from(generator.below(unvisited) < (count - taken) as u64);
            unvisited -= 1;
        }
        *end = taken as u32;
    }
}

/// Draws places until enough are distinct.
fn draw(cols: usize, row_ends: &mut [u32], columns: &mut [u32], mut generator: Generator) -> Result<()> {
    let count = columns.len();
    let places = (row_ends.len() * cols) as u64;
    let mut drawn = memory::with_capacity(count)?;
    drawn.extend((0..count).map(|_| generator.below(places)));
    drawn.sort_unstable();
    drawn.dedup();
    let mut redrawn = BTreeSet::new();
    while drawn.len() + redrawn.len() < count {
        let place = generator.below(places);
        if drawn.binary_search(&place).is_err() {
            redrawn.insert(place);
        }
    }
    let mut drawn = drawn.into_iter().peekable();
    let mut redrawn = redrawn.into_iter().peekable();
    for column in columns {
        let limit = drawn.peek().copied().unwrap_or(u64::MAX);
        let place = redrawn.next_if(|&place| place < limit).or_else(|| drawn.next()).expect("there are `count` places");
        row_ends[(place / cols as u64) as usize] += 1;
        *column = (place % cols as u64) as u32;
    }
    layout::accumulate(row_ends);
    Ok(())
}
