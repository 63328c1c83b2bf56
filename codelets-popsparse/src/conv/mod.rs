//! Convolution with sparse weights. Unless the host's kernel can read the images, their patches are written out, and a
//! static product multiplies them.

mod patches;
mod vertex;

use crate::{host, ops::StaticMatmul, problem::check_sparse, rules};
use patches::Unfolding;
use tilerun_finish::SPARSE;
use tilerun_kernels::{dense::Axis, epilogue::Activation};
use tilerun_sdk::{Fact, Graph, Layer, Op, Operand, Precision, Result, Rule, Size, bail, ensure};

tilerun_sdk::register!(ops: Conv2d);

/// Convolves N×C×H×W images with pruned weights, as PyTorch's `conv2d` does. The plan is made for this one pattern.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct Conv2d {
    #[serde(flatten)]
    precision: Precision,
    /// The kernel's size, as `[KH, KW]`.
    #[schemars(inner(range(min = 1)))]
    kernel: [u32; 2],
    /// The inputs between two outputs, as `[height, width]`.
    #[schemars(inner(range(min = 1)))]
    stride: [u32; 2],
    /// The zeros on each side of an image, as `[height, width]` or `[top, left, bottom, right]`.
    padding: Vec<Size>,
    /// The inputs between two weights, as `[height, width]`.
    #[schemars(inner(range(min = 1)))]
    dilation: [u32; 2],
    /// What is applied to each result, after the bias.
    activation: Activation,
}

impl Default for Conv2d {
    fn default() -> Self {
        let precision = Precision::default();
        let activation = Activation::None;
        Self { precision, kernel: [1; 2], stride: [1; 2], padding: vec![0.into(); 2], dilation: [1; 2], activation }
    }
}

impl Op for Conv2d {
    const NAME: &str = "popsparse.conv2d";
    const INPUTS: &[&str] = &[
        "images: N×C×H×W",
        "weights: sparse O×(C·KH·KW)",
        "bias: [O]",
        "residual: shaped as the result, and added to it",
    ];
    const OPTIONAL_INPUTS: usize = 2;
    const SHARES_PLANS: bool = true;
    const RULES: &[Rule] = rules::OF_CONVOLUTIONS;

    fn outputs(&self, inputs: &[Fact]) -> Result<Vec<Fact>> {
        let images = &inputs[0];
        let weights = &inputs[1];
        let [batch, channels, height, width] = &images.shape[..] else {
            bail!("the images must be N×C×H×W, but their shape is {:?}", images.shape);
        };
        let ([filters, depth], true) = (&weights.shape[..], weights.is_sparse) else {
            bail!("the weights must be a sparse matrix");
        };
        let [down, across] = self.axes();
        let paddings = Axis::paddings(&self.padding)?;
        let rows = down.outputs_for(height, paddings[0], "height")?;
        let columns = across.outputs_for(width, paddings[1], "width")?;
        ensure!(
            !depth.differs(&(channels * down.kernel * across.kernel)),
            "the weights have {depth} columns, which is not {channels} channels times kernel = {:?}",
            self.kernel
        );
        let dtype = weights.dtype;
        let result = Fact::new(dtype, [batch, filters, &rows, &columns]);
        let others =
            [("images", 0, &images.shape[..]), ("bias", 2, &weights.shape[..1]), ("residual", 3, &result.shape)];
        for (name, number, wanted) in others {
            let Some(given) = inputs.get(number) else { continue };
            ensure!(given.may_have_shape(wanted), "the {name} must be {wanted:?}, but its shape is {:?}", given.shape);
            ensure!(
                given.dtype == dtype,
                "the weights are {dtype} but the {name} is {}; give them one `dtype`",
                given.dtype
            );
        }
        Ok(vec![result])
    }

    fn host_seconds(&self, layer: &Layer) -> Option<f64> {
        rules::host_seconds(layer, false)
    }

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let images = inputs[0].dense()?;
        let weights = inputs[1].sparse()?;
        check_sparse(graph, &weights)?;
        self.precision.partials(weights.dtype())?;
        let optional = |number: usize| inputs.get(number).map(Operand::dense).transpose();
        let bias = optional(2)?;
        let residual = optional(3)?;
        let (dtype, shape) = graph.result_of(&self, inputs)?;
        let batch = shape[0];
        let filters = shape[1];
        let [down, across] = self.axes();
        let paddings = Axis::paddings(&self.padding)?;
        let axes = [down.over(images.shape()[2], paddings[0])?, across.over(images.shape()[3], paddings[1])?];

        let bias = bias.map(|bias| bias.reshape(&[filters, 1]));
        if graph.target().is_host() {
            let out = graph.variable("convolved", dtype, &shape);
            let flat = [batch, filters, shape[2] * shape[3]];
            let addends = [bias.map(|bias| bias.broadcast(&flat)), residual.map(|residual| residual.reshape(&flat))];
            let addends: Vec<_> = addends.into_iter().flatten().collect();
            if host::plan_conv(graph, (images, axes), weights, (&addends, self.activation), out.reshape(&flat)) {
                return Ok(vec![out.into()]);
            }
        }
        let unfolding = Unfolding::begin(graph, images, axes);
        let operands: Vec<_> =
            [weights.into(), unfolding.patches.into()].into_iter().chain(bias.map(Operand::from)).collect();
        // The residual has a superstep of its own here, and the activation waits for that.
        let activation = if residual.is_some() { Activation::None } else { self.activation };
        let product = StaticMatmul { precision: self.precision, transpose_sparse: false, activation, any_order: false };
        let filters_first = product.plan(graph, &operands)?[0].dense()?.reshape(&[filters, batch, shape[2], shape[3]]);
        unfolding.add_vertices(graph);
        let result = filters_first.permute(&[1, 0, 2, 3]);
        if residual.is_some() {
            tilerun_finish::plan::<SPARSE>(graph, &result, residual, self.activation);
        }
        Ok(vec![result.into()])
    }
}

impl Conv2d {
    /// With no inputs and no padding yet.
    fn axes(&self) -> [Axis; 2] {
        [0, 1].map(|index| {
            let [kernel, stride, dilation] = [self.kernel, self.stride, self.dilation].map(|pair| pair[index] as usize);
            Axis { size: 0, kernel, stride, padding: [0; 2], dilation, flip: false }
        })
    }
}
