//! The passes between a model's graph and its steps. Each makes of a graph one that computes the same.

mod fold;
mod rules;
mod sparsity;

pub(crate) use sparsity::{Choices, Offer};
