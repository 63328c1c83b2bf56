//! Ops that rearrange elements.

use crate::support::*;
use tilerun::Step;
use tilerun_sdk::DType;

const DTYPES: &[DType] = &[DType::Float, DType::Half, DType::Int, DType::Short];

#[test]
fn any_view_is_reshaped() {
    views(DTYPES, |rng, viewed| {
        let mut shape = viewed.x.shape.clone();
        rng.shuffle(&mut shape);
        shape.insert(0, 1);
        let step = Step::new("popops.reshape", ["x"], ["y"]).option("shape", shape.clone());
        viewed.assert_gives(&[step], &Plain { shape, values: viewed.x.values.clone() });
    });
}

#[test]
fn slices_step_both_ways() {
    views(DTYPES, |rng, viewed| {
        let mut starts = vec![];
        let mut sizes = vec![];
        let mut steps = vec![];
        for &length in &viewed.x.shape {
            let start = rng.usize(..length.max(1));
            let step = rng.choice([1, 1, 3, -1, -2i64]).unwrap();
            let room = length.min(if step > 0 { length - start } else { start + 1 });
            starts.push(start);
            sizes.push(room.div_ceil(step.unsigned_abs() as usize));
            steps.push(step);
        }
        let expected = Plain::new(&sizes, |index| {
            let entry = |axis: usize| (starts[axis] as i64 + index[axis] as i64 * steps[axis]) as usize;
            viewed.x.at(&(0..index.len()).map(entry).collect::<Vec<_>>())
        });
        let slice = Step::new("popops.slice", ["x"], ["y"]).option("starts", starts).option("sizes", sizes);
        viewed.assert_gives(&[slice.option("steps", steps)], &expected);
    });
}

#[test]
fn padded_tensors_are_joined() {
    views(DTYPES, |rng, viewed| {
        let x = &viewed.x;
        let [before, after] = [(); 2].map(|()| x.shape.iter().map(|_| rng.usize(..3)).collect::<Vec<_>>());
        let shape: Vec<_> = (0..x.shape.len()).map(|axis| before[axis] + x.shape[axis] + after[axis]).collect();
        let padded = Plain::new(&shape, |index| {
            let inside = |axis: usize| index[axis].checked_sub(before[axis]).filter(|&entry| entry < x.shape[axis]);
            (0..index.len()).map(inside).collect::<Option<Vec<_>>>().map_or(-20.0, |index| x.at(&index))
        });
        let pad = Step::new("popops.pad", ["x"], ["y"]).option("before", before).option("after", after);
        viewed.assert_gives(&[pad.option("value", -20)], &padded);

        let Some(axis) = rng.choice(0..x.shape.len()) else { return };
        let length = x.shape[axis];
        let mut shape = x.shape.clone();
        shape[axis] *= 3;
        let joined =
            Plain::new(&shape, |index| x.at(&[&index[..axis], &[index[axis] % length], &index[axis + 1..]].concat()));
        viewed.assert_gives(&[Step::new("popops.concat", ["x"; 3], ["y"]).option("axis", axis)], &joined);
    });
}

#[test]
fn views_cost_nothing_and_keep_their_order_through_a_chain() {
    let x = array(DType::Half, &[96, 64], vec![0.5; 96 * 64]);
    let cycles =
        |steps: &[Step]| compile(&targets()[3], &[("x", &x)], steps).unwrap().estimate([("x", &x)]).unwrap().cycles;
    let turn = |from: &str, to: &str| Step::new("popops.permute", [from], [to]).option("axes", [1, 0]);
    let turned = [turn("x", "t"), Step::new("popops.exp", ["t"], ["e"]), turn("e", "y")];
    assert_eq!(cycles(&turned), cycles(&[Step::new("popops.exp", ["x"], ["y"])]));
}

#[test]
fn mistakes_are_refused_with_their_numbers() {
    let x = array(DType::Float, &[2, 3], [0.0; 6]);
    let ints = array(DType::Int, &[2], [0.0; 2]);
    let of = |op: &str, inputs: &[&str]| Step::new(format!("popops.{op}"), inputs.iter().copied(), ["y"]);
    let slice = || of("slice", &["x"]).option("starts", [0, 1]).option("sizes", [2, 3]);
    let pad = || of("pad", &["ints"]).option("before", [1]).option("after", [0]);
    for (step, cause) in [
        (of("reshape", &["x"]).option("shape", [4, 2]), "6 elements cannot have the shape [4, 2]"),
        (of("reshape", &["x"]).option("shape", [6, 1, 1, 1, 1, 1, 1, 1, 1]), "at most 8 axes, not 9"),
        (of("permute", &["x"]).option("axes", [1, 1]), "must name each axis"),
        (of("broadcast", &["x"]).option("shape", [3]), "does not broadcast to [3]"),
        (slice(), "entries 1 to 3 are outside axis 1, which has 3"),
        (slice().option("steps", [1, -1]), "entries 1 to -1 are outside"),
        (slice().option("steps", [0, 1]), "the step of axis 0 is 0"),
        (slice().option("steps", [1]), "steps needs an entry for each axis of [2, 3], but has 1"),
        (of("concat", &["x", "ints"]), "input 0 is float but input 1 is int"),
        (pad().option("value", 0.5), "not a whole number"),
        (pad().option("value", 1e10), "does not fit int"),
    ] {
        assert_refused(&[("x", &x), ("ints", &ints)], step, cause);
    }
}
