//! Threads that stay warm between supersteps, and sleep when a session is idle.
//!
//! Threads claim tasks; nothing waits for a thread that has claimed none. So the caller finishes a superstep alone if
//! another process has the other cores.

use super::placement::{current_core, leave_core};
use crate::{Context, Result};
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// A waiting thread spins this many times between offering its core to others.
const SPINS: usize = 256;
/// It sleeps after this long without work, which is many times what waking it costs.
const PATIENCE: Duration = Duration::from_micros(500);
/// A helper moves off the caller's core at most this often, in case the other cores are no better.
const MOVE_INTERVAL: Duration = Duration::from_millis(5);

/// Takes the thread's number and the task's. It must not panic.
type Job<'a> = &'a (dyn Fn(usize, usize) + Sync);

pub(super) struct Pool {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<()>>,
}

/// Keeps a value off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Alone<T>(T);

struct Shared {
    /// Each thread's unclaimed tasks: the first in the low half, the end in the high. A thread starts on the same tasks
    /// in every run, and so finds their data in its cache.
    queues: Vec<Alone<AtomicU64>>,
    /// Points to the current [`Job`].
    job: Alone<AtomicPtr<()>>,
    unfinished: Alone<AtomicUsize>,
    jobs_started: Alone<AtomicU64>,
    sleepers: Alone<AtomicUsize>,
    /// Where the caller last started a job, or `usize::MAX`.
    caller_core: Alone<AtomicUsize>,
    closing: AtomicBool,
}

impl Pool {
    /// `threads` counts the caller.
    pub fn new(threads: usize) -> Result<Self> {
        let shared = Arc::new(Shared {
            queues: (0..threads).map(|_| Alone::default()).collect(),
            job: Alone::default(),
            unfinished: Alone::default(),
            jobs_started: Alone::default(),
            sleepers: Alone::default(),
            caller_core: Alone(AtomicUsize::new(current_core().unwrap_or(usize::MAX))),
            closing: AtomicBool::new(false),
        });
        let mut pool = Self { shared, helpers: Vec::new() };
        for number in 1..threads {
            let shared = pool.shared.clone();
            let helper = thread::Builder::new().name(format!("tilerun-{number}")).spawn(move || shared.help(number));
            pool.helpers.push(helper.context(|| format!("cannot start {threads} threads"))?);
        }
        if threads > 1 {
            thread::yield_now();
        }
        Ok(pool)
    }

    /// Runs `job` once for each task below `tasks`, and returns when all are done. The caller is thread 0.
    pub fn run(&mut self, tasks: usize, job: Job) {
        if tasks <= 1 || self.helpers.is_empty() {
            return (0..tasks).for_each(|task| job(0, task));
        }
        assert!(u32::try_from(tasks).is_ok(), "too many tasks");
        let shared = &*self.shared;
        shared.job.0.store(std::ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        shared.unfinished.0.store(tasks, Relaxed);
        let start = |thread: usize| (tasks * thread).div_ceil(shared.queues.len()) as u64;
        for (thread, queue) in shared.queues.iter().enumerate() {
            queue.0.store(start(thread) | start(thread + 1) << 32, Release);
        }
        if let Some(core) = current_core().filter(|&core| core != shared.caller_core.0.load(Relaxed)) {
            shared.caller_core.0.store(core, Relaxed);
        }
        shared.jobs_started.0.fetch_add(1, SeqCst);
        if shared.sleepers.0.load(SeqCst) > 0 {
            self.helpers.iter().for_each(|helper| helper.thread().unpark());
            // A helper that woke on this core has to run in order to leave it.
            thread::yield_now();
        }

        shared.work(0);
        while !spin_until(|| shared.unfinished.0.load(Acquire) == 0) {
            thread::yield_now();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, SeqCst);
        self.shared.jobs_started.0.fetch_add(1, SeqCst);
        self.helpers.iter().for_each(|helper| helper.thread().unpark());
        self.helpers.drain(..).for_each(|helper| drop(helper.join()));
    }
}

impl Shared {
    fn help(&self, thread: usize) {
        let (mut seen, mut moved) = (0, None::<Instant>);
        while !self.closing.load(SeqCst) {
            let caller_core = self.caller_core.0.load(Relaxed);
            if current_core() == Some(caller_core) && moved.is_none_or(|moved| moved.elapsed() > MOVE_INTERVAL) {
                leave_core(caller_core);
                moved = Some(Instant::now());
            }
            self.work(thread);
            let idle_since = Instant::now();
            let started = || self.jobs_started.0.load(SeqCst);
            while !spin_until(|| started() != seen) {
                if idle_since.elapsed() < PATIENCE {
                    thread::yield_now();
                    continue;
                }
                self.sleepers.0.fetch_add(1, SeqCst);
                if started() == seen {
                    thread::park();
                    moved = None;
                }
                self.sleepers.0.fetch_sub(1, SeqCst);
            }
            seen = started();
        }
    }

    /// Takes this thread's tasks from the front, then the others' from the back.
    fn work(&self, thread: usize) {
        let mut done = 0;
        for owner in (thread..self.queues.len()).chain(0..thread) {
            while let Some(task) = claim(&self.queues[owner].0, owner == thread) {
                // SAFETY: `run` published the job before the task, and does not return until the task is counted.
                let job = unsafe { *self.job.0.load(Relaxed).cast::<Job>() };
                job(thread, task);
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.0.fetch_sub(done, Release);
        }
    }
}

fn claim(queue: &AtomicU64, from_front: bool) -> Option<usize> {
    let ends = |queue: u64| (queue as u32 as usize, (queue >> 32) as usize);
    let shorten =
        |queue| (ends(queue).0 < ends(queue).1).then(|| if from_front { queue + 1 } else { queue - (1 << 32) });
    let (first, end) = ends(queue.fetch_update(Acquire, Relaxed, shorten).ok()?);
    Some(if from_front { first } else { end - 1 })
}

fn spin_until(condition: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        condition() || {
            std::hint::spin_loop();
            false
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_whether_helpers_are_awake_or_asleep() {
        let mut pool = Pool::new(3).unwrap();
        for round in 0..600 {
            let counts: Vec<_> = (0..round % 40).map(|_| AtomicUsize::new(0)).collect();
            pool.run(counts.len(), &|_, task| _ = counts[task].fetch_add(1, Relaxed));
            assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
            if round % 100 == 0 {
                thread::sleep(4 * PATIENCE);
            }
        }
    }

    #[test]
    fn idle_helpers_go_to_sleep() {
        let mut pool = Pool::new(3).unwrap();
        pool.run(8, &|_, _| {});
        let asleep = (0..5000).any(|_| {
            thread::sleep(Duration::from_millis(2));
            pool.shared.sleepers.0.load(SeqCst) == 2
        });
        assert!(asleep);
    }
}
