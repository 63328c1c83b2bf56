//! The target as ABI 1.0 reads it. Never change this file.
//!
//! Such a plugin skips a key that it does not know, but fails on a missing one and on an unknown instruction set.
#![allow(dead_code, reason = "a key that is never used must still be there")]

use serde::Deserialize;

/// The element types, each at its number.
pub const DTYPES: [&str; 6] = ["float", "half", "int", "short", "uint", "ushort"];

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Isa {
    #[default]
    Scalar,
    Avx2,
    Avx512,
    Neon,
}

#[derive(Debug, Deserialize)]
pub struct Target {
    pub preset: String,
    pub tiles: usize,
    pub tile_bytes: usize,
    pub workers: usize,
    pub clock_hz: u64,
    pub amp_units_half: usize,
    pub amp_units_mixed: usize,
    pub amp_units_float: usize,
    pub max_hardware_loop: usize,
    pub sync_cycles: u64,
    pub exchange_bytes_per_cycle: u64,
    pub paired_bytes_per_cycle: u64,
    pub exchange_latency_cycles: u64,
    pub message_cycles: u64,
    pub launch_cycles: u64,
    pub result_instructions: u64,
    pub result_grain: usize,
    pub operand_instructions: u64,
    pub partial_instructions: u64,
    #[serde(default)]
    pub l1_bytes: usize,
    #[serde(default)]
    pub l2_bytes: usize,
    #[serde(default)]
    pub l3_bytes: usize,
    #[serde(default)]
    pub threads: usize,
    #[serde(default)]
    pub simd: Isa,
}
