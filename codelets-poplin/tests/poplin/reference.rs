//! Convolutions written out plainly, and programs that run the ops on the same operands.

use proptest::{prelude::*, sample::select};
use tilerun::{Array, Constant, DType, Isa, Plugins, Program, Report, Result, Step, Target, f16};

/// The input type and the `partials` option.
pub type Types = (DType, &'static str);
pub const TYPES: [Types; 3] = [(DType::Float, "float"), (DType::Half, "float"), (DType::Half, "half")];

pub fn target(preset: &str, tiles: usize) -> Target {
    let mut target = Target::preset(preset).unwrap();
    target.tiles = tiles;
    target.threads = 2;
    target
}

/// Hosts with every instruction set and with caches that cut every product, and chips of several sizes.
pub fn targets() -> impl Strategy<Value = Target> {
    let machines = [("host", 64), ("host", 64), ("host", 64), ("mk2", 1), ("mk2", 5), ("mk1", 32), ("bow", 300)];
    (select(machines.to_vec()), select(Isa::available().collect::<Vec<_>>()), 1usize..5, any::<bool>()).prop_map(
        |((preset, tiles), simd, threads, small_caches)| {
            let mut target = target(preset, tiles);
            target.simd = simd;
            target.threads = threads;
            if small_caches {
                target.l1_bytes = 1024;
                target.l2_bytes = 4096;
                target.l3_bytes = 65536;
            }
            target
        },
    )
}

pub fn plugins() -> Plugins {
    let mut plugins = Plugins::new();
    plugins.register(tilerun_poplin::PLUGIN).unwrap();
    plugins.register(tilerun_popops::PLUGIN).unwrap();
    plugins
}

pub fn compile(target: &Target, step: Step, dtype: DType, shapes: [&[usize]; 2]) -> Result<Program> {
    let [a, b] = shapes.map(|shape| tilerun::Outline::dense(dtype, shape).unwrap());
    Program::builder(target.clone()).input("a", &a).input("b", &b).step(step).output("y").compile(&plugins())
}

/// Numbers from -2 to 2 in steps of `1 / steps`. Whole ones have exact sums in any order.
pub fn numbers(shape: &[usize], seed: u64, steps: u64) -> Vec<f32> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let number = |state: u64| ((state >> 33) % (4 * steps + 1)) as f32 / steps as f32 - 2.0;
    std::iter::successors(next(&seed), next).map(number).take(shape.iter().product()).collect()
}

pub fn array(dtype: DType, shape: &[usize], numbers: &[f32]) -> Array {
    match dtype {
        DType::Half => Array::dense(shape, numbers.iter().copied().map(f16::from_f32).collect::<Vec<_>>()).unwrap(),
        _ => Array::dense(shape, numbers.to_vec()).unwrap(),
    }
}

pub fn run(target: &Target, step: Step, a: &Array, b: &Array) -> (Array, Report) {
    run_steps(target, vec![step], &[("a", a, false), ("b", b, false)])
}

/// Runs steps that make `y` from named arrays, each with whether it is a constant.
pub fn run_steps(target: &Target, steps: Vec<Step>, arrays: &[(&str, &Array, bool)]) -> (Array, Report) {
    let mut program = Program::builder(target.clone());
    for &(name, array, is_constant) in arrays {
        program = match is_constant {
            true => program.constant(name, &Constant::new(array.clone())),
            false => program.input(name, array.outline()),
        };
    }
    let program = steps.into_iter().fold(program, |program, step| program.step(step)).output("y");
    let inputs = arrays.iter().filter(|(.., is_constant)| !is_constant).map(|&(name, array, _)| (name, array));
    let mut session = program.compile(&plugins()).unwrap().session(inputs).unwrap();
    // The second run meets what the first left in memory.
    session.run().and_then(|_| session.run()).unwrap();
    (session.output("y").unwrap(), session.report())
}

pub fn matmul(partials: &str) -> Step {
    Step::new("poplin.matmul", ["a", "b"], ["y"]).option("partials", partials)
}

#[derive(Debug, Clone)]
pub struct Case {
    pub images: [usize; 4],
    pub weights: [usize; 4],
    pub stride: [usize; 2],
    /// Top, left, bottom, right.
    pub padding: [usize; 4],
    pub dilation: [usize; 2],
    pub groups: usize,
    pub flip: bool,
    /// The `available_memory` option.
    pub memory: f64,
    pub bias: bool,
    pub relu: bool,
    /// Whether the weights are a constant.
    pub constant: bool,
}

impl Case {
    pub fn plain(images: [usize; 4], weights: [usize; 4]) -> Self {
        Self {
            images,
            weights,
            stride: [1; 2],
            padding: [0; 4],
            dilation: [1; 2],
            groups: 1,
            flip: false,
            memory: 0.6,
            bias: false,
            relu: false,
            constant: false,
        }
    }

    pub fn step(&self, partials: &str) -> Step {
        Step::new("poplin.conv2d", ["a", "b"].into_iter().chain(self.bias.then_some("bias")), ["y"])
            .option("activation", if self.relu { "relu" } else { "none" })
            .option("partials", partials)
            .option("stride", self.stride.to_vec())
            .option("padding", self.padding.to_vec())
            .option("dilation", self.dilation.to_vec())
            .option("groups", self.groups as i64)
            .option("flip_kernel", self.flip)
            .option("available_memory", self.memory)
    }

    pub fn convolve(&self, images: &[f32], weights: &[f32]) -> ([usize; 4], Vec<f32>) {
        let [batch, channels, height, width] = self.images;
        let [filters, ins, kernel_rows, kernel_columns] = self.weights;
        let outputs = |axis: usize| {
            let reach = (self.weights[2 + axis] - 1) * self.dilation[axis] + 1;
            (self.images[2 + axis] + self.padding[axis] + self.padding[2 + axis] - reach) / self.stride[axis] + 1
        };
        let source = |axis: usize, output: usize, tap: usize| {
            let tap = if self.flip { self.weights[2 + axis] - 1 - tap } else { tap };
            let padded = output * self.stride[axis] + tap * self.dilation[axis];
            padded.checked_sub(self.padding[axis]).filter(|&index| index < self.images[2 + axis])
        };
        let shape = [batch, filters, outputs(0), outputs(1)];
        let output = |[image, filter, y, x]: [usize; 4]| {
            let first = image * channels + filter / (filters / self.groups) * ins;
            let weights = &weights[filter * ins * kernel_rows * kernel_columns..];
            let product = |([channel, row, column], weight): ([usize; 3], &f32)| {
                Some(weight * images[((first + channel) * height + source(0, y, row)?) * width + source(1, x, column)?])
            };
            indices([ins, kernel_rows, kernel_columns])
                .zip(weights)
                .filter_map(product)
                .fold(0.0, |sum, term| sum + term)
        };
        (shape, indices(shape).map(output).collect())
    }

    /// Runs the convolution on whole numbers and compares every output.
    pub fn check(&self, target: &Target, (dtype, partials): Types) -> Report {
        let images = numbers(&self.images, 1, 1);
        let weights = numbers(&self.weights, 2, 1);
        let (shape, mut expected) = self.convolve(&images, &weights);
        let biases = numbers(&[shape[1]], 3, 1);
        for (sum, [_, filter, _, _]) in expected.iter_mut().zip(indices(shape)) {
            *sum += if self.bias { biases[filter] } else { 0.0 };
            *sum = if self.relu { sum.max(0.0) } else { *sum };
        }
        let a = array(dtype, &self.images, &images);
        let b = array(dtype, &self.weights, &weights);
        let bias = array(dtype, &[shape[1]], &biases);
        let arrays = [("a", &a, false), ("b", &b, self.constant), ("bias", &bias, self.constant)];
        let (out, report) = run_steps(target, vec![self.step(partials)], &arrays[..2 + usize::from(self.bias)]);
        assert!(out == array(dtype, &shape, &expected), "{self:?} by {} on {}", report.steps[0].plan, target.simd);
        report
    }
}

/// Runs a matmul on whole numbers and compares every output.
pub fn check_matmul(target: &Target, [m, k, n]: [usize; 3], (dtype, partials): Types) -> Report {
    let a = numbers(&[m, k], 1, 1);
    let b = numbers(&[k, n], 2, 1);
    let dot =
        |[row, column]: [usize; 2]| (0..k).fold(0.0, |sum, index| sum + a[row * k + index] * b[index * n + column]);
    let expected = array(dtype, &[m, n], &indices([m, n]).map(dot).collect::<Vec<_>>());
    let (out, report) = run(target, matmul(partials), &array(dtype, &[m, k], &a), &array(dtype, &[k, n], &b));
    assert!(out == expected, "{m}×{k}×{n} by {} on {}", report.steps[0].plan, target.simd);
    report
}

/// Every index of a shape, in row-major order.
pub fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut index = [0; N];
        for axis in (0..N).rev() {
            index[axis] = flat % shape[axis];
            flat /= shape[axis];
        }
        index
    })
}
