//! Doubles, which only the host's static product takes.

use crate::job::{Job, Plain, chip, dense, sparse};
use fastrand::Rng;
use tilerun::{Array, DType, Step, Target};

const MATMUL: &str = "popsparse.static_matmul";
/// Its multiples by small whole numbers are exact in double, and are not in float.
const FINE: f64 = 1.0 + 1.0 / (1u64 << 36) as f64;

fn scaled(floats: &Array, scale: f64) -> Array {
    let values: Vec<f64> = floats.values().as_slice::<f32>().unwrap().iter().map(|&x| f64::from(x) * scale).collect();
    match floats.outline().pattern() {
        Some(pattern) => Array::sparse(pattern.clone(), values).unwrap(),
        None => Array::dense(floats.outline().shape(), values).unwrap(),
    }
}

#[test]
fn a_product_with_a_bias_and_a_relu_keeps_every_digit_in_any_orientation() {
    let mut rng = Rng::with_seed(1);
    for case in 0..80 {
        let [dense_first, transposed] = [1, 2].map(|bit| case & bit != 0);
        let batch = [1, 3, 4, 9, 70][case / 4 % 5];
        let block = if rng.bool() { 1 } else { 4 };
        let grid = [96 / block, 160 / block];
        let w = sparse(grid, grid, grid[0] * grid[1] / if rng.bool() { 4 } else { 300 }, block, DType::Float, &mut rng);
        let plain = if transposed { Plain::of(&w).transposed() } else { Plain::of(&w) };
        let x_shape = if dense_first { [batch, plain.shape[0]] } else { [plain.shape[1], batch] };
        let x = dense(x_shape, DType::Float, &mut rng);
        let sums = if dense_first { Plain::of(&x).times(&plain) } else { plain.times(&Plain::of(&x)) };
        let bias = dense([1, sums.shape[1]], DType::Float, &mut rng);
        let plain_bias = Plain::of(&bias);
        let expected = Plain::new(sums.shape, |row, column| (sums.at(row, column) + plain_bias.at(0, column)).max(0.0));

        let step = Step::new(MATMUL, if dense_first { ["x", "w", "b"] } else { ["w", "x", "b"] }, ["y"]);
        let steps = vec![step.option("transpose_sparse", transposed).option("activation", "relu")];
        let inputs = [scaled(&w, FINE), scaled(&x, 1.0), scaled(&bias, FINE)];
        let inputs = ["w", "x", "b"].into_iter().zip(&inputs).collect();
        let job = Job { target: Target::preset("host").unwrap(), inputs, steps, outputs: &["y"] };
        let expected = scaled(&Array::dense(&expected.shape, expected.elements).unwrap(), FINE);
        assert_eq!(job.run().unwrap().output("y").unwrap(), expected, "case {case}");
    }
}

#[test]
fn a_chip_and_the_other_products_say_what_takes_double() {
    let mut rng = Rng::with_seed(2);
    let w = scaled(&sparse([6, 6], [6, 6], 9, 1, DType::Float, &mut rng), 1.0);
    let x = scaled(&dense([6, 6], DType::Float, &mut rng), 1.0);
    let host = Target::preset("host").unwrap();
    for (target, op) in [(chip(2), MATMUL), (host.clone(), "popsparse.dynamic_matmul"), (host, "popsparse.fc_forward")]
    {
        let steps = vec![Step::new(op, ["w", "x"], ["y"])];
        let job = Job { target, inputs: vec![("w", &w), ("x", &x)], steps, outputs: &["y"] };
        assert!(job.refusal().contains("only `popsparse.static_matmul` on `host` takes double"), "{op}");
    }
}
