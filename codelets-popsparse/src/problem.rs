//! What the ops ask of the planners, with operand order and options settled.

use std::fmt::Display;
use tilerun_sdk::{DType, Error, ErrorKind, Graph, PatternRef, Result, Sparse, Tensor, ensure};

/// The block sides that there are kernels for.
pub(crate) const BLOCKS: [usize; 4] = [1, 4, 8, 16];

/// Q = R·S or Q = Rᵀ·S, with sparse R.
pub(crate) struct Product {
    pub sparse: Sparse,
    /// Whether it is Rᵀ that multiplies.
    pub transposed: bool,
    /// S, Y×Z: a row-major variable, or the transpose of one. On the host it may be any view.
    pub dense: Tensor,
    /// Q, X×Z, and not yet mapped. On a chip it is in the same order as S.
    pub result: Tensor,
    /// Whether the op has the dense operand first, as a model's layer does, so that S and Q are transposes.
    pub dense_first: bool,
    pub partials: DType,
    pub available_memory: f64,
}

/// dR = dQ·Sᵀ at the entries of sparse R (X×Y).
pub(crate) struct WeightGradient {
    pub sparse: Sparse,
    /// S, Y×Z: the transpose of a row-major variable.
    pub dense: Tensor,
    /// dQ, X×Z: the transpose of a row-major variable.
    pub gradient: Tensor,
    pub partials: DType,
    pub available_memory: f64,
}

/// How much room a plan leaves for patterns that it has not seen.
pub(crate) struct Headroom {
    pub max_density: f64,
    pub meta_info_oversize: f64,
    /// `Some(shared_buckets)` for a pass of a layer, whose three passes share a plan.
    pub layer: Option<bool>,
}

impl Headroom {
    pub const DEFAULT_OVERSIZE: f64 = 0.3;

    pub fn new(max_density: f64, meta_info_oversize: f64, layer: Option<bool>) -> Result<Self> {
        ensure!((0.0..=1.0).contains(&max_density), "max_density must be 0 to 1, not {max_density}");
        ensure!(
            (0.0..=100.0).contains(&meta_info_oversize),
            "meta_info_oversize must be 0 to 100, not {meta_info_oversize}"
        );
        Ok(Self { max_density, meta_info_oversize, layer })
    }
}

/// The most blocks that `max_density` allows in a grid of blocks.
pub(crate) fn block_capacity([rows, columns]: [usize; 2], max_density: f64) -> usize {
    let grid = rows * columns;
    // The margin keeps a density that is itself count / grid from gaining a block by rounding.
    ((grid as f64 * max_density * (1.0 - 1e-12)).ceil() as usize).min(grid)
}

/// Refuses a pattern of `blocks` blocks if `max_density` does not allow that many.
pub(crate) fn check_capacity(grid: [usize; 2], blocks: usize, max_density: f64) -> Result<()> {
    let capacity = block_capacity(grid, max_density);
    ensure!(
        blocks <= capacity,
        "the pattern has {blocks} non-zero blocks, but max_density = {max_density} allows {capacity}; raise max_density to {}",
        blocks as f64 / (grid[0] * grid[1]) as f64
    );
    Ok(())
}

/// The most blocks that an operand may come to have, or an error if `pattern` has more. A static one has no `max_density`.
pub(crate) fn allowed_blocks(pattern: PatternRef, max_density: Option<f64>) -> Result<usize> {
    let Some(max_density) = max_density else { return Ok(pattern.block_count()) };
    check_capacity(pattern.grid(), pattern.block_count(), max_density)?;
    Ok(block_capacity(pattern.grid(), max_density))
}

/// The error of a planner that finds no room on the tiles.
pub(crate) fn misfit(message: impl Display) -> Error {
    Error::new(message).with_kind(ErrorKind::DoesNotFit)
}

/// Whether a step on an IPU should take `cycles` with an operand that is already on the tiles, rather than `best` with a
/// second copy of it. Memory is scarcer there than time.
pub(crate) fn is_worth_sharing(cycles: u64, best: u64) -> bool {
    cycles <= best.saturating_add(best / 2)
}

/// Refuses a block, types or a share of memory that a partitioner cannot plan for.
pub(crate) fn check_options(block: usize, dtype: DType, partials: DType, share: f64) -> Result<()> {
    ensure!(BLOCKS.contains(&block), "block must be 1, 4, 8 or 16, not {block}");
    ensure!(dtype.is_float(), "dtype must be float or half, not {dtype}");
    ensure!(partials == DType::Float || partials == dtype, "{dtype} operands cannot have {partials} partials");
    ensure!(share > 0.0 && share <= 1.0, "available_memory must be above 0 and at most 1, not {share}");
    Ok(())
}

/// Refuses a sparse operand that is not float or half, or whose blocks no kernel takes.
pub(crate) fn check_sparse(graph: &Graph, sparse: &Sparse) -> Result<()> {
    check_block(graph, sparse)?;
    let dtype = sparse.dtype();
    let hint = if dtype == DType::Double { "; only `popsparse.static_matmul` on `host` takes double" } else { "" };
    ensure!(dtype.is_float(), "the sparse operand must be float or half, not {dtype}{hint}");
    Ok(())
}

pub(crate) fn check_block(graph: &Graph, sparse: &Sparse) -> Result<()> {
    let block = graph.pattern(sparse).block();
    ensure!(BLOCKS.contains(&block), "block must be 1, 4, 8 or 16, not {block}");
    Ok(())
}
