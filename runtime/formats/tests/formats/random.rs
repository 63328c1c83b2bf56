use crate::{assert_refused, floats, source};
use serde_json::json;
use std::path::Path;
use tilerun_formats::random;
use tilerun_model::{Array, DType, Pattern, Values, f16};

/// Users' results depend on these. No release may change them.
#[test]
fn a_seed_gives_the_same_tensor_for_ever() {
    let dense = [-0.61297584, -0.05646634, 0.8531376, -0.3875854];
    assert_eq!(floats(&random(&[2, 2], DType::Float, 1, None, 1).unwrap()), dense);
    assert_eq!(*random(&[4], DType::Half, 1, None, 1).unwrap().values(), Values::Half(dense.map(f16::from_f32).into()));

    let values = [-0.781211f32, 0.8183589, -0.006525755, 0.20278585, -0.96422005];
    let scanned = Pattern::new([3, 4], 1, vec![0, 3, 4, 5], vec![1, 2, 3, 1, 1]).unwrap();
    assert_eq!(random(&[3, 4], DType::Float, 7, Some(0.4), 1), Array::sparse(scanned, values.to_vec()));
    let drawn = Pattern::new([3, 1000], 1, vec![0, 2, 3, 3], vec![269, 469, 313]).unwrap();
    assert_eq!(random(&[3, 1000], DType::Float, 7, Some(0.001), 1), Array::sparse(drawn, values[..3].to_vec()));

    let indices = source(json!({"random": {"shape": [4], "seed": 3, "below": 100}})).load(Path::new("")).unwrap();
    assert_eq!(*indices.values(), Values::Int(vec![32, 4, 91, 2]));
}

#[test]
fn patterns_keep_their_places_where_the_method_changes_and_places_are_redrawn() {
    let digest = |density| {
        let matrix = random(&[200, 200], DType::Float, 5, Some(density), 1).unwrap();
        let places = matrix.outline().pattern().unwrap().view().positions();
        places.fold(0, |digest, (row, column)| (digest * 31 + row * 200 + column) % 1_000_000_007)
    };
    assert_eq!([digest(0.049975), digest(0.05)], [475339186, 407896225]);
}

#[test]
fn the_share_is_exact_and_every_place_is_equally_likely() {
    const SEEDS: u64 = 4000;

    for (density, count) in [(0.0, 0), (0.04, 4), (0.336, 34), (1.0, 100)] {
        let mut hits = [0.0; 100];
        for seed in 0..SEEDS {
            let matrix = random(&[10, 40], DType::Float, seed, Some(density), 2).unwrap();
            let pattern = matrix.outline().pattern().unwrap().view();
            assert_eq!(pattern.block_count(), count);
            pattern.positions().for_each(|(row, column)| hits[row * 20 + column] += 1.0);
        }
        let share = count as f64 / 100.0;
        let deviation = (SEEDS as f64 * share * (1.0 - share)).sqrt();
        assert!(hits.iter().all(|hits| (hits - SEEDS as f64 * share).abs() <= 4.5 * deviation), "{hits:?}");
    }
}

#[test]
fn halves_stay_below_one() {
    let halves = random(&[100_000], DType::Half, 1, None, 1).unwrap();
    let largest = halves.values().as_slice::<f16>().unwrap().iter().copied().fold(f16::ZERO, f16::max);
    assert_eq!(largest.to_f32(), 1.0 - 1.0 / 2048.0);
}

#[test]
fn an_outline_costs_only_its_non_zeros() {
    let outline = |random| source(json!({ "random": random })).load_outline(Path::new("")).unwrap().0;
    assert_eq!(outline(json!({"shape": [1 << 20, 1 << 19]})).value_count(), 1 << 39);
    assert_eq!(outline(json!({"shape": [1000, 2_000_000_000], "density": 1e-9})).value_count(), 2000);
}

#[test]
fn what_cannot_be_drawn_is_refused() {
    assert_refused(random(&[8, 8], DType::Float, 1, Some(1.5), 1), &["density", "1.5"]);
    assert_refused(random(&[8, 8], DType::Float, 1, Some(f64::NAN), 1), &["density"]);
    assert_refused(random(&[8], DType::Float, 1, Some(0.5), 1), &["2 dimensions"]);
    assert_refused(random(&[8, 8], DType::Float, 1, Some(0.5), 3), &["block = 3"]);
    assert_refused(random(&[8], DType::Int, 1, None, 1), &["below"]);
    assert_refused(random(&[1 << 20, 1 << 20], DType::Float, 1, Some(0.5), 1), &["limit"]);
    assert_refused(random(&[1 << 20, 1 << 20], DType::Float, 1, None, 1), &["4.0 TiB of memory"]);
}
