//! Each thread's working memory. It belongs to the thread, so any number of sessions need only one for each.

use super::Pages;
use crate::{Result, plugins::Item};
use std::cell::Cell;
use tilerun_abi::Scratch;

/// A thread with nothing to do keeps no more than this.
const KEPT_BYTES: usize = 32 << 20;
/// No machine has this much. A larger request is cut to it, so that it is refused and does not overflow.
const MOST_BYTES: usize = 1 << 48;

thread_local! {
    static OWN: Cell<Option<Box<ThreadMemory>>> = const { Cell::new(None) };
}

/// The most that any vertex of a session needs.
#[derive(Clone, Copy, Default)]
pub(crate) struct WorkingBytes {
    pub staging: usize,
    pub scratch: usize,
}

pub(crate) struct ThreadMemory {
    pages: Pages,
    capacity: usize,
    /// Where scattered tensors are gathered for a field that needs them in one piece.
    pub staging: *mut u8,
    pub scratch: Scratch,
    /// The execution of a superstep and the vertex type that the scratch memory's tag belongs to.
    pub tagged_by: Option<(u64, Item)>,
}

impl ThreadMemory {
    /// Lends this thread's memory to `task`, after growing it if need be.
    #[inline]
    pub fn lend(needed: WorkingBytes, task: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let [staging, scratch] =
            [needed.staging, needed.scratch].map(|bytes| bytes.min(MOST_BYTES).next_multiple_of(4096));
        // Taken out meanwhile, so that a vertex which runs a program of its own does not share it.
        let own = OWN.try_with(Cell::take).ok().flatten().filter(|memory| memory.capacity >= staging + scratch);
        let mut memory = own.map_or_else(|| Self::new(staging + scratch), Ok)?;
        memory.scratch.len = scratch;
        memory.staging = memory.pages.at(scratch);
        let outcome = task(&mut memory);
        let _ = OWN.try_with(|own| own.set(Some(memory)));
        outcome
    }

    #[cold]
    fn new(bytes: usize) -> Result<Box<Self>> {
        const WHAT: &str = "a thread's working memory";
        tilerun_memory::check_memory(bytes as u64, WHAT)?;
        // Room to spare costs nothing until it is touched, and a growing batch size then seldom maps it again.
        let capacity = if bytes < KEPT_BYTES { bytes.next_power_of_two() } else { bytes };
        let pages = Pages::busy(capacity, WHAT)?;
        let scratch = Scratch { bytes: pages.at(0), len: 0, tag: 0 };
        Ok(Box::new(Self { staging: pages.at(0), pages, capacity, scratch, tagged_by: None }))
    }

    /// Frees this thread's memory if it is large.
    pub fn trim() {
        let _ = OWN.try_with(|own| own.set(own.take().filter(|memory| memory.capacity <= KEPT_BYTES)));
    }
}
