use crate::fixture::*;
use tilerun::{Array, DType, Result};
use tilerun_sdk::{Graph, Tensor};

type Body<'a> = &'a dyn Fn(&mut Graph, f32) -> Result<()>;

/// Runs `flow`, which gets a copy of `count` and a way to add a number to a total that starts at zero.
fn total(count: i32, flow: fn(&mut Graph, &Tensor, Body) -> Result<()>) -> (f32, u64) {
    let x = Array::dense(&[1], vec![count]).unwrap();
    let [on_host, on_chip] = [host(), chip(2)].map(|target| {
        let program = planned(target, &x, move |graph, x| {
            let count = graph.variable("count", DType::Int, &[1]);
            let total = graph.variable("total", DType::Float, &[1]);
            let zero = graph.constant("zero", &[0f32]);
            graph.copy("start", &[(x.dense()?, count), (zero, total)]);
            flow(graph, &count, &|graph, term| {
                let set = graph.compute_set("add");
                let term = graph.constant("term", &[term]);
                graph.vertex(set, 0, "test::AddTo").tensor("total", &total).tensor("terms", &term).add();
                graph.execute(set);
                Ok(())
            })?;
            Ok(total)
        });
        run::<f32>(&program.unwrap(), &x)
    });
    assert_eq!(on_host.0, on_chip.0);
    (on_chip.0[0], on_chip.1.vertices.iter().map(|vertex| vertex.cycles.unwrap()).sum())
}

#[test]
fn repeats_nest() {
    assert_eq!(
        total(4, |graph, count, add| graph.repeat(3, |graph| graph.repeat_by(count, |graph| add(graph, 1.0)))),
        (12.0, 120)
    );
    assert_eq!(total(0, |graph, count, add| graph.repeat_by(count, |graph| add(graph, 1.0))), (0.0, 0));
}

#[test]
fn a_branch_runs_and_costs_one_side() {
    for (flag, expected) in [(0, 5.0), (-1, 3.0)] {
        let outcome =
            total(flag, |graph, flag, add| graph.branch(flag, |graph| add(graph, 3.0), |graph| add(graph, 5.0)));
        assert_eq!(outcome, (expected, 10));
    }
}

#[test]
fn a_loop_is_steered_and_costed_by_integers_that_it_computes() {
    let outcome = total(4, |graph, count, add| {
        graph.repeat_while(count, |graph| {
            let set = graph.compute_set("count down");
            graph.vertex(set, 1, "test::CountDown").tensor("count", count).add();
            graph.execute(set);
            add(graph, 2.0)
        })
    });
    assert_eq!(outcome, (8.0, 4 * 10 + (4 + 3 + 2 + 1)));
}

#[test]
fn a_very_long_loop_keeps_its_total() {
    assert_eq!(total(0, |graph, _, add| graph.repeat(150_000, |graph| add(graph, 1.0))), (150_000.0, 1_500_000));
}
