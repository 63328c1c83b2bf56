//! The vertices for convolutions whose channels come last.

use super::scalars::{name, scalar_cycles};
use crate::host::views;
use tilerun_kernels::{
    epilogue::{Activation, Epilogue},
    pixels::{Form, Method, Operands, Work},
    sliding_vertex,
};
use tilerun_sdk::{
    Cycles, Fields, Float, Input, List, Output, Result, Strided, Target, Vertex, Worker, bail, ensure, f16,
    simd::Registers,
};

tilerun_sdk::register!(vertices: HostConvPixels<f32>, HostConvPixels<f16>, HostTransformWeights);

sliding_vertex! {
    /// Convolves an image with some packed filters, with this CPU's vector instructions.
    #[derive(Fields)]
    struct HostConvPixels<T: Float> {
        /// `[height, width, channels]`. A depthwise convolution's has only the channels of these filters.
        image: Strided<Input<T>>,
        /// The panels of all the filters.
        packed: Input<T>,
        /// `[these filters, channels × taps]`, as they were before packing.
        weights: Strided<Input<T>>,
        /// 0 for direct, 1 for depthwise, 2 and 3 for Winograd's squares of 2×2 and 4×4, 4 for one streamed pixel.
        method: u32,
        /// How many filters there are in all.
        filters: usize,
        /// The first panel of these filters.
        first_panel: usize,
        /// The one after their last.
        end_panel: usize,
        /// Up to two tensors shaped as `out`, such as a bias and a residual.
        bias: List<Strided<Input<T>>>,
        /// 0 for none, 1 for relu, 2 for gelu, 3 for relu6.
        activation: u32,
        /// `[pixels, these filters]`, with the filters contiguous.
        out: Strided<Output<T>>,
    }
    with flip_kernel
}

fn method(code: u32) -> Result<Method> {
    let Some(method) = Method::from_code(code) else { bail!("no method has code {code}") };
    Ok(method)
}

impl<T: Float> HostConvPixels<T> {
    fn work(&self, target: &Target) -> Result<Work> {
        let (&[height, width, channels], &[pixels, _]) = (self.image.shape(), self.out.shape()) else {
            bail!("cannot convolve {:?} to {:?}", self.image.shape(), self.out.shape());
        };
        let method = method(self.method)?;
        let axes @ [down, across] = self.sliding().axes([height, width], 0, pixels)?;
        let is_plain = |axis: &tilerun_kernels::dense::Axis| [axis.kernel, axis.stride, axis.dilation] == [3, 1, 1];
        ensure!(method.grain() == 1 || axes.iter().all(is_plain), "Winograd's method takes only plain 3×3 windows");
        ensure!(!self.flip_kernel && channels > 0 && self.filters > 0, "it takes some filters, and flips none");
        let channels = if method == Method::Depthwise { 1 } else { channels };
        let form = Form::new(method, [self.filters, channels, down.kernel * across.kernel], Registers::of(target.simd));
        let panels = self.first_panel..self.end_panel;
        ensure!(!panels.is_empty() && panels.end <= form.panels(), "there are no panels {panels:?}");
        Ok(Work { form, axes, panels })
    }
}

impl<T: Float> Vertex for HostConvPixels<T> {
    fn name() -> String {
        name("HostConvPixels", T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let work = self.work(worker.target())?;
        let operands = Operands {
            image: views::image(self.image.view()),
            packed: &self.packed,
            weights: views::matrix(self.weights.view()),
            epilogue: Epilogue::adding(self.bias.iter().map(views::bias), Activation::from_code(self.activation)?)?,
            out: views::matrix_mut(self.out.view_mut()),
        };
        work.compute(worker.target(), operands, worker.scratch());
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        scalar_cycles(target, self.out.len(), self.weights.shape().iter().skip(1).product())
    }

    fn scratch_bytes(&self, target: &Target) -> usize {
        self.work(target).map_or(0, |work| work.scratch_len(T::DTYPE).saturating_mul(size_of::<f32>()))
    }
}

/// Makes one panel of the weights that Winograd's method multiplies.
#[derive(Fields)]
struct HostTransformWeights {
    /// `[the panel's filters, channels × 9]`
    weights: Strided<Input<f32>>,
    /// As for `HostConvPixels`.
    method: u32,
    /// All of the panel.
    panel: Output<f32>,
}

impl Vertex for HostTransformWeights {
    fn name() -> String {
        "poplin::HostTransformWeights".into()
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        const TAPS: usize = 9;
        let weights = views::matrix(self.weights.view());
        let [filters, depth] = weights.shape();
        let form = Form::new(method(self.method)?, [filters, depth / TAPS, TAPS], Registers::of(worker.isa()));
        form.pack(worker.isa(), weights, &mut self.panel);
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        scalar_cycles(target, self.panel.len(), 1)
    }
}
