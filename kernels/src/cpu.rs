//! The typical core that the dense and the sparse estimates both assume, so that they can be compared.

use tilerun_model::Target;

/// A typical clock, which puts cycles on the scale of seconds.
pub const CLOCK_HZ: f64 = 3e9;
/// Vector multiply-adds that a core sustains in a cycle, of the two that it can start.
pub const FMA_RATE: f64 = 1.7;
/// Bytes that reach a core in a cycle from L2, from L3 and from memory.
pub const BANDWIDTH: [f64; 3] = [28.0, 14.0, 4.0];

/// Where an operand of so many bytes comes from, as an index into [`BANDWIDTH`]. It may fill half of a cache.
pub fn level_holding(target: &Target, bytes: f64) -> usize {
    [target.l2_bytes, target.l3_bytes].into_iter().filter(|&cache| bytes > (cache / 2) as f64).count()
}
