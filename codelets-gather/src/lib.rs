//! Gather along the last dimension, and its gradient, for tilerun.

tilerun_sdk::plugin!("gather");
