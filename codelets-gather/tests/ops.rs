//! The ops against plain loops, on several targets.

use tilerun::{Array, Outline, Plugins, Program, Result, Step, Target};
use tilerun_sdk::{Float, f16};

const TARGETS: [(&str, usize); 3] = [("host", 65536), ("mk2", 5), ("bow", 1472)];

/// `gathered` and, from it, `gradient`.
fn run((preset, tiles): (&str, usize), data: &Array, indices: &Array, size: usize) -> Result<[Array; 2]> {
    let mut plugins = Plugins::new();
    let mut target = Target::preset(preset)?;
    plugins.register(tilerun_gather::PLUGIN)?;
    target.tiles = tiles;
    target.tile_bytes = 1 << 24;
    let program = Program::builder(target)
        .input("data", data.outline())
        .input("indices", indices.outline())
        .step(Step::new("gather.last_dim", ["data", "indices"], ["gathered"]))
        .step(Step::new("gather.last_dim_grad", ["gathered", "indices"], ["gradient"]).option("size", size as i64))
        .output("gathered")
        .output("gradient")
        .compile(&plugins)?;
    let mut session = program.session([("data", data), ("indices", indices)])?;
    session.run()?;
    Ok([session.output("gathered")?, session.output("gradient")?])
}

fn check<T: Float>() {
    let mut rng = fastrand::Rng::with_seed(1);
    let fixed = [
        (vec![], 9, 70_001),
        (vec![3, 0], 4, 5),
        (vec![2], 0, 0),
        (vec![5], 7, 0),
        (vec![300], 255, 301),
        (vec![2], 9001, 5000),
    ];
    let random =
        (0..30).map(|_| ((0..rng.usize(..4)).map(|_| rng.usize(1..7)).collect(), rng.usize(1..99), rng.usize(1..400)));
    for (leading, size, count) in random.chain(fixed).collect::<Vec<_>>() {
        let rows = leading.iter().product::<usize>();
        let shape = |last| [&leading[..], &[last]].concat();
        let data: Vec<_> = (0..rows * size).map(|_| T::from_f32(rng.i8(-4..4).into())).collect();
        let indices: Vec<_> = (0..rows * count).map(|_| rng.i32(0..size as i32)).collect();

        let places = indices.iter().enumerate().map(|(at, &index)| at / count * size + index as usize);
        let gathered: Vec<_> = places.clone().map(|place| data[place]).collect();
        let mut sums = vec![0.0; data.len()];
        places.for_each(|place| sums[place] += data[place].to_f32());
        let gradient: Vec<_> = sums.into_iter().map(T::from_f32).collect();

        let array = |last, values: Vec<T>| Array::dense(&shape(last), values).unwrap();
        let data = array(size, data);
        let indices = Array::dense(&shape(count), indices).unwrap();
        let expected = Ok([array(count, gathered), array(size, gradient)]);
        for target in TARGETS {
            assert!(run(target, &data, &indices, size) == expected, "{leading:?}, {size}, {count} on {target:?}");
        }
    }
}

#[test]
fn any_rank_and_length_is_gathered() {
    check::<f32>();
    check::<f16>();
}

#[test]
fn mistakes_are_refused_with_their_numbers() {
    let data = Array::dense(&[2, 3], vec![0f32; 6]).unwrap();
    for (indices, size, cause) in [
        (Array::dense(&[2, 1], vec![0, 3]), 3, "index 3 is out of range for a last dimension of 3"),
        (Array::dense(&[2, 1], vec![0, 2]), 2, "index 2 is out of range for a last dimension of 2"),
        (Array::dense(&[2, 1], vec![u32::MAX, 0]), 3, "index 4294967295 is out of range"),
        (Array::dense(&[3, 1], vec![0; 3]), 3, "data is [2, 3] but indices is [3, 1]"),
        (Array::dense(&[], vec![0]), 3, "each needs a last dimension"),
        (Array::dense(&[2, 1], vec![0f32; 2]), 3, "indices must be int, short, uint or int64, not float"),
        (Array::dense(&[2, 1], vec![0; 2]), 1 << 40, "size = 1099511627776 is above the limit"),
    ] {
        let error = run(("mk2", 4), &data, &indices.unwrap(), size).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn compile((preset, tiles): (&str, usize), inputs: &[(&str, Outline)], step: Step) -> Result<Program> {
    let mut plugins = Plugins::new();
    let mut target = Target::preset(preset)?;
    plugins.register(tilerun_gather::PLUGIN)?;
    target.tiles = tiles;
    target.threads = 3;
    let builder =
        inputs.iter().fold(Program::builder(target), |builder, (name, outline)| builder.input(*name, outline));
    builder.step(step).output("y").compile(&plugins)
}

/// The result of one op, which must be the same on every target, with the same cycles as its estimate.
#[track_caller]
fn apply(op: &str, inputs: &[&Array], options: impl Fn(Step) -> Step) -> Result<Array> {
    let inputs: Vec<_> = ["a", "b", "c"].into_iter().zip(inputs.iter().copied()).collect();
    let outlines: Vec<_> = inputs.iter().map(|(name, array)| (*name, array.outline().clone())).collect();
    let step = options(Step::new(op, inputs.iter().map(|(name, _)| *name), ["y"]));
    let [host, ipus @ ..] = TARGETS.map(|target| {
        let program = compile(target, &outlines, step.clone())?;
        let mut session = program.session(inputs.iter().copied())?;
        session.run()?;
        assert_eq!(program.estimate(inputs.iter().copied())?.cycles, session.report().cycles);
        session.output("y")
    });
    ipus.iter().for_each(|ipu| assert!(ipu.as_ref().ok() == host.as_ref().ok(), "{:?}", ipu.as_ref().err()));
    host
}

fn wrapping(step: Step) -> Step {
    step.option("wrap_negative", true)
}

#[test]
fn rows_are_gathered_and_added_back() {
    let mut rng = fastrand::Rng::with_seed(2);
    let cases: [(usize, &[usize], &[usize]); 8] = [
        (1, &[], &[]),
        (4, &[0], &[3]),
        (4, &[3], &[2, 0]),
        (2, &[33], &[5, 100]),
        (300, &[5, 7], &[1000]),
        (20_000, &[], &[3000]),
        (3001, &[70], &[1, 9]),
        (3, &[9001], &[2]),
    ];
    for (rows, row, lookups) in cases {
        let columns = row.iter().product::<usize>();
        let count = lookups.iter().product::<usize>();
        let table: Vec<_> = (0..rows * columns).map(|_| f32::from(rng.i8(-4..4))).collect();
        let indices: Vec<_> = (0..count).map(|_| rng.i32(-(rows as i32)..rows as i32)).collect();
        let starts = indices.iter().map(|index| index.rem_euclid(rows as i32) as usize * columns);
        let places = starts.flat_map(|start| start..start + columns);
        let (picked, mut sums): (Vec<_>, _) =
            (places.clone().map(|place| table[place]).collect(), vec![0.0; table.len()]);
        places.for_each(|place| sums[place] += table[place]);

        let halves = |leading: &[usize], values: Vec<f32>| {
            Array::dense(&[leading, row].concat(), values.into_iter().map(f16::from_f32).collect::<Vec<_>>()).unwrap()
        };
        let indices = Array::dense(lookups, indices).unwrap();
        let picked = halves(lookups, picked);
        assert!(apply("gather.rows", &[&halves(&[rows], table), &indices], wrapping).unwrap() == picked);
        let gradient = apply("gather.rows_grad", &[&picked, &indices], |step| wrapping(step).option("size", rows));
        assert!(gradient.unwrap() == halves(&[rows], sums), "{rows} rows of {row:?}");
    }
}

#[test]
fn ints_are_gathered_and_scattered() {
    let mut rng = fastrand::Rng::with_seed(3);
    for (rows, size, count) in [(1, 1, 1), (0, 3, 2), (3, 4, 0), (7, 30, 9), (2, 20_000, 700)] {
        let [data, updates] = [size, count].map(|len| (0..rows * len).map(|_| rng.i32(-3..4)).collect::<Vec<_>>());
        let indices: Vec<_> = (0..rows * count).map(|_| rng.i16(-(size as i16)..size as i16)).collect();
        let place = |at: usize| at / count * size + indices[at].rem_euclid(size as i16) as usize;
        let array = |len, values: &[i32]| Array::dense(&[rows, len], values.to_vec()).unwrap();
        let inputs =
            [&array(size, &data), &Array::dense(&[rows, count], indices.clone()).unwrap(), &array(count, &updates)];

        let picked: Vec<_> = (0..rows * count).map(|at| data[place(at)]).collect();
        assert_eq!(apply("gather.last_dim", &inputs[..2], wrapping), Ok(array(count, &picked)));
        let replace: fn(i32, i32) -> i32 = |_, new| new;
        for (with, combine) in
            [("replace", replace), ("add", |a, b| a + b), ("mul", |a, b| a * b), ("max", i32::max), ("min", i32::min)]
        {
            let mut expected = data.clone();
            (0..rows * count).for_each(|at| expected[place(at)] = combine(expected[place(at)], updates[at]));
            let scattered = apply("gather.scatter_last_dim", &inputs, |step| wrapping(step).option("with", with));
            assert!(scattered.unwrap() == array(size, &expected), "{with} in {rows}×{size}");
        }
    }
}

#[test]
fn a_row_out_of_range_is_named() {
    let table = Array::dense(&[3], vec![0f32; 3]).unwrap();
    let index = |index| Array::dense(&[], vec![index]).unwrap();
    for (index, wraps) in [(index(-1), false), (index(3), true), (index(-4), true)] {
        let error = apply("gather.rows", &[&table, &index], |step| step.option("wrap_negative", wraps)).unwrap_err();
        let value = index.values().as_slice::<i32>().unwrap()[0];
        assert!(error.to_string().contains(&format!("index {value} is out of range for a dimension of 3")), "{error}");
    }
}

#[test]
fn large_tables_and_long_rows_are_spread_over_a_chip() {
    let zeros = |shape: &[usize]| Array::dense(shape, vec![f16::ZERO; shape.iter().product()]).unwrap();
    for (step, values, lookups) in [
        (Step::new("gather.rows", ["a", "b"], ["y"]), zeros(&[30522, 768]), 128),
        (Step::new("gather.last_dim", ["a", "b"], ["y"]), zeros(&[1 << 20]), 1000),
        (Step::new("gather.last_dim_grad", ["a", "b"], ["y"]).option("size", 10_000), zeros(&[100_000]), 100_000),
    ] {
        let inputs = [("a", &values), ("b", &Array::dense(&[lookups], vec![0; lookups]).unwrap())];
        let outlines = inputs.map(|(name, array)| (name, array.outline().clone()));
        let report = compile(TARGETS[2], &outlines, step).unwrap().estimate(inputs).unwrap();
        assert!(report.tiles_used > 100 && report.memory.max_tile_bytes.unwrap() < 48 << 10, "{report:?}");
    }
}

#[test]
fn many_rows_are_spread_even_if_little_is_picked_from_each() {
    let data = Array::dense(&[1000, 1500], vec![0f32; 1_500_000]).unwrap();
    let inputs = [("a", &data), ("b", &Array::dense(&[1000, 1], vec![0; 1000]).unwrap())];
    let outlines = inputs.map(|(name, array)| (name, array.outline().clone()));
    let program = compile(TARGETS[2], &outlines, Step::new("gather.last_dim", ["a", "b"], ["y"])).unwrap();
    assert_eq!(program.estimate(inputs).unwrap().tiles_used, 1000);
}

#[test]
fn data_and_indices_may_have_64_bits() {
    let wide = |values: &[i64]| Array::dense(&[values.len()], values.to_vec()).unwrap();
    let data = wide(&[i64::MAX, 1, i64::MIN + 1]);
    let indices = wide(&[2, 0]);
    for op in ["gather.rows", "gather.last_dim"] {
        assert_eq!(apply(op, &[&data, &indices], |step| step), Ok(wide(&[i64::MIN + 1, i64::MAX])));
        let error = apply(op, &[&data, &wide(&[1 << 32])], |step| step).unwrap_err();
        assert!(error.to_string().contains("index 4294967296 is out of range"), "{error}");
    }
    let add = |overflow: &str| {
        let options = |step: Step| step.option("with", "add").option("overflow", overflow);
        apply("gather.scatter_last_dim", &[&data, &indices, &wide(&[2, 1])], options)
    };
    assert_eq!(add("wrap"), Ok(wide(&[i64::MIN, 1, i64::MIN + 3])));
    assert!(add("error").unwrap_err().to_string().contains("overflows int64"));
}
