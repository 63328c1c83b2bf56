use crate::fixture::*;
use tilerun::{Array, DType, Program, Report, Result, Step, Target};
use tilerun_sdk::{Graph, Operand, Tensor};

fn program(target: Target, inputs: &[(&str, Array)], steps: impl IntoIterator<Item = Step>) -> Program {
    let start = inputs.iter().fold(Program::builder(target), |builder, (name, x)| builder.input(*name, x.outline()));
    build(steps.into_iter().fold(start, |builder, step| builder.step(step))).unwrap()
}

/// `y`, and the figures of a second run, which an estimate must give too.
fn outcome(program: &Program, inputs: &[(&str, Array)]) -> (Array, Report) {
    let mut session = program.session(inputs.to_vec()).unwrap();
    session.run().unwrap();
    session.run().unwrap();
    let mut report = session.report();
    assert_eq!(report.cycles, program.estimate(inputs.to_vec()).unwrap().cycles);
    report.steps.iter_mut().for_each(|step| step.host_seconds = None);
    report.host.compile_seconds = 0.0;
    report.host.run_seconds = Vec::new();
    (session.output("y").unwrap(), report)
}

/// Four times the first input, through a temporary, plus the sum of the last.
fn layer(graph: &mut Graph, _: &str, inputs: &[Operand]) -> Result<Tensor> {
    let twice = doubled(graph, inputs[0].dense()?);
    let y = doubled(graph, twice);
    let set = graph.compute_set("add");
    graph.vertex(set, 1, "test::AddTo").tensor("total", &y).tensor("terms", &inputs[inputs.len() - 1].dense()?).add();
    graph.execute(set);
    graph.describe_plan("a layer", 7.0);
    Ok(y)
}

#[test]
fn replayed_steps_give_the_numbers_cycles_and_memory_of_steps_planned_apart() {
    let inputs = [("x", counting(&[4, 8])), ("a", counting(&[4, 8])), ("b", counting(&[4, 8]))];
    let wiring = [
        (["x", "a"], "p"),
        (["p", "b"], "q"),
        (["q", "a"], "p"),
        (["p", "p"], "r"),
        (["r", "q"], "q"),
        (["q", "q"], "p"),
        (["p", "r"], "r"),
        (["r", "p"], "q"),
        (["q", "b"], "y"),
    ];
    for target in [host(), chip(4)] {
        let with = |what: fn(usize) -> String| {
            let calls = plan_modern(layer);
            let steps = wiring.iter().enumerate().map(|(step, (inputs, output))| modern(&what(step), inputs, output));
            (outcome(&program(target.clone(), &inputs, steps), &inputs), calls.get())
        };
        let (apart, all) = with(|step| step.to_string());
        let (shared, few) = with(|_| String::new());
        assert_eq!(shared, apart);
        assert!(all == wiring.len() && few <= 5, "{few} plans");
    }
}

#[test]
fn a_replay_is_costed_from_its_own_integers() {
    let calls = plan_modern(|graph, _, inputs| {
        let count = graph.variable("count", DType::Int, &[1]);
        let set = graph.compute_set("count");
        graph.copy("start", &[(inputs[0].dense()?, count)]);
        graph.repeat_by(&inputs[0].dense()?, |graph| {
            graph.vertex(set, 0, "test::CountDown").tensor("count", &count).add();
            graph.execute(set);
            Ok(())
        })?;
        Ok(count)
    });
    let inputs = [("few", Array::dense(&[1], vec![2i32]).unwrap()), ("many", Array::dense(&[1], vec![10i32]).unwrap())];
    let program = program(chip(1), &inputs, [modern("", &["few"], "y"), modern("", &["many"], "y")]);
    let report = outcome(&program, &inputs).1;
    assert_eq!((calls.get(), report.vertices[0].count, report.vertices[0].cycles), (1, 2, Some(3 + 55)));
}

#[test]
fn a_plan_that_reads_an_earlier_steps_temporary_is_not_replayed() {
    plan_modern(|graph, _, inputs| {
        let x = inputs[0].dense()?;
        let twice = graph.memo(&format!("{x:?}"), |graph| Ok(doubled(graph, x)))?;
        Ok(doubled(graph, twice))
    });
    let inputs = [("a", counting(&[2])), ("b", Array::dense(&[2], vec![5f32, 7.0]).unwrap())];
    let steps = [modern("first", &["a"], "y"), modern("", &["a"], "y"), modern("", &["b"], "y")];
    assert_eq!(floats(&outcome(&program(host(), &inputs, steps), &inputs).0), [20.0, 28.0]);
}
