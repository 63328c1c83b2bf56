//! Products and convolutions on this machine: one superstep, whose tiles threads claim.
//!
//! The kernel depends on the operands and never on the threads, so results are the same for any number of them.

mod coded;
mod constants;
mod conv;
mod matmul;
mod pixels;
mod quantised;
mod tiling;
mod vertices;
mod views;

pub(crate) use coded::plan_coded;
pub(crate) use conv::{adds_residual, plan_conv};
pub(crate) use matmul::plan_products;
pub(crate) use pixels::{method_for, plan_channels_last};
pub(crate) use quantised::plan_quantised;
pub(crate) use views::row_major;
