//! What a [`Team`](super::team::Team) needs from the system. The model checker supplies its own.

use super::placement::leave_core;
use crate::engine::ThreadMemory;
use std::time::{Duration, Instant};

pub(super) use super::placement::current_core;
pub(super) use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence},
    },
    thread::{self, Thread},
};

/// The most threads in a team, with a caller.
pub(super) const SEATS: usize = tilerun_model::limits::THREADS;

/// A waiting thread spins this many times between offering its core to others.
const SPINS: usize = 256;
/// A helper sleeps after this long without work, which is many times what waking it costs.
pub(super) const PATIENCE: Duration = Duration::from_micros(500);
/// A helper moves off the caller's core at most this often, in case the other cores are no better.
const MOVE_INTERVAL: Duration = Duration::from_millis(5);

/// Waits for something that another thread is about to do.
pub(super) fn wait_until(condition: impl Fn() -> bool) {
    while !spin_until(&condition) {
        // Only this thread can learn of an interruption, and the other may be in a task that ends on nothing else.
        _ = crate::checkpoint();
        thread::yield_now();
    }
}

/// Waits until the condition holds, or it is time to sleep. Returns whether it holds.
pub(super) fn stay_warm_until(condition: impl Fn() -> bool) -> bool {
    let idle_since = Instant::now();
    while !spin_until(&condition) {
        if idle_since.elapsed() >= PATIENCE {
            return false;
        }
        thread::yield_now();
    }
    true
}

fn spin_until(condition: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if condition() {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}

pub(super) fn sleep() {
    ThreadMemory::trim();
    thread::park();
}

/// When a helper last moved to another core.
#[derive(Default)]
pub(super) struct LastMove(Option<Instant>);

impl LastMove {
    pub fn avoid(&mut self, core: usize) {
        if current_core() == Some(core) && self.0.is_none_or(|moved| moved.elapsed() > MOVE_INTERVAL) {
            leave_core(core);
            self.0 = Some(Instant::now());
        }
    }
}
