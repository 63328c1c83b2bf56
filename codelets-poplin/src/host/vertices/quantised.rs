//! The vertex for products and convolutions of 8-bit integers.

use super::scalars::scalar_cycles;
use bytemuck::cast_slice;
use tilerun_kernels::{
    epilogue::Activation,
    integer::{Coding, InputShape, Inputs, IntegerProduct, Results, Scaling, Weights},
    sliding_vertex,
};
use tilerun_sdk::{
    Cycles, DType, Element, Fields, Input, List, Output, Prepared, Result, Strided, Target, Vertex, ViewMut, Worker,
    bail, ensure,
};

tilerun_sdk::register!(vertices:
    HostQuantised<u8, i32>, HostQuantised<u8, f32>, HostQuantised<u8, u8>, HostQuantised<u8, i8>,
    HostQuantised<i8, i32>, HostQuantised<i8, f32>, HostQuantised<i8, u8>, HostQuantised<i8, i8>,
    HostQuantised<f32, f32>, HostQuantised<f32, u8>, HostQuantised<f32, i8>,
);

pub(in crate::host) fn name(inputs: DType, results: DType) -> String {
    format!("poplin::HostQuantised<{},{}>", inputs.c_name(), results.c_name())
}

sliding_vertex! {
    /// Computes some features of a product or of a convolution of 8-bit integers, with this CPU's vector instructions.
    #[derive(Fields)]
    struct HostQuantised<A: Element, Y: Element> {
        weights: Prepared<Weights>,
        /// `[tokens, channels]`, or `[batch, channels, height, width]`.
        a: Input<A>,
        /// The op's inputs from `a_zero` on. Those that vary are for the features of `out`.
        numbers: List<Input<f32>>,
        /// 0 for none, 1 for relu, 2 for gelu, 3 for relu6.
        activation: u32,
        /// `[tokens, features]`, or `[batch, features, positions]`, with the last axis contiguous.
        out: Strided<Output<Y>>,
        /// The first of the features.
        first_feature: usize,
        /// The first of the positions, counted along the rows of the output image.
        first: usize,
    }
    with flip_kernel
}

impl<A: Element, Y: Element> HostQuantised<A, Y> {
    /// Where the columns are among the inputs, and how many there are.
    fn columns(&self) -> Result<(InputShape, usize)> {
        match (self.a.shape(), self.out.shape()) {
            (&[tokens, _], &[rows, _]) if tokens == rows => Ok((InputShape::Tokens, tokens)),
            (&[batch, _, height, width], &[images, _, positions]) if batch == images => {
                let axes = self.sliding().axes([height, width], self.first, positions)?;
                Ok((InputShape::Image { axes, first: self.first }, positions))
            }
            (inputs, results) => bail!("cannot make {results:?} from {inputs:?}"),
        }
    }
}

fn coding<T: Element>(scale: f32, zero: f32) -> Result<Coding> {
    let is_signed = T::DTYPE == DType::Int8;
    let bytes = if is_signed { -128.0..=127.0 } else { 0.0..=255.0 };
    ensure!(zero.fract() == 0.0 && bytes.contains(&zero), "the zero point {zero} is no whole number in {bytes:?}");
    Ok(Coding { scale, zero, is_signed })
}

fn results<'a, Y: Element>(mut out: ViewMut<'a, Y>, has_feature_rows: bool) -> Result<Results<'a>> {
    let (&[runs, len], &[stride, step]) = (out.shape(), out.strides()) else { bail!("out must be matrices") };
    ensure!((step == 1 || len == 1) && out.view().selection().is_none(), "the rows of out must be contiguous");
    // SAFETY: these are exactly the view's elements, which it had to itself.
    Ok(unsafe { Results::new(out.as_mut_ptr(), [runs, len], stride, has_feature_rows) })
}

impl<A: Element, Y: Element> Vertex for HostQuantised<A, Y> {
    fn name() -> String {
        name(A::DTYPE, Y::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        // An estimate runs what writes an `int`, but packs nothing.
        if self.weights.is_empty() {
            self.out.view_mut().fill(Y::default());
            return Ok(());
        }
        let (shape, _) = self.columns()?;
        // Those that the op was not given are empty.
        let [a_zero, a_scale, b_scale, bias, y_scale, y_zero] =
            std::array::from_fn(|index| if index < self.numbers.len() { self.numbers.get(index) } else { &[] });
        let input_coding = coding::<A>(a_scale.first().copied().unwrap_or(1.0), a_zero[0])?;
        let scaling = match Y::DTYPE {
            DType::Int => None,
            dtype => Some(Scaling {
                weight_scales: b_scale,
                biases: if bias.is_empty() { &[0.0] } else { bias },
                activation: Activation::from_code(self.activation)?,
                coding: (dtype != DType::Float).then(|| coding::<Y>(y_scale[0], y_zero[0])).transpose()?,
            }),
        };
        let mut multiply = |a: &[A], results: Results| {
            let inputs =
                if A::DTYPE == DType::Float { Inputs::Floats(cast_slice(a)) } else { Inputs::Bytes(cast_slice(a)) };
            let weights = &*self.weights;
            let first_feature = self.first_feature;
            IntegerProduct { weights, first_feature, inputs, shape, coding: input_coding, scaling, results }
                .compute(worker.scratch());
        };
        let mut out = self.out.view_mut();
        if let InputShape::Tokens = shape {
            multiply(&self.a, results(out, false)?);
            return Ok(());
        }
        for (index, image) in self.a.chunks(self.a.len() / out.shape()[0]).enumerate() {
            multiply(image, results(out.at(index), true)?);
        }
        Ok(())
    }

    fn cycles(&self, target: &Target) -> Cycles {
        scalar_cycles(target, self.out.len(), self.a.shape().get(1).copied().unwrap_or(0))
    }

    fn scratch_bytes(&self, _: &Target) -> usize {
        self.columns()
            .map_or(0, |(shape, columns)| IntegerProduct::scratch_len(&self.weights, shape, columns) * size_of::<f32>())
    }
}
