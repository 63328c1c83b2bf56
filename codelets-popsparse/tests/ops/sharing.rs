//! What steps that read one sparse operand share on a chip, and what happens when there is no room for it.

use crate::job::{Job, Plain, chip, dense, output, sparse};
use fastrand::Rng;
use tilerun::{DType, ErrorKind, Step};

const OPS: [&str; 2] = ["popsparse.static_matmul", "popsparse.dynamic_matmul"];
const OPERANDS: [&str; 6] = ["x0", "x1", "x2", "x3", "x4", "x5"];
const RESULTS: [&str; 6] = ["y0", "y1", "y2", "y3", "y4", "y5"];

#[test]
fn steps_of_different_widths_keep_one_copy_of_the_matrix_on_the_tiles() {
    let mut rng = Rng::with_seed(1);
    for (op, block) in OPS.into_iter().flat_map(|op| [(op, 1), (op, 4)]) {
        let grid = [256 / block; 2];
        let w = sparse(grid, grid, grid[0] * grid[1] / 2, block, DType::Float, &mut rng);
        let operands = [8, 7, 6, 8, 5, 9].map(|width| dense([256, width], DType::Float, &mut rng));
        let peak = |count: usize| {
            let inputs = OPERANDS.into_iter().zip(&operands).take(count).chain([("w", &w)]).collect();
            let steps = (0..count).map(|step| Step::new(op, ["w", OPERANDS[step]], [RESULTS[step]])).collect();
            let session = Job { target: chip(8), inputs, steps, outputs: &RESULTS[..count] }.run().unwrap();
            for (result, x) in RESULTS.iter().zip(&operands).take(count) {
                assert_eq!(output(&session, result), Plain::of(&w).times(&Plain::of(x)), "{op}, block {block}");
            }
            session.report().memory.max_tile_bytes.unwrap() as usize
        };
        let copy = w.values().bytes().len() / 8;
        let growth = peak(6) - peak(1);
        assert!(growth < copy, "{op}, block {block}: {growth} more bytes, where a copy has {copy}");
    }
}

#[test]
fn steps_of_very_different_widths_are_right_in_either_order() {
    let mut rng = Rng::with_seed(2);
    let w = sparse([40, 40], [40, 40], 200, 1, DType::Float, &mut rng);
    for (op, widths) in OPS.into_iter().flat_map(|op| [(op, [300, 1, 90, 2, 17, 0]), (op, [1, 300, 0, 2, 90, 17])]) {
        let operands = widths.map(|width| dense([40, width], DType::Float, &mut rng));
        let inputs = OPERANDS.into_iter().zip(&operands).chain([("w", &w)]).collect();
        let steps = OPERANDS.iter().zip(RESULTS).map(|(x, y)| Step::new(op, ["w", x], [y])).collect();
        let session = Job { target: chip(24), inputs, steps, outputs: &RESULTS }.run().unwrap();
        for (result, x) in RESULTS.iter().zip(&operands) {
            assert_eq!(output(&session, result), Plain::of(&w).times(&Plain::of(x)), "{op}, {widths:?}");
        }
    }
}

#[test]
fn a_product_with_no_room_says_that_it_does_not_fit() {
    let mut rng = Rng::with_seed(3);
    let w = sparse([300; 2], [300; 2], 70_000, 1, DType::Float, &mut rng);
    let x = dense([300, 2], DType::Float, &mut rng);
    for (op, tiles) in OPS.into_iter().flat_map(|op| [(op, 1), (op, 4)]) {
        let mut target = chip(tiles);
        let steps = vec![Step::new(op, ["w", "x"], ["y"])];
        target.tile_bytes = 4096;
        let job = Job { target, inputs: vec![("w", &w), ("x", &x)], steps, outputs: &["y"] };
        assert_eq!(job.compile().err().map(|error| error.kind()), Some(ErrorKind::DoesNotFit), "{op}, {tiles} tiles");
    }
}
