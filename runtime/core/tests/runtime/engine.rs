use crate::fixture::*;
use tilerun::{Array, Engine, Error, ErrorKind, Program, Step, interruptible};

fn doubling(engine: &Engine, threads: usize) -> Program {
    let mut target = host();
    target.threads = threads;
    let step = Step::vertex("test::Scale").field("x", "x").field("y", "y").field("factor", 2);
    engine.compile(&Program::builder(target).input("x", counting(&[640]).outline()).step(step).output("y")).unwrap()
}

#[test]
fn programs_outlive_their_engine_and_run_side_by_side() {
    let engine = Engine::new(plugins());
    let programs = [1, 2, 5, 64].map(|threads| doubling(&engine, threads));
    drop(engine);
    std::thread::scope(|scope| {
        for program in &programs {
            scope
                .spawn(move || (0..20).for_each(|_| assert_eq!(run::<f32>(program, &counting(&[640])).0[639], 1278.0)));
        }
    });
}

#[test]
fn errors_keep_their_kinds_across_the_plugin_boundary() {
    let kind = |step: Step, tile_bytes| {
        let mut target = chip(2);
        target.tile_bytes = tile_bytes;
        build(Program::builder(target).input("x", counting(&[2, 64]).outline()).step(step))
            .err()
            .map(|error| error.kind())
    };
    plan_modern(|graph, what, inputs| match what {
        "misfit" => Err(Error::new("no plan").with_kind(ErrorKind::DoesNotFit)),
        "refusal" => Err(Error::new("a tile is mentioned")),
        "bug" => panic!("a bug"),
        _ => Ok(doubled(graph, inputs[0].dense()?)),
    });
    let kinds = ["", "misfit", "refusal", "bug"].map(|what| kind(modern(what, &["x"], "y"), 4096));
    assert_eq!(kinds, [None, Some(ErrorKind::DoesNotFit), Some(ErrorKind::Invalid), Some(ErrorKind::Panic)]);
    assert_eq!(kind(modern("", &["x"], "y"), 100), Some(ErrorKind::DoesNotFit));
    assert_eq!(kind(modern("", &["z"], "y"), 4096), Some(ErrorKind::UnknownName));
    assert_eq!(kind(Step::new("other.op", ["x"], ["y"]), 4096), Some(ErrorKind::UnknownName));
}

#[test]
fn an_endless_loop_can_be_interrupted_and_the_session_runs_again() {
    plan_modern(|graph, _, inputs| {
        let flag = inputs[0].dense()?;
        graph.repeat_while(&flag, |_| Ok(()))?;
        Ok(flag)
    });
    let flag = |value: i32| Array::dense(&[1], vec![value]).unwrap();
    let program = build(Program::builder(host()).input("x", flag(1).outline()).step(modern("", &["x"], "y"))).unwrap();
    let mut session = program.session([("x", flag(1))]).unwrap();
    assert_eq!(interruptible(|| true, || session.run()).unwrap_err().kind(), ErrorKind::Interrupted);
    session.set_input("x", &flag(0)).unwrap();
    session.run().unwrap();
}
