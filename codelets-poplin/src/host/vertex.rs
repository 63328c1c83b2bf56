//! The vertex that computes one piece of a convolution on the host.

use super::{dots, panels, planes};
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
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Panels => "packed panels",
            Self::Dots => "dot products",
            Self::Planes => "shifted planes",
        })
    }
}

/// The shape of a piece's work on one image of one group.
pub(super) struct Geometry {
    strategy: Strategy,
    pub axes: [Axis; 2],
    pub in_channels: usize,
    /// The piece's output channels, and those of the whole group.
    pub rows: usize,
    pub all_rows: usize,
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
    /// The kernel to use: 0 for packed panels, 1 for dot products, 2 for shifted planes.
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
    /// The output channels that a group has in all pieces.
    channels: usize,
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
            other => bail!("strategy {other} cannot compute the positions {positions:?}"),
        };
        Ok(Geometry { strategy, axes, in_channels, rows, all_rows: self.channels, positions })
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
            Strategy::Dots => dots::scratch_len(&geometry),
            Strategy::Planes => planes::scratch_lens(&geometry).iter().sum(),
        };
        self.geometry().map_or(0, floats).saturating_mul(size_of::<f32>())
    }
}
