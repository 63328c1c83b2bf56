//! Products and convolutions of 8-bit integers, and the conversions to and from them.
//!
//! A lane multiplies a *quad*: four neighbours along the summed axis. A tile lays its inputs out as panels, which have a
//! row for each quad and a lane for each token or position. The [`Weights`] pass over them a chunk of features at a time.
//! Sums are exact, so they are the same for any cut, any number of threads and any instruction set.

mod coding;
mod dense;
mod finish;
mod inputs;
mod product;
#[cfg(test)]
mod tests;
mod weights;

pub use coding::{Coding, add, dequantise, extremes, quantise};
pub use finish::{Results, Scaling};
pub use inputs::{InputShape, Inputs};
pub use product::IntegerProduct;
pub use weights::{Layout, Storage, Weights};
