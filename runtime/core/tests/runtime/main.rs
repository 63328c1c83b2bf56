//! The runtime, driven through a small plugin whose one op plans whatever a test asks for.

mod calls;
mod config;
mod constants;
mod control_flow;
mod engine;
mod exchange;
mod explicit;
mod fixture;
mod memory;
mod races;
mod sessions;
mod sharing;
mod vertex_steps;
mod views;

tilerun_sdk::plugin!("test");
