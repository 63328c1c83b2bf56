//! What every program shares: the plugins, and one pool of threads.

mod float_mode;
mod fork;
mod interrupt;
mod pages;
mod pool;
mod thread_memory;

pub use float_mode::DefaultFloatMode;
pub use fork::{ForkSafeCell, ForkSafeLock};
pub use interrupt::{checkpoint, interruptible};
pub(crate) use pages::Pages;
pub(crate) use pool::{Pool, Threads};
pub(crate) use thread_memory::{ThreadMemory, WorkingBytes};

use crate::{Plugins, Result};
use std::sync::{Arc, Weak};

/// Plugins and one pool of threads, for any number of programs and concurrent callers. Clones share both.
///
/// A thread starts when a superstep first has a use for it, and stops when the engine and all its programs are gone.
/// An idle engine uses no CPU. A run uses at most [`Target::threads`](crate::Target::threads), the caller's among them;
/// while other callers keep the pool busy it uses fewer, and gives the same results. In the child of a `fork`, the
/// engine starts new threads.
#[derive(Clone)]
pub struct Engine {
    plugins: Plugins,
    pool: Arc<Pool>,
}

impl Engine {
    /// An engine with a pool of its own.
    pub fn new(plugins: Plugins) -> Self {
        Self { plugins, pool: Arc::default() }
    }

    /// An engine on the process's default pool, which [`ProgramBuilder::compile`](crate::ProgramBuilder::compile) uses
    /// too.
    pub fn shared(plugins: Plugins) -> Self {
        static DEFAULT: ForkSafeLock<Weak<Pool>> = ForkSafeLock::new(Weak::new());
        let pool = DEFAULT.with(|default| {
            let pool = default.upgrade().unwrap_or_default();
            *default = Arc::downgrade(&pool);
            pool
        });
        Self { plugins, pool }
    }

    /// The plugins that its programs can use.
    pub fn plugins(&self) -> &Plugins {
        &self.plugins
    }

    /// Calls `task` with each number below `tasks`, on at most `threads` threads, this one among them. Of several
    /// failures it returns that of the lowest number.
    pub fn in_parallel(&self, threads: usize, tasks: usize, task: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        self.threads(threads).try_run(tasks, task)
    }

    pub(crate) fn threads(&self, count: usize) -> Threads {
        Threads::new(self.pool.clone(), count)
    }
}
