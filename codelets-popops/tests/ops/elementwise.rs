//! The ops against plain loops, on seeded random shapes and on several targets.

use fastrand::Rng;
use tilerun::{Array, Pattern, Plugins, Program, Result, Step, Target};
use tilerun_sdk::{DType, f16};

fn targets() -> [Target; 4] {
    [("host", 65536), ("mk2", 1), ("mk1", 7), ("bow", 200)].map(|(preset, tiles)| {
        let mut target = Target::preset(preset).unwrap();
        (target.tiles, target.tile_bytes) = (tiles, 1 << 24);
        target
    })
}

fn compile(target: &Target, inputs: &[(&str, &Array)], steps: &[Step]) -> Result<Program> {
    let mut plugins = Plugins::new();
    plugins.register(tilerun_popops::PLUGIN)?;
    let builder = Program::builder(target.clone());
    let builder = inputs.iter().fold(builder, |builder, (name, array)| builder.input(*name, array.outline()));
    steps.iter().cloned().fold(builder, |builder, step| builder.step(step)).output("y").compile(&plugins)
}

/// The output `y`, or the error, which must be the same on every target.
#[track_caller]
fn run(inputs: &[(&str, &Array)], steps: &[Step]) -> Result<Array> {
    let [host, ipus @ ..] = targets().map(|target| {
        let program = compile(&target, inputs, steps)?;
        let mut session = program.session(inputs.iter().copied())?;
        session.run()?;
        assert_eq!(program.estimate(inputs.iter().copied())?.cycles, session.report().cycles);
        session.output("y")
    });
    ipus.iter().for_each(|ipu| assert_eq!(ipu.as_ref().ok(), host.as_ref().ok()));
    host
}

#[track_caller]
fn assert_refused(inputs: &[(&str, &Array)], step: Step, cause: &str) {
    let error = run(inputs, &[step]).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

fn array(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f32>) -> Array {
    let values = values.into_iter();
    match dtype {
        DType::Half => Array::dense(shape, values.map(f16::from_f32).collect::<Vec<_>>()),
        DType::Short => Array::dense(shape, values.map(|value| value as i16).collect::<Vec<_>>()),
        _ => Array::dense(shape, values.collect::<Vec<_>>()),
    }
    .unwrap()
}

/// Small whole numbers, whose sums are exact in any order.
fn whole_numbers(rng: &mut Rng, shape: &[usize]) -> Vec<f32> {
    (0..shape.iter().product()).map(|_| rng.i8(-9..10).into()).collect()
}

fn cases(mut check: impl FnMut(&mut Rng, DType, Vec<usize>)) {
    let mut rng = Rng::with_seed(1);
    for case in 0..60 {
        let mut shape: Vec<_> = (0..rng.usize(..5)).map(|_| rng.choice([0, 1, 2, 3, 3, 5, 8, 13]).unwrap()).collect();
        if let Some(size) = rng.choice(&mut shape) {
            *size = rng.usize(..700);
        }
        check(&mut rng, [DType::Float, DType::Half][case % 2], shape);
    }
}

/// Where element `at` of `shape` is in a tensor of shape `within` that broadcasts to it.
fn broadcast_offset(mut at: usize, shape: &[usize], within: &[usize]) -> usize {
    let (mut offset, mut stride) = (0, 1);
    for (&size, &own) in shape.iter().rev().zip(within.iter().rev()) {
        (offset, stride, at) = (offset + at % size % own * stride, stride * own, at / size);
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

            let (rest, inner) =
                ([&shape[..axis], &shape[axis + 1..]].concat(), shape[axis + 1..].iter().product::<usize>());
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
    let (a, b) = (array(DType::Float, &[2, 3], [7e4; 6]), array(DType::Float, &[2], [0.0; 2]));
    let (half, short) = (array(DType::Half, &[], [0.0]), array(DType::Short, &[], [0.0]));
    let inputs = [("a", &a), ("b", &b), ("half", &half), ("short", &short)];
    for (step, cause) in [
        (Step::new("popops.add", ["a", "b"], ["y"]), "[2, 3] and [2] do not broadcast: 3 and 2 differ"),
        (Step::new("popops.mul", ["a", "half"], ["y"]), "a is float but b is half"),
        (Step::new("popops.exp", ["short"], ["y"]), "x must be float or half, not short"),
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
    let (short, long) = (report(3), report(40));
    assert_eq!((long.cycles.unwrap().exchange, long.vertices[0].count), (0, 40 * 7));
    assert_eq!(long.memory.max_tile_bytes, short.memory.max_tile_bytes);
}
