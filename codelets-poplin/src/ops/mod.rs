//! The ops: they check their operands and hand the problem to the target's planner.

mod block_quantised;
mod conv;
pub(crate) mod long_sums;
mod matmul;
mod operands;
mod quantised;
mod widened;
