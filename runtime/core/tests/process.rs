//! What concerns a whole process: its threads, its memory and `fork`. Each test runs in a child of its own.
#![cfg(target_os = "linux")]

use std::{panic::AssertUnwindSafe, sync::Mutex};
use tilerun::{Array, DType, Engine, ErrorKind, Outline, Plugins, Program, Session, Step, Target};

const NO_INPUTS: Option<(&str, Array)> = None;

/// Keeps every other test from holding a lock as one forks.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn in_a_child(body: impl FnOnce()) {
    // SAFETY: the child runs `body` and exits without returning into the test harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(120);
            libc::_exit(std::panic::catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        let mut status = 0;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0), "the child failed");
    }
}

fn alone(body: impl FnOnce()) {
    let _turn = ONE_AT_A_TIME.lock();
    in_a_child(body);
}

fn engine() -> Engine {
    let mut plugins = Plugins::new();
    plugins.register(tilerun_popops::PLUGIN).unwrap();
    Engine::new(plugins)
}

fn threads_of_process() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

/// Negates `length` ones, in a task for each of 64 tiles.
fn negation(engine: &Engine, threads: usize, length: usize) -> Session {
    let mut target = Target::preset("mk2").unwrap();
    target.tiles = 64;
    target.threads = threads;
    let x = Array::dense(&[length], vec![1f32; length]).unwrap();
    let program = Program::builder(target).input("x", x.outline()).step(Step::new("popops.neg", ["x"], ["y"]));
    engine.compile(&program.output("y")).unwrap().session([("x", x)]).unwrap()
}

fn assert_runs(session: &mut Session) {
    session.run().unwrap();
    assert!(session.output("y").unwrap().values().as_slice::<f32>().unwrap().iter().all(|&y| y == -1.0));
}

#[test]
fn any_number_of_sessions_share_the_engines_threads() {
    alone(|| {
        let engine = engine();
        let mut sessions: Vec<_> = (1..=20).map(|size| negation(&engine, 3, size << 12)).collect();
        sessions.iter_mut().for_each(assert_runs);
        assert_eq!(threads_of_process(), 3);
    });
}

#[test]
fn a_child_runs_on_all_its_threads_and_frees_what_it_inherited() {
    for threads in [2, 32] {
        alone(|| {
            let engine = engine();
            let mut kept = Some(negation(&engine, threads, 1 << 16));
            let mut unused = Some(negation(&engine, threads, 64));
            assert_runs(kept.as_mut().unwrap());
            let mut engine = Some(engine);
            in_a_child(|| drop((kept.take(), unused.take(), engine.take())));
            in_a_child(|| {
                assert_runs(kept.as_mut().unwrap());
                assert_eq!(threads_of_process(), threads);
                in_a_child(|| assert_runs(kept.as_mut().unwrap()));
                drop((kept.take(), unused.take(), engine.take()));
            });
            assert_runs(kept.as_mut().unwrap());
        });
    }
}

#[test]
fn sessions_that_each_fit_are_refused_once_their_sum_does_not() {
    alone(|| {
        let x = Outline::dense(DType::Float, &[1 << 26]).unwrap();
        let program = engine().compile(&Program::builder(Target::preset("host").unwrap()).input("x", &x)).unwrap();
        let mut sessions = Vec::new();
        let refusal =
            (0..1 << 15).find_map(|_| program.session(NO_INPUTS).map(|made| sessions.push(made)).err()).unwrap();
        assert!(!sessions.is_empty() && refusal.kind() == ErrorKind::OutOfMemory);
        assert!(refusal.to_string().contains("is in use"), "{refusal}");
        sessions.clear();
        program.session(NO_INPUTS).unwrap();
    });
}

#[test]
fn running_out_of_memory_while_planning_is_an_error() {
    alone(|| {
        let engine = engine();
        let mut program = Program::builder(Target::preset("bow").unwrap());
        for step in 0..5000 {
            let name = format!("x{step}");
            let x = Outline::dense(DType::Float, &[100_000 + step]).unwrap();
            program = program.input(&name, &x).step(Step::new("popops.neg", [name], ["y"]));
        }
        let pages: u64 =
            std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
        // SAFETY: these only read and set figures of this process.
        unsafe {
            let limit = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + (100 << 20);
            assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: limit, rlim_max: limit }), 0);
        }
        assert_eq!(engine.compile(&program).err().map(|error| error.kind()), Some(ErrorKind::OutOfMemory));
    });
}
