//! The vertices for convolutions.

use super::scalars::{name, scalar_cycles, strategy_from_code};
use crate::host::views;
use tilerun_kernels::{
    dense::{Axis, DenseProduct, Patches, Right, planes},
    epilogue::{Activation, Epilogue},
    sliding_vertex,
};
use tilerun_sdk::{
    Cycles, Error, Fields, Float, Input, List, Output, Result, Strided, Target, Vertex, View, Worker, bail, ensure, f16,
};

tilerun_sdk::register!(vertices:
    HostConvPatches<f32>, HostConvPatches<f16>, HostConvDepthwise<f32>, HostConvDepthwise<f16>,
);

sliding_vertex! {
    /// Convolves by multiplying the weights and the image's patches, with this CPU's vector instructions.
    #[derive(Fields)]
    struct HostConvPatches<T: Float> {
        /// `[batch, groups, input channels, height, width]`, with each image contiguous.
        input: Strided<Input<T>>,
        /// `[groups, filters, depth]`, or if they are packed, `[groups, blocks, filters × block_depth]`.
        weights: Strided<Input<T>>,
        /// 0 unless the weights are packed.
        block_depth: usize,
        /// Up to two tensors shaped as `out`, such as a bias and a residual.
        bias: List<Strided<Input<T>>>,
        /// `[batch, groups, filters, positions]`, with the positions contiguous.
        out: Strided<Output<T>>,
        /// The first of the positions, counted along the rows of the output image.
        first: usize,
        /// The kernel to use: 0 for packed panels, 1 for dot products.
        strategy: u32,
        /// 0 for none, 1 for relu, 2 for gelu, 3 for relu6.
        activation: u32,
    }
    with flip_kernel
}

sliding_vertex! {
    /// Convolves groups of few filters, with this CPU's vector instructions.
    #[derive(Fields)]
    struct HostConvDepthwise<T: Float> {
        /// `[batch, groups, input channels, height, width]`, with each image contiguous.
        input: Strided<Input<T>>,
        /// `[groups, filters, input channels, kernel height, kernel width]`
        weights: Input<T>,
        /// None, or one tensor, `[groups × filters]`.
        bias: List<Input<T>>,
        /// `[batch, groups × filters, positions]`, where the positions are contiguous and make whole rows.
        out: Strided<Output<T>>,
        /// The first of those rows.
        top: usize,
        /// 0 for none, 1 for relu, 2 for gelu, 3 for relu6.
        activation: u32,
    }
    with flip_kernel
}

fn contiguous<T: Float>(image: View<'_, T>) -> Result<&[T]> {
    image.as_slice().ok_or_else(|| Error::new("each image must be contiguous"))
}

impl<T: Float> HostConvPatches<T> {
    /// The axes, and the rows, the depth and the columns of one product.
    fn geometry(&self) -> Result<([Axis; 2], [usize; 3])> {
        match (self.input.shape(), self.out.shape()) {
            (input @ &[batch, groups, channels, height, width], out @ &[_, _, filters, positions])
                if out[..2] == [batch, groups] && !input.contains(&0) && !out.contains(&0) =>
            {
                let axes = self.sliding().axes([height, width], self.first, positions)?;
                Ok((axes, [filters, channels * axes[0].kernel * axes[1].kernel, positions]))
            }
            (input, out) => bail!("cannot convolve an input of {input:?} to {out:?}"),
        }
    }
}

impl<T: Float> Vertex for HostConvPatches<T> {
    fn name() -> String {
        name("HostConvPatches", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let strategy = strategy_from_code(self.strategy)?;
        let activation = Activation::from_code(self.activation)?;
        let axes = &self.geometry()?.0;
        let mut out = self.out.view_mut();
        for index in 0..out.shape()[0] {
            let mut out = out.at(index);
            for group in 0..out.shape()[0] {
                let image = contiguous(self.input.view().at(index).at(group))?;
                let bias = self.bias.iter().map(|bias| views::bias(bias.at(index).at(group)));
                let product = DenseProduct {
                    left: views::left(self.weights.view().at(group), self.block_depth),
                    right: Right::Patches(Patches { image, axes, first: self.first }),
                    epilogue: Epilogue::adding(bias, activation)?,
                    out: views::matrix_mut(out.at(group)),
                };
                strategy.multiply(worker.target(), product, worker.scratch());
            }
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        scalar_cycles(target, self.out.len(), self.geometry().map_or(0, |(_, [_, depth, _])| depth))
    }

    fn scratch_bytes(&self, target: &Target) -> usize {
        let (Ok(strategy), Ok((_, sizes))) = (strategy_from_code(self.strategy), self.geometry()) else { return 0 };
        strategy.scratch_len(target, T::DTYPE, sizes).saturating_mul(size_of::<f32>())
    }
}

impl<T: Float> HostConvDepthwise<T> {
    /// The axes, the channels of a group, and the output rows.
    fn geometry(&self) -> Result<([Axis; 2], usize, usize)> {
        let input = self.input.shape();
        let weights = self.weights.shape();
        let out = self.out.shape();
        let misfit = || Error::new(format_args!("cannot convolve {input:?} with weights of {weights:?} to {out:?}"));
        let (&[batch, groups, channels, height, width], &[_, filters, ..], &[_, _, positions]) = (input, weights, out)
        else {
            return Err(misfit());
        };
        let axes @ [down, across] = self.sliding().axes([height, width], 0, positions)?;
        let agree =
            weights == [groups, filters, channels, down.kernel, across.kernel] && out[..2] == [batch, groups * filters];
        if !agree || input.contains(&0) || out.contains(&0) {
            return Err(misfit());
        }
        let rows = positions / across.outputs();
        let are_rows = positions % across.outputs() == 0 && self.top <= down.outputs() - rows;
        ensure!(are_rows, "{positions} positions from row {} on are not whole rows of the output", self.top);
        Ok((axes, channels, rows))
    }
}

impl<T: Float> Vertex for HostConvDepthwise<T> {
    fn name() -> String {
        name("HostConvDepthwise", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (axes, channels, _) = self.geometry()?;
        let activation = Activation::from_code(self.activation)?;
        let mut out = self.out.view_mut();
        for index in 0..out.shape()[0] {
            let band = planes::Band {
                axes: &axes,
                image: contiguous(self.input.view().at(index))?,
                channels,
                weights: &self.weights,
                bias: self.bias.iter().next(),
                activation,
                top: self.top,
                out: views::matrix_mut(out.at(index)),
            };
            planes::convolve(worker.isa(), band, worker.scratch());
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        scalar_cycles(target, self.out.len(), self.weights.shape().iter().skip(2).product())
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        let Ok((axes, channels, rows)) = self.geometry() else { return 0 };
        planes::scratch_len(&axes, channels, rows).saturating_mul(size_of::<f32>())
    }
}
