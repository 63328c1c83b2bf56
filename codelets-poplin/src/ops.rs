//! The two ops: they check their operands and hand a convolution to the target's planner.

use crate::{
    host, ipu,
    problem::{Axis, Conv},
};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_sdk::{Graph, Op, Operand, Precision, Result, Tensor, bail, ensure};

tilerun_sdk::register!(ops: Matmul, Conv2d);

/// Multiplies two dense matrices.
#[derive(Deserialize, JsonSchema)]
struct Matmul {
    #[serde(flatten)]
    precision: Precision,
}

/// Convolves N×C×H×W images with O×(C/groups)×KH×KW weights, as PyTorch's `conv2d` does.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Conv2d {
    #[serde(flatten)]
    precision: Precision,
    /// The inputs between two outputs, as `[height, width]`.
    stride: [u32; 2],
    /// The zeros on each side of an image, as `[height, width]`.
    padding: [u32; 2],
    /// The inputs between two weights, as `[height, width]`.
    dilation: [u32; 2],
    /// How many independent convolutions share the channels.
    groups: usize,
    /// Whether to reverse the kernel on both axes, which makes a true convolution of the correlation.
    flip_kernel: bool,
}

impl Default for Conv2d {
    fn default() -> Self {
        let precision = Precision::default();
        Self { precision, stride: [1; 2], padding: [0; 2], dilation: [1; 2], groups: 1, flip_kernel: false }
    }
}

impl Op for Matmul {
    const NAME: &str = "poplin.matmul";
    const INPUTS: &[&str] = &["a, m×k", "b, k×n"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let [a, b] = operands(inputs, &self.precision)?;
        let (&[m, k], &[rows, n]) = (a.shape(), b.shape()) else {
            bail!("a matmul takes two matrices, not shapes {:?} and {:?}", a.shape(), b.shape());
        };
        ensure!(k == rows, "cannot multiply {m}×{k} by {rows}×{n}: {k} columns do not match {rows} rows");
        let out = graph.variable("product", a.dtype(), &[m, n]);
        if a.is_empty() || b.is_empty() {
            zero(graph, &out);
        } else if graph.target().is_host() {
            host::plan(graph, &Conv::product(a, b, out));
        } else if m >= n {
            // The larger operand is the AMP's weights. Streaming it past a thin one instead would be up to three times
            // as quick by the estimators, but a Bow's measured products take just what this way round costs.
            ipu::plan(graph, &Conv::product(a, b, out), &self.precision)?;
        } else {
            ipu::plan(graph, &Conv::product(b.transpose(), a.transpose(), out.transpose()), &self.precision)?;
        }
        Ok(vec![out.into()])
    }
}

impl Op for Conv2d {
    const NAME: &str = "poplin.conv2d";
    const INPUTS: &[&str] = &["images, N×C×H×W", "weights, O×(C/groups)×KH×KW"];

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let [input, weights] = operands(inputs, &self.precision)?;
        let &[batch, channels, height, width] = input.shape() else {
            bail!("the images must be N×C×H×W, but their shape is {:?}", input.shape());
        };
        let &[filters, group_channels, kernel_height, kernel_width] = weights.shape() else {
            bail!("the weights must be O×(C/groups)×KH×KW, but their shape is {:?}", weights.shape());
        };
        let groups = self.groups;
        ensure!(groups > 0, "groups must be at least 1, not 0");
        for (count, kind) in [(channels, "input"), (filters, "output")] {
            ensure!(count % groups == 0, "groups = {groups} does not divide the {count} {kind} channels");
        }
        ensure!(
            group_channels == channels / groups,
            "the weights take {group_channels} input channels, but {channels} channels with groups = {groups} give {}",
            channels / groups
        );
        let axes = [self.axis(0, height, kernel_height)?, self.axis(1, width, kernel_width)?];
        let [rows, columns] = axes.map(|axis| axis.outputs());

        let out = graph.variable("convolved", input.dtype(), &[batch, filters, rows, columns]);
        if input.is_empty() || weights.is_empty() {
            zero(graph, &out);
            return Ok(vec![out.into()]);
        }
        let conv = Conv {
            input: input.reshape(&[batch, groups, group_channels, height, width]),
            weights: weights.reshape(&[groups, filters / groups, group_channels, kernel_height, kernel_width]),
            out: out.reshape(&[batch, groups, filters / groups, rows, columns]),
            axes,
        };
        if graph.target().is_host() {
            host::plan(graph, &conv.simplified());
        } else {
            ipu::plan(graph, &conv.simplified(), &self.precision)?;
        }
        Ok(vec![out.into()])
    }
}

impl Conv2d {
    fn axis(&self, index: usize, size: usize, kernel: usize) -> Result<Axis> {
        let [stride, padding, dilation] = [self.stride, self.padding, self.dilation].map(|pair| pair[index] as usize);
        let axis = Axis { size, kernel, stride, padding, dilation, flip: self.flip_kernel };
        axis.check(["height", "width"][index]).map(|()| axis)
    }
}

/// Two dense tensors of one floating-point type that suits `precision`.
fn operands(inputs: &[Operand], precision: &Precision) -> Result<[Tensor; 2]> {
    let [first, second] = [inputs[0].dense()?, inputs[1].dense()?];
    let (dtype, other) = (first.dtype(), second.dtype());
    ensure!(dtype.is_float() && dtype == other, "the inputs must both be float or both half, not {dtype} and {other}");
    precision.partials(dtype)?;
    precision.available_memory()?;
    Ok([first, second])
}

/// The result where there is nothing to add up.
fn zero(graph: &mut Graph, out: &Tensor) {
    let (set, name) = (graph.compute_set("zero"), format!("popops::Zero<{}>", out.dtype().c_name()));
    for piece in graph.pieces(out) {
        graph.vertex(set, piece.tile, &name).list("out", [out.window(&piece.ranges)]).add();
    }
    graph.execute(set);
    graph.describe_plan("an operand is empty", 0.0);
}
