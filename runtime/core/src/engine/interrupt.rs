//! Lets a caller stop long work, as Ctrl-C does in Python.

use crate::{Error, ErrorKind, Result};
use std::{
    cell::Cell,
    ptr::NonNull,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

/// Soon enough for a person, and seldom enough that asking may be slow.
const INTERVAL: Duration = Duration::from_millis(50);

struct Watch<'a> {
    should_stop: &'a dyn Fn() -> bool,
    next_question: Cell<Option<Instant>>,
    /// Helper threads read it too.
    stopped: AtomicBool,
}

thread_local! {
    static WATCH: Cell<Option<NonNull<Watch<'static>>>> = const { Cell::new(None) };
    /// On a helper thread: whether the caller whose task it is doing has been told to stop.
    static CALLER_STOPPED: Cell<Option<NonNull<AtomicBool>>> = const { Cell::new(None) };
}

/// Sets the thread's watch until it is dropped.
struct Scope(Option<NonNull<Watch<'static>>>);

impl Scope {
    fn of(watch: Option<&Watch>) -> Self {
        Self(WATCH.replace(watch.map(|watch| NonNull::from(watch).cast())))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        WATCH.set(self.0);
    }
}

/// Does `work`, and while that plans or runs a program, asks `should_stop` on this thread about every 50 ms.
///
/// Once it says `true`, the planning or the run fails with [`ErrorKind::Interrupted`] as soon as the tasks in hand are
/// done. The session can be run again.
pub fn interruptible<R>(should_stop: impl Fn() -> bool, work: impl FnOnce() -> R) -> R {
    let watch = Watch { should_stop: &should_stop, next_question: Cell::new(None), stopped: AtomicBool::new(false) };
    let _scope = Scope::of(Some(&watch));
    work()
}

/// Fails if this thread is within [`interruptible`] and has been told to stop. Call it in a long loop of your own.
#[inline]
pub fn checkpoint() -> Result<()> {
    // SAFETY: each is set only while a call further up this thread's stack keeps it alive.
    let is_stopped = unsafe {
        match WATCH.get() {
            Some(watch) => watch.as_ref().says_stop(),
            None => CALLER_STOPPED.get().is_some_and(|flag| flag.as_ref().load(Relaxed)),
        }
    };
    if is_stopped { Err(Error::new("interrupted").with_kind(ErrorKind::Interrupted)) } else { Ok(()) }
}

/// Lets the tasks of this thread's caller learn, on any thread, that it has been told to stop.
#[derive(Clone, Copy)]
pub(super) struct StopSignal<'a>(Option<&'a AtomicBool>);

impl StopSignal<'_> {
    #[inline]
    pub fn of_this_thread<R>(work: impl FnOnce(StopSignal) -> R) -> R {
        // SAFETY: as in `checkpoint`, and `work` cannot keep the signal.
        work(StopSignal(WATCH.get().map(|watch| unsafe { &watch.as_ref().stopped })))
    }

    /// Does `task`, which must not panic, with checkpoints that obey the signal.
    #[inline]
    pub fn heed<R>(self, task: impl FnOnce() -> R) -> R {
        let outer = CALLER_STOPPED.replace(self.0.map(NonNull::from));
        let result = task();
        CALLER_STOPPED.set(outer);
        result
    }
}

impl Watch<'_> {
    fn says_stop(&self) -> bool {
        let now = Instant::now();
        match self.next_question.get() {
            Some(due) if now < due || self.stopped.load(Relaxed) => return self.stopped.load(Relaxed),
            Some(_) => {
                // The answer may come from a signal handler that runs a program of its own.
                let _unwatched = Scope::of(None);
                self.stopped.store((self.should_stop)(), Relaxed);
            }
            None => {}
        }
        self.next_question.set(Some(now + INTERVAL));
        self.stopped.load(Relaxed)
    }
}
