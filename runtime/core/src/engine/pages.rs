//! Memory straight from the system.

use crate::{Error, ErrorKind, Result};
use memmap2::{MmapMut, MmapRaw};

/// Huge pages spare large operands most of their TLB misses and page faults.
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed pages, which the system provides as they are first touched.
pub(crate) struct Pages {
    map: MmapRaw,
    start: usize,
    len: usize,
}

impl Pages {
    /// For memory that every run goes over. From a quarter of a huge page on, it is worth rounding up to whole ones.
    pub fn busy(bytes: usize, what: &str) -> Result<Self> {
        let is_large = bytes >= HUGE_PAGE / 4;
        Self::new(if is_large { bytes.checked_next_multiple_of(HUGE_PAGE).unwrap_or(bytes) } else { bytes }, what)
    }

    /// With as many huge pages as `bytes` fill.
    pub fn new(bytes: usize, what: &str) -> Result<Self> {
        let huge_bytes = bytes / HUGE_PAGE * HUGE_PAGE;
        let padded = if huge_bytes > 0 { bytes.saturating_add(HUGE_PAGE) } else { bytes.max(1) };
        let map = MmapRaw::from(MmapMut::map_anon(padded).map_err(|cause| {
            Error::new(format_args!("no memory for the {bytes} bytes of {what}: {cause}"))
                .with_kind(ErrorKind::OutOfMemory)
        })?);
        let start = if huge_bytes > 0 { map.as_ptr().align_offset(HUGE_PAGE) } else { 0 };
        #[cfg(target_os = "linux")]
        if huge_bytes > 0 {
            // Only advice: all is well without it.
            let _ = map.advise_range(memmap2::Advice::HugePage, start, huge_bytes);
        }
        Ok(Self { map, start, len: bytes })
    }

    /// Whether they could serve as [`busy`](Self::busy) pages of so many bytes, without wasting much.
    pub fn suit(&self, bytes: usize) -> bool {
        const MOST_WASTE: usize = 16 * HUGE_PAGE;
        self.len().checked_sub(bytes).is_some_and(|waste| waste <= MOST_WASTE)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        self.map.as_mut_ptr().wrapping_add(self.start + offset)
    }
}
