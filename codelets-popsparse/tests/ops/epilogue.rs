//! The options and the optional input of `static_matmul`, on the host and on a chip.

use crate::job::{Job, Plain, chip, dense, output, sparse};
use fastrand::Rng;
use tilerun::{DType, Step, Target};

const MATMUL: &str = "popsparse.static_matmul";

fn targets() -> [Target; 2] {
    [Target::preset("host").unwrap(), chip(6)]
}

#[test]
fn a_bias_of_any_shape_and_a_relu_follow_a_product_in_any_orientation() {
    let mut rng = Rng::with_seed(1);
    for case in 0..96 {
        let target = targets()[case % 2].clone();
        let dense_first = case & 2 != 0;
        let transposed = case & 4 != 0;
        let dtype = if rng.bool() { DType::Float } else { DType::Half };
        let block = if rng.bool() { 1 } else { 4 };
        let grid = [48 / block, 80 / block];
        let batch = [1, 3, 4, 37][case / 8 % 4];
        let w = sparse(grid, grid, grid[0] * grid[1] / if rng.bool() { 4 } else { 60 }, block, dtype, &mut rng);
        let plain = if transposed { Plain::of(&w).transposed() } else { Plain::of(&w) };
        let x = dense(if dense_first { [batch, plain.shape[0]] } else { [plain.shape[1], batch] }, dtype, &mut rng);
        let sums = if dense_first { Plain::of(&x).times(&plain) } else { plain.times(&Plain::of(&x)) };

        let bias_shape = sums.shape.map(|size| if rng.bool() { size } else { 1 });
        let bias = dense(bias_shape, dtype, &mut rng);
        let plain_bias = Plain::of(&bias);
        let bias = if bias_shape[0] == 1 && rng.bool() { bias.reshape(&bias_shape[1..]).unwrap() } else { bias };
        let expected = Plain::new(sums.shape, |row, column| {
            (sums.at(row, column) + plain_bias.at(row % bias_shape[0], column % bias_shape[1])).max(0.0)
        });

        let step = Step::new(MATMUL, if dense_first { ["x", "w", "b"] } else { ["w", "x", "b"] }, ["y"]);
        let steps = vec![step.option("transpose_sparse", transposed).option("activation", "relu")];
        let job = Job { target, inputs: vec![("w", &w), ("x", &x), ("b", &bias)], steps, outputs: &["y"] };
        assert_eq!(output(&job.run().unwrap(), "y"), expected, "case {case}");
    }
}

#[test]
fn gelu_is_that_of_popops_and_needs_no_bias() {
    let mut rng = Rng::with_seed(2);
    let w = sparse([20, 30], [20, 30], 90, 1, DType::Float, &mut rng);
    let x = dense([30, 19], DType::Float, &mut rng);
    for target in targets() {
        let steps = vec![
            Step::new(MATMUL, ["w", "x"], ["fused"]).option("activation", "gelu"),
            Step::new(MATMUL, ["w", "x"], ["sums"]),
            Step::new("popops.gelu", ["sums"], ["apart"]),
        ];
        let job = Job { target, inputs: vec![("w", &w), ("x", &x)], steps, outputs: &["fused", "apart"] };
        let session = job.run().unwrap();
        let [fused, apart] = ["fused", "apart"].map(|name| session.output(name).unwrap());
        let [fused, apart] = [&fused, &apart].map(|result| result.values().as_slice::<f32>().unwrap());
        assert!(fused.iter().zip(apart).all(|(fused, apart)| (fused - apart).abs() <= 4e-7 * apart.abs().max(1.0)));
    }
}

#[test]
fn a_bias_that_does_not_suit_is_refused() {
    let mut rng = Rng::with_seed(3);
    let w = sparse([4, 6], [4, 6], 9, 1, DType::Float, &mut rng);
    let x = dense([6, 5], DType::Float, &mut rng);
    for (shape, dtype, cause) in [([1, 4], DType::Float, "cannot be broadcast"), ([4, 1], DType::Half, "bias is half")]
    {
        let bias = dense(shape, dtype, &mut rng);
        let steps = vec![Step::new(MATMUL, ["w", "x", "b"], ["y"])];
        let job = Job { target: chip(2), inputs: vec![("w", &w), ("x", &x), ("b", &bias)], steps, outputs: &["y"] };
        assert!(job.refusal().contains(cause));
    }
}
