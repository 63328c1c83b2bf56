//! Whether to use the CPU's gather instruction.
//!
//! It beats plain loads on some CPUs and is several times slower on others, and a microcode update can move a CPU from
//! the first kind to the second. So the two are raced, once, for a few microseconds. Their results are the same.

use std::{
    hint::black_box,
    sync::atomic::{AtomicU8, Ordering},
    time::{Duration, Instant},
};
use tilerun_simd::{MAX_LANES, Simd};

const UNKNOWN: u8 = 0;
const QUICK: u8 = 1;
const SLOW: u8 = 2;
const ELEMENTS: usize = 1024;
/// The best of these counts, so an interruption does not.
const ROUNDS: usize = 8;

/// Whether [`Simd::gather`] is quicker than plain loads.
#[inline(always)]
pub fn is_quick<S: Simd>(simd: S) -> bool {
    /// One for each number of lanes. It is no lock, so a `fork` cannot leave it held.
    static VERDICTS: [AtomicU8; MAX_LANES + 1] = [const { AtomicU8::new(UNKNOWN) }; MAX_LANES + 1];
    let verdict = &VERDICTS[S::LANES];
    if verdict.load(Ordering::Relaxed) == UNKNOWN {
        verdict.store(if race(simd) { QUICK } else { SLOW }, Ordering::Relaxed);
    }
    verdict.load(Ordering::Relaxed) == QUICK
}

#[cold]
fn race<S: Simd>(simd: S) -> bool {
    let table = [1f32; ELEMENTS];
    let indices: [u16; ELEMENTS] = std::array::from_fn(|index| (index * 37 % ELEMENTS) as u16);
    let mut best = [Duration::MAX; 2];
    for round in 0..2 * ROUNDS {
        let started = Instant::now();
        simd.outlined(
            #[inline(always)]
            // SAFETY: every index is below the table's length.
            || unsafe { sum(simd, black_box(&table), black_box(&indices), round % 2 == 0) },
        );
        best[round % 2] = best[round % 2].min(started.elapsed());
    }
    best[0] < best[1]
}

#[inline(always)]
unsafe fn sum<S: Simd>(simd: S, table: &[f32], indices: &[u16], gathers: bool) {
    let mut total = simd.zero();
    for indices in indices.chunks_exact(S::LANES) {
        // SAFETY: the caller vouches for the indices, and there is a vector of them.
        let elements = unsafe {
            if gathers {
                simd.gather(table.as_ptr(), simd.read_u16(indices.as_ptr()))
            } else {
                let mut lanes = [0f32; MAX_LANES];
                for (lane, &index) in lanes.iter_mut().zip(indices) {
                    *lane = *table.get_unchecked(usize::from(index));
                }
                simd.load(&lanes)
            }
        };
        total = simd.add(total, elements);
    }
    black_box(simd.sum(total));
}
