use crate::fixture::*;
use proptest::prelude::*;
use tilerun::{Program, Step};

fn from_x(target: tilerun::Target, shape: &[usize], steps: impl IntoIterator<Item = Step>) -> Program {
    let start = Program::builder(target).input("x", counting(shape).outline());
    build(steps.into_iter().fold(start, |builder, step| builder.step(step))).unwrap()
}

#[test]
fn a_view_costs_nothing_until_an_op_that_takes_none_reads_it() {
    plan_modern(|graph, what, inputs| {
        let x = inputs[0].dense()?;
        Ok(if what == "transpose" { x.transpose() } else { doubled(graph, x) })
    });
    plan_plain(|graph, x| {
        assert!(x.dense()?.is_contiguous());
        Ok(doubled(graph, x.dense()?))
    });
    let transpose = || modern("transpose", &["x"], "t");
    let plain = || Step::new("test.planned", ["t"], ["y"]);
    let supersteps = |steps: Vec<Step>| {
        let program = from_x(chip(4), &[2, 3], steps);
        assert_eq!(run::<f32>(&program, &counting(&[2, 3])).0, [0.0, 6.0, 2.0, 8.0, 4.0, 10.0]);
        program.estimate_profile([("x", counting(&[2, 3]))]).unwrap().timeline.len()
    };
    assert_eq!(supersteps(vec![transpose(), modern("double", &["t"], "y")]), 1);
    assert_eq!(supersteps(vec![transpose(), plain()]), 2);
    assert_eq!(supersteps(vec![transpose(), plain(), plain()]), 3, "two readers share one copy");
}

#[test]
fn a_view_that_is_an_output_reaches_the_caller_row_major_and_costs_no_cycles() {
    plan_modern(|_, _, inputs| Ok(inputs[0].dense()?.at(1, 1).broadcast(&[2, 3])));
    for target in [host(), chip(2)] {
        let program = from_x(target, &[3, 2], [modern("", &["x"], "y")]);
        let (y, report) = run::<f32>(&program, &counting(&[3, 2]));
        assert_eq!((y, report.cycles.map_or(0, |cycles| cycles.total)), (vec![1.0, 3.0, 5.0, 1.0, 3.0, 5.0], 0));
    }
}

#[test]
fn an_op_says_how_many_inputs_it_takes() {
    plan_modern(|_, _, inputs| inputs[inputs.len() - 1].dense());
    let with = |step| build(Program::builder(host()).input("x", counting(&[1]).outline()).step(step));
    with(modern("", &["x"], "y")).unwrap();
    with(modern("", &["x"; 5], "y")).unwrap();
    assert_refused(
        with(modern("", &[], "y").named("first")),
        "step `first` (test.modern): `inputs` must name at least 1",
    );
    assert_refused(with(Step::new("test.planned", ["x", "x"], ["y"])), "`inputs` must name 1 (x), not 2");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_permutation_is_laid_out_right(
        shape in proptest::array::uniform4(prop_oneof![Just(1usize), 2..5usize, 9..12usize, Just(35)]),
        axes in Just(vec![0usize, 1, 2, 3]).prop_shuffle(),
    ) {
        let order = axes.clone();
        plan_modern(move |_, _, inputs| Ok(inputs[0].dense()?.permute(&order)));
        let (y, _) = run::<f32>(&from_x(host(), &shape, [modern("", &["x"], "y")]), &counting(&shape));
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
        for (mut place, &value) in y.iter().enumerate() {
            let mut source = 0;
            for &axis in axes.iter().rev() {
                (source, place) = (source + place % shape[axis] * stride(axis), place / shape[axis]);
            }
            prop_assert_eq!(value, source as f32);
        }
    }
}
