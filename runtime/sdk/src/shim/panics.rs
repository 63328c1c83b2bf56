//! Turns a panic into an error that says where it happened, and keeps it off standard error.

use crate::{Error, ErrorKind, Result};
use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static LOCATION: Cell<Option<String>> = const { Cell::new(None) };
}

/// Runs `body`, and returns its panic as an error.
#[inline]
pub fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    // A `fork` could leave a `Once` locked for good.
    static HAS_HOOK: AtomicBool = AtomicBool::new(false);
    if !HAS_HOOK.load(Relaxed) && !std::thread::panicking() && !HAS_HOOK.swap(true, Relaxed) {
        install_hook();
    }
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(body));
    CATCHING.set(outer);
    outcome.unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or_else(|| payload.downcast_ref().copied());
        let location = LOCATION.take().map(|location| format!(" at {location}")).unwrap_or_default();
        Err(Error::new(format_args!("panic{location}: {}", message.unwrap_or("no message")))
            .with_kind(ErrorKind::Panic))
    })
}

/// Panics anywhere else still reach the hook that was there before.
fn install_hook() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if CATCHING.get() {
            let _ = LOCATION.try_with(|location| location.set(info.location().map(ToString::to_string)));
        } else {
            previous(info);
        }
    }));
}
