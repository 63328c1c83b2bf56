//! The passes between a model's op graph and its steps. Each is a function from a graph to one that computes the same.

mod fold;
mod fuse;
mod precision;
mod sparsity;

pub use fold::fold_constants;
pub use fuse::{fuse_layers, fuse_products, use_integers};
pub use precision::set_precision;
pub use sparsity::{Chooser, choose_sparsity};
