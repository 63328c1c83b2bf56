//! The vertex that computes one piece of a convolution on the host.

use super::{dots, panels, planes, streams};
use crate::problem::Axis;
use std::{fmt, ops::Range};
use tilerun_sdk::{
    Cycles, DType, Error, Fields, Float, Input, Output, Result, Strided, Target, Vertex, ViewMut, Worker, bail, ensure,
    f16, simd::dispatch,
};

tilerun_sdk::register!(vertices: HostConv<f32>, HostConv<f16>);

pub(super) fn name(dtype: DType) -> String {
    format!("poplin::HostConv<{}>", dtype.c_name())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Strategy {
    Panels,
    Dots,
    Planes,
    Streams,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Panels => "packed panels",
            Self::Dots => "dot products",
            Self::Planes => "shifted planes",
            Self::Streams => "streamed rows",
        })
    }
}

/// The shape of a piece's work on one image of one group.
pub(super) struct Geometry {
    strategy: Strategy,
    pub axes: [Axis; 2],
    pub in_channels: usize,
    /// The piece's output channels.
    pub rows: usize,
    /// The piece's output positions, counted along the rows of the image.
    pub positions: Range<usize>,
}

impl Geometry {
    pub fn taps(&self) -> usize {
        self.axes[0].kernel * self.axes[1].kernel
    }

    /// Products that make one output.
    pub fn depth(&self) -> usize {
        self.in_channels * self.taps()
    }

    /// Elements in one channel of the image.
    pub fn plane(&self) -> usize {
        self.axes[0].size * self.axes[1].size
    }
}

/// A piece's work on one image of one group.
pub(super) struct Job<'a, T> {
    pub geometry: &'a Geometry,
    /// `[input channels][height][width]`
    pub image: &'a [T],
    /// `[rows][depth]`
    pub weights: &'a [T],
    /// `[rows][positions]`, with a unit stride along the positions.
    pub out: ViewMut<'a, T>,
    pub scratch: &'a mut [f32],
}

/// Computes some output channels of a convolution at some positions, with this CPU's vector instructions.
#[derive(Fields)]
struct HostConv<T: Float> {
    /// `[batch, groups, input channels, height, width]`, with each image of a group contiguous.
    input: Strided<Input<T>>,
    /// `[groups, output channels, input channels, kernel height, kernel width]`, with each group contiguous.
    weights: Strided<Input<T>>,
    /// `[batch, groups, output channels, positions]`, with the positions contiguous.
    out: Strided<Output<T>>,
    /// The kernel to use: 0 for packed panels, 1 for dot products, 2 for shifted planes, 3 for streamed rows.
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

/// The scalar field that holds a number for each axis.
pub(super) fn pair([rows, columns]: [usize; 2]) -> u64 {
    (rows as u64) << 32 | columns as u64
}

impl<T: Float> HostConv<T> {
    fn geometry(&self) -> Result<Geometry> {
        let (input, weights, out) = (self.input.shape(), self.weights.shape(), self.out.shape());
        let (in_channels, rows, count) = match (input, weights, out) {
            (&[batch, groups, ins, _, _], &[_, _, _, _, _], &[_, _, rows, count])
                if weights[..3] == [groups, rows, ins]
                    && out[..2] == [batch, groups]
                    && (count == 1 || self.out.strides()[3] == 1)
                    && !(self.input.is_empty() || self.out.is_empty()) =>
            {
                (ins, rows, count)
            }
            _ => bail!("cannot convolve an input of {input:?} with weights of {weights:?} to {out:?}"),
        };
        let axes = [0, 1].map(|index| {
            let [stride, padding, dilation] =
                [self.stride, self.padding, self.dilation].map(|pair| (pair >> (32 - 32 * index)) as u32 as usize);
            Axis {
                size: input[3 + index],
                kernel: weights[3 + index],
                stride,
                padding,
                dilation,
                flip: self.flip_kernel,
            }
        });
        axes[0].check("height").and(axes[1].check("width"))?;
        let (positions, width) = (self.first..self.first.saturating_add(count), axes[1].outputs());
        let all = axes[0].outputs().saturating_mul(width);
        ensure!(positions.end <= all, "the positions {positions:?} are not among the {all} of the output");
        let strategy = match self.strategy {
            0 => Strategy::Panels,
            1 if count <= dots::COLUMNS => Strategy::Dots,
            2 if positions.start % width == 0 && count % width == 0 => Strategy::Planes,
            3 if axes.iter().all(Axis::is_pointwise) => Strategy::Streams,
            other => bail!("strategy {other} cannot compute the positions {positions:?}"),
        };
        Ok(Geometry { strategy, axes, in_channels, rows, positions })
    }
}

impl<T: Float> Vertex for HostConv<T> {
    fn name() -> String {
        name(T::DTYPE)
    }

    fn compute(&mut self, worker: &mut Worker) -> Result<()> {
        let (geometry, target) = (&self.geometry()?, worker.target());
        let (input, weights, mut out) = (self.input.view(), self.weights.view(), self.out.view_mut());
        let scattered = || Error::new("each group's image and weights must be contiguous");
        for index in 0..input.shape()[0] {
            let mut out = out.at(index);
            for group in 0..input.shape()[1] {
                let image = input.at(index).at(group).as_slice().ok_or_else(scattered)?;
                let weights = weights.at(group).as_slice().ok_or_else(scattered)?;
                let job = Job { geometry, image, weights, out: out.at(group), scratch: worker.scratch() };
                match geometry.strategy {
                    Strategy::Panels => dispatch(target.simd, panels::Panels { job, target }),
                    Strategy::Dots => dispatch(target.simd, dots::Dots(job)),
                    Strategy::Planes => dispatch(target.simd, planes::Planes(job)),
                    Strategy::Streams => dispatch(target.simd, streams::Streams(job)),
                }
            }
        }
        Ok(())
    }

    /// On an IPU this would be scalar code: an instruction for each product.
    fn cycles(&self, target: &Target) -> Cycles {
        let depth: usize = self.weights.shape().iter().skip(2).product();
        Cycles::instructions(target, (self.out.len() as u64).saturating_mul(depth as u64))
    }

    fn scratch_bytes(&self, target: &Target) -> usize {
        let floats = |geometry: Geometry| match geometry.strategy {
            Strategy::Panels => panels::scratch_lens(&geometry, T::DTYPE, target).iter().sum(),
            Strategy::Streams => streams::scratch_len(&geometry),
            Strategy::Dots => dots::scratch_len(&geometry),
            Strategy::Planes => planes::scratch_lens(&geometry).iter().sum(),
        };
        self.geometry().map_or(0, floats).saturating_mul(size_of::<f32>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilerun_sdk::{Isa, simd::Variant};

    /// Every output of 19 input channels and 7 filters, on whole numbers.
    fn convolve(variant: Variant, strategy: Strategy, axes: [Axis; 2]) -> Vec<f32> {
        let (rows, count) = (7, axes[0].outputs() * axes[1].outputs());
        let geometry = &Geometry { strategy, axes, in_channels: 19, rows, positions: 0..count };
        let numbers = |len: usize| (0..len).map(|index| (index * index % 11) as f32 - 5.0).collect::<Vec<_>>();
        let (image, weights) = (&numbers(19 * geometry.plane()), &numbers(rows * geometry.depth()));
        let (mut sums, shape, strides) = (vec![f32::NAN; rows * count], [rows, count], [count, 1]);
        // SAFETY: the layout covers exactly `sums`, which nothing else uses until the job is done.
        let out = unsafe { ViewMut::from_raw_parts(sums.as_mut_ptr(), &shape, &strides, None) };
        let job = Job { geometry, image, weights, out, scratch: &mut vec![f32::NAN; 1 << 17] };
        match strategy {
            Strategy::Panels => variant.run(panels::Panels { job, target: &Target::preset("host").unwrap() }),
            Strategy::Dots => variant.run(dots::Dots(job)),
            Strategy::Planes => variant.run(planes::Planes(job)),
            Strategy::Streams => variant.run(streams::Streams(job)),
        }
        sums
    }

    /// The ops' tests compare portable code with a plain reference, but can reach only this CPU's vector widths.
    #[test]
    fn every_kernel_agrees_with_portable_panels_at_every_vector_width() {
        for width in (1..130).step_by(3) {
            let sliding = |size, stride| Axis { kernel: 3, stride, padding: 1, ..Axis::pointwise(size) };
            let pointwise = [1, width].map(Axis::pointwise);
            for axes in [pointwise, [sliding(2, 1), sliding(width, 1)], [sliding(3, 2), sliding(width, 2)]] {
                let expected = convolve(Variant::Native(Isa::Scalar), Strategy::Panels, axes);
                let dots = (expected.len() <= 7 * dots::COLUMNS).then_some(Strategy::Dots);
                let streams = (axes == pointwise).then_some(Strategy::Streams);
                for strategy in [Strategy::Panels, Strategy::Planes].into_iter().chain(dots).chain(streams) {
                    for variant in Variant::all() {
                        assert_eq!(convolve(variant, strategy, axes), expected, "{strategy}, {variant:?}, {axes:?}");
                    }
                }
            }
        }
    }
}
