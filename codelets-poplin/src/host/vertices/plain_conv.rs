//! A vertex that no stock op uses, but that configs and other plugins may name.

use super::scalars::{name, scalar_cycles};
use crate::host::views;
use tilerun_kernels::{
    dense::{Axis, DenseProduct, Left, Patches, Right, Sliding, Strategy},
    matrix::Matrix,
};
use tilerun_sdk::{
    Cycles, Error, Fields, Float, Input, Output, Result, Strided, Target, Vertex, Worker, bail, ensure, f16,
};

tilerun_sdk::register!(vertices: HostConv<f32>, HostConv<f16>);

/// Computes some output channels of an evenly padded convolution with no bias, with this CPU's vector instructions.
#[derive(Fields)]
struct HostConv<T: Float> {
    /// `[batch, groups, input channels, height, width]`, with each image of a group contiguous.
    input: Strided<Input<T>>,
    /// `[groups, output channels, input channels, kernel height, kernel width]`, with each group contiguous.
    weights: Strided<Input<T>>,
    /// `[batch, groups, output channels, positions]`, with the positions contiguous.
    out: Strided<Output<T>>,
    /// 0 to 3. It makes no difference.
    strategy: u32,
    /// The stride down the image in the high 32 bits, and that across it in the low.
    stride: u64,
    /// The padding, in the same form.
    padding: u64,
    /// The dilation, in the same form.
    dilation: u64,
    /// Whether the kernel is reversed on both axes.
    flip_kernel: bool,
    /// The first of the positions, counted along the rows of the output image.
    first: usize,
}

impl<T: Float> HostConv<T> {
    /// The axes, and the rows, the depth and the columns of one product.
    fn geometry(&self) -> Result<([Axis; 2], [usize; 3])> {
        let Self { strategy, stride, padding, dilation, flip_kernel, first, .. } = *self;
        ensure!(strategy <= 3, "the strategy must be 0 to 3, not {strategy}");
        let input = self.input.shape();
        let weights = self.weights.shape();
        let out = self.out.shape();
        match (input, weights, out) {
            (&[batch, groups, channels, height, width], &[_, filters, _, down, across], &[_, _, _, positions])
                if weights[..3] == [groups, filters, channels]
                    && out[..3] == [batch, groups, filters]
                    && !(self.input.is_empty() || self.out.is_empty()) =>
            {
                let kernel = Sliding::pair([down, across]);
                let padding_before = padding;
                let padding_after = padding;
                let sliding = Sliding { kernel, stride, padding_before, padding_after, dilation, flip_kernel };
                Ok((sliding.axes([height, width], first, positions)?, [filters, channels * down * across, positions]))
            }
            _ => bail!("cannot convolve an input of {input:?} with weights of {weights:?} to {out:?}"),
        }
    }
}

impl<T: Float> Vertex for HostConv<T> {
    fn name() -> String {
        name("HostConv", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (axes, [filters, depth, _]) = self.geometry()?;
        let mut out = self.out.view_mut();
        let scattered = || Error::new("each group's image and weights must be contiguous");
        for index in 0..out.shape()[0] {
            let mut out = out.at(index);
            for group in 0..out.shape()[0] {
                let image = self.input.view().at(index).at(group).as_slice().ok_or_else(scattered)?;
                let weights = self.weights.view().at(group).as_slice().ok_or_else(scattered)?;
                let product = DenseProduct {
                    left: Left::Plain(Matrix::row_major(weights, [filters, depth])),
                    right: Right::Patches(Patches { image, axes: &axes, first: self.first }),
                    epilogue: Default::default(),
                    out: views::matrix_mut(out.at(group)),
                };
                Strategy::Panels.multiply(worker.target(), product, worker.scratch());
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        scalar_cycles(target, self.out.len(), self.weights.shape().iter().skip(2).product())
    }

    fn scratch_bytes(&self, target: &Target) -> usize {
        let Ok((_, sizes)) = self.geometry() else { return 0 };
        Strategy::Panels.scratch_len(target, T::DTYPE, sizes).saturating_mul(size_of::<f32>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_sdk::testing::Harness;

    #[test]
    fn it_convolves_some_positions() {
        let mut vertex = (Harness::new::<HostConv<f32>>())
            .shaped("input", &[1, 1, 1, 1, 3], &[1f32, 2.0, 3.0])
            .shaped("weights", &[1, 1, 1, 1, 2], &[10f32, 1.0])
            .shaped("out", &[1, 1, 1, 3], &[0f32; 3])
            .scalar("strategy", 2)
            .scalar("stride", Sliding::pair([1, 1]))
            .scalar("padding", Sliding::pair([0, 1]))
            .scalar("dilation", Sliding::pair([1, 1]))
            .scalar("flip_kernel", false)
            .scalar("first", 1);
        vertex.run().unwrap();
        assert_eq!(vertex.read::<f32>("out"), [12.0, 23.0, 30.0]);
    }
}
