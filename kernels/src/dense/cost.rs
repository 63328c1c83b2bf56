//! A rough estimate of a product's time, to set against the sparse kernels'.

use super::strategy::Strategy;
use tilerun_model::Target;
use tilerun_simd::Registers;

/// A typical clock, which puts cycles on the scale of seconds.
const CLOCK_HZ: f64 = 3e9;
/// Vector multiply-adds that a core sustains in a cycle, of the two that it can start.
pub(crate) const FMA_RATE: f64 = 1.7;
/// Bytes that reach a core in a cycle from L2, from L3 and from memory.
const BANDWIDTH: [f64; 3] = [28.0, 14.0, 4.0];

/// A rough estimate of the time that one thread takes to multiply a constant m×k matrix of floats by n columns.
pub fn seconds(target: &Target, [m, k, n]: [usize; 3]) -> f64 {
    let lanes = Registers::of(target.simd).lanes;
    let vectors = if Strategy::Dots.beats_panels(target, [m, k, n]) {
        m as f64 * k.div_ceil(lanes) as f64 * n as f64
    } else {
        // One vector of columns leaves too few sums to hide their latency.
        m as f64 * k as f64 * (n.div_ceil(lanes) as f64).max(1.5)
    };
    let fetch = |rows: usize, columns: usize| {
        let bytes = rows as f64 * columns as f64 * size_of::<f32>() as f64;
        let caches_missed = [target.l2_bytes, target.l3_bytes].into_iter().filter(|&cache| bytes > (cache / 2) as f64);
        bytes / BANDWIDTH[caches_missed.count()]
    };
    // The left operand arrives while the sums are computed; the right one is laid out beforehand.
    ((vectors / FMA_RATE).max(fetch(m, k)) + fetch(k, n)) / CLOCK_HZ
}
