//! The layers of networks for tilerun: softmax, norms, pooling, attention, recurrences, sampling and more.
//!
//! Each is one fused vertex type. The loops of the first four are in [`tilerun_kernels::rows`].

mod activations;
mod cell;
mod costs;
mod fft;
mod ops;
mod rules;
mod vertices;

tilerun_sdk::plugin!("popnn", requires: ["popops"]);
