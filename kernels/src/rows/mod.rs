//! The layers between a network's products: softmax, norms, pooling and attention.
//!
//! They read and write `float` or `half` and compute in `f32`. No result depends on which other rows share its call,
//! so rows can be dealt to threads in any way.

pub mod attention;
pub mod normalise;
mod one_query;
pub mod pool;
