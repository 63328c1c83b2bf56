//! Convolution with sparse weights: the images' patches are written out, and a static product multiplies them.

mod patches;
mod vertex;

use crate::ops::StaticMatmul;
use patches::Unfolding;
use tilerun_kernels::{dense::Axis, epilogue::Activation};
use tilerun_sdk::{Graph, Op, Operand, Precision, Result, bail, ensure};

tilerun_sdk::register!(ops: Conv2d);

/// Convolves N×C×H×W images with pruned weights, as PyTorch's `conv2d` does. The plan is made for this one pattern.
#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default)]
struct Conv2d {
    #[serde(flatten)]
    precision: Precision,
    /// The kernel's size, as `[KH, KW]`.
    kernel: [u32; 2],
    /// The inputs between two outputs, as `[height, width]`.
    stride: [u32; 2],
    /// The zeros on each side of an image, as `[height, width]` or `[top, left, bottom, right]`.
    padding: Vec<u32>,
    /// The inputs between two weights, as `[height, width]`.
    dilation: [u32; 2],
    /// What is applied to each result, after the bias.
    activation: Activation,
}

impl Default for Conv2d {
    fn default() -> Self {
        let (precision, activation) = (Precision::default(), Activation::None);
        Self { precision, kernel: [1; 2], stride: [1; 2], padding: vec![0; 2], dilation: [1; 2], activation }
    }
}

impl Op for Conv2d {
    const NAME: &str = "popsparse.conv2d";
    const INPUTS: &[&str] = &["images: N×C×H×W", "weights: sparse O×(C·KH·KW)", "bias: [O]"];
    const OPTIONAL_INPUTS: usize = 1;
    const SHARES_PLANS: bool = true;

    fn plan(self, graph: &mut Graph, inputs: &[Operand]) -> Result<Vec<Operand>> {
        let (images, weights) = (inputs[0].dense()?, inputs[1].sparse()?);
        let &[batch, channels, height, width] = images.shape() else {
            bail!("the images must be N×C×H×W, but their shape is {:?}", images.shape());
        };
        let axes @ [down, across] = self.axes([height, width])?;
        let [filters, depth] = graph.pattern(&weights).shape();
        ensure!(
            channels.checked_mul(down.kernel * across.kernel) == Some(depth),
            "the weights have {depth} columns, which is not {channels} channels times kernel = {:?}",
            self.kernel
        );
        let bias = inputs.get(2).map(Operand::dense).transpose()?;
        if let Some(bias) = bias {
            ensure!(bias.shape() == [filters], "the bias must be [{filters}], but its shape is {:?}", bias.shape());
        }

        let unfolding = Unfolding::begin(graph, images, axes);
        let mut operands = vec![weights.into(), unfolding.patches.into()];
        operands.extend(bias.map(|bias| Operand::from(bias.reshape(&[filters, 1]))));
        let product = StaticMatmul { precision: self.precision, transpose_sparse: false, activation: self.activation };
        let result = product.plan(graph, &operands)?[0].dense()?;
        unfolding.add_vertices(graph);
        Ok(vec![result.reshape(&[filters, batch, down.outputs(), across.outputs()]).permute(&[1, 0, 2, 3]).into()])
    }
}

impl Conv2d {
    fn axes(&self, image: [usize; 2]) -> Result<[Axis; 2]> {
        let paddings = Axis::paddings(&self.padding)?;
        let axes = [0, 1].map(|index| {
            let [kernel, stride, dilation] = [self.kernel, self.stride, self.dilation].map(|pair| pair[index] as usize);
            Axis { size: image[index], kernel, stride, padding: paddings[index], dilation, flip: false }
        });
        axes[0].check("height").and(axes[1].check("width")).map(|()| axes)
    }
}
