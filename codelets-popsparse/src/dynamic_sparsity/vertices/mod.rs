//! The vertices of dynamic sparsity. Each family has its estimator beside it, as a function that planners call too.

pub(crate) mod block;
mod control;
pub(crate) mod element_wise;
mod gather;
pub(crate) mod gradient;
mod kernels;
mod panel;
pub(crate) mod product;
pub(crate) mod rearrange;
pub(crate) mod search;

pub(crate) use panel::convert;

#[cfg(test)]
pub(crate) mod tests;
