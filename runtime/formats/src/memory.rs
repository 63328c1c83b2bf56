//! Allocation that ends in an error, not an abort, when memory runs out.

use bytemuck::Zeroable;
use std::{hint::black_box, sync::LazyLock};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tilerun_model::{Error, Result, ensure};

/// Sizes up to this are not worth a question to the operating system.
const SMALL: u64 = 32 << 20;

/// The machine's memory, or the control group's where that is less.
static INSTALLED: LazyLock<u64> = LazyLock::new(|| {
    let Ok(mut system) = System::new() else { return u64::MAX };
    system.refresh_memory();
    let group = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
        system.process(pid)?.cgroup_limits()
    });
    let known = [system.total_memory(), group.map_or(0, |group| group.total_memory)];
    known.into_iter().filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX)
});

/// Refuses `bytes` if they are more than the machine or the control group has, or than the process may still map.
///
/// `what` is the subject of the message: "`what` needs 3.0 TiB of memory". Small sizes return at once.
pub fn check_memory(bytes: u64, what: &str) -> Result<()> {
    if bytes <= SMALL {
        return Ok(());
    }
    ensure!(bytes <= *INSTALLED, "{what} needs {} of memory, but this machine has {}", size(bytes), size(*INSTALLED));
    check_address_space(bytes, what)
}

/// Untouched pages cost nothing, and a trial meets every limit on address space.
fn check_address_space(bytes: u64, what: &str) -> Result<()> {
    /// Left for allocations that cannot fail, an error's message among them. Freeing less than this would also
    /// make glibc keep, and no longer return, the blocks that readers free as they go.
    const HEADROOM: usize = 33 << 20;

    let mut trial = Vec::<u8>::new();
    let size = usize::try_from(bytes).unwrap_or(usize::MAX).saturating_add(HEADROOM);
    trial.try_reserve_exact(size).map_err(|_| exhausted(bytes, what))?;
    black_box(trial);
    Ok(())
}

fn exhausted(bytes: u64, what: &str) -> Error {
    Error::new(format_args!("{what} needs another {} of memory, which this process cannot get", size(bytes)))
}

fn size(bytes: u64) -> String {
    let power = bytes.max(1 << 10).ilog(1024);
    let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
    format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
}

const TENSOR: &str = "the tensor";

/// Checks that `count` items of `size` bytes fit, and returns their bytes.
pub(crate) fn check_items(count: usize, size: usize) -> Result<u64> {
    /// A reader makes hundreds of allocations of this size or more, which add up.
    const TINY: u64 = 16 << 10;

    let bytes = (count as u64).saturating_mul(size as u64);
    let check = if (TINY..=SMALL).contains(&bytes) { check_address_space } else { check_memory };
    check(bytes, TENSOR).map(|()| bytes)
}

pub(crate) fn zeroed<T: Zeroable>(count: usize) -> Result<Vec<T>> {
    let bytes = check_items(count, size_of::<T>())?;
    bytemuck::allocation::try_zeroed_vec(count).map_err(|()| exhausted(bytes, TENSOR))
}

pub(crate) fn with_capacity<T>(count: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    reserve(&mut items, count, count).map(|()| items)
}

/// Makes room for `more` items that have arrived. Capacity doubles, but not past the `claimed` final length, so a
/// claim alone allocates nothing and a true one wastes nothing.
#[inline]
pub(crate) fn reserve<T>(items: &mut Vec<T>, more: usize, claimed: usize) -> Result<()> {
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
pub(crate) fn push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    reserve(items, 1, 0).map(|()| items.push(item))
}

/// Truncates a vector and gives the rest of its memory back.
pub(crate) fn shorten<T>(items: &mut Vec<T>, length: usize) {
    items.truncate(length);
    items.shrink_to_fit();
}
