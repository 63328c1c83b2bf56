//! `poplin.conv2d` and `poplin.conv1d`.

use super::operands;
use crate::{finish, host, ipu, problem::Conv};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_kernels::{dense::Axis, epilogue::Activation};
use tilerun_sdk::{Evidence, Graph, Op, Operand, Precision, Result, Tensor, bail, ensure};

tilerun_sdk::register!(ops: Conv2d, Conv1d);

/// Convolves N×C×H×W images with O×(C/groups)×KH×KW weights, as PyTorch's `conv2d` does.
#[derive(Deserialize, JsonSchema)]
struct Conv2d {
    #[serde(flatten)]
    common: CommonOptions,
    #[serde(flatten)]
    window: Window,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Window {
    /// The inputs between two outputs, as `[height, width]`.
    #[schemars(inner(range(min = 1)))]
    stride: [u32; 2],
    /// The zeros on each side of an image, as `[height, width]` or `[top, left, bottom, right]`.
    padding: Vec<u32>,
    /// The inputs between two weights, as `[height, width]`.
    #[schemars(inner(range(min = 1)))]
    dilation: [u32; 2],
}

/// Convolves N×C×L signals with O×(C/groups)×K weights, as PyTorch's `conv1d` does.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Conv1d {
    #[serde(flatten)]
    common: CommonOptions,
    /// The inputs between two outputs.
    #[schemars(range(min = 1))]
    stride: u32,
    /// The zeros at each end of a signal, as `[left, right]`.
    padding: [u32; 2],
    /// The inputs between two weights.
    #[schemars(range(min = 1))]
    dilation: u32,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct CommonOptions {
    #[serde(flatten)]
    pub precision: Precision,
    /// How many independent convolutions share the channels. With one for each channel, the convolution is depthwise.
    #[schemars(range(min = 1))]
    pub groups: usize,
    /// Whether to reverse the kernel on every axis, which makes a true convolution of the correlation.
    pub flip_kernel: bool,
    /// What is applied to each result, after the bias.
    pub activation: Activation,
}

impl Default for Window {
    fn default() -> Self {
        Self { stride: [1; 2], padding: vec![0; 2], dilation: [1; 2] }
    }
}

impl Default for Conv1d {
    fn default() -> Self {
        Self { common: CommonOptions::default(), stride: 1, padding: [0; 2], dilation: 1 }
    }
}

impl Default for CommonOptions {
    fn default() -> Self {
        Self { precision: Precision::default(), groups: 1, flip_kernel: false, activation: Activation::None }
    }
}

impl Op for Conv2d {
    const NAME: &str = "poplin.conv2d";
    const SPARSE_COUNTERPART: Option<&str> = Some("popsparse.conv2d");
    const COMPARED_WITH: Evidence = Evidence::VendorModel;
    const INPUTS: &[&str] = &[
        "images, N×C×H×W",
        "weights, O×(C/groups)×KH×KW",
        "bias, [O]",
        "residual, shaped as the result and added to it",
    ];
    const OPTIONAL_INPUTS: usize = 2;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (input, weights, bias) = operands::checked(inputs, &self.common.precision)?;
        let (axes, residual) = (self.window.axes(&input, &weights, self.common.flip_kernel)?, inputs.get(3));
        let residual = residual.map(Operand::dense).transpose()?;
        Ok(vec![self.common.plan(graph, input, weights, [bias, residual], axes)?.into()])
    }
}

impl Window {
    /// Checks the shapes of the images and of the weights.
    pub fn axes(&self, input: &Tensor, weights: &Tensor, flip: bool) -> Result<[Axis; 2]> {
        ensure!(input.rank() == 4, "the images must be N×C×H×W, but their shape is {:?}", input.shape());
        ensure!(
            weights.rank() == 4,
            "the weights must be O×(C/groups)×KH×KW, but their shape is {:?}",
            weights.shape()
        );
        let paddings = Axis::paddings(&self.padding)?;
        let axes = [0, 1].map(|index| Axis {
            size: input.shape()[2 + index],
            kernel: weights.shape()[2 + index],
            stride: self.stride[index] as usize,
            padding: paddings[index],
            dilation: self.dilation[index] as usize,
            flip,
        });
        axes[0].check("height").and(axes[1].check("width")).map(|()| axes)
    }
}

impl Op for Conv1d {
    const NAME: &str = "poplin.conv1d";
    const COMPARED_WITH: Evidence = Evidence::VendorModel;
    const INPUTS: &[&str] = &["signals, N×C×L", "weights, O×(C/groups)×K", "bias, [O]"];
    const OPTIONAL_INPUTS: usize = 1;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (input, weights, bias) = operands::checked(inputs, &self.common.precision)?;
        let &[_, _, size] = input.shape() else {
            bail!("the signals must be N×C×L, but their shape is {:?}", input.shape());
        };
        let &[_, _, kernel] = weights.shape() else {
            bail!("the weights must be O×(C/groups)×K, but their shape is {:?}", weights.shape());
        };
        let (stride, dilation, flip) = (self.stride as usize, self.dilation as usize, self.common.flip_kernel);
        let axis = Axis { size, kernel, stride, padding: self.padding.map(|zeros| zeros as usize), dilation, flip };
        axis.check("length")?;
        let one_row = Axis { flip, ..Axis::pointwise(1) };
        let images = self.common.plan(graph, input, weights, [bias, None], [one_row, axis])?;
        Ok(vec![images.at(2, 0).into()])
    }
}

impl CommonOptions {
    /// Returns N×O×H'×W'. After their first two dimensions, `input` and `weights` have what the checked `axes` say.
    pub fn plan(
        &self,
        graph: &mut Graph,
        input: Tensor,
        weights: Tensor,
        [bias, residual]: [Option<Tensor>; 2],
        axes: [Axis; 2],
    ) -> Result<Tensor> {
        let (batch, groups, filters, channels) =
            (input.shape()[0], self.groups, weights.shape()[0], weights.shape()[1]);
        self.check_groups(input.shape()[1], filters, channels)?;
        if let Some(bias) = bias {
            ensure!(bias.shape() == [filters], "the bias must be [{filters}], but its shape is {:?}", bias.shape());
        }
        let [down, across] = axes;
        let out = graph.variable("convolved", input.dtype(), &[batch, filters, down.outputs(), across.outputs()]);
        let bias_of_each_output = bias.map(|bias| bias.reshape(&[filters, 1, 1]).broadcast(out.shape()));
        if let Some(residual) = residual {
            let (dtype, shape) = (residual.dtype(), residual.shape());
            let fits = dtype == out.dtype() && shape == out.shape();
            ensure!(
                fits,
                "the residual must be {} {:?}, as the result is, not {dtype} {shape:?}",
                out.dtype(),
                out.shape()
            );
        }
        let conv = (!input.is_empty() && !weights.is_empty()).then(|| Conv {
            input: input.reshape(&[batch, groups, channels, down.size, across.size]),
            weights: weights.reshape(&[groups, filters / groups, channels, down.kernel, across.kernel]),
            out: out.reshape(&[batch, groups, filters / groups, down.outputs(), across.outputs()]),
            axes,
        });
        // Where no kernel adds the residual, it has a superstep of its own, and the activation waits for that.
        let target = graph.target();
        let is_fused = target.is_host() && conv.is_some_and(|conv| host::adds_residual(target, &conv));
        let [fused, apart] = if is_fused { [residual, None] } else { [None, residual] };
        let activation = if apart.is_some() { Activation::None } else { self.activation };
        match conv {
            None => operands::plan_empty_sums(graph, &out, bias_of_each_output, activation),
            Some(conv) if target.is_host() => host::plan_conv(graph, &conv, [bias, fused], activation)?,
            Some(conv) => {
                ipu::plan(graph, &conv.simplified(), false, &self.precision)?;
                finish::plan(graph, &out, bias_of_each_output, activation);
            }
        }
        if apart.is_some() {
            finish::plan(graph, &out, apart, self.activation);
        }
        Ok(out)
    }

    pub fn check_groups(&self, channels: usize, filters: usize, group_channels: usize) -> Result<()> {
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
        Ok(())
    }
}
