//! Softmax and norms.

use crate::support::*;
use fastrand::Rng;
use std::collections::HashMap;
use tilerun::Step;
use tilerun_sdk::DType;

fn random_rows(rng: &mut Rng) -> (Plain, usize) {
    let mut shape: Vec<_> = (0..rng.usize(1..5)).map(|_| rng.usize(1..4)).collect();
    for sizes in [[0, 1, 16, 35, 35], [1, 7, 32, 75, 75]] {
        *rng.choice(&mut shape).unwrap() = rng.choice(sizes).unwrap();
    }
    (Plain::random(rng, &shape), rng.usize(..shape.len()))
}

/// Applies a formula to each row along an axis.
fn by_rows(x: &Plain, axis: usize, formula: impl Fn(&[f64]) -> Vec<f64>) -> Plain {
    let mut results = HashMap::new();
    Plain::new(&x.shape, |index| {
        let along = |entry| [&index[..axis], &[entry], &index[axis + 1..]].concat();
        let row = || formula(&(0..x.shape[axis]).map(|entry| x.at(&along(entry))).collect::<Vec<_>>());
        results.entry(along(0)).or_insert_with(row)[index[axis]]
    })
}

#[test]
fn softmax_runs_along_any_axis() {
    cases(60, |rng, dtype| {
        let (mut x, axis) = random_rows(rng);
        let log = rng.bool();
        for special in [f64::NEG_INFINITY, f64::NEG_INFINITY, f64::INFINITY, f64::NAN, -4000.0] {
            rng.choice(&mut x.values).into_iter().for_each(|value| *value = special);
        }
        let expected =
            by_rows(&x, axis, |row| log_softmax(row).iter().map(|&y| if log { y } else { y.exp() }).collect());
        let step = Step::new("popnn.softmax", ["a"], ["y"]).option("axis", axis).option("log", log);
        assert_gives(rng, dtype, &[&x], step, &expected);
    });
}

#[test]
fn wholly_masked_rows_are_even_or_nan() {
    let x = Plain::new(&[2, 20], |index| [f32::MIN.into(), f64::NEG_INFINITY][index[0]]);
    let expected = Plain::new(&[2, 20], |index| [0.05, f64::NAN][index[0]]);
    cases(4, |rng, _| assert_gives(rng, DType::Float, &[&x], Step::new("popnn.softmax", ["a"], ["y"]), &expected));
}

#[test]
fn norms_run_along_any_axis() {
    cases(60, |rng, dtype| {
        let (x, axis) = random_rows(rng);
        let centre = rng.bool();
        let [scale, bias] = [(); 2].map(|()| Plain::random(rng, &x.shape[axis..=axis]));
        let given = rng.usize(1..=2 + usize::from(centre));
        let expected = by_rows(&x, axis, |row| {
            let mean = if centre { row.iter().sum::<f64>() / row.len() as f64 } else { 0.0 };
            let root = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / row.len() as f64 + 0.01).sqrt();
            let scaled =
                |column: usize| (row[column] - mean) / root * if given > 1 { scale.values[column] } else { 1.0 };
            (0..row.len()).map(|column| scaled(column) + if given > 2 { bias.values[column] } else { 0.0 }).collect()
        });
        let op = if centre { "popnn.layer_norm" } else { "popnn.rms_norm" };
        let step = Step::new(op, ["a", "b", "c"].into_iter().take(given), ["y"]).option("axis", axis);
        assert_gives(rng, dtype, &[&x, &scale, &bias][..given], step.option("epsilon", 0.01), &expected);
    });
}

#[test]
fn a_large_mean_costs_a_norm_no_precision() {
    let signs = Plain::new(&[3, 38], |index| [-1.0, 1.0][index[1] % 2]);
    let x = Plain::new(&signs.shape, |index| 10_000.0 + signs.at(index));
    let step = Step::new("popnn.layer_norm", ["a"], ["y"]).option("epsilon", 0);
    cases(4, |rng, _| assert_gives(rng, DType::Float, &[&x], step.clone(), &signs));
}

#[test]
fn the_layer_norm_of_a_constant_row_is_zero() {
    let x = Plain::new(&[20, 771], |index| 0.1 * 1.9f64.powi(index[0] as i32));
    let step = Step::new("popnn.layer_norm", ["a"], ["y"]).option("epsilon", 1e-12);
    cases(4, |rng, dtype| assert_gives(rng, dtype, &[&x], step.clone(), &Plain::new(&x.shape, |_| 0.0)));
}

#[test]
fn a_mean_that_float_cannot_hold_costs_a_norm_no_precision() {
    // Floats of this size are whole numbers, and the mean is a third more than one.
    let x = Plain::new(&[3, 39], |index| [1e7 + 1.0, 1e7, 1e7][index[1] % 3]);
    let expected = Plain::new(&x.shape, |index| [2.0, -1.0, -1.0][index[1] % 3] / 2f64.sqrt());
    let step = Step::new("popnn.layer_norm", ["a"], ["y"]).option("epsilon", 0);
    cases(4, |rng, _| assert_gives(rng, DType::Float, &[&x], step.clone(), &expected));
}

#[test]
fn mistakes_are_refused_with_their_numbers() {
    assert_refused(&[&[]], Step::new("popnn.softmax", ["a"], ["y"]), "axis = -1 is outside the shape []");
    let norm = Step::new("popnn.rms_norm", ["a", "b"], ["y"]);
    assert_refused(&[&[2, 3], &[2]], norm.clone(), "scale must be [3] to match axis 1 of [2, 3], not [2]");
    assert_refused(&[&[2, 3], &[3]], norm.option("epsilon", -1), "epsilon must be a float from 0 up");
}
