//! The product for matrices whose columns are used many times: pruned weights and blocks.
//!
//! A tile takes the dense operand's columns a *strip* at a time. It walks the sparse operand's columns in *bands*, and
//! copies each band of the strip to a *panel* that stays in the L1 or L2 cache. Within a band of a chunk, *lines*
//! (single rows, or four rows of a block) are sorted by length, so that the CPU predicts every loop's end, and rows of
//! like length run side by side in a *group*, which hides the latency of their sums. A short row is padded with entries
//! that point at a row of zeros after the panel, so padding never touches the operand.
//!
//! Each sum takes its terms in ascending column order, whatever the layout.

mod kernel;
mod layout;
mod pack;

pub(super) use kernel::in_one_register;
pub use kernel::{multiply, multiply_panel};
pub use layout::{BLOCK_LINE, Banding, Group, OFFSET_UNIT};
pub use pack::{Index, pack};
