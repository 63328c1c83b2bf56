use crate::fixture::*;
use tilerun::{Array, DType, Pattern, Program, Step};

fn doubling() -> Program {
    let step = Step::vertex("test::Scale").field("x", "x").field("y", "y").field("factor", 2);
    build(Program::builder(host()).input("x", counting(&[100]).outline()).step(step).output("x")).unwrap()
}

#[test]
fn one_program_serves_sessions_on_several_threads_with_their_own_buffers() {
    let program = doubling();
    std::thread::scope(|scope| {
        for thread in 0..3 {
            let mut session = program.session([("x", counting(&[100]))]).unwrap();
            scope.spawn(move || {
                for round in 0..20 {
                    let x = [(thread * round) as f32; 100];
                    let mut y = [0f32; 100];
                    let mut echo = [0f32; 100];
                    let binding = session.bind().output("x", &mut echo).unwrap().input("x", &x).unwrap();
                    binding.output("y", &mut y).unwrap().run().unwrap();
                    assert_eq!((y, echo), (x.map(|x| 2.0 * x), x));
                }
                assert_refused(session.output("y"), "call `run` first");
                session.run().unwrap();
                assert_eq!(session.output("y").unwrap().values().as_slice::<f32>().unwrap()[99], 198.0);
            });
        }
    });
}

#[test]
fn wrong_inputs_are_refused() {
    let mut session = doubling().session(None::<(&str, Array)>).unwrap();
    assert_refused(session.run(), "input `x` has not been given");
    assert_refused(session.set_input("x", &counting(&[99])), "is float [100], not float [99]");
    assert_refused(session.set_input("z", &counting(&[100])), "unknown input `z`");
    assert_refused(session.bind().input("x", &[0i32; 100]), "has 100 float elements, not 100 int");
    assert_refused(session.bind().output("y", &mut [0f32; 3]), "not 3 float");
}

fn row(columns: &[u32], value: f32) -> Array {
    let pattern = Pattern::new([1, 4], 1, vec![0, columns.len() as u32], columns.to_vec()).unwrap();
    Array::sparse(pattern, vec![value; columns.len()]).unwrap()
}

/// Doubles a sparse matrix of at most two entries.
fn sparse_doubling(dynamic: bool) -> tilerun::Session {
    let program = planned(chip(1), &row(&[1], 0.0), move |graph, x| {
        let x = x.sparse()?;
        if dynamic {
            graph.allow_new_patterns(&x);
        }
        let values = graph.values_of(&x, 2);
        let y = graph.variable("y", DType::Float, &[2, 1]);
        double(graph, &[(0, values, y)]);
        Ok(x.with_values(y))
    });
    program.unwrap().session([("x", row(&[1], 1.0))]).unwrap()
}

fn result(session: &mut tilerun::Session) -> Array {
    session.run().unwrap();
    session.output("y").unwrap()
}

#[test]
fn a_new_pattern_needs_no_new_plan_and_a_refused_one_leaves_the_old() {
    let mut session = sparse_doubling(true);
    session.set_input("x", &row(&[0, 3], 2.0)).unwrap();
    assert_eq!(result(&mut session), row(&[0, 3], 4.0));
    assert_refused(session.set_input("x", &row(&[0, 1, 2], 9.0)), "3 blocks, but there is room for 2");
    assert_eq!(result(&mut session), row(&[0, 3], 4.0));
}

#[test]
fn a_static_plan_takes_new_values_only() {
    let mut session = sparse_doubling(false);
    session.set_input("x", &row(&[1], 3.0)).unwrap();
    assert_refused(session.set_input("x", &row(&[2], 9.0)), "test.planned was planned for the pattern");
    assert_eq!(result(&mut session), row(&[1], 6.0));
}
