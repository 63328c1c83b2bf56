//! An engine's threads. They start when first needed, stay warm between supersteps, and sleep when there is no work.

mod placement;
mod system;
mod team;
#[cfg(test)]
mod tests;

use super::{DefaultFloatMode, checkpoint, fork, interrupt::StopSignal};
use crate::{Error, ErrorKind, Result};
use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicPtr, AtomicUsize, Ordering::*},
    },
    thread::{self, JoinHandle},
};
use system::SEATS;
use team::Team;
use tilerun_model::ensure;
use tilerun_sdk::__private::catch_panic;

/// A pool, and how many of its threads one program may use.
pub(crate) struct Threads {
    pool: Arc<Pool>,
    /// The caller counts as one.
    pub count: usize,
}

impl Threads {
    pub fn new(pool: Arc<Pool>, count: usize) -> Self {
        Self { pool, count: count.clamp(1, SEATS) }
    }

    /// Calls `task`, which must not panic, with each number below `tasks`.
    #[inline]
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        let _mode = DefaultFloatMode::enter();
        match self.count.min(tasks).saturating_sub(1) {
            helpers if helpers == 0 || u32::try_from(tasks).is_err() => (0..tasks).for_each(task),
            helpers => self.pool.helpers().run(helpers, tasks, task),
        }
    }

    /// Runs tasks that may fail, panic or be interrupted. Of several failures it returns the first task's, whichever
    /// thread met it, and it starts no task after that one.
    pub fn try_run(&self, tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        ensure!(u32::try_from(tasks).is_ok(), "{tasks} tasks are too many");
        let needed = AtomicUsize::new(tasks);
        let failure = Mutex::new(None::<Error>);
        let attempt = |signal: StopSignal, number: usize| {
            if number >= needed.load(Relaxed) {
                return;
            }
            if let Err(error) = signal.heed(|| catch_panic(|| checkpoint().and_then(|()| task(number)))) {
                let still_needed = if error.kind() == ErrorKind::Interrupted { 0 } else { number };
                let mut failure = failure.lock().unwrap_or_else(PoisonError::into_inner);
                if still_needed < needed.fetch_min(still_needed, Relaxed) {
                    *failure = Some(error);
                }
            }
        };
        StopSignal::of_this_thread(|signal| self.run(tasks, &|number| attempt(signal, number)));
        failure.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), Err)
    }
}

#[derive(Default)]
pub(crate) struct Pool {
    /// Null, or a `Box`. One made before a `fork` is never freed in the child, which lacks its threads.
    helpers: AtomicPtr<Helpers>,
}

/// A pool's threads in one process.
struct Helpers {
    generation: usize,
    team: Arc<Team>,
    /// The most that any caller has wanted.
    wanted: AtomicUsize,
    started: Mutex<Vec<JoinHandle<()>>>,
}

impl Pool {
    fn helpers(&self) -> &Helpers {
        let generation = fork::generation();
        loop {
            let current = self.helpers.load(Acquire);
            // SAFETY: nothing that was stored here is freed while the pool is borrowed.
            if let Some(helpers) = unsafe { current.as_ref() }.filter(|helpers| helpers.generation == generation) {
                return helpers;
            }
            let team = Arc::new(Team::new());
            let new = Helpers { generation, team, wanted: AtomicUsize::new(0), started: Mutex::default() };
            let new = Box::into_raw(Box::new(new));
            if self.helpers.compare_exchange(current, new, Release, Relaxed).is_err() {
                // SAFETY: it is the box from above, and no other thread has seen it.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let helpers = *self.helpers.get_mut();
        // SAFETY: it is null or a box, which nothing else can be using now.
        unsafe {
            if helpers.as_ref().is_some_and(|helpers| helpers.generation == fork::generation()) {
                drop(Box::from_raw(helpers));
            }
        }
    }
}

impl Helpers {
    fn run(&self, helpers: usize, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        if helpers > self.wanted.load(Relaxed) {
            self.start(helpers);
        }
        self.team.run(helpers, tasks, task);
    }

    /// Fewer threads give the same results, so a thread that cannot start is only worth a warning.
    #[cold]
    fn start(&self, helpers: usize) {
        let mut started = self.started.lock().unwrap_or_else(PoisonError::into_inner);
        for helper in started.len() + 1..=helpers {
            let team = self.team.clone();
            let serve = move || {
                let _mode = DefaultFloatMode::enter();
                team.serve(helper);
            };
            match thread::Builder::new().name(format!("tilerun-{helper}")).spawn(serve) {
                Ok(thread) => started.push(thread),
                Err(cause) => {
                    log::warn!("computing on {helper} threads, since no more can start: {cause}");
                    break;
                }
            }
            self.team.enlist(helper);
        }
        self.wanted.fetch_max(helpers, Relaxed);
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        let started = self.started.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.team.close(started.len());
        started.drain(..).for_each(|thread| drop(thread.join()));
    }
}
