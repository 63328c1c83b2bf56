//! Gathers along a tensor's last dimension, and that gather's gradient, for tilerun.
#![forbid(unsafe_code)]

mod ops;
mod vertices;

tilerun_sdk::plugin!("gather");
