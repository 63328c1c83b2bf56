//! Dense products and convolutions.
//!
//! A [`DenseProduct`] is `left · right`, finished by an [epilogue](crate::epilogue). A convolution is the product of its
//! weights and the [`Patches`] of an image, unless it has so few filters that [`planes`] is quicker.
//!
//! ```
//! use tilerun_kernels::dense::{DenseProduct, Left, Right, Strategy};
//! use tilerun_kernels::matrix::{Matrix, MatrixMut};
//! use tilerun_model::{DType, Target};
//!
//! let (target, mut out) = (Target::preset("host")?, [0f32; 4]);
//! let matrix = Matrix::row_major(&[1.0, 2.0, 3.0, 4.0], [2, 2]);
//! let product = DenseProduct {
//!     left: Left::Plain(matrix),
//!     right: Right::Plain(matrix.transposed()),
//!     epilogue: Default::default(),
//!     out: MatrixMut::row_major(&mut out, [2, 2]),
//! };
//! let mut scratch = vec![0.0; Strategy::Panels.scratch_len(&target, DType::Float, [2, 2, 2])];
//! Strategy::Panels.multiply(&target, product, &mut scratch);
//! assert_eq!(out, [5.0, 11.0, 11.0, 25.0]);
//! # Ok::<(), tilerun_model::Error>(())
//! ```
//!
//! The order of one output's terms depends on the strategy, the depth, the caches and the instruction set, but not on
//! which other outputs are computed with it. So a product may be cut anywhere without changing a bit.

mod axis;
pub mod coded;
mod cost;
mod dots;
pub mod packing;
mod panels;
mod patches;
pub mod planes;
mod product;
mod register_block;
mod sliding;
mod strategy;
mod streams;
#[cfg(test)]
mod tests;
pub mod unfold;

pub use axis::Axis;
pub use cost::seconds;
pub use patches::Patches;
pub(crate) use product::finish;
pub use product::{DenseProduct, Left, Right};
pub(crate) use register_block::panel_width;
pub use sliding::Sliding;
pub use strategy::Strategy;
