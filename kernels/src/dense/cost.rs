//! A rough estimate of a product's time, to set against the sparse kernels'.

use super::strategy::Strategy;
use crate::cpu::{BANDWIDTH, CLOCK_HZ, FMA_RATE, level_holding};
use tilerun_model::Target;
use tilerun_simd::Registers;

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
        bytes / BANDWIDTH[level_holding(target, bytes)]
    };
    // The left operand arrives while the sums are computed; the right one is laid out beforehand.
    ((vectors / FMA_RATE).max(fetch(m, k)) + fetch(k, n)) / CLOCK_HZ
}
