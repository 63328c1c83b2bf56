//! A session's memory: its variables, and each thread's working space.

use crate::{
    Context, Element, Result,
    compile::{Compiled, Layout},
    graph::{Graph, Source},
};
use memmap2::{MmapMut, MmapRaw};
use std::cell::UnsafeCell;
use tilerun_abi::{NONE, Region, Scratch};
use tilerun_sdk::{View, ViewMut};

/// Huge pages spare large operands most of their TLB misses and page faults. Below this they cost more to clear.
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed pages, which the system provides as they are first touched.
struct Pages {
    map: MmapRaw,
    start: usize,
}

impl Pages {
    fn new(bytes: usize, what: &str) -> Result<Self> {
        tilerun_formats::check_memory(bytes as u64, what)?;
        let huge = bytes >= HUGE_PAGE / 4;
        let padded = if huge { bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE } else { bytes.max(1) };
        let map =
            MmapRaw::from(MmapMut::map_anon(padded).context(|| format!("no memory for the {bytes} bytes of {what}"))?);
        #[cfg(target_os = "linux")]
        if huge {
            // Only advice: all is well without it.
            let _ = map.advise(memmap2::Advice::HugePage);
        }
        Ok(Self { start: if huge { map.as_ptr().align_offset(HUGE_PAGE) } else { 0 }, map })
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.start + offset)
    }
}

/// Where each variable and selection is.
pub(super) struct Variables {
    _pages: Pages,
    pub bytes: usize,
    /// Dangling for a variable that has no memory in this session.
    pub bases: Vec<*mut u8>,
    pub allocated: Vec<bool>,
    pub selections: Vec<*const u32>,
}

// SAFETY: the pointers are into this value's own pages and into the program, which its session keeps alive. Threads use
// them only for regions that the compiler proved free of races.
unsafe impl Send for Variables {}
// SAFETY: as above.
unsafe impl Sync for Variables {}

impl Variables {
    pub fn new(compiled: &Compiled, numbers: bool) -> Result<Self> {
        let (graph, layout) = (&compiled.graph, Layout::new(compiled, numbers));
        let pages = Pages::new(layout.bytes, "the program's tensors")?;
        let base = |(variable, offset): (&crate::graph::Variable, &Option<usize>)| match (&variable.source, offset) {
            (Source::Constant(values), _) => values.bytes().as_ptr().cast_mut(),
            (_, Some(offset)) => pages.at(*offset),
            (_, None) => std::ptr::dangling_mut::<u64>().cast(),
        };
        Ok(Self {
            bases: graph.variables.iter().zip(&layout.offsets).map(base).collect(),
            allocated: layout.offsets.iter().map(Option::is_some).collect(),
            selections: graph.selections.iter().map(|rows| rows.as_ptr()).collect(),
            bytes: layout.bytes,
            _pages: pages,
        })
    }

    /// A whole variable that the host sets, if this session has it.
    pub fn bytes_mut(&mut self, graph: &Graph, variable: usize) -> Option<&mut [u8]> {
        let len = graph.variables[variable].bytes();
        // SAFETY: the variable has this many bytes in this value's pages, which are borrowed exclusively.
        self.allocated[variable].then(|| unsafe { std::slice::from_raw_parts_mut(self.bases[variable], len) })
    }

    /// A whole variable of a session that computes numbers.
    pub fn bytes(&self, graph: &Graph, variable: usize) -> &[u8] {
        let found = &graph.variables[variable];
        assert!(self.allocated[variable] || matches!(found.source, Source::Constant(_)));
        // SAFETY: the variable has memory, and the executor writes to it only while it borrows this value exclusively.
        unsafe { std::slice::from_raw_parts(self.bases[variable], found.bytes()) }
    }

    fn first<T>(&self, region: &Region, staging: *mut u8) -> *mut T {
        let base = if region.variable == NONE { staging } else { self.bases[region.variable as usize] };
        base.cast::<T>().wrapping_add(region.offset)
    }

    /// # Safety
    /// The region must be a checked one, of elements the size of `T`, that has memory and that nothing is writing.
    pub unsafe fn view<'a, T: Element>(&self, graph: &'a Graph, region: &'a Region, staging: *mut u8) -> View<'a, T> {
        let (rank, rows) = (region.rank as usize, graph.selected_rows(region));
        // SAFETY: the caller's promise.
        unsafe {
            View::from_raw_parts(self.first(region, staging), &region.shape[..rank], &region.strides[..rank], rows)
        }
    }

    /// # Safety
    /// As for [`view`](Self::view); and the compiler must have passed the region as one that this task writes.
    pub unsafe fn view_mut<'a, T: Element>(
        &self,
        graph: &'a Graph,
        region: &'a Region,
        staging: *mut u8,
    ) -> ViewMut<'a, T> {
        let (rank, rows) = (region.rank as usize, graph.selected_rows(region));
        // SAFETY: the caller's promise.
        unsafe {
            ViewMut::from_raw_parts(self.first(region, staging), &region.shape[..rank], &region.strides[..rank], rows)
        }
    }
}

/// One thread's working space.
#[repr(align(128))]
pub(super) struct Lane {
    pub staging: *mut u8,
    pub scratch: Scratch,
    /// The execution of a superstep and the vertex type that the scratch memory's tag belongs to.
    pub tagged_by: (u64, Option<crate::plugins::Item>),
}

pub(super) struct Lanes {
    _pages: Pages,
    lanes: Vec<UnsafeCell<Lane>>,
    pub scratch_bytes: usize,
}

// SAFETY: a lane points into this value's own pages, and `get` hands each to one thread.
unsafe impl Send for Lanes {}
// SAFETY: as above.
unsafe impl Sync for Lanes {}

impl Lanes {
    pub fn new(threads: usize, staging_bytes: usize, scratch_bytes: usize) -> Result<Self> {
        // Pages apart, so that one thread's prefetcher does not take another's lines.
        let [staging, scratch] = [staging_bytes, scratch_bytes].map(|bytes| bytes.min(1 << 48).next_multiple_of(4096));
        let pages = Pages::new((staging + scratch).saturating_mul(threads), "the threads' working memory")?;
        let lane = |thread| Lane {
            staging: pages.at(thread * (staging + scratch)),
            scratch: Scratch { bytes: pages.at(thread * (staging + scratch) + staging), len: scratch, tag: 0 },
            tagged_by: (0, None),
        };
        Ok(Self {
            lanes: (0..threads).map(|thread| UnsafeCell::new(lane(thread))).collect(),
            scratch_bytes: scratch,
            _pages: pages,
        })
    }

    /// # Safety
    /// Only the pool's thread of this number may call it, and it may hold one result at a time.
    #[allow(clippy::mut_from_ref, reason = "each thread has its own")]
    pub unsafe fn get(&self, thread: usize) -> &mut Lane {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.lanes[thread].get() }
    }
}
