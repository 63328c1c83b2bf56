//! Lets a caller stop long work, as Ctrl-C does in Python.

use crate::{Error, ErrorKind, Result};
use std::{
    cell::Cell,
    ptr::NonNull,
    time::{Duration, Instant},
};

/// Soon enough for a person, and seldom enough that asking may be slow.
const INTERVAL: Duration = Duration::from_millis(50);

struct Watch<'a> {
    should_stop: &'a dyn Fn() -> bool,
    next_question: Cell<Option<Instant>>,
    stopped: Cell<bool>,
}

thread_local! {
    static WATCH: Cell<Option<NonNull<Watch<'static>>>> = const { Cell::new(None) };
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
    let watch = Watch { should_stop: &should_stop, next_question: Cell::new(None), stopped: Cell::new(false) };
    let _scope = Scope::of(Some(&watch));
    work()
}

/// Fails if this thread is within [`interruptible`] and has been told to stop. Call it in a long loop of your own.
#[inline]
pub fn checkpoint() -> Result<()> {
    match WATCH.get() {
        // SAFETY: a watch is set only while `interruptible`, further up this thread's stack, keeps it alive.
        Some(watch) if unsafe { watch.as_ref() }.says_stop() => {
            Err(Error::new("interrupted").with_kind(ErrorKind::Interrupted))
        }
        _ => Ok(()),
    }
}

impl Watch<'_> {
    fn says_stop(&self) -> bool {
        let now = Instant::now();
        match self.next_question.get() {
            Some(due) if now < due || self.stopped.get() => return self.stopped.get(),
            Some(_) => {
                // The answer may come from a signal handler that runs a program of its own.
                let _unwatched = Scope::of(None);
                self.stopped.set((self.should_stop)());
            }
            None => {}
        }
        self.next_question.set(Some(now + INTERVAL));
        self.stopped.get()
    }
}
