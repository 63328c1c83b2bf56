//! Dense matmul and convolution for tilerun.

tilerun_sdk::plugin!("poplin", requires: ["popops"]);
