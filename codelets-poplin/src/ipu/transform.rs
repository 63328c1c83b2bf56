//! Ways to restate a convolution, with the same sums, so that it suits the tiles better.

use super::method::{Dims, dim::*};
use crate::problem::Conv;
use std::{fmt, ops::Range};
use tilerun_kernels::dense::Axis;
use tilerun_sdk::{Graph, Tensor};

/// The sizes of a convolution, which are all that a plan depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub sizes: Dims,
    pub axes: [Axis; 2],
}

impl Shape {
    pub fn of(conv: &Conv) -> Self {
        Self::new([conv.groups(), conv.batch(), conv.in_channels(), conv.out_channels()], conv.axes)
    }

    pub fn new([groups, batch, ins, outs]: [usize; 4], axes: [Axis; 2]) -> Self {
        let [rows, columns] = axes;
        Self { sizes: [groups, batch, rows.outputs(), columns.outputs(), rows.kernel, columns.kernel, ins, outs], axes }
    }

    pub fn flops(&self) -> f64 {
        2.0 * self.sizes.iter().map(|&size| size as f64).product::<f64>()
    }

    pub fn input(&self) -> [usize; 5] {
        [self.sizes[BATCH], self.sizes[GROUP], self.sizes[IN], self.axes[0].size, self.axes[1].size]
    }

    pub fn weights(&self) -> [usize; 5] {
        [GROUP, OUT, IN, KERNEL_ROW, KERNEL_COLUMN].map(|dim| self.sizes[dim])
    }

    pub fn out(&self) -> [usize; 5] {
        [BATCH, GROUP, OUT, ROW, COLUMN].map(|dim| self.sizes[dim])
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Transform {
    None,
    /// Along the rows, the columns or both, the input under each tap becomes a channel of its own. It fills the AMP
    /// when there are few input channels.
    Expand([bool; 2]),
    /// The reversed kernels become the images, and the images the kernels. It fills the AMP when there are few output
    /// channels and a large batch.
    Swap,
}

impl Transform {
    /// Those that apply to a convolution.
    pub fn all(shape: &Shape) -> impl Iterator<Item = Self> {
        let [rows, columns] = shape.axes.map(|axis| !axis.is_pointwise());
        // Otherwise a kernel row lies between the channels and the columns, which no view of the weights can join.
        let columns_alone = columns && (shape.sizes[IN] == 1 || shape.sizes[KERNEL_ROW] == 1);
        let can_swap = |axis: &Axis| {
            (axis.stride, axis.dilation) == (1, 1) && axis.padding.iter().all(|zeros| axis.size + zeros >= axis.kernel)
        };
        let offers = [
            (Self::None, true),
            (Self::Expand([true, false]), rows),
            (Self::Expand([false, true]), columns_alone),
            (Self::Expand([true, true]), rows && columns),
            (Self::Swap, (rows || columns) && shape.axes.iter().all(can_swap)),
        ];
        offers.into_iter().filter_map(|(transform, applies)| applies.then_some(transform))
    }

    pub fn shape(self, shape: &Shape) -> Shape {
        let [groups, batch, mut ins, outs] = [GROUP, BATCH, IN, OUT].map(|dim| shape.sizes[dim]);
        let mut axes = shape.axes;
        match self {
            Self::None => *shape,
            Self::Expand(which) => {
                for (axis, _) in axes.iter_mut().zip(which).filter(|&(_, is_expanded)| is_expanded) {
                    ins *= axis.kernel;
                    *axis = Axis { flip: axis.flip, ..Axis::pointwise(axis.outputs()) };
                }
                Shape::new([groups, batch, ins, outs], axes)
            }
            Self::Swap => {
                let swapped = |axis: Axis| Axis {
                    size: axis.kernel,
                    kernel: axis.size,
                    padding: axis.padding.map(|zeros| axis.size + zeros - axis.kernel),
                    flip: true,
                    ..axis
                };
                Shape::new([groups, outs, ins, batch], axes.map(swapped))
            }
        }
    }

    /// The restated convolution, and how its input is to be made if that is a new variable.
    pub fn apply(self, graph: &mut Graph, conv: &Conv) -> (Conv, Option<Unfolding>) {
        let shape = self.shape(&Shape::of(conv));
        let (unfolding, weights, out) = match self {
            Self::None => return (*conv, None),
            Self::Expand(which) => {
                let read = |index: usize| if which[index] { Read::taps(&conv.axes[index]) } else { Read::AS_IT_IS };
                let order = if which == [false, true] { [0, 1, 2, 4, 3] } else { [0, 1, 2, 3, 4] };
                let weights = conv.weights.permute(&order).reshape(&shape.weights());
                (Unfolding { source: conv.input, reads: [0, 1].map(read) }, weights, conv.out)
            }
            Self::Swap => {
                let reads = conv.axes.map(|axis| if axis.flip { Read::AS_IT_IS } else { Read::reversed(axis.kernel) });
                let [source, weights] = [conv.weights, conv.input].map(|operand| operand.permute(&[1, 0, 2, 3, 4]));
                (Unfolding { source, reads }, weights, conv.out.permute(&[2, 1, 0, 3, 4]))
            }
        };
        let input = graph.variable("unfolded input", conv.input.dtype(), &shape.input());
        (Conv { input, weights, out, axes: shape.axes }, Some(unfolding))
    }
}

/// What the plan's description ends with.
impl fmt::Display for Transform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "",
            Self::Expand([true, true]) => "; the kernel folded into the channels",
            Self::Expand([true, false]) => "; kernel rows folded into the channels",
            Self::Expand(_) => "; kernel columns folded into the channels",
            Self::Swap => "; images and kernels swapped",
        })
    }
}

/// Makes an operand from a `source`, each of whose channels gives one for each tap.
#[derive(Clone, Copy)]
pub(super) struct Unfolding {
    pub source: Tensor,
    /// Along the rows and along the columns.
    pub reads: [Read; 2],
}

/// Along one axis, a tap's place `i` is the source's `start + i·step + tap·tap_step`, or zero if that is outside it.
#[derive(Clone, Copy)]
pub(super) struct Read {
    pub taps: usize,
    pub start: i64,
    pub step: i64,
    pub tap_step: i64,
}

impl Read {
    pub const AS_IT_IS: Self = Self { taps: 1, start: 0, step: 1, tap_step: 0 };

    fn reversed(size: usize) -> Self {
        Self { start: size as i64 - 1, step: -1, ..Self::AS_IT_IS }
    }

    fn taps(axis: &Axis) -> Self {
        let tap_step = if axis.flip { -(axis.dilation as i64) } else { axis.dilation as i64 };
        let start = axis.offset(0) as i64 - axis.padding[0] as i64;
        Self { taps: axis.kernel, start, step: axis.stride as i64, tap_step }
    }

    pub fn source(&self, place: usize, tap: usize) -> i64 {
        self.start
            .saturating_add((place as i64).saturating_mul(self.step))
            .saturating_add((tap as i64).saturating_mul(self.tap_step))
    }

    /// The part of a source of this `size` that some taps' places read, and how they read just that part.
    pub fn narrowed(&self, places: &Range<usize>, taps: &Range<usize>, size: usize) -> (Range<usize>, Self) {
        let ends = |range: &Range<usize>| [range.start, range.end - 1];
        let mut corners = ends(places).map(|place| ends(taps).map(|tap| self.source(place, tap))).concat();
        corners.sort_unstable();
        let [first, end] = [corners[0], corners[3] + 1].map(|edge| edge.clamp(0, size as i64));
        (first as usize..end as usize, Self { start: self.source(places.start, 0) - first, ..*self })
    }
}
