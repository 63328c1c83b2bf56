//! Keeps the fields of two vertices apart.
//!
//! A field has no lifetime, and is sound only because user code never owns one. Code that could borrow the fields of
//! two calls at once could swap them, and so keep one past its call. Fields cannot cross threads, so it is enough that
//! no thread is ever in two calls.

use crate::{Context, Result, shim::catch_panic};
use std::cell::Cell;

thread_local! {
    static IN_A_VERTEX: Cell<bool> = const { Cell::new(false) };
}

/// Runs one call of a vertex: on this thread or, if that is already in a vertex, on a new one.
///
/// # Safety
/// Another thread must be able to use what `call` holds and returns, while this one waits.
#[inline]
pub(crate) unsafe fn isolated<T: Send>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    if IN_A_VERTEX.get() {
        let mut call = Some(call);
        // SAFETY: the caller's promise.
        return unsafe { on_a_new_thread(&mut || call.take().expect("it is called once")()) };
    }
    let _inside = Inside::enter();
    call()
}

struct Inside;

impl Inside {
    #[inline]
    fn enter() -> Self {
        IN_A_VERTEX.set(true);
        Self
    }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        IN_A_VERTEX.set(false);
    }
}

/// # Safety
/// As for [`isolated`].
#[cold]
unsafe fn on_a_new_thread<T: Send>(call: &mut dyn FnMut() -> Result<T>) -> Result<T> {
    struct Lent<'a, T>(&'a mut dyn FnMut() -> Result<T>);
    // SAFETY: the caller's promise.
    unsafe impl<T> Send for Lent<'_, T> {}
    impl<T> Lent<'_, T> {
        fn run(self) -> Result<T> {
            let _inside = Inside::enter();
            catch_panic(self.0)
        }
    }

    let lent = Lent(call);
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || lent.run());
        thread.context(|| "cannot run a vertex within another")?.join().expect("its panics were caught")
    })
}

#[cfg(test)]
mod tests {
    use crate::{Cycles, Fields, Input, Output, Result, Target, Vertex, Worker, testing::Harness};
    use std::cell::Cell;

    thread_local! {
        /// Where safe code would lend the outer vertex's field to the inner one, as a scoped thread-local does.
        static LENT: Cell<bool> = const { Cell::new(false) };
    }

    /// Counts the calls nested in it, and the loans that they can see.
    #[derive(Fields)]
    struct Nest {
        depth: Input<u32>,
        calls_and_loans: Output<u32>,
    }

    fn nest(depth: u32) -> Result<Vec<u32>> {
        let mut harness = Harness::new::<Nest>().tensor("depth", &[depth]).tensor("calls_and_loans", &[0u32; 2]);
        harness.run()?;
        Ok(harness.read("calls_and_loans"))
    }

    impl Vertex for Nest {
        fn name() -> String {
            "test::Nest".into()
        }

        fn compute(&mut self, _: &mut Worker) -> Result<()> {
            let sees_a_loan = LENT.replace(true);
            let inner = if self.depth[0] == 0 { vec![0, 0] } else { nest(self.depth[0] - 1)? };
            self.calls_and_loans.copy_from_slice(&[inner[0] + 1, inner[1] + u32::from(sees_a_loan)]);
            Ok(())
        }

        fn cycles(&self, _: &Target) -> Cycles {
            Cycles::new(1)
        }
    }

    #[test]
    fn a_nested_call_runs_but_cannot_reach_the_outer_one() {
        assert_eq!(nest(2).unwrap(), [3, 0]);
    }
}
