//! Attention.

use crate::support::*;
use std::collections::HashMap;
use tilerun::{Array, Step, Target};
use tilerun_sdk::{DType, f16};

/// The scores are rounded to float, in which its lowest value absorbs any other.
fn reference(shape: &[usize], [q, k, v]: [&Plain; 3], mask: Option<&Plain>, scale: f64) -> Plain {
    let (&[.., keys, depth], mut weights) = (&k.shape[..], HashMap::new()) else { unreachable!() };
    Plain::new(shape, |index| {
        let (batch, &[query, column]) = index.split_last_chunk().unwrap();
        let at = |tensor: &Plain, row, column| tensor.at(&[batch, &[row, column]].concat());
        let score = |key| {
            let product: f64 = (0..depth).map(|entry| at(q, query, entry) * at(k, key, entry)).sum();
            f64::from((scale * product + mask.map_or(0.0, |mask| at(mask, query, key))) as f32)
        };
        let logs = weights
            .entry((batch.to_vec(), query))
            .or_insert_with(|| log_softmax(&(0..keys).map(score).collect::<Vec<_>>()));
        logs.iter().enumerate().map(|(key, log)| log.exp() * at(v, key, column)).sum()
    })
}

#[test]
fn any_sizes_layouts_and_masks_are_taken() {
    cases(40, |rng, dtype| {
        let batch: Vec<_> = (0..rng.usize(..3)).map(|_| rng.usize(1..3)).collect();
        let [queries, keys] =
            [[0, 1, 5, 17, 40, 70, 70], [0, 1, 9, 64, 70, 150, 150]].map(|sizes| rng.choice(sizes).unwrap());
        let [depth, width] = [(); 2].map(|()| rng.choice([1, 3, 8, 12]).unwrap());
        let shared: Vec<_> = batch.iter().map(|&size| if rng.bool() { size } else { 1 }).collect();
        let q = Plain::random(rng, &[&batch[..], &[queries, depth]].concat());
        let [k, v] = [depth, width].map(|columns| Plain::random(rng, &[&shared[..], &[keys, columns]].concat()));
        let mask_shape = rng.choice([vec![keys], vec![queries, 1], [&shared[..], &[queries, keys]].concat()]).unwrap();
        let mask = Plain::new(&mask_shape, |_| rng.choice([0.0, 0.5, -1.0, f64::NEG_INFINITY]).unwrap());

        let given = 3 + usize::from(rng.u8(..4) > 0);
        let shape = [&batch[..], &[queries, width]].concat();
        let expected = reference(&shape, [&q, &k, &v], (given > 3).then_some(&mask), 1.0 / (depth as f64).sqrt());
        let step = Step::new("popnn.attention", ["a", "b", "c", "d"].into_iter().take(given), ["y"]);
        assert_gives(rng, dtype, &[&q, &k, &v, &mask][..given], step, &expected);
    });
}

#[test]
fn masks_may_hide_whole_blocks_and_whole_rows() {
    cases(4, |rng, _| {
        let [q, k, v] = [[4, 8], [300, 8], [300, 5]].map(|shape| Plain::random(rng, &shape));
        // Rows 0 and 1 see only the last keys, and rows 2 and 3 none.
        let hidden = |index: &[usize]| [f32::MIN.into(), f64::NEG_INFINITY][index[0] % 2];
        let mask = Plain::new(&[4, 300], |index| if index[0] < 2 && index[1] > 200 { 0.0 } else { hidden(index) });
        let expected = reference(&[4, 5], [&q, &k, &v], Some(&mask), 0.25);
        assert!(expected.values[..15].iter().all(|value| value.is_finite()) && expected.values[15].is_nan());
        let step = Step::new("popnn.attention", ["a", "b", "c", "d"], ["y"]).option("scale", 0.25);
        assert_gives(rng, DType::Float, &[&q, &k, &v, &mask], step, &expected);
    });
}

#[test]
fn dropped_keys_have_no_effect_and_only_nan_weights_become_zeros() {
    cases(4, |rng, dtype| {
        let [q, k, mut v] = [[3, 8], [300, 8], [300, 2]].map(|shape| Plain::random(rng, &shape));
        v.values[2 * 150 + 1] = f64::INFINITY;
        let mut spoilt = k.clone();
        spoilt.values[8 * 5] = f64::NAN;
        spoilt.values[8 * 280] = f64::INFINITY;
        // Query 0 drops both spoilt keys, query 1 keeps one, and query 2 drops every key.
        let is_kept = |index: &[usize]| [![5, 280].contains(&index[1]), index[1] != 280, false][index[0]];
        let keep = Plain::new(&[3, 300], |index| is_kept(index).into());
        let mask = Plain::new(&keep.shape, |index| if is_kept(index) { 0.0 } else { f64::NEG_INFINITY });
        for (zero_nan_weights, unweighted) in [(false, f64::NAN), (true, 0.0)] {
            let mut expected = reference(&[3, 2], [&q, &k, &v], Some(&mask), 0.25);
            expected.values[2..].copy_from_slice(&[unweighted, f64::NAN, unweighted, f64::NAN]);
            let step = Step::new("popnn.attention", ["a", "b", "c", "d", "e"], ["y"]).option("scale", 0.25);
            let step = step.option("zero_nan_weights", zero_nan_weights);
            assert_gives(rng, dtype, &[&q, &spoilt, &v, &mask, &keep], step, &expected);
        }
    });
}

#[test]
fn a_head_whose_keys_overfill_a_tile_is_shared() {
    let zeros = |rows| Array::dense(&[2, rows, 64], vec![f16::ZERO; 2 * rows * 64]).unwrap();
    let inputs = [("q".to_owned(), zeros(256)), ("k".to_owned(), zeros(8192))];
    let steps = [Step::new("popnn.attention", ["q", "k", "k"], ["y"])];
    let program = compile(&Target::preset("bow").unwrap(), &inputs, &steps).unwrap();
    let report = program.estimate(inputs.iter().map(|(name, array)| (name, array))).unwrap();
    let at_the_peak = 2 * 256 * 8192 * 2 * 64 / (1472 * 64);
    assert!((at_the_peak..20 * at_the_peak).contains(&report.cycles.unwrap().total), "{report:?}");
}

#[test]
fn mistakes_are_refused_with_their_numbers() {
    let step = Step::new("popnn.attention", ["a", "b", "c", "d"], ["y"]);
    assert_refused(&[&[2, 3], &[4, 2], &[4, 5], &[]], step.clone(), "not [2, 3], [4, 2] and [4, 5]");
    assert_refused(&[&[2, 2, 3], &[3, 4, 3], &[4, 5], &[]], step.clone(), "the leading axes: the shapes [2] and [3]");
    assert_refused(&[&[1, 3], &[4, 3], &[4, 5], &[2, 4]], step, "does not broadcast to the scores' [1, 4]");
}
