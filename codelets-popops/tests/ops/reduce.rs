//! Reductions, and the ops that walk along an axis.

use crate::support::*;
use tilerun::Step;
use tilerun_sdk::DType;

const DTYPES: &[DType] = &[DType::Float, DType::Half, DType::Int];

#[test]
fn any_axis_is_reduced_wherever_the_tensor_lies() {
    cases(|rng, dtype, shape| {
        let values = whole_numbers(rng, &shape);
        let x = array(dtype, &shape, values.clone());
        let sum = run(&[("x", &x)], &[Step::new("popops.reduce", ["x"], ["y"])]);
        assert_eq!(sum, Ok(array(dtype, &[], [values.iter().sum()])));

        for (axis, &depth) in shape.iter().enumerate() {
            let sum: fn(f32, f32) -> f32 = |a, b| a + b;
            let (with, combine) = rng.choice([("sum", sum), ("max", f32::max), ("min", f32::min)]).unwrap();
            let given = axis as i64 - if rng.bool() { shape.len() as i64 } else { 0 };
            let first = rng.usize(..2);
            let reduce = Step::new("popops.reduce", [["placed", "x"][first]], ["y"]);
            let steps =
                [Step::new("popops.max", ["x", "x"], ["placed"]), reduce.option("axis", given).option("with", with)];
            let got = run(&[("x", &x)], &steps[first..]);

            let rest = [&shape[..axis], &shape[axis + 1..]].concat();
            let inner = shape[axis + 1..].iter().product::<usize>();
            let entries = |at: usize| (0..depth).map(move |entry| (at / inner * depth + entry) * inner + at % inner);
            let expected =
                (0..rest.iter().product()).map(|at| entries(at).map(|at| values[at]).reduce(combine).unwrap_or(0.0));
            assert_eq!(
                got.ok(),
                (depth > 0 || with == "sum").then(|| array(dtype, &rest, expected)),
                "{with} of {shape:?}"
            );
        }
    });
}

#[test]
fn products_are_taken_in_stages_and_may_wrap() {
    let product = || Step::new("popops.reduce", ["x"], ["y"]).option("axis", 0).option("with", "product");
    for &dtype in DTYPES {
        let factors = (0..2000).map(|place| if place % 401 == 0 { -3.0 } else { 1.0 });
        let long = array(dtype, &[1000, 2], factors);
        assert_eq!(run(&[("x", &long)], &[product()]), Ok(array(dtype, &[2], [-27.0, 9.0])));
        assert_eq!(run(&[("x", &array(dtype, &[0, 2], []))], &[product()]), Ok(array(dtype, &[2], [1.0; 2])));
    }
    let large = array(DType::Int, &[2], [65536.0, 65537.0]);
    assert_refused(&[("x", &large)], product(), "does not fit int");
    assert_eq!(run(&[("x", &large)], &[product().option("overflow", "wrap")]), Ok(array(DType::Int, &[], [65536.0])));
}

#[test]
fn the_least_element_is_found() {
    let x = array(DType::Float, &[2, 4], [3.0, 1.0, 2.0, 1.0, 0.0, f32::NAN, -1.0, f32::NAN]);
    for (last, place) in [(false, 1.0), (true, 3.0)] {
        let step = Step::new("popops.arg_max", ["x"], ["y"]).option("least", true).option("last", last);
        assert_eq!(run(&[("x", &x)], &[step]), Ok(array(DType::Int, &[2], [place; 2])));
    }
}

#[test]
fn a_long_sum_stays_accurate() {
    let x = array(DType::Float, &[1 << 21, 2], vec![0.1; 1 << 22]);
    let step = Step::new("popops.reduce", ["x"], ["y"]).option("axis", 0);
    let program = compile(&targets()[0], &[("x", &x)], &[step]).unwrap();
    let mut session = program.session([("x", &x)]).unwrap();
    session.run().unwrap();
    let sum = session.output("y").unwrap().values().as_slice::<f32>().unwrap()[0];
    assert!((sum / 209_715.2 - 1.0).abs() < 1e-5, "{sum}");
}

#[test]
fn several_axes_of_a_view_are_reduced() {
    views(DTYPES, |rng, viewed| {
        let x = &viewed.x;
        let axes: Vec<_> = (0..x.shape.len()).filter(|_| rng.u8(..3) > 0).collect();
        let with = rng.choice(["sum", "max", "min", "mean"]).unwrap();
        let keepdims = rng.bool();
        let only = |reduced: bool| -> Vec<_> {
            (0..x.shape.len()).map(|axis| if axes.contains(&axis) == reduced { x.shape[axis] } else { 1 }).collect()
        };
        let steps = indices(&only(true));
        if steps.is_empty() && with != "sum" {
            return;
        }
        let mut expected = Plain::new(&only(false), |index| {
            let terms = steps.iter().map(|step| x.at(&index.iter().zip(step).map(|(a, b)| a + b).collect::<Vec<_>>()));
            match with {
                "sum" => terms.sum(),
                "mean" => terms.sum::<f32>() / steps.len() as f32,
                "max" => terms.fold(f32::MIN, f32::max),
                _ => terms.fold(f32::MAX, f32::min),
            }
        });
        if !keepdims {
            axes.iter().rev().for_each(|&axis| _ = expected.shape.remove(axis));
        }
        let step = Step::new("popops.reduce", ["x"], ["y"]).option("with", with).option("keepdims", keepdims);
        viewed.assert_gives(&[step.option("axis", axes)], &expected);
    });
}

#[test]
fn lines_are_summed_and_searched() {
    views(DTYPES, |rng, viewed| {
        let x = &viewed.x;
        let Some(axis) = rng.choice(0..x.shape.len()) else { return };
        let length = x.shape[axis];
        let exclusive = rng.bool();
        let reverse = rng.bool();
        let along = |index: &[usize], entry| x.at(&[&index[..axis], &[entry], &index[axis + 1..]].concat());
        let sums = Plain::new(&x.shape, |index| {
            let before = if reverse { index[axis] + 1..length } else { 0..index[axis] };
            before.map(|entry| along(index, entry)).sum::<f32>() + if exclusive { 0.0 } else { x.at(index) }
        });
        let cumsum = Step::new("popops.cumsum", ["x"], ["y"]).option("axis", axis);
        viewed.assert_gives(&[cumsum.option("exclusive", exclusive).option("reverse", reverse)], &sums);

        let last = rng.bool();
        let arg_max = Step::new("popops.arg_max", ["x"], ["y"]).option("axis", axis).option("last", last);
        let places = Plain::new(&[&x.shape[..axis], &[1], &x.shape[axis + 1..]].concat(), |index| {
            let rank = |&entry: &usize| (along(index, entry) as i32, if last { entry } else { length - entry });
            (0..length).max_by_key(rank).unwrap_or(0) as f32
        });
        let got = viewed.run(&[arg_max.option("keepdims", true)]);
        assert_eq!(got.ok(), (length > 0).then(|| places.array(DType::Int)));
    });
}

#[test]
fn nan_is_the_greatest_and_ints_never_wrap() {
    let x = array(DType::Float, &[4], [1.0, f32::NAN, f32::INFINITY, f32::NAN]);
    let arg_max = Step::new("popops.arg_max", ["x"], ["y"]);
    assert_eq!(run(&[("x", &x)], std::slice::from_ref(&arg_max)), Ok(array(DType::Int, &[], [1.0])));
    assert_eq!(run(&[("x", &x)], &[arg_max.option("last", true)]), Ok(array(DType::Int, &[], [3.0])));

    let x = array(DType::Int, &[2], [2e9; 2]);
    let reduce = Step::new("popops.reduce", ["x"], ["y"]);
    assert_refused(&[("x", &x)], reduce.clone(), "4000000000 does not fit int");
    assert_refused(&[("x", &x)], Step::new("popops.cumsum", ["x"], ["y"]), "4000000000 does not fit int");
    assert_refused(&[("x", &x)], reduce.option("axis", [0, -1]), "names an axis twice");
}
