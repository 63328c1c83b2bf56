//! Which part of a convolution each tile computes, and which part of each tensor it keeps.

use super::{
    method::{Dims, dim::*},
    plan::{Plan, decimation},
};
use crate::{cuts::cut, problem::Conv};
use std::ops::Range;
use tilerun_kernels::dense::Axis;
use tilerun_sdk::Tensor;

/// One tile's work in one serial step.
pub(super) struct Part {
    pub tile: usize,
    /// Which part of each dimension this is.
    index: Dims,
    ranges: [Range<usize>; COUNT],
    /// The output channels of the whole step.
    pub step_channels: Range<usize>,
}

impl Part {
    pub fn all(plan: &Plan, step: usize) -> Vec<Self> {
        let mut whole = plan.shape.sizes.map(|size| 0..size);
        let grains = plan.unit.grains();
        whole[plan.serial] = cut(whole[plan.serial].clone(), grains[plan.serial], plan.steps, step);
        let part = |tile: usize| {
            let index: Dims =
                std::array::from_fn(|dim| tile / plan.split[dim + 1..].iter().product::<usize>() % plan.split[dim]);
            let ranges = std::array::from_fn(|dim| cut(whole[dim].clone(), grains[dim], plan.split[dim], index[dim]));
            Self { tile, index, ranges, step_channels: whole[OUT].clone() }
        };
        (0..plan.tiles()).map(part).collect()
    }

    pub fn block(&self) -> Dims {
        self.ranges.each_ref().map(|range| range.len())
    }

    /// This tile's place among those that differ from it only along `dims`.
    pub fn rank(&self, plan: &Plan, dims: [usize; 3]) -> usize {
        dims.iter().fold(0, |rank, &dim| rank * plan.split[dim] + self.index[dim])
    }

    fn ranges_of<const N: usize>(&self, dims: [usize; N]) -> [Range<usize>; N] {
        dims.map(|dim| self.ranges[dim].clone())
    }

    pub fn weight_ranges(&self) -> [Range<usize>; 5] {
        self.ranges_of([GROUP, OUT, IN, KERNEL_ROW, KERNEL_COLUMN])
    }

    /// The block's outputs, in a tensor whose last axes are the step's.
    pub fn out(&self, out: Tensor) -> Tensor {
        let mut ranges = self.ranges_of([BATCH, GROUP, OUT, ROW, COLUMN]);
        ranges[2] = ranges[2].start - self.step_channels.start..ranges[2].end - self.step_channels.start;
        trailing_window(out, &ranges)
    }

    /// The input that the block reads, and the zeros that come before it on each axis.
    pub fn input(&self, conv: &Conv) -> (Tensor, [usize; 2]) {
        let mut input = conv.input.window(&self.ranges_of([BATCH, GROUP, IN]));
        let mut lead = [0; 2];
        for (index, axis) in conv.axes.iter().enumerate() {
            let outputs = &self.ranges[ROW + index];
            let taps = &self.ranges[KERNEL_ROW + index];
            let (step, stride) = decimation(index, axis, outputs.len(), taps.len());
            let start = outputs.start * axis.stride + axis.offset(taps.start).min(axis.offset(taps.end - 1));
            let (inside, first) = axis.clip(start, step, (outputs.len() - 1) * stride + axis.reach(taps.len()));
            let span = (inside.len() * step).saturating_sub(step - 1);
            input = input.slice(3 + index, first..first + span).step_by(3 + index, step);
            lead[index] = inside.start;
        }
        (input, lead)
    }

    /// The input that lies under the block's outputs. Unlike what blocks read, these cover the input exactly once.
    pub fn home_input(&self, plan: &Plan) -> [Range<usize>; 5] {
        let under = |axis: &Axis, outputs: &Range<usize>| {
            let edge = |output: usize| match output {
                0 => 0,
                _ if output == axis.outputs() => axis.size,
                _ => {
                    (output * axis.stride + axis.reach(axis.kernel) / 2).saturating_sub(axis.padding[0]).min(axis.size)
                }
            };
            edge(outputs.start)..edge(outputs.end)
        };
        let [images, groups, channels, rows, columns] = self.ranges_of([BATCH, GROUP, IN, ROW, COLUMN]);
        [images, groups, channels, under(&plan.shape.axes[0], &rows), under(&plan.shape.axes[1], &columns)]
    }
}

/// The box of a tensor that one of the tiles that share it gets.
pub(super) struct Share(Vec<Range<usize>>);

impl Share {
    /// The share of tile `rank` of `count`, or `None` if it gets nothing, since shares have about `grain` elements or
    /// more.
    pub fn new(shape: &[usize], mut rank: usize, count: usize, grain: usize) -> Option<Self> {
        let mut count = count.min(shape.iter().product::<usize>().div_ceil(grain));
        let mut ranges: Vec<_> = shape.iter().map(|&size| 0..size).collect();
        if rank >= count {
            return None;
        }
        while count > 1 {
            let longest = ranges.iter_mut().rev().max_by_key(|range| range.len())?;
            let left = count / 2;
            let middle = longest.start + (longest.len() * left + count / 2) / count;
            if rank < left {
                longest.end = middle;
                count = left;
            } else {
                longest.start = middle;
                rank -= left;
                count -= left;
            }
        }
        ranges.iter().all(|range| !range.is_empty()).then_some(Self(ranges))
    }

    /// The share of a box that has the shape that was shared.
    pub fn within(&self, outer: &[Range<usize>]) -> Vec<Range<usize>> {
        self.0.iter().zip(outer).map(|(own, outer)| outer.start + own.start..outer.start + own.end).collect()
    }

    /// The share of a tensor whose last axes have the shape that was shared.
    pub fn of(&self, tensor: Tensor) -> Tensor {
        trailing_window(tensor, &self.0)
    }
}

fn trailing_window(tensor: Tensor, ranges: &[Range<usize>]) -> Tensor {
    (tensor.rank() - ranges.len()..).zip(ranges).fold(tensor, |tensor, (axis, range)| tensor.slice(axis, range.clone()))
}
