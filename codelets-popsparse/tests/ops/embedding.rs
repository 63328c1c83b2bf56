//! The sparse embedding ops, on the host and on IPU targets.

use crate::job::{Job, Plain, chip, dense, output, sparse};
use fastrand::Rng;
use tilerun::{Array, DType, Step, Target};

fn host() -> Target {
    Target::preset("host").unwrap()
}

/// Updates the table, and slices it before and after.
fn job<'a>(target: Target, [table, indices, updates]: [&'a Array; 3]) -> Job<'a> {
    let steps = [
        Step::new("popsparse.embedding_slice", ["table", "indices"], ["before"]),
        Step::new("popsparse.embedding_update_add", ["table", "indices", "updates"], ["updated"]).option("scale", -0.5),
        Step::new("popsparse.embedding_slice", ["updated", "indices"], ["after"]),
    ];
    let inputs = vec![("table", table), ("indices", indices), ("updates", updates)];
    let steps = steps.map(|step| step.option("max_density", 0.34)).into();
    Job { target, inputs, steps, outputs: &["before", "updated", "after"] }
}

fn check(session: &tilerun::Session, table: &Array, rows: &[u32], updates: &Array) {
    let table = Plain::of(table);
    let updates = Plain::of(updates);
    let slice = |table: &Plain| Plain::new(updates.shape, |place, column| table.at(rows[place] as usize, column));
    let mut updated = table.clone();
    for (place, column) in (0..rows.len()).flat_map(|place| (0..table.shape[1]).map(move |column| (place, column))) {
        updated.elements[rows[place] as usize * table.shape[1] + column] -= 0.5 * updates.at(place, column);
    }
    let updated = updated.on(&table);
    assert!(output(session, "before") == slice(&table));
    assert!(output(session, "updated") == updated);
    assert!(output(session, "after") == slice(&updated));
}

#[test]
fn slices_and_updates_match_plain_ones_on_every_pattern() {
    for seed in 0..96 {
        let rng = &mut Rng::with_seed(seed as u64);
        let block = [1, 4, 8, 16][seed % 4];
        let dtype = [DType::Float, DType::Half][seed / 4 % 2];
        let target = [host(), chip(1), chip(16), chip(200)][seed / 8 % 4].clone();
        let grid = [(); 2].map(|()| rng.usize(1..=240 / block));
        let corners = [grid, [grid[0], grid[1].div_ceil(3)]];
        let [even, lopsided] = corners.map(|corner| sparse(grid, corner, grid[0] * grid[1] / 3, block, dtype, rng));
        let rows: Vec<u32> = (0..rng.usize(0..90)).map(|_| rng.usize(..grid[0] * block) as u32).collect();
        let indices = match seed % 3 {
            0 => Array::dense(&[rows.len()], rows.clone()),
            1 => Array::dense(&[rows.len()], rows.iter().map(|&row| row as i32).collect::<Vec<_>>()),
            _ => Array::dense(&[rows.len()], rows.iter().map(|&row| row as i16).collect::<Vec<_>>()),
        };
        let updates = dense([rows.len(), grid[1] * block], dtype, rng);
        let mut session = job(target, [&even, &indices.unwrap(), &updates]).run().unwrap();
        check(&session, &even, &rows, &updates);
        session.set_input("table", &lopsided).unwrap();
        session.run().unwrap();
        check(&session, &lopsided, &rows, &updates);
    }
}

#[test]
fn rows_past_sixteen_bits_are_reached() {
    let rng = &mut Rng::with_seed(0);
    let table = sparse([140_000, 3], [140_000, 3], 140_000, 1, DType::Float, rng);
    let rows: Vec<u32> = (0..200).map(|place| 139_999 - 700 * place).collect();
    let indices = Array::dense(&[200], rows.clone()).unwrap();
    let updates = dense([200, 3], DType::Float, rng);
    check(&job(chip(48), [&table, &indices, &updates]).run().unwrap(), &table, &rows, &updates);
}

#[test]
fn bad_input_is_refused_with_the_offending_number() {
    let rng = &mut Rng::with_seed(0);
    let [table, too_dense] = [100, 268].map(|count| sparse([67, 8], [67, 8], count, 1, DType::Float, rng));
    let [updates, too_narrow] = [8, 7].map(|columns| dense([2, columns], DType::Float, rng));
    let indices = |last: i32| Array::dense(&[2], vec![1, last]).unwrap();
    for target in [host(), chip(16)] {
        let refusal = |inputs: [&Array; 3]| job(target.clone(), inputs).refusal();
        for index in [67, -3] {
            assert!(refusal([&table, &indices(index), &updates]).contains(&format!("index {index} is out of range")));
        }
        assert!(refusal([&too_dense, &indices(0), &updates]).ends_with("raise max_density to 0.5"));
        assert!(refusal([&table, &indices(0), &too_narrow]).contains("updates must be 2x8, not [2, 7]"));
        assert!(refusal([&table, &updates, &updates]).contains("indices must be int, short, uint or int64, not float"));
    }
}
