//! The ops against plain loops, on several targets.

use tilerun::{Array, Plugins, Program, Result, Step, Target};
use tilerun_sdk::{Float, f16};

/// `gathered` and, from it, `gradient`.
fn run((preset, tiles): (&str, usize), data: &Array, indices: &Array, size: usize) -> Result<[Array; 2]> {
    let (mut plugins, mut target) = (Plugins::new(), Target::preset(preset)?);
    plugins.register(tilerun_gather::PLUGIN)?;
    (target.tiles, target.tile_bytes) = (tiles, 1 << 24);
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
    let fixed = [(vec![], 9, 70_001), (vec![3, 0], 4, 5), (vec![2], 0, 0), (vec![5], 7, 0), (vec![300], 255, 301)];
    let random =
        (0..30).map(|_| ((0..rng.usize(..4)).map(|_| rng.usize(1..7)).collect(), rng.usize(1..99), rng.usize(1..400)));
    for (leading, size, count) in random.chain(fixed).collect::<Vec<_>>() {
        let (rows, shape) = (leading.iter().product::<usize>(), |last| [&leading[..], &[last]].concat());
        let data: Vec<_> = (0..rows * size).map(|_| T::from_f32(rng.i8(-4..4).into())).collect();
        let indices: Vec<_> = (0..rows * count).map(|_| rng.i32(0..size as i32)).collect();

        let places = indices.iter().enumerate().map(|(at, &index)| at / count * size + index as usize);
        let gathered: Vec<_> = places.clone().map(|place| data[place]).collect();
        let mut sums = vec![0.0; data.len()];
        places.for_each(|place| sums[place] += data[place].to_f32());
        let gradient: Vec<_> = sums.into_iter().map(T::from_f32).collect();

        let array = |last, values: Vec<T>| Array::dense(&shape(last), values).unwrap();
        let (data, indices) = (array(size, data), Array::dense(&shape(count), indices).unwrap());
        let expected = Ok([array(count, gathered), array(size, gradient)]);
        for target in [("host", 65536), ("mk2", 5), ("bow", 1472)] {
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
        (Array::dense(&[2, 1], vec![0f32; 2]), 3, "indices must be int, short or uint, not float"),
        (Array::dense(&[2, 1], vec![0; 2]), 1 << 40, "size = 1099511627776 is above the limit"),
    ] {
        let error = run(("mk2", 4), &data, &indices.unwrap(), size).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
