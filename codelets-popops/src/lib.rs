//! Element-wise ops, casts, transposes and reductions for tilerun.

tilerun_sdk::plugin!("popops");
