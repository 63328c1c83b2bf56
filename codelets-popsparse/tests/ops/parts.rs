//! What the profile is told of the parts that a plan cuts a matrix into.

use crate::job::{Job, chip, dense, sparse};
use fastrand::Rng;
use tilerun::{DType, Profile, Step};

/// 600 blocks of 4×4, all in `corner`, on either side of a product.
fn profile(op: &str, corner: [usize; 2], sparse_first: bool) -> Profile {
    let rng = &mut Rng::with_seed(1);
    let w = sparse([64, 96], corner, 600, 4, DType::Float, rng);
    let x = dense(if sparse_first { [384, 2] } else { [2, 256] }, DType::Float, rng);
    let steps = vec![Step::new(op, if sparse_first { ["w", "x"] } else { ["x", "w"] }, ["y"])];
    Job { target: chip(12), inputs: vec![("w", &w), ("x", &x)], steps, outputs: &["y"] }.run().unwrap().profile()
}

#[test]
fn the_parts_cover_the_matrix_and_hold_all_its_values() {
    for op in ["popsparse.static_matmul", "popsparse.dynamic_matmul"] {
        for (corner, sparse_first) in [([64, 96], true), ([64, 96], false), ([25, 30], true), ([25, 30], false)] {
            let parts = profile(op, corner, sparse_first).partitions.remove(0).parts;
            assert!(parts.len() > 1, "{op}");
            assert_eq!(parts.iter().map(|part| part.rows.len() * part.columns.len()).sum::<usize>(), 256 * 384, "{op}");
            assert_eq!(parts.iter().map(|part| part.values).sum::<usize>(), 600 * 16, "{op}");
        }
    }
}

#[test]
fn only_a_crowded_dynamic_matrix_is_said_to_overflow() {
    let overflow = |op, corner| profile(op, corner, true).report.steps.remove(0).overflow;
    assert!(overflow("popsparse.dynamic_matmul", [25, 30]).is_some_and(|text| text.contains("max_density")));
    assert_eq!(overflow("popsparse.dynamic_matmul", [64, 96]), None);
    assert_eq!(overflow("popsparse.static_matmul", [25, 30]), None);
}
