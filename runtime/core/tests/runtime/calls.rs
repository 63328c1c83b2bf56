use crate::fixture::*;
use tilerun::{Array, DType, Error, ErrorKind, Pattern, Program, ProgramBuilder, Result, Step, Target};
use tilerun_sdk::{Graph, Operand, Tensor};

fn from_x(target: Target, steps: impl IntoIterator<Item = Step>) -> ProgramBuilder {
    steps.into_iter().fold(Program::builder(target).input("x", counting(&[2, 3]).outline()), ProgramBuilder::step)
}

fn call_plain(graph: &mut Graph, x: impl Into<Operand>) -> Result<Tensor> {
    graph.call("test.planned", &[x.into()], &[])?[0].dense()
}

fn call_modern(graph: &mut Graph, what: &str, x: impl Into<Operand>) -> Result<Tensor> {
    graph.call("test.modern", &[x.into()], &[("what", what.into())])?[0].dense()
}

#[test]
fn calls_give_the_numbers_cycles_and_memory_of_steps() {
    plan_modern(|graph, what, inputs| {
        if what == "transpose" {
            return Ok(inputs[0].dense()?.transpose());
        }
        let turned = call_modern(graph, "transpose", inputs[0])?;
        let twice = call_plain(graph, turned)?;
        call_plain(graph, twice)
    });
    plan_plain(|graph, x| {
        assert!(x.dense()?.is_contiguous());
        graph.describe_plan("doubling", 6.0);
        Ok(doubled(graph, x.dense()?))
    });
    for target in [host(), chip(4)] {
        let outcome = |steps| run::<f32>(&build(from_x(target.clone(), steps)).unwrap(), &counting(&[2, 3]));
        let plain = || Step::new("test.planned", ["y"], ["y"]);
        let (_, apart) = outcome(vec![modern("transpose", &["x"], "y"), plain(), plain()]);
        let (y, called) = outcome(vec![modern("all", &["x"], "y")]);
        assert_eq!(y, [0.0, 12.0, 4.0, 16.0, 8.0, 20.0]);
        assert_eq!((called.cycles, called.memory), (apart.cycles, apart.memory));
        assert_eq!((called.steps[0].plan.as_str(), called.steps[0].flops), ("doubling", 12.0));
    }
}

#[test]
fn caller_and_callee_keep_what_each_has_mapped() {
    plan_plain(|graph, x| {
        graph.map(&x.dense()?, 3);
        Ok(doubled(graph, x.dense()?))
    });
    plan_modern(|graph, _, inputs| {
        let twice = doubled(graph, inputs[0].dense()?);
        let y = call_plain(graph, twice)?;
        graph.map(&y, 2);
        for tensor in [twice, y] {
            assert_eq!(graph.pieces(&tensor).iter().map(|piece| piece.tile).collect::<Vec<_>>(), [0, 1]);
        }
        Ok(y)
    });
    let program = build(from_x(chip(4), [modern("", &["x"], "y")])).unwrap();
    assert_eq!(run::<f32>(&program, &counting(&[2, 3])).0, [0.0, 4.0, 8.0, 12.0, 16.0, 20.0]);
}

#[test]
fn a_plan_is_shared_only_if_every_op_that_it_calls_allows_it() {
    plan_plain(|graph, x| Ok(doubled(graph, x.dense()?)));
    for target in [host(), chip(4)] {
        for (innermost, is_shared) in [("double", true), ("call plain", false)] {
            let calls = plan_modern(move |graph, what, inputs| match what {
                "outer" => call_modern(graph, innermost, inputs[0]),
                "double" => Ok(doubled(graph, inputs[0].dense()?)),
                _ => call_plain(graph, inputs[0]),
            });
            let steps = ["x", "y", "y", "y"].map(|input| modern("outer", &[input], "y"));
            let program = build(from_x(target.clone(), steps)).unwrap();
            assert_eq!(run::<f32>(&program, &counting(&[2, 3])).0, [0.0, 16.0, 32.0, 48.0, 64.0, 80.0]);
            assert_eq!(calls.get(), if is_shared { 4 } else { 8 });
        }
    }
}

#[test]
fn a_pattern_may_change_only_if_caller_and_callee_both_allow_it() {
    let w = |column| Array::sparse(Pattern::new([1, 2], 1, vec![0, 1], vec![column]).unwrap(), vec![1f32]).unwrap();
    for [caller, callee] in [[true, true], [true, false], [false, true]] {
        plan_modern(move |graph, what, inputs| {
            let w = inputs[0].sparse()?;
            let is_caller = what == "caller";
            let y = if is_caller { call_modern(graph, "callee", w)? } else { graph.values_of(&w, 1) };
            if (is_caller && caller) || (!is_caller && callee) {
                graph.allow_new_patterns(&w);
            }
            Ok(y)
        });
        let program = build(Program::builder(host()).input("w", w(0).outline()).step(modern("caller", &["w"], "y")));
        let mut session = program.unwrap().session([("w", &w(0))]).unwrap();
        assert_eq!(session.set_input("w", &w(1)).is_ok(), caller && callee);
    }
}

#[test]
fn only_the_ops_of_required_plugins_can_be_called() {
    let mut plugins = plugins();
    plugins.register(tilerun_popops::PLUGIN).unwrap();
    plan_modern(|graph, _, inputs| graph.call("popops.relu", inputs, &[])?[0].dense());
    let program = from_x(host(), [modern("", &["x"], "y")]).output("y").compile(&plugins);
    assert_refused(program, "plugin test uses popops.relu, so it must list `popops` under `requires`");
}

#[test]
fn a_bad_call_fails_the_step_even_if_the_caller_carries_on() {
    plan_plain(|_, _| Err(Error::new("too large").with_kind(ErrorKind::DoesNotFit)));
    plan_modern(|graph, what, inputs| {
        let _ignored = match what {
            "name" => graph.call("test.planed", inputs, &[]).map(drop),
            "inputs" => graph.call("test.planned", &[], &[]).map(drop),
            "option" => graph.call("test.planned", inputs, &[("color", 1.into())]).map(drop),
            "loop" => graph.repeat(2, |graph| call_plain(graph, inputs[0]).map(drop)),
            "recursion" => (0..100).try_for_each(|_| call_modern(graph, what, inputs[0]).map(drop).or(Ok(()))),
            _ => call_plain(graph, inputs[0]).map(drop),
        };
        Ok(graph.variable("y", DType::Float, &[1]))
    });
    let with = |what| build(from_x(host(), [modern(what, &["x"], "y")]));
    assert_refused(with("name"), "did you mean `test.planned`?");
    assert_refused(with("inputs"), "calling test.planned: it cannot take 0 inputs (x)");
    assert_refused(with("option"), "did you mean `colour`?");
    assert_refused(with("loop"), "cannot be called inside a loop");
    assert_refused(with("recursion"), "at most 16 deep");
    assert_refused(with("failure"), "step 0 (test.modern): calling test.planned: too large");
    assert_eq!(with("failure").err().unwrap().kind(), ErrorKind::DoesNotFit);
}
