//! The sparse convolution, against a plain one.

use crate::job::{Job, Plain, chip, dense, sparse};
use fastrand::Rng;
use tilerun::{Array, DType, Step, Target};

/// The kernel's way along the height or the width.
#[derive(Debug, Clone, Copy)]
struct Axis {
    size: usize,
    kernel: usize,
    stride: usize,
    padding: [usize; 2],
    dilation: usize,
}

impl Axis {
    fn random(is_pointwise: bool, rng: &mut Rng) -> Self {
        if is_pointwise {
            return Self { size: rng.usize(1..12), kernel: 1, stride: 1, padding: [0; 2], dilation: 1 };
        }
        let kernel = rng.usize(1..5);
        let dilation = rng.usize(1..3);
        let padding = [rng.usize(..4), rng.usize(..4)];
        let size = ((kernel - 1) * dilation + rng.usize(1..20)).saturating_sub(padding[0] + padding[1]);
        Self { size, kernel, stride: rng.usize(1..4), padding, dilation }
    }

    fn outputs(self) -> usize {
        (self.padding[0] + self.size + self.padding[1] - (self.kernel - 1) * self.dilation - 1) / self.stride + 1
    }

    fn source(self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation).checked_sub(self.padding[0]).filter(|&index| index < self.size)
    }
}

fn reshaped(array: &Array, shape: &[usize]) -> Array {
    Array::dense(shape, array.values().clone()).unwrap()
}

#[test]
fn it_is_the_plain_convolution() {
    let rng = &mut Rng::with_seed(11);
    for case in 0..200 {
        let mut target = [Target::preset("host").unwrap(), chip(1), chip(7), chip(120)][case % 4].clone();
        target.threads = rng.usize(1..4);
        let dtype = [DType::Float, DType::Half][rng.usize(..2)];
        let block = [1, 1, 4][rng.usize(..3)];
        let is_pointwise = rng.usize(..4) == 0;
        let [down, across] = [(); 2].map(|()| Axis::random(is_pointwise, rng));
        let batch = rng.usize(..4);
        let channels = block * rng.usize(1..80 / block);
        let filters = block * rng.usize(1..9);
        let taps = down.kernel * across.kernel;
        let plane = down.size * across.size;
        let positions = down.outputs() * across.outputs();
        let grid = [filters / block, channels * taps / block];
        let weights = sparse(grid, grid, grid[0] * grid[1] / 8, block, dtype, rng);
        let images = dense([batch * channels, plane], dtype, rng);
        let bias = dense([filters, 1], dtype, rng);

        let has_bias = rng.bool();
        let has_relu = rng.bool();
        let [plain_images, plain_weights, plain_bias] = [&images, &weights, &bias].map(Plain::of);
        let expected = Plain::new([batch * filters, positions], |row, position| {
            let term = |index: usize| {
                let y = down.source(position / across.outputs(), index % taps / across.kernel)?;
                let x = across.source(position % across.outputs(), index % across.kernel)?;
                let input = plain_images.at(row / filters * channels + index / taps, y * across.size + x);
                Some(plain_weights.at(row % filters, index) * input)
            };
            let start = if has_bias { plain_bias.at(row % filters, 0) } else { 0.0 };
            let sum = start + (0..channels * taps).filter_map(term).sum::<f32>();
            if has_relu { sum.max(0.0) } else { sum }
        });

        let step = Step::new("popsparse.conv2d", ["x", "w"].into_iter().chain(has_bias.then_some("b")), ["y"])
            .option("kernel", vec![down.kernel, across.kernel])
            .option("stride", vec![down.stride, across.stride])
            .option("padding", vec![down.padding[0], across.padding[0], down.padding[1], across.padding[1]])
            .option("dilation", vec![down.dilation, across.dilation])
            .option("activation", if has_relu { "relu" } else { "none" });
        let images = reshaped(&images, &[batch, channels, down.size, across.size]);
        let bias = reshaped(&bias, &[filters]);
        target.tile_bytes = 1 << 26;
        let job = Job {
            target,
            inputs: vec![("x", &images), ("w", &weights), ("b", &bias)],
            steps: vec![step],
            outputs: &["y"],
        };
        let result = job.run().unwrap().output("y").unwrap();
        assert_eq!(result.outline().shape(), [batch, filters, down.outputs(), across.outputs()]);
        assert!(Plain::of(&reshaped(&result, &expected.shape)) == expected, "case {case}: {down:?}, {across:?}");
    }
}

#[test]
fn a_bad_convolution_is_refused_with_its_numbers() {
    let rng = &mut Rng::with_seed(3);
    let images = reshaped(&dense([2, 25], DType::Float, rng), &[1, 2, 5, 5]);
    let halves = reshaped(&dense([2, 25], DType::Half, rng), &[1, 2, 5, 5]);
    let weights = sparse([4, 18], [4, 18], 9, 1, DType::Float, rng);
    let matrix = dense([4, 1], DType::Float, rng);
    let step = |inputs: &[&str], kernel: usize| {
        Step::new("popsparse.conv2d", inputs.iter().copied(), ["y"]).option("kernel", vec![kernel; 2])
    };
    for (step, cause) in [
        (step(&["x", "w"], 2), "18 columns, which is not 2 channels times kernel = [2, 2]"),
        (step(&["x", "w"], 7), "the kernel's height of 7"),
        (step(&["x", "w", "matrix"], 3), "the bias must be [4], but its shape is [4, 1]"),
        (step(&["matrix", "w"], 3), "must be N×C×H×W"),
        (step(&["x", "matrix"], 3), "expected a sparse matrix"),
        (step(&["halves", "w"], 3), "give them one `dtype`"),
        (step(&["x", "w"], 3).option("padding", vec![u32::MAX; 2]), "above the limit"),
    ] {
        let inputs = vec![("x", &images), ("halves", &halves), ("w", &weights), ("matrix", &matrix)];
        let message = Job { target: chip(4), inputs, steps: vec![step], outputs: &["y"] }.refusal();
        assert!(message.contains(cause), "`{message}` lacks `{cause}`");
    }
}
