//! Short-lived threads for large files.

use std::{panic::resume_unwind, thread};

/// Reading the file is serial, so more threads than this gain nothing.
const MOST: usize = 8;

/// How many threads to use for work that could occupy `wanted`.
pub(crate) fn count(wanted: usize) -> usize {
    if wanted <= 1 { 1 } else { thread::available_parallelism().map_or(1, usize::from).min(wanted).min(MOST) }
}

/// Runs `work` on `count` threads, the caller's included, and returns what each gave.
///
/// The threads must share out the work themselves: there may be fewer, as when no stack can be had.
pub(crate) fn run<T: Send>(count: usize, work: &(dyn Fn() -> T + Sync)) -> Vec<T> {
    thread::scope(|scope| {
        let others: Vec<_> = (1..count).filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok()).collect();
        let mut results = vec![work()];
        results.extend(others.into_iter().map(|other| other.join().unwrap_or_else(|panic| resume_unwind(panic))));
        results
    })
}
