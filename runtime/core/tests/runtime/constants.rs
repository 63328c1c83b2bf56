use crate::fixture::*;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};
use tilerun::{Array, Config, Constant, DType, ErrorKind, Pattern, Program, Result, SessionCache, Target};

const NO_INPUTS: Option<(&str, Array)> = None;

/// Plans each step to pack its constant (or, if `what` says so, its transpose) in reverse, and to double that. Returns a
/// count of the packings.
fn plan_reversal() -> Arc<AtomicUsize> {
    let packings = Arc::new(AtomicUsize::new(0));
    let counted = packings.clone();
    plan_modern(move |graph, what, inputs| {
        assert!(graph.is_constant(&inputs[0]));
        let w = inputs[0].dense()?;
        let counted = counted.clone();
        let w = if what == "transpose" { w.transpose() } else { w };
        let packed = graph.pack_tensor(&w, "reversed", DType::Float, w.shape(), move |encoding| {
            let (Some(w), Some(packed)) = (encoding.dense::<f32>(), encoding.output::<f32>(0)) else { return Ok(()) };
            counted.fetch_add(1, Relaxed);
            encoding.in_parallel(packed.chunks_mut(w.shape()[1]).rev().enumerate(), |(row, packed)| {
                w.at(row).copy_to(packed);
                packed.reverse();
            });
            Ok(())
        });
        Ok(doubled(graph, packed))
    });
    packings
}

fn on_constant(target: Target, w: &Constant, whats: &[&str]) -> Result<Program> {
    let start = Program::builder(target).constant("w", w);
    build(whats.iter().fold(start, |builder, what| builder.step(modern(what, &["w"], "y"))))
}

fn result(program: &Program) -> Vec<f32> {
    let mut session = program.session(NO_INPUTS).unwrap();
    session.run().unwrap();
    floats(&session.output("y").unwrap())
}

#[test]
fn a_constant_is_packed_once_for_every_step_session_and_program() {
    let packings = plan_reversal();
    let w = Constant::new(counting(&[2, 3]));
    let programs = [on_constant(host(), &w, &["a", "b"]).unwrap(), on_constant(host(), &w, &["c"]).unwrap()];
    programs[0].estimate(NO_INPUTS).unwrap();
    assert_eq!(packings.load(Relaxed), 0, "an estimate packs nothing");
    std::thread::scope(|scope| {
        for program in programs.iter().cycle().take(6) {
            scope.spawn(move || assert_eq!(result(program), [10.0, 8.0, 6.0, 4.0, 2.0, 0.0]));
        }
    });
    assert_eq!(packings.load(Relaxed), 1);
    assert_eq!(programs[1].session(NO_INPUTS).unwrap().report().host.tensor_bytes, 64, "only the result is its own");
}

#[test]
fn each_view_and_each_constant_has_its_own_packed_form() {
    let packings = plan_reversal();
    let w = Constant::new(counting(&[2, 2]));
    assert_eq!(result(&on_constant(host(), &w, &[""]).unwrap()), [6.0, 4.0, 2.0, 0.0]);
    assert_eq!(result(&on_constant(host(), &w, &["transpose"]).unwrap()), [6.0, 2.0, 4.0, 0.0]);

    // Enough to be packed side by side, and alike but for their values.
    let mut builder = Program::builder(host());
    for number in 0..40 {
        let name = format!("w{number}");
        let w = Constant::new(Array::dense(&[1, 1], vec![number as f32]).unwrap());
        builder = builder.constant(&name, &w).step(modern("", &[&name], "y"));
    }
    assert_eq!((result(&build(builder).unwrap()), packings.load(Relaxed)), (vec![78.0], 42));
}

#[test]
fn a_sparse_constant_is_studied_once_and_encoded_once_for_a_programs_sessions() {
    static STUDIES: AtomicUsize = AtomicUsize::new(0);
    static ENCODINGS: AtomicUsize = AtomicUsize::new(0);
    plan_modern(|graph, _, inputs| {
        let w = inputs[0].sparse()?;
        // Another type under the same key does not displace it.
        assert_eq!(graph.remember(&w, "count", |pattern| pattern.shape()), [1, 4]);
        let count = graph.remember(&w, "count", |pattern| {
            STUDIES.fetch_add(1, Relaxed);
            pattern.block_count()
        });
        let values = graph.variable("values", DType::Float, &[count]);
        graph.encode(&w, &[values], |encoding| {
            ENCODINGS.fetch_add(1, Relaxed);
            encoding.output::<f32>(0).unwrap().copy_from_slice(encoding.values().unwrap());
            Ok(())
        });
        Ok(doubled(graph, values))
    });
    let w = Constant::new(
        Array::sparse(Pattern::new([1, 4], 1, vec![0, 2], vec![1, 3]).unwrap(), vec![3f32, 4.0]).unwrap(),
    );
    let programs = [(); 2].map(|()| on_constant(chip(2), &w, &[""]).unwrap());
    assert_eq!([result(&programs[0]), result(&programs[0])], [[6.0, 8.0]; 2]);
    assert_eq!((STUDIES.load(Relaxed), ENCODINGS.load(Relaxed)), (1, 1));
}

#[test]
fn a_configs_constant_is_no_input() {
    plan_reversal();
    let text = r#"
        tensors.w = { random = { shape = [2, 2], seed = 1 }, constant = true }
        steps = [{ op = "test.modern", inputs = ["w"], outputs = ["y"], options = { what = "" } }]
    "#;
    let job = Config::parse(text, "job.toml", &[]).unwrap().compile(&plugins()).unwrap();
    assert_eq!((job.inputs.len(), job.program.inputs().count()), (0, 0));
    let refusal = job.program.session(NO_INPUTS).unwrap().set_input("w", &counting(&[2, 2])).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::UnknownName);
}

#[test]
fn a_cache_compiles_each_key_once_and_drops_the_least_recently_used() {
    let calls = plan_modern(|graph, _, inputs| Ok(doubled(graph, inputs[0].dense()?)));
    let cache = SessionCache::new(2);
    for length in [1, 2, 1, 3, 1, 2] {
        let x = counting(&[length]);
        let compile = || build(Program::builder(host()).input("x", x.outline()).step(modern("", &["x"], "y")));
        let y = cache.with_session(&length, compile, |session| {
            session.set_input("x", &x)?;
            session.run()?;
            session.output("y")
        });
        assert_eq!(floats(&y.unwrap()), [0.0, 2.0, 4.0][..length]);
    }
    assert_eq!(calls.get(), 4);
}

#[test]
fn a_cached_session_takes_its_sparse_input_later() {
    plan_modern(|graph, _, inputs| {
        let values = graph.values_of(&inputs[0].sparse()?, 1);
        Ok(doubled(graph, values))
    });
    let x = Array::sparse(Pattern::new([1, 2], 1, vec![0, 1], vec![1]).unwrap(), vec![4f32]).unwrap();
    let compile = || build(Program::builder(host()).input("x", x.outline()).step(modern("", &["x"], "y")));
    let y = SessionCache::new(1).with_session(&(), compile, |session| {
        assert_refused(session.run(), "input `x` has not been given");
        session.set_input("x", &x)?;
        session.run()?;
        session.output("y")
    });
    assert_eq!(floats(&y.unwrap()), [8.0]);
}

#[test]
fn a_session_that_takes_over_anothers_memory_starts_clean() {
    plan_modern(|graph, _, inputs| {
        // The later patterns leave some of these unwritten.
        let values = graph.values_of(&inputs[0].sparse()?, 4);
        Ok(doubled(graph, values))
    });
    let cache = SessionCache::new(4);
    for count in [4, 2, 1, 2] {
        let pattern = Pattern::new([1, 4], 1, vec![0, count], (0..count).collect()).unwrap();
        let x = Array::sparse(pattern, vec![1f32; count as usize]).unwrap();
        let compile = || build(Program::builder(host()).input("x", x.outline()).step(modern("", &["x"], "y")));
        let y = cache.with_session(&count, compile, |session| {
            session.set_input("x", &x)?;
            session.run()?;
            session.output("y")
        });
        assert_eq!(floats(&y.unwrap()).iter().sum::<f32>(), 2.0 * count as f32);
    }
}
