//! The largest inputs accepted. Anything past them is refused before memory is allocated for it.

use crate::{Result, ensure};

/// Dimensions of a tensor.
pub const RANK: usize = 8;
/// Length of one dimension.
pub const DIMENSION: usize = i32::MAX as usize;
/// Elements of a dense tensor.
pub const ELEMENTS: usize = 1 << 40;
/// Stored blocks (non-zeros, if the block is 1) of a sparse tensor.
pub const BLOCKS: usize = u32::MAX as usize - 1;
/// Side of a sparse tensor's blocks.
pub const BLOCK_SIDE: usize = 1024;
/// Tiles of a target.
pub const TILES: usize = 1 << 16;
/// Chips of a target.
pub const IPUS: usize = 64;
/// Workers of a tile.
pub const WORKERS: usize = 32;
/// Steps of a program.
pub const STEPS: usize = 100_000;
/// Threads of one run.
pub const THREADS: usize = 1024;

/// Checks the rank and each dimension of a shape.
pub fn check_dimensions(shape: &[usize]) -> Result<()> {
    ensure!(shape.len() <= RANK, "a tensor has at most {RANK} dimensions, not {}", shape.len());
    ensure!(shape.iter().all(|&d| d <= DIMENSION), "shape {shape:?} has a dimension above the limit of {DIMENSION}");
    Ok(())
}

/// The number of elements in a dense tensor of this shape, if it is within the limits.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    check_dimensions(shape)?;
    // An empty tensor's other dimensions are bounded too, so that no stride overflows.
    let bound = shape.iter().fold(1usize, |count, &d| count.saturating_mul(d.max(1)));
    ensure!(bound <= ELEMENTS, "shape {shape:?} has more elements than the limit of {ELEMENTS}");
    Ok(shape.iter().product())
}
