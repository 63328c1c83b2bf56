//! Element-wise ops, casts, changes of shape and reductions for tilerun.
//!
//! Other plugins' ops use `popops::Zero`, `Cast`, `Transpose`, `ReduceAdd` and `ReduceRows` by name, and cost them with
//! [`tilerun_sdk::cycles`].

mod blocks;
mod elementwise;
mod functions;
mod lines;
mod number;
mod ops;
mod powers;
mod rules;
#[cfg(test)]
mod testing;

tilerun_sdk::plugin!("popops");
