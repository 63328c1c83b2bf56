//! What it takes to go on after `fork`, whose child has the parent's memory but only one of its threads.

use std::{
    cell::UnsafeCell,
    marker::PhantomData,
    sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::*},
    time::Duration,
};

static GENERATION: AtomicUsize = AtomicUsize::new(1);

/// A number above zero that is greater in the child of a `fork` than it was in the parent.
#[inline]
pub(super) fn generation() -> usize {
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(Relaxed) {
        // Not a `Once`, which a fork could leave locked. To count a fork twice does no harm.
        watch_for_forks();
        WATCHING.store(true, Relaxed);
    }
    GENERATION.load(Relaxed)
}

#[cold]
fn watch_for_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Relaxed);
        }
        // SAFETY: the handler only changes an atomic, which is allowed in the child of a threaded process.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// A lock for a cache, which a `fork` cannot leave locked. If a thread that the child lacks was holding it, the value
/// may be half changed, so the child starts again from the default.
#[derive(Default)]
pub struct ForkSafeLock<T> {
    /// The holder's [`generation`], or [`FREE`].
    holder: AtomicUsize,
    value: UnsafeCell<T>,
}

const FREE: usize = 0;

// SAFETY: `with` gives the value to one thread at a time.
unsafe impl<T: Send> Sync for ForkSafeLock<T> {}
// As for a `Mutex`. Every value behind one is a cache, which a panic leaves valid.
impl<T> std::panic::RefUnwindSafe for ForkSafeLock<T> {}

impl<T: Default> ForkSafeLock<T> {
    /// Unlocked, with this value.
    pub const fn new(value: T) -> Self {
        Self { holder: AtomicUsize::new(FREE), value: UnsafeCell::new(value) }
    }

    /// Gives the value to `action`, while other threads wait.
    #[inline]
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        struct Unlock<'a>(&'a AtomicUsize);
        impl Drop for Unlock<'_> {
            fn drop(&mut self) {
                self.0.store(FREE, Release);
            }
        }

        let was_abandoned = self.lock();
        let _unlock = Unlock(&self.holder);
        // SAFETY: this thread holds the lock. An abandoned value is overwritten without being read or dropped.
        action(unsafe {
            if was_abandoned {
                self.value.get().write(T::default());
            }
            &mut *self.value.get()
        })
    }

    /// Returns whether the lock was taken from a thread of an earlier process.
    #[inline]
    fn lock(&self) -> bool {
        /// Most holders are done before a waiter has yielded this often. The rest are packing a constant, so it sleeps.
        const YIELDS: usize = 100;

        let ours = generation();
        let mut attempts = 0;
        loop {
            match self.holder.fetch_update(Acquire, Relaxed, |holder| (holder != ours).then_some(ours)) {
                Ok(holder) => return holder != FREE,
                Err(_) if attempts < YIELDS => std::thread::yield_now(),
                Err(_) => std::thread::sleep(Duration::from_micros(200)),
            }
            attempts += 1;
        }
    }
}

/// A value that threads share and a `fork` cannot lose. It is only ever replaced whole, by one store of a pointer.
pub struct ForkSafeCell<T> {
    /// Keeps a value from being freed while it is cloned.
    lock: ForkSafeLock<()>,
    /// A `Box`.
    value: AtomicPtr<T>,
    owns: PhantomData<T>,
}

impl<T: Clone + Send> ForkSafeCell<T> {
    /// Holds `value`.
    pub fn new(value: T) -> Self {
        let value = AtomicPtr::new(Box::into_raw(Box::new(value)));
        Self { lock: ForkSafeLock::default(), value, owns: PhantomData }
    }

    /// A clone of the value.
    pub fn get(&self) -> T {
        // SAFETY: it is a box, which is freed only once it has been swapped out under the lock.
        self.lock.with(|()| unsafe { &*self.value.load(Acquire) }.clone())
    }

    /// Replaces the value.
    pub fn set(&self, value: T) {
        let new = Box::into_raw(Box::new(value));
        let old = self.lock.with(|()| self.value.swap(new, AcqRel));
        // SAFETY: it is a box, which no other thread can reach any more.
        drop(unsafe { Box::from_raw(old) });
    }
}

impl<T> Drop for ForkSafeCell<T> {
    fn drop(&mut self) {
        // SAFETY: it is a box, which nothing else can be using now.
        drop(unsafe { Box::from_raw(*self.value.get_mut()) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_take_turns() {
        let count = ForkSafeLock::new(0);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..10_000).for_each(|_| count.with(|count| *count += 1)));
            }
        });
        assert_eq!(count.with(|count| *count), 40_000);
    }

    #[test]
    fn a_lock_held_in_another_process_starts_again() {
        let cache = ForkSafeLock::new(7);
        cache.holder.store(usize::MAX, Relaxed);
        assert_eq!(cache.with(|value| *value), 0);
    }

    #[test]
    fn a_cell_locked_in_another_process_keeps_its_value() {
        let cell = ForkSafeCell::new(vec![1]);
        cell.set(vec![7]);
        cell.lock.holder.store(usize::MAX, Relaxed);
        assert_eq!(cell.get(), [7]);
    }
}
