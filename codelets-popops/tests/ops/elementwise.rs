//! Element-wise ops, casts and transposes.

use crate::support::*;
use fastrand::Rng;
use tilerun::{Array, Pattern, Step};
use tilerun_sdk::DType;

/// Where element `at` of `shape` is in a tensor of shape `within` that broadcasts to it.
fn broadcast_offset(mut at: usize, shape: &[usize], within: &[usize]) -> usize {
    let mut offset = 0;
    let mut stride = 1;
    for (&size, &own) in shape.iter().rev().zip(within.iter().rev()) {
        offset += at % size % own * stride;
        stride *= own;
        at /= size;
    }
    offset
}

#[test]
fn operands_broadcast_as_in_numpy() {
    cases(|rng, dtype, shape| {
        let mut shapes = [shape.clone(), shape.clone()];
        for axis in 0..shape.len() {
            shapes.get_mut(rng.usize(..4)).into_iter().for_each(|shape| shape[axis] = 1);
        }
        let shorter = rng.choice(&mut shapes).unwrap();
        shorter.drain(..shorter.iter().take_while(|&&size| size == 1).count());

        let values = shapes.each_ref().map(|shape| whole_numbers(rng, shape));
        let [a, b] = [0, 1].map(|side| array(dtype, &shapes[side], values[side].clone()));
        let operand = |side: usize, at| values[side][broadcast_offset(at, &shape, &shapes[side])];
        let expected = (0..shape.iter().product()).map(|at| operand(0, at).abs() - 1.5 * operand(1, at));
        let steps = [
            Step::new("popops.abs", ["a"], ["c"]),
            Step::new("popops.scaled_add", ["c", "b"], ["d"]).option("scale", -0.5),
            Step::new("popops.sub", ["d", "b"], ["y"]),
        ];
        assert_eq!(run(&[("a", &a), ("b", &b)], &steps), Ok(array(dtype, &shape, expected)));
    });
}

#[test]
fn matrices_are_transposed_and_cast() {
    let mut rng = Rng::with_seed(2);
    for shape @ [rows, columns] in [[0, 3], [1, 1], [1, 900], [777, 2], [37, 21], [300, 290]] {
        let values = whole_numbers(&mut rng, &shape);
        let x = array(DType::Float, &shape, values.clone());
        let expected =
            |dtype| array(dtype, &[columns, rows], (0..values.len()).map(|at| values[at % rows * columns + at / rows]));
        assert_eq!(run(&[("x", &x)], &[Step::new("popops.transpose", ["x"], ["y"])]), Ok(expected(DType::Float)));
        for dtype in [DType::Half, DType::Short] {
            let cast = Step::new("popops.cast", ["x"], ["t"]).option("dtype", dtype.name());
            assert_eq!(run(&[("x", &x)], &[cast, Step::new("popops.transpose", ["t"], ["y"])]), Ok(expected(dtype)));
        }
    }
}

/// A 4×6 matrix with one 2×2 block in each row of blocks, or only in the first.
fn sparse(columns: &[u32], value: f32) -> Array {
    let pattern = Pattern::new([4, 6], 2, vec![0, 1, columns.len() as u32], columns.to_vec()).unwrap();
    Array::sparse(pattern, vec![value; 4 * columns.len()]).unwrap()
}

#[test]
fn sparse_matrices_add_on_one_pattern() {
    let step = || Step::new("popops.scaled_add", ["a", "b"], ["y"]).option("scale", 2);
    let a = sparse(&[0, 2], 1.0);
    assert_eq!(run(&[("a", &a), ("b", &sparse(&[0, 2], 3.0))], &[step()]), Ok(sparse(&[0, 2], 7.0)));
    assert_refused(&[("a", &a), ("b", &sparse(&[0, 1], 3.0))], step(), "theirs differ in row 2");
    assert_refused(&[("a", &a), ("b", &sparse(&[0], 3.0))], step(), "b is 4×6 with 1 blocks of 2×2");
    assert_refused(&[("a", &a), ("b", &array(DType::Float, &[], [1.0]))], step(), "both dense or both sparse");
}

#[test]
fn a_sparse_sum_follows_a_new_pattern() {
    let steps = [Step::new("popops.scaled_add", ["a", "a"], ["b"]), Step::new("popops.scaled_add", ["a", "b"], ["y"])];
    let a = sparse(&[0, 2], 1.0);
    for target in targets() {
        let program = compile(&target, &[("a", &a)], &steps).unwrap();
        let mut session = program.session([("a", &a)]).unwrap();
        for columns in [&[1][..], &[2, 0]] {
            session.set_input("a", &sparse(columns, 2.0)).unwrap();
            session.run().unwrap();
            assert_eq!(session.output("y"), Ok(sparse(columns, 6.0)));
        }
    }
}

#[test]
fn mistakes_are_refused_with_their_numbers() {
    let a = array(DType::Float, &[2, 3], [7e4; 6]);
    let b = array(DType::Float, &[2], [0.0; 2]);
    let half = array(DType::Half, &[], [0.0]);
    let short = array(DType::Short, &[], [0.0]);
    let inputs = [("a", &a), ("b", &b), ("half", &half), ("short", &short)];
    for (step, cause) in [
        (Step::new("popops.add", ["a", "b"], ["y"]), "[2, 3] and [2] do not broadcast: 3 and 2 differ"),
        (Step::new("popops.mul", ["a", "half"], ["y"]), "a is float but b is half"),
        (Step::new("popops.exp", ["short"], ["y"]), "x must be float or half, not short"),
        (Step::new("popops.add", ["short", "short"], ["y"]), "a must be float, half, int or int64, not short"),
        (Step::new("popops.select", ["a", "a", "a"], ["y"]), "condition must be int, not float"),
        (Step::new("popops.transpose", ["b"], ["y"]), "its shape is [2]"),
        (Step::new("popops.reduce", ["a"], ["y"]).option("axis", -3), "axis = -3 is outside the shape [2, 3]"),
        (Step::new("popops.cast", ["a"], ["y"]).option("dtype", "half"), "70000.0 does not fit half"),
        (Step::new("popops.scaled_add", ["a", "a"], ["y"]).option("scale", 1e39), "1e39 is too large"),
    ] {
        assert_refused(&inputs, step, cause);
    }
}

#[test]
fn a_chain_runs_where_its_data_is() {
    let x = array(DType::Float, &[100, 100], vec![0.5; 10_000]);
    let report = |length: usize| {
        let name = |step| if step == length { "y".into() } else { format!("t{step}") };
        let steps: Vec<_> = (0..length).map(|step| Step::new("popops.tanh", [name(step)], [name(step + 1)])).collect();
        compile(&targets()[2], &[("t0", &x)], &steps).unwrap().estimate([("t0", &x)]).unwrap()
    };
    let short = report(3);
    let long = report(40);
    assert_eq!((long.cycles.unwrap().exchange, long.vertices[0].count), (0, 40 * 7));
    assert_eq!(long.memory.max_tile_bytes, short.memory.max_tile_bytes);
}

#[test]
fn views_are_read_where_they_lie() {
    views(&[DType::Float, DType::Half, DType::Int, DType::Int64], |_, viewed| {
        let steps = [
            Step::new("popops.neg", ["x"], ["negated"]),
            Step::new("popops.less", ["negated", "x"], ["positive"]),
            Step::new("popops.mul", ["x", "negated"], ["product"]),
            Step::new("popops.select", ["positive", "product", "x"], ["y"]),
        ];
        let select = |x: f32| if x > 0.0 { -x * x } else { x };
        viewed.assert_gives(&steps, &Plain::new(&viewed.x.shape, |index| select(viewed.x.at(index))));
    });
}

#[test]
fn ints_and_truth_values_follow_onnx() {
    let ints = |values: [i32; 5]| Array::dense(&[5], values.to_vec()).unwrap();
    let a = ints([-7, 7, -1, 0, 2]);
    let b = ints([2, -2, -3, 3, 2]);
    let binary = |name: &str| Step::new(format!("popops.{name}"), ["a", "b"], ["y"]);
    for (step, expected) in [
        (binary("div"), [-3, -3, 0, 0, 1]),
        (binary("mod"), [1, -1, -1, 0, 0]),
        (binary("mod").option("fmod", true), [-1, 1, -1, 0, 0]),
        (binary("pow"), [49, 0, -1, 0, 4]),
        (binary("min"), [-7, -2, -3, 0, 2]),
        (binary("equal"), [0, 0, 0, 0, 1]),
        (binary("less_equal"), [1, 0, 0, 1, 1]),
        (binary("greater"), [0, 1, 1, 0, 0]),
        (binary("greater_equal"), [0, 1, 1, 0, 1]),
        (binary("and"), [1, 1, 1, 0, 1]),
        (binary("or"), [1; 5]),
        (Step::new("popops.not", ["a"], ["y"]), [0, 0, 0, 1, 0]),
        (Step::new("popops.clip", ["a"], ["y"]).option("min", -2), [-2, 7, -1, 0, 2]),
    ] {
        assert_eq!(run(&[("a", &a), ("b", &b)], &[step]), Ok(ints(expected)));
    }
    assert_refused(&[("a", &b), ("b", &a)], binary("div"), "div of 3 and 0 divides by zero");
    assert_refused(&[("a", &ints([i32::MAX; 5])), ("b", &b)], binary("add"), "add of 2147483647 and 2");
}

#[test]
fn activations_follow_their_formulas() {
    let values: Vec<_> = (-60..60).map(|step| step as f32 / 8.0).chain([f32::NAN, f32::INFINITY]).collect();
    let x = array(DType::Float, &[values.len()], values.clone());
    let two = array(DType::Float, &[], [-2.5]);
    let unary = |name: &str| Step::new(format!("popops.{name}"), ["x"], ["y"]);
    type Formula = fn(f64) -> f64;
    let formulas: [(_, Formula); 8] = [
        (unary("silu"), |x| x / (1.0 + (-x).exp())),
        (unary("hard_swish"), |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
        (unary("hard_sigmoid").option("beta", 0.6), |x| (0.2 * x + 0.6).clamp(0.0, 1.0)),
        (unary("leaky_relu").option("alpha", 1.5), |x| if x < 0.0 { 1.5 * x } else { x }),
        (unary("clip").option("min", -1).option("max", 2.5), |x| x.clamp(-1.0, 2.5)),
        (unary("clip").option("max", 2.5), |x| x.clamp(f64::NEG_INFINITY, 2.5)),
        (unary("gelu_tanh"), |x| x * (1.0 + (0.797_884_560_8 * (x + 0.044_715 * x.powi(3))).tanh()) / 2.0),
        (Step::new("popops.mod", ["x", "b"], ["y"]), |x| x + 2.5 * (x / -2.5).floor()),
    ];
    for (step, formula) in formulas {
        let y = run_on(&targets()[0], &[("x", &x), ("b", &two)], std::slice::from_ref(&step)).unwrap();
        for (&x, &got) in values.iter().zip(y.values().as_slice::<f32>().unwrap()) {
            let got = f64::from(got);
            let exact = formula(x.into());
            let right = got == exact || (got - exact).abs() < 2e-6 || (got.is_nan() && exact.is_nan());
            assert!(right, "{step:?} of {x} is {exact}, not {got}");
        }
    }
    let is_nan = values.iter().map(|x| x.is_nan().into());
    assert_eq!(run(&[("x", &x)], &[unary("is_nan")]), Ok(array(DType::Int, &[values.len()], is_nan)));
}

#[test]
fn a_cast_to_half_may_overflow() {
    let cast = Step::new("popops.cast", ["x"], ["y"]);
    let x = array(DType::Float, &[2], [f32::MIN, 3.0]);
    let y = run(&[("x", &x)], &[cast.option("dtype", "half").option("overflow", "infinity")]);
    assert_eq!(y, Ok(array(DType::Half, &[2], [f32::NEG_INFINITY, 3.0])));
}
