//! Keeps helper threads off the caller's core.
//!
//! A scheduler that packs threads onto few cores can leave a new or woken helper beside the caller for a tenth of a
//! second, which is hundreds of runs at half speed. No thread stays pinned, so the scheduler keeps the last word.

/// The core that this thread is on, if the system says.
#[cfg(target_os = "linux")]
pub(super) fn current_core() -> Option<usize> {
    // SAFETY: it takes nothing and changes nothing.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// Moves this thread to another of the cores that it may use, if there is one.
#[cfg(target_os = "linux")]
pub(super) fn leave_core(core: usize) {
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: zeros are an empty set, `core` is checked to lie within one, and each call gets a whole set.
    unsafe {
        let mut allowed = std::mem::zeroed();
        if core < 8 * size && libc::sched_getaffinity(0, size, &mut allowed) == 0 {
            let mut others = allowed;
            libc::CPU_CLR(core, &mut others);
            if libc::sched_setaffinity(0, size, &others) == 0 {
                libc::sched_setaffinity(0, size, &allowed);
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn current_core() -> Option<usize> {
    None
}

#[cfg(not(target_os = "linux"))]
pub(super) fn leave_core(_: usize) {}
