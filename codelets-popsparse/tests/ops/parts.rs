//! What the profile is told of the parts that a plan cuts a matrix into.

use crate::job::{Job, chip, dense, sparse};
use fastrand::Rng;
use tilerun::{DType, PartProfile, Profile, Step};

/// 600 blocks of 4×4, all in `corner`, on either side of a product.
fn profile(op: &str, corner: [usize; 2], sparse_first: bool) -> Profile {
    let rng = &mut Rng::with_seed(1);
    let w = sparse([64, 96], corner, 600, 4, DType::Float, rng);
    let x = dense(if sparse_first { [384, 2] } else { [2, 256] }, DType::Float, rng);
    let steps = vec![Step::new(op, if sparse_first { ["w", "x"] } else { ["x", "w"] }, ["y"])];
    Job { target: chip(12), inputs: vec![("w", &w), ("x", &x)], steps, outputs: &["y"] }.run().unwrap().profile()
}

#[test]
fn each_parts_box_has_its_values_and_together_they_have_all() {
    for op in ["popsparse.static_matmul", "popsparse.dynamic_matmul"] {
        for (corner, sparse_first) in [([64, 96], true), ([64, 96], false), ([25, 30], true), ([25, 30], false)] {
            let partition = profile(op, corner, sparse_first).partitions.remove(0);
            let parts = &partition.parts;
            let blocks: Vec<_> =
                partition.pattern.view().positions().map(|(row, column)| (4 * row, 4 * column)).collect();
            let is_in = |part: &PartProfile, (row, column): &(usize, usize)| {
                part.rows.contains(row) && part.columns.contains(column)
            };
            assert!(parts.len() > 1, "{op}");
            assert_eq!(parts.iter().map(|part| part.values).sum::<usize>(), 600 * 16, "{op}");
            assert!(blocks.iter().all(|block| parts.iter().any(|part| is_in(part, block))), "{op}");
            for part in parts.iter() {
                assert!(16 * blocks.iter().filter(|block| is_in(part, block)).count() >= part.values, "{op}: {part:?}");
            }
        }
    }
}

#[test]
fn a_part_of_one_block_is_that_block_and_an_empty_one_lies_nowhere() {
    let rng = &mut Rng::with_seed(1);
    let w = sparse([16, 16], [16, 16], 40, 16, DType::Half, rng);
    let x = dense([256, 16], DType::Half, rng);
    let steps = vec![Step::new("popsparse.static_matmul", ["w", "x"], ["y"])];
    let job = Job { target: chip(256), inputs: vec![("w", &w), ("x", &x)], steps, outputs: &["y"] };
    let partition = job.run().unwrap().profile().partitions.remove(0);
    let blocks: Vec<_> = partition.pattern.view().positions().collect();
    let mut single = 0;
    for part in partition.parts.iter().filter(|part| part.values <= 256) {
        assert_eq!(part.rows.len() * part.columns.len(), part.values, "{part:?}");
        assert!(part.values == 0 || blocks.contains(&(part.rows.start / 16, part.columns.start / 16)), "{part:?}");
        single += part.values / 256;
    }
    assert!(single > 0);
}

#[test]
fn only_a_crowded_dynamic_matrix_is_said_to_overflow() {
    let overflow = |op, corner| profile(op, corner, true).report.steps.remove(0).overflow;
    assert!(overflow("popsparse.dynamic_matmul", [25, 30]).is_some_and(|text| text.contains("max_density")));
    assert_eq!(overflow("popsparse.dynamic_matmul", [64, 96]), None);
    assert_eq!(overflow("popsparse.static_matmul", [25, 30]), None);
}
