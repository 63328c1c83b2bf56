//! Element-wise ops, casts, transposes and reductions for tilerun.

mod blocks;

tilerun_sdk::plugin!("popops");
