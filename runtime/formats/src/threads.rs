//! Short-lived threads for large files.

use std::{panic::resume_unwind, thread};

/// Reading the file is serial, so more threads than this gain nothing.
const MOST: usize = 8;

/// Runs `work` on up to `wanted` threads, the caller's included, and returns what each gave.
///
/// The threads must share out the work themselves: there may be only one, as when no stack can be had.
pub(crate) fn run<T: Send>(wanted: usize, work: &(dyn Fn() -> T + Sync)) -> Vec<T> {
    if wanted <= 1 {
        return vec![work()];
    }
    let count = thread::available_parallelism().map_or(1, usize::from).min(wanted).min(MOST);
    thread::scope(|scope| {
        let others: Vec<_> = (1..count).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let mut results = vec![work()];
        results.extend(others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))));
        results
    })
}
