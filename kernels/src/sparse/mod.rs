//! Products `Y = W·X` with sparse `W`.
//!
//! A [`Survey`] of the pattern lets a [`Problem`] of any width be planned without reading the pattern again. The
//! [`Plan`] names a [`Form`] to pack `W` in, and cuts the product into [`Tile`]s. A form never depends on the width,
//! beyond which of these kernels takes it, so one matrix has at most five:
//!
//! | kernel | for |
//! | --- | --- |
//! | banded | pruned weights and blocks, whose columns are used many times |
//! | direct | graphs |
//! | sliced | a few columns of `X`; and in a form of its own, one column |
//! | masked | one token of a lightly pruned layer, in place of the sliced kernel |
//!
//! Doubles have no sliced kernel. Their two narrow forms are banded.
//!
//! A form cuts the rows into *chunks*, which are packed in parallel. A tile is some chunks by some columns of `Y`.

pub(crate) mod banded;
mod cost;
mod direct;
mod double;
mod lines;
mod masked;
mod operands;
mod packed;
mod plan;
mod sampled;
mod sliced;
pub(crate) mod source;
mod survey;
#[cfg(test)]
mod tests;

pub use double::{Doubles, DoublesMut, MultiplyDoubles};
pub use operands::{Destination, Factor};
pub use packed::{Form, Multiply, MultiplyNarrow, Packed};
pub use plan::{Plan, Problem, Tile, seconds, tiles_worth_making};
pub use sampled::{Positions, Sample};
pub use sliced::MAX_PITCH as MAX_NARROW;
pub use source::{Source, Values};
pub use survey::Survey;
