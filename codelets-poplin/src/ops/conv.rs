//! `poplin.conv2d` and `poplin.conv1d`.

use super::operands;
use crate::{host, ipu, problem::Conv};
use schemars::JsonSchema;
use serde::Deserialize;
use tilerun_finish::DENSE;
use tilerun_kernels::{
    dense::{self, Axis},
    epilogue::Activation,
};
use tilerun_sdk::{Evidence, Fact, Graph, Layer, Op, Operand, Precision, Result, Size, Tensor, bail, ensure};

tilerun_sdk::register!(ops: Conv2d, Conv1d);

/// Convolves N×C×H×W images with O×(C/groups)×KH×KW weights, as PyTorch's `conv2d` does.
#[derive(Deserialize, JsonSchema)]
struct Conv2d {
    #[serde(flatten)]
    common: CommonOptions,
    #[serde(flatten)]
    window: WindowOptions,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct WindowOptions {
    /// The inputs between two outputs, as `[height, width]`.
    #[schemars(inner(range(min = 1)))]
    stride: [u32; 2],
    /// The zeros on each side of an image, as `[height, width]` or `[top, left, bottom, right]`.
    padding: Vec<Size>,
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
    padding: [Size; 2],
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

impl Default for WindowOptions {
    fn default() -> Self {
        Self { stride: [1; 2], padding: vec![0.into(); 2], dilation: [1; 2] }
    }
}

impl Default for Conv1d {
    fn default() -> Self {
        Self { common: CommonOptions::default(), stride: 1, padding: Default::default(), dilation: 1 }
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
    const TAKES_VIEWS_ON_HOST: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        operands::check_types(inputs, &self.common.precision)?;
        checked_result(inputs, self.window.result_shape(&inputs[0].shape, &inputs[1].shape, self.common.groups)?)
    }

    fn host_seconds(&self, layer: &Layer) -> Option<f64> {
        host_seconds(layer)
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (input, weights, bias) = operands::dense(inputs)?;
        let residual = inputs.get(3).map(Operand::dense).transpose()?;
        graph.result_of(&self, inputs)?;
        let axes = self.window.axes_of(&input, &weights, self.common.flip_kernel)?;
        Ok(vec![self.common.plan(graph, input, weights, [bias, residual], axes)?.into()])
    }
}

impl WindowOptions {
    /// With no inputs and no padding yet.
    fn axes(&self, kernel: [usize; 2], flip: bool) -> [Axis; 2] {
        [0, 1].map(|index| Axis {
            size: 0,
            kernel: kernel[index],
            stride: self.stride[index] as usize,
            padding: [0; 2],
            dilation: self.dilation[index] as usize,
            flip,
        })
    }

    /// For images and weights that have a [`result_shape`](Self::result_shape).
    pub fn axes_of(&self, images: &Tensor, weights: &Tensor, flip: bool) -> Result<[Axis; 2]> {
        let [down, across] = self.axes([weights.shape()[2], weights.shape()[3]], flip);
        let paddings = Axis::paddings(&self.padding)?;
        Ok([down.over(images.shape()[2], paddings[0])?, across.over(images.shape()[3], paddings[1])?])
    }

    pub fn result_shape(&self, images: &[Size], weights: &[Size], groups: usize) -> Result<Vec<Size>> {
        let [batch, _, height, width] = images else {
            bail!("the images must be N×C×H×W, but their shape is {images:?}");
        };
        let [filters, _, kernel_height, kernel_width] = weights else {
            bail!("the weights must be O×(C/groups)×KH×KW, but their shape is {weights:?}");
        };
        let [down, across] = self.axes([kernel_height.fixed()?, kernel_width.fixed()?], false);
        let paddings = Axis::paddings(&self.padding)?;
        let rows = down.outputs_for(height, paddings[0], "height")?;
        let columns = across.outputs_for(width, paddings[1], "width")?;
        check_groups(groups, images, weights)?;
        Ok(vec![batch.clone(), filters.clone(), rows, columns])
    }
}

fn check_groups(groups: usize, images: &[Size], weights: &[Size]) -> Result<()> {
    let channels = &images[1];
    let filters = &weights[0];
    let group_channels = &weights[1];
    ensure!(groups > 0, "groups must be at least 1, not 0");
    for (count, kind) in [(channels, "input"), (filters, "output")] {
        let may_divide = !count.differs(&(count.div_floor(groups) * groups));
        ensure!(may_divide, "groups = {groups} does not divide the {count} {kind} channels");
    }
    let each = channels.div_floor(groups);
    ensure!(
        !group_channels.differs(&each),
        "the weights take {group_channels} input channels, but {channels} channels with groups = {groups} give {each}"
    );
    Ok(())
}

/// The result of this shape, if any bias and any residual suit it.
fn checked_result(inputs: &[Fact], shape: Vec<Size>) -> Result<Vec<Fact>> {
    let dtype = inputs[0].dtype;
    if let Some(bias) = inputs.get(2) {
        ensure!(
            bias.may_have_shape(&shape[1..2]),
            "the bias must be [{}], but its shape is {:?}",
            shape[1],
            bias.shape
        );
    }
    if let Some(residual) = inputs.get(3) {
        ensure!(
            residual.dtype == dtype && residual.may_have_shape(&shape),
            "the residual must be {dtype} {shape:?}, as the result is, not {} {:?}",
            residual.dtype,
            residual.shape
        );
    }
    Ok(vec![Fact::new(dtype, shape)])
}

/// That of the product of the weights and the images' patches.
fn host_seconds(layer: &Layer) -> Option<f64> {
    let weights = layer.inputs[1].fixed_shape().ok()?;
    let filters = weights[0];
    Some(dense::seconds(&layer.target, [filters, weights[1..].iter().product(), layer.width(filters)]))
}

impl Conv1d {
    /// With no inputs and no padding yet.
    fn axis(&self, kernel: usize) -> Axis {
        let [stride, dilation] = [self.stride, self.dilation].map(|option| option as usize);
        Axis { size: 0, kernel, stride, padding: [0; 2], dilation, flip: self.common.flip_kernel }
    }
}

impl Op for Conv1d {
    const NAME: &str = "poplin.conv1d";
    const COMPARED_WITH: Evidence = Evidence::VendorModel;
    const INPUTS: &[&str] = &["signals, N×C×L", "weights, O×(C/groups)×K", "bias, [O]"];
    const OPTIONAL_INPUTS: usize = 1;
    const TAKES_VIEWS_ON_HOST: bool = true;
    const SHARES_PLANS: bool = true;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        operands::check_types(inputs, &self.common.precision)?;
        let signals = &inputs[0].shape[..];
        let weights = &inputs[1].shape[..];
        let [batch, _, size] = signals else { bail!("the signals must be N×C×L, but their shape is {signals:?}") };
        let [filters, _, kernel] = weights else {
            bail!("the weights must be O×(C/groups)×K, but their shape is {weights:?}");
        };
        let length = self.axis(kernel.fixed()?).outputs_for(size, self.padding.each_ref(), "length")?;
        check_groups(self.common.groups, signals, weights)?;
        checked_result(inputs, vec![batch.clone(), filters.clone(), length])
    }

    fn host_seconds(&self, layer: &Layer) -> Option<f64> {
        host_seconds(layer)
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (input, weights, bias) = operands::dense(inputs)?;
        graph.result_of(&self, inputs)?;
        let axis = self.axis(weights.shape()[2]).over(input.shape()[2], self.padding.each_ref())?;
        let one_row = Axis { flip: axis.flip, ..Axis::pointwise(1) };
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
        let batch = input.shape()[0];
        let groups = self.groups;
        let filters = weights.shape()[0];
        let channels = weights.shape()[1];
        let [down, across] = axes;
        let weights = host::row_major(graph, weights);
        let bias = bias.map(|bias| host::row_major(graph, bias));
        let out = graph.variable("convolved", input.dtype(), &[batch, filters, down.outputs(), across.outputs()]);
        let grouped = |input: Tensor| Conv {
            input: input.reshape(&[batch, groups, channels, down.size, across.size]),
            weights: weights.reshape(&[groups, filters / groups, channels, down.kernel, across.kernel]),
            out: out.reshape(&[batch, groups, filters / groups, down.outputs(), across.outputs()]),
            axes,
        };
        let has_terms = !input.is_empty() && !weights.is_empty();
        if has_terms
            && graph.target().is_host()
            && let Some(method) = host::method_for(graph, &grouped(input))
        {
            return Ok(host::plan_channels_last(graph, &grouped(input), method, [bias, residual], self.activation));
        }
        let conv = has_terms.then(|| grouped(host::row_major(graph, input)));
        let residual = residual.map(|residual| host::row_major(graph, residual));
        let bias_of_each_output = bias.map(|bias| bias.reshape(&[filters, 1, 1]).broadcast(out.shape()));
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
                tilerun_finish::plan::<DENSE>(graph, &out, bias_of_each_output, activation);
            }
        }
        if apart.is_some() {
            tilerun_finish::plan::<DENSE>(graph, &out, apart, self.activation);
        }
        Ok(out)
    }
}
