//! A session's memory: where each of its variables is.

use super::arena::Arena;
use crate::{
    Element, Result,
    compile::Compiled,
    engine::Pages,
    graph::{ProgramGraph, Source, StandIn, Variable},
};
use once_cell::race::OnceBool;
use tilerun_abi::{NONE, Region};
use tilerun_memory::Reservation;
use tilerun_sdk::{View, ViewMut};

/// Where each variable and selection is.
pub(super) struct Variables {
    /// `None` once the session has ended, and has left them to another.
    pub pages: Option<Pages>,
    /// The part of the pages that nothing has touched yet.
    pub untouched: Reservation,
    /// Dangling for a variable that has no memory in this session.
    pub bases: Vec<*mut u8>,
    /// Whether each variable is in the session's own pages.
    pub allocated: Vec<bool>,
    pub selections: Vec<*const u32>,
    /// During a replay: where its planned variables really are.
    displaced: Vec<*mut u8>,
}

// SAFETY: the pointers are into this value's own pages, and into the program and the packed constants, which its session
// keeps alive. Threads use them only for regions that the compiler proved free of races.
unsafe impl Send for Variables {}
// SAFETY: as above.
unsafe impl Sync for Variables {}

impl Variables {
    /// Uses `inherited` pages if they suit, since the system takes longer to clear new ones than a short run takes.
    pub fn new(compiled: &Compiled, numbers: bool, inherited: Option<Pages>) -> Result<Self> {
        const WHAT: &str = "the program's tensors";
        let graph = &compiled.graph;
        let arena = Arena::new(compiled, numbers);
        let inherited = inherited.filter(|pages| pages.suit(arena.bytes));
        let untouched = Reservation::new(arena.bytes as u64, WHAT)?;
        let is_inherited = inherited.is_some();
        let pages = inherited.map_or_else(|| Pages::busy(arena.bytes, WHAT), Ok)?;
        let base = |(variable, offset): (&Variable, &Option<usize>)| match (variable.source.fixed_values(), offset) {
            (Some(values), _) => values.bytes().as_ptr().cast_mut(),
            (_, Some(offset)) => pages.at(*offset),
            (_, None) => std::ptr::dangling_mut::<u64>().cast(),
        };
        let mut variables = Self {
            bases: graph.variables.iter().zip(&arena.offsets).map(base).collect(),
            allocated: arena.offsets.iter().map(Option::is_some).collect(),
            selections: graph.selections.iter().map(|rows| rows.as_ptr()).collect(),
            displaced: Vec::new(),
            untouched,
            pages: Some(pages),
        };
        for (number, variable) in graph.variables.iter().enumerate() {
            // These are promised zeros.
            if is_inherited && matches!(variable.source, Source::Encoder | Source::State) {
                variables.bytes_mut(graph, number).unwrap_or_default().fill(0);
            }
        }
        Ok(variables)
    }

    /// Points a shared plan's variables at their stand-ins, until [`end_replay`](Self::end_replay).
    pub fn begin_replay(&mut self, stand_ins: &[StandIn]) {
        // All are read first, since one step's result is often the next one's input.
        self.displaced.clear();
        self.displaced.extend(stand_ins.iter().map(|stand_in| self.bases[stand_in.actual]));
        self.swap_displaced(stand_ins);
    }

    pub fn end_replay(&mut self, stand_ins: &[StandIn]) {
        self.swap_displaced(stand_ins);
    }

    fn swap_displaced(&mut self, stand_ins: &[StandIn]) {
        for (stand_in, displaced) in stand_ins.iter().zip(&mut self.displaced) {
            std::mem::swap(&mut self.bases[stand_in.planned], displaced);
        }
    }

    /// In a development build with `TILERUN_POISON` set, fills the computed payload with NaNs, so that a test sees any
    /// element that no vertex writes.
    pub fn poison(&mut self, graph: &ProgramGraph) {
        static WANTED: OnceBool = OnceBool::new();
        if !cfg!(debug_assertions) || !WANTED.get_or_init(|| std::env::var_os("TILERUN_POISON").is_some()) {
            return;
        }
        for (number, variable) in graph.variables.iter().enumerate() {
            if matches!(variable.source, Source::Computed) && !variable.dtype.steers() {
                self.bytes_mut(graph, number).unwrap_or_default().fill(0xff);
            }
        }
    }

    /// A whole variable that the host sets, if this session has it.
    pub fn bytes_mut(&mut self, graph: &ProgramGraph, variable: usize) -> Option<&mut [u8]> {
        let len = graph.variables[variable].bytes();
        // SAFETY: the variable has this many bytes in this value's pages or a buffer lent to be written, and `self` is exclusive.
        self.allocated[variable].then(|| unsafe { std::slice::from_raw_parts_mut(self.bases[variable], len) })
    }

    /// A whole variable of a session that computes numbers.
    pub fn bytes(&self, graph: &ProgramGraph, variable: usize) -> &[u8] {
        let found = &graph.variables[variable];
        assert!(self.allocated[variable] || !found.is_computed());
        // SAFETY: the variable has memory, and the executor writes to it only while it borrows this value exclusively.
        unsafe { std::slice::from_raw_parts(self.bases[variable], found.bytes()) }
    }

    fn first<T>(&self, region: &Region, staging: *mut u8) -> *mut T {
        let base = if region.variable == NONE { staging } else { self.bases[region.variable as usize] };
        base.cast::<T>().wrapping_add(region.offset)
    }

    /// # Safety
    /// The region must be a checked one, of elements the size of `T`, that has memory and that nothing is writing.
    pub unsafe fn view<'a, T: Element>(
        &self,
        graph: &'a ProgramGraph,
        region: &'a Region,
        staging: *mut u8,
    ) -> View<'a, T> {
        let rank = region.rank as usize;
        let rows = graph.selected_rows(region);
        // SAFETY: the caller's promise.
        unsafe {
            View::from_raw_parts(self.first(region, staging), &region.shape[..rank], &region.strides[..rank], rows)
        }
    }

    /// # Safety
    /// As for [`view`](Self::view); and the compiler must have passed the region as one that this task writes.
    pub unsafe fn view_mut<'a, T: Element>(
        &self,
        graph: &'a ProgramGraph,
        region: &'a Region,
        staging: *mut u8,
    ) -> ViewMut<'a, T> {
        let rank = region.rank as usize;
        let rows = graph.selected_rows(region);
        // SAFETY: the caller's promise.
        unsafe {
            ViewMut::from_raw_parts(self.first(region, staging), &region.shape[..rank], &region.strides[..rank], rows)
        }
    }
}
