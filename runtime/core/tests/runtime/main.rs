//! The runtime, driven through a small plugin whose one op plans whatever a test asks for.

mod config;
mod control_flow;
mod exchange;
mod fixture;
mod memory;
mod races;
mod sessions;
mod vertex_steps;

tilerun_sdk::plugin!("test");
