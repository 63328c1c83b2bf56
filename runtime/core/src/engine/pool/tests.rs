//! The pool on real threads. `tests/pool_model.rs` tries every interleaving of a small team.

use super::{system::PATIENCE, *};
use crate::interruptible;
use std::{collections::HashSet, sync::Barrier, time::Duration};
use tilerun_model::bail;

fn assert_each_runs_once(threads: &Threads, tasks: usize) {
    let counts: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
    threads.run(tasks, &|task| _ = counts[task].fetch_add(1, Relaxed));
    assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
}

fn started(threads: &Threads) -> usize {
    threads.pool.helpers().started.lock().unwrap().len()
}

#[test]
fn every_task_runs_once_whether_helpers_are_awake_or_asleep() {
    for count in [3, 70] {
        let threads = Threads::new(Arc::default(), count);
        for round in 0..200 {
            assert_each_runs_once(&threads, round);
            if round % 50 == 0 {
                thread::sleep(4 * PATIENCE);
            }
        }
    }
}

#[test]
fn concurrent_and_nested_callers_share_the_same_helpers() {
    let threads = Threads::new(Arc::default(), 4);
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..100).for_each(|round| threads.run(3, &|_| assert_each_runs_once(&threads, round))));
        }
    });
    assert_eq!(started(&threads), 3);
}

#[test]
fn a_batch_gets_a_thread_for_each_task_and_no_more() {
    let threads = Threads::new(Arc::default(), 64);
    // No task ends until all have begun, so each is on a thread of its own.
    let names = |tasks| {
        let all_begun = Barrier::new(tasks);
        let names = Mutex::new(HashSet::new());
        threads.run(tasks, &|_| {
            names.lock().unwrap().insert(thread::current().name().unwrap().to_owned());
            all_begun.wait();
        });
        names.into_inner().unwrap()
    };
    assert_eq!((names(3).len(), started(&threads)), (3, 2));
    assert_eq!((names(64).len(), started(&threads)), (64, 63));
    thread::sleep(20 * PATIENCE);
    assert!(names(2).contains("tilerun-1"));
}

#[cfg(target_os = "linux")]
#[test]
fn idle_helpers_sleep() {
    let threads = Threads::new(Arc::default(), 3);
    let all_begun = Barrier::new(3);
    let folders = Mutex::new(Vec::new());
    threads.run(3, &|task| {
        all_begun.wait();
        folders.lock().unwrap().extend((task > 0).then(|| std::fs::canonicalize("/proc/thread-self").unwrap()));
    });
    let folders = folders.into_inner().unwrap();
    let switches = || {
        thread::sleep(Duration::from_millis(50));
        let statuses = folders.iter().map(|folder| std::fs::read_to_string(folder.join("status")).unwrap());
        let lines = statuses.flat_map(|status| status.lines().map(str::to_owned).collect::<Vec<_>>());
        lines.filter(|line| line.starts_with("State") || line.contains("ctxt_switches")).collect::<Vec<_>>()
    };
    let is_still = |_| {
        let before = switches();
        let after = switches();
        before == after && after.iter().filter(|line| line.contains("sleeping")).count() == 2
    };
    assert!((0..100).any(is_still));
}

#[test]
fn the_first_failure_is_reported_whichever_thread_meets_it() {
    let threads = Threads::new(Arc::default(), 4);
    for _ in 0..50 {
        let failure = threads.try_run(100, |task| if task % 30 == 29 { bail!("task {task}") } else { Ok(()) });
        assert_eq!(failure.unwrap_err().to_string(), "task 29");
    }
    assert_eq!(threads.try_run(8, |_| panic!("a bug")).unwrap_err().kind(), ErrorKind::Panic);
}

#[test]
fn an_interruption_stops_every_thread() {
    let threads = Threads::new(Arc::default(), 2);
    let done = AtomicUsize::new(0);
    let slow = |_| {
        thread::sleep(Duration::from_millis(5));
        done.fetch_add(1, Relaxed);
        Ok(())
    };
    let failure = interruptible(|| true, || threads.try_run(10_000, slow)).unwrap_err();
    assert!(failure.kind() == ErrorKind::Interrupted && done.load(Relaxed) < 5000);
    threads.try_run(20, slow).unwrap();
}
