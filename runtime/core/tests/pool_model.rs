//! The pool's protocol under loom, which tries the interleavings and the reorderings that the memory model allows.

#[path = "../src/engine/pool/team.rs"]
mod team;

/// Stands in for the pool's module of this name.
mod system {
    pub use loom::{
        sync::{
            Mutex,
            atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence},
        },
        thread::{self, Thread, park as sleep},
    };

    pub const SEATS: usize = 3;

    pub fn current_core() -> Option<usize> {
        None
    }

    pub fn wait_until(condition: impl Fn() -> bool) {
        while !condition() {
            thread::yield_now();
        }
    }

    /// A helper with no patience meets every race on its way to sleep.
    pub fn stay_warm_until(condition: impl Fn() -> bool) -> bool {
        condition()
    }

    #[derive(Default)]
    pub struct LastMove(());

    impl LastMove {
        pub fn avoid(&mut self, _: usize) {}
    }
}

use loom::{cell::UnsafeCell, thread};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};
use team::Team;

/// Plain memory, on which loom reports any access that is not ordered after the last.
#[derive(Default)]
struct Count(UnsafeCell<usize>);

// SAFETY: loom runs one thread at a time, and fails the test on a race.
unsafe impl Sync for Count {}

impl Count {
    fn add(&self, more: usize) -> usize {
        // SAFETY: as above.
        self.0.with_mut(|count| unsafe {
            *count += more;
            *count
        })
    }
}

/// Runs supersteps that each add one to every count. `helped` notes whether a helper ever took a task.
fn supersteps(team: &Team, helpers: usize, supersteps: usize, helped: &AtomicBool) {
    let counts: Vec<_> = (0..=helpers).map(|_| Count::default()).collect();
    let caller = thread::current().id();
    for superstep in 1..=supersteps {
        team.run(helpers, counts.len(), &|task| {
            counts[task].add(1);
            helped.fetch_or(thread::current().id() != caller, Relaxed);
        });
        assert!(counts.iter().all(|count| count.add(0) == superstep));
    }
}

/// Checks `callers` against a team of `helpers`, which must then close.
fn check(helpers: usize, preemptions: usize, callers: fn(&Arc<Team>, &Arc<AtomicBool>)) {
    let helped = Arc::new(AtomicBool::new(false));
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check({
        let helped = helped.clone();
        move || {
            let team = Arc::new(Team::new());
            let start = |helper| {
                let served = team.clone();
                let thread = thread::spawn(move || served.serve(helper));
                team.enlist(helper);
                thread
            };
            let threads: Vec<_> = (1..=helpers).map(start).collect();
            callers(&team, &helped);
            team.close(helpers);
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        }
    });
    assert!(helped.load(Relaxed), "no interleaving gave a helper a task");
}

#[test]
fn each_superstep_sees_the_last_ones_results() {
    check(1, 3, |team, helped| supersteps(team, 1, 2, helped));
}

#[test]
fn two_helpers_steal_from_each_other() {
    check(2, 2, |team, helped| supersteps(team, 2, 1, helped));
}

#[test]
fn two_callers_share_one_helper() {
    check(1, 2, |team, helped| {
        let their_team = team.clone();
        let their_helped = helped.clone();
        let other = thread::spawn(move || supersteps(&their_team, 1, 1, &their_helped));
        supersteps(team, 1, 1, helped);
        other.join().unwrap();
    });
}
