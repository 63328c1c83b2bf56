//! The static plan as a plain Rust API.

use super::{
    partition::Partition,
    search::{Problem, best_partition},
};
use crate::{
    PlanningCache,
    formats::{Format, check_values, pick_blocks},
    problem::check_options,
};
use std::{ops::Range, sync::Arc};
use tilerun_sdk::{DType, Pattern, PatternRef, Result, Target, ensure};

/// A product of a sparse matrix and a dense one. Start from [`MatMul::new`] and change any field.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct MatMul {
    /// The operands' type: float or half.
    pub dtype: DType,
    /// The dense operand's columns or, if it comes first, its rows.
    pub batch: usize,
    /// Whether the product is dense·sparse rather than sparse·dense.
    pub dense_first: bool,
    /// The type of partial sums: float, or half for half operands.
    pub partials: DType,
    /// The share of a tile's memory that temporaries may use.
    pub available_memory: f64,
}

impl MatMul {
    /// Sparse·dense with the options that `popsparse.static_matmul` has by default.
    pub fn new(dtype: DType, batch: usize) -> Self {
        Self { dtype, batch, dense_first: false, partials: DType::Float, available_memory: 0.6 }
    }

    /// Plans the product, perhaps with one of the `resident` partitions. The partition is that of the transposed pattern
    /// if the dense operand comes first, but its sources always number the blocks of `pattern`.
    pub(super) fn partition(
        &self,
        pattern: PatternRef,
        target: &Target,
        resident: &[Arc<Partition>],
    ) -> Result<Arc<Partition>> {
        if !self.dense_first {
            return best_partition(pattern, self.problem(target), target, resident, |_| {});
        }
        let (transposed, mirrored) = pattern.transposed();
        best_partition(transposed.view(), self.problem(target), target, resident, |partition| {
            partition.sources.iter_mut().for_each(|source| *source = mirrored[*source as usize]);
        })
    }

    fn problem(&self, target: &Target) -> Problem {
        let available_bytes = (self.available_memory * target.tile_bytes as f64) as usize;
        Problem { batch: self.batch, input: self.dtype, partials: self.partials, available_bytes }
    }

    fn check(&self, pattern: PatternRef, target: &Target) -> Result<()> {
        let Self { dtype, batch, partials, available_memory: share, .. } = *self;
        target.check()?;
        ensure!(!target.is_host(), "a static partition is for an IPU, not for the host");
        ensure!(batch <= 1 << 24, "batch must be at most {}, not {batch}", 1 << 24);
        check_options(pattern.block(), dtype, partials, share)
    }
}

/// Converts between a sparse matrix and the order in which `popsparse.static_matmul` keeps its values on an IPU.
///
/// ```
/// use tilerun_popsparse::{formats::{Coo, Csr, Format}, static_sparsity::{MatMul, Partitioner}};
/// use tilerun_sdk::{DType, Target};
///
/// let matrix = Coo { shape: [2, 3], block: 1, rows: vec![0, 1], columns: vec![2, 0], values: vec![7.0, 5.0] };
/// let (pattern, _) = matrix.to_pattern()?;
/// let partitioner = Partitioner::new(pattern, MatMul::new(DType::Float, 64), &Target::preset("bow")?, None)?;
/// let on_device = partitioner.to_device(&matrix)?;
/// let back: Csr<f32> = partitioner.from_device(&on_device)?;
/// assert_eq!((back.columns, back.values), (matrix.columns, matrix.values));
/// # Ok::<(), tilerun_sdk::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Partitioner {
    pattern: Arc<Pattern>,
    matmul: MatMul,
    partition: Arc<Partition>,
}

impl Partitioner {
    /// Plans a product with a matrix of this pattern, unless `cache` already has the plan.
    pub fn new(
        pattern: impl Into<Arc<Pattern>>,
        matmul: MatMul,
        target: &Target,
        cache: Option<&PlanningCache>,
    ) -> Result<Self> {
        let pattern: Arc<Pattern> = pattern.into();
        matmul.check(pattern.view(), target)?;
        let search = || matmul.partition(pattern.view(), target, &[]);
        let partition = match cache {
            Some(cache) => cache
                .get_or_make(&(pattern.clone(), matmul.problem(target), matmul.dense_first, target.clone()), search),
            None => search(),
        }?;
        Ok(Self { pattern, matmul, partition })
    }

    /// The matrix's values in the device's order. Its pattern must be the one planned for.
    pub fn to_device<T: Copy>(&self, matrix: &impl Format<T>) -> Result<Vec<T>> {
        let (pattern, values) = matrix.to_pattern()?;
        ensure!(pattern == *self.pattern, "the matrix does not have the pattern that was planned for; plan again");
        Ok(reorder(&values, pattern.view().block(), &self.partition.sources, self.matmul.dense_first))
    }

    /// The matrix that has these values in the device's order.
    pub fn from_device<T: Copy, F: Format<T>>(&self, values: &[T]) -> Result<F> {
        let pattern = self.pattern.view();
        let sources = &self.partition.sources;
        check_values(pattern.block_count(), pattern.block(), values.len())?;
        let mut places = vec![0; sources.len()];
        (0..).zip(sources).for_each(|(place, &source)| places[source as usize] = place);
        F::from_pattern(pattern, &reorder(values, pattern.block(), &places, self.matmul.dense_first))
    }

    /// The slices of the batch. Each has its own tiles, and all of the sparse matrix.
    pub fn slices(&self) -> Vec<Range<usize>> {
        self.partition.slice_ranges(self.matmul.batch).collect()
    }

    /// The bands of the dimension that is summed over, in elements, each with the tiles of a slice that multiply it.
    /// Nearly empty rows or columns of that dimension go to the last bands, wherever they lie.
    pub fn bands(&self) -> Vec<(Range<usize>, Range<usize>)> {
        let block = self.pattern.view().block();
        let bands = self.partition.bands.iter();
        bands.map(|band| (band.columns.start * block..band.columns.end * block, band.tiles.clone())).collect()
    }

    /// For each tile of a slice, the values in the device's order that it multiplies.
    pub fn tile_values(&self) -> Vec<Range<usize>> {
        let area = self.pattern.view().block().pow(2);
        self.partition.runs.iter().map(|run| run.entries.start * area..run.entries.end * area).collect()
    }
}

/// The blocks numbered by `sources`, in that order, each transposed if asked.
pub(super) fn reorder<T: Copy>(values: &[T], block: usize, sources: &[u32], transpose: bool) -> Vec<T> {
    let mut picked = pick_blocks(values, block, sources);
    if transpose {
        for square in picked.chunks_exact_mut(block * block) {
            for row in 1..block {
                (0..row).for_each(|column| square.swap(row * block + column, column * block + row));
            }
        }
    }
    picked
}
