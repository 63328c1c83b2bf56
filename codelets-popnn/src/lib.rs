//! Softmax, norms, pooling and attention for tilerun.
#![forbid(unsafe_code)]

tilerun_sdk::plugin!("popnn");
