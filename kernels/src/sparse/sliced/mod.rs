//! The product with a few columns, where vectors run over the sparse operand instead of along the dense one.
//!
//! A chunk's rows are sorted by length and form *slices*, in which each row has a lane. So loops end predictably, which
//! is most of the cost of short rows. The few rows that would leave their slice mostly padding take all the lanes
//! instead, which are added up at the end.
//!
//! A step of a slice *gathers* its elements of the dense operand, with a load for each. With one column there is a
//! quicker way: a step loads a *window* of two vectors of it, and each lane whose next column lies there takes its
//! element by a permute. That pays for pruned weights down to a few percent, and for matrices with diagonals.

mod gather;
mod kernel;
mod pack;

pub use kernel::{MAX_PITCH, SCRATCH_LEN, multiply};
pub use pack::{Index, MAX_CHUNK, NEIGHBOURS, Slicing, pack};
