//! Two ways to compute without the GIL, both of which Ctrl-C stops.

use crate::error::{OrRaise, catching_panics};
use pyo3::prelude::*;
use std::{
    cell::{Cell, OnceCell},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};
use tilerun::{Error, Result};
use tilerun_model::Context;

/// Does `work` on this thread, at no cost to a short call. A signal is noticed between two of the runtime's tasks.
pub fn on_this_thread<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let (outcome, raised) = py.detach(|| {
        let signals = Signals::default();
        let outcome = catching_panics(|| tilerun::interruptible(|| signals.handler_raised(), work));
        (outcome, signals.raised.into_inner())
    });
    raised.map_or_else(|| outcome.or_raise(), Err)
}

/// Does `work` on a new thread, for work that cannot always stop soon: reading a file, or a planner's search.
///
/// After a signal the caller returns at once, and the thread ends at the runtime's next checkpoint.
pub fn on_own_thread<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> PyResult<T> {
    /// What the command's main thread has.
    const STACK_BYTES: usize = 8 << 20;
    const PATIENCE: Duration = Duration::from_millis(50);

    on_this_thread(py, || {
        let abandoned = Arc::new(AtomicBool::new(false));
        let (sender, receiver) = mpsc::channel();
        let is_abandoned = abandoned.clone();
        let worker = move || {
            let outcome = catching_panics(|| tilerun::interruptible(|| is_abandoned.load(Relaxed), work));
            // Nobody may be listening any more.
            let _ = sender.send(outcome);
        };
        let worker =
            thread::Builder::new().stack_size(STACK_BYTES).spawn(worker).context(|| "cannot start a thread")?;
        loop {
            match receiver.recv_timeout(PATIENCE) {
                Err(RecvTimeoutError::Timeout) => {
                    tilerun::checkpoint().inspect_err(|_| abandoned.store(true, Relaxed))?;
                }
                outcome => {
                    // The caller may fork next, and should then have no thread that is half gone.
                    let _ = worker.join();
                    return outcome.map_err(Error::new)?;
                }
            }
        }
    })
}

/// Runs Python's signal handlers during one call.
#[derive(Default)]
struct Signals {
    raised: OnceCell<PyErr>,
    /// Only the main thread runs handlers, so another need not wait for the GIL twice.
    is_other_thread: Cell<bool>,
}

impl Signals {
    fn handler_raised(&self) -> bool {
        let check = |py: Python<'_>| {
            py.check_signals()?;
            let threading = py.import("threading")?;
            let main_thread = threading.call_method0("main_thread")?.getattr("ident")?;
            self.is_other_thread.set(main_thread.ne(threading.call_method0("get_ident")?)?);
            PyResult::Ok(())
        };
        if !self.is_other_thread.get()
            && let Some(Err(raised)) = Python::try_attach(check)
        {
            self.raised.get_or_init(|| raised);
        }
        self.raised.get().is_some()
    }
}
