//! Allocation that ends in an error, not an abort, when memory runs out.

use bytemuck::Zeroable;
use std::{
    hint::black_box,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tilerun_model::{Error, ErrorKind, Result};

/// The operating system is asked only once requests add up to this much.
const BETWEEN_QUESTIONS: u64 = 8 << 20;
/// Left for allocations that cannot fail, an error's message among them. Freeing less than this would also make glibc
/// keep, and no longer return, the blocks that readers free as they go.
const HEADROOM: u64 = 33 << 20;

/// Bytes granted since the last question.
static UNASKED: AtomicU64 = AtomicU64::new(0);
/// The sum of every [`Reservation`].
static RESERVED: AtomicU64 = AtomicU64::new(0);

/// The machine's memory, or the control group's where that is less.
fn installed_bytes() -> u64 {
    // Not a `LazyLock`, which a `fork` could leave locked.
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    if KNOWN.load(Relaxed) == 0 {
        KNOWN.store(ask_for_installed_bytes(), Relaxed);
    }
    KNOWN.load(Relaxed)
}

fn ask_for_installed_bytes() -> u64 {
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory();
    let group = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
        system.process(pid)?.cgroup_limits()
    });
    let known = [system.total_memory(), group.map_or(0, |group| group.total_memory)];
    known.into_iter().filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX)
}

/// Refuses `bytes` more of memory if, with all that the process already holds, they are more than the machine or the
/// control group has, or if the process may not map them.
///
/// `what` is the subject of the message: "`what` needs 3.0 TiB of memory". Small sizes mostly return at once.
pub fn check_memory(bytes: u64, what: &str) -> Result<()> {
    if bytes <= BETWEEN_QUESTIONS && UNASKED.fetch_add(bytes, Relaxed) + bytes <= BETWEEN_QUESTIONS {
        return Ok(());
    }
    let installed = installed_bytes();
    let held = resident_bytes().saturating_add(RESERVED.load(Relaxed));
    if bytes.saturating_add(held).saturating_add(HEADROOM) > installed {
        let [needed, installed, held] = [bytes, installed, held].map(size);
        let message =
            format!("{what} needs {needed} of memory, but this machine has {installed}, of which {held} is in use");
        return Err(Error::new(message).with_kind(ErrorKind::OutOfMemory));
    }
    check_address_space(bytes, what)?;
    UNASKED.store(0, Relaxed);
    Ok(())
}

/// Memory that has been mapped but not yet touched. The system does not count it, so [`check_memory`] does.
#[derive(Default)]
pub struct Reservation(u64);

impl Reservation {
    /// Reserves `bytes`, if [`check_memory`] allows them.
    pub fn new(bytes: u64, what: &str) -> Result<Self> {
        check_memory(bytes, what)?;
        RESERVED.fetch_add(bytes, Relaxed);
        Ok(Self(bytes))
    }

    /// Gives up `bytes`, which have now been touched.
    pub fn release(&mut self, bytes: u64) {
        let bytes = bytes.min(self.0);
        if bytes > 0 {
            RESERVED.fetch_sub(bytes, Relaxed);
            self.0 -= bytes;
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.release(u64::MAX);
    }
}

/// The process's memory that no file backs, as Linux reports it. The system can take the rest back.
fn resident_bytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.trim().strip_suffix(" kB")?.parse().ok());
    1024 * kib.unwrap_or(0u64)
}

/// Untouched pages cost nothing, and a trial meets every limit on address space.
fn check_address_space(bytes: u64, what: &str) -> Result<()> {
    let mut trial = Vec::<u8>::new();
    let size = usize::try_from(bytes.saturating_add(HEADROOM)).unwrap_or(usize::MAX);
    trial.try_reserve_exact(size).map_err(|_| exhausted(bytes, what))?;
    black_box(trial);
    Ok(())
}

fn exhausted(bytes: u64, what: &str) -> Error {
    Error::new(format_args!("{what} needs another {} of memory, which this process cannot get", size(bytes)))
        .with_kind(ErrorKind::OutOfMemory)
}

fn size(bytes: u64) -> String {
    let power = bytes.max(1 << 10).ilog(1024);
    let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
    format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
}

const TENSOR: &str = "the tensor";

/// Checks that `count` items of `size` bytes fit, and returns their bytes.
pub fn check_items(count: usize, size: usize) -> Result<u64> {
    let bytes = (count as u64).saturating_mul(size as u64);
    check_memory(bytes, TENSOR).map(|()| bytes)
}

/// So many zeros.
pub fn zeroed<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    let bytes = check_items(count, size_of::<T>())?;
    bytemuck::allocation::try_zeroed_vec(count).map_err(|()| exhausted(bytes, TENSOR))
}

/// An empty list with room for so many items.
pub fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, count, count).map(|()| items)
}

/// Makes room for `more` items that have arrived. Capacity doubles, but not past the `claimed` final length, so a
/// claim alone allocates nothing and a true one wastes nothing.
#[inline]
pub fn reserve<T>(items: &mut Vec<T>, more: usize, claimed: usize) -> Result<()> {
    #[cold]
    fn grow<T>(items: &mut Vec<T>, more: usize, claimed: usize) -> Result<()> {
        let needed = items.len().saturating_add(more);
        let doubled = (items.len() * 2).max(needed).max(4);
        let capacity = if needed <= claimed { doubled.min(claimed) } else { doubled };
        let bytes = check_items(capacity, size_of::<T>())?;
        items.try_reserve_exact(capacity - items.len()).map_err(|_| exhausted(bytes, TENSOR))
    }
    if items.capacity() - items.len() < more { grow(items, more, claimed) } else { Ok(()) }
}

/// Appends to a vector whose final length is unknown.
#[inline]
pub fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    reserve(items, 1, 0).map(|()| items.push(item))
}

/// Truncates a vector and gives the rest of its memory back.
pub fn shorten<T>(items: &mut Vec<T>, length: usize) {
    items.truncate(length);
    items.shrink_to_fit();
}
