//! Softmax, norms, pooling and attention for tilerun.
//!
//! Each is one fused vertex type, whose loops are in [`tilerun_kernels::rows`].

mod costs;
mod ops;
mod rules;
mod vertices;

tilerun_sdk::plugin!("popnn");
