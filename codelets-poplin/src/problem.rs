//! A checked convolution, which is also how a matmul is planned.

use std::ops::Range;
use tilerun_sdk::{Result, Tensor, divide_work, ensure};

/// How a kernel slides along one axis of an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Axis {
    pub size: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub dilation: usize,
    pub flip: bool,
}

impl Axis {
    /// An axis on which each output reads the input at its own place.
    pub fn pointwise(size: usize) -> Self {
        Self { size, kernel: 1, stride: 1, padding: 0, dilation: 1, flip: false }
    }

    pub fn is_pointwise(&self) -> bool {
        (self.kernel, self.stride, self.padding) == (1, 1, 0)
    }

    /// Checks that the axis has outputs; `name` is `height` or `width`.
    pub fn check(&self, name: &str) -> Result<()> {
        let Self { size, kernel, stride, padding, dilation, .. } = *self;
        for (what, value) in [("stride", stride), ("dilation", dilation), ("kernel", kernel)] {
            ensure!(value > 0, "the {what} must be at least 1, but its {name} is 0");
        }
        let (reach, padded) = (self.reach(kernel), size + 2 * padding);
        ensure!(
            reach <= padded,
            "the kernel's {name} of {kernel} with dilation {dilation} spans {reach}, \
             but the image's {name} of {size} with padding {padding} is only {padded}"
        );
        Ok(())
    }

    /// How many inputs lie from the first to the last of `taps` neighbouring kernel positions.
    pub fn reach(&self, taps: usize) -> usize {
        (taps - 1) * self.dilation + 1
    }

    pub fn outputs(&self) -> usize {
        (self.size + 2 * self.padding - self.reach(self.kernel)) / self.stride + 1
    }

    /// How far into the kernel's reach the weight at `tap` reads.
    pub fn offset(&self, tap: usize) -> usize {
        self.dilation * if self.flip { self.kernel - 1 - tap } else { tap }
    }

    /// The input that an output reads with the weight at `tap`, unless that is padding.
    #[inline(always)]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + self.offset(tap)).checked_sub(self.padding).filter(|&index| index < self.size)
    }

    /// Of the `count` places `start + i * step` on the padded axis, those `i` that are in the image, and the image's
    /// index for the first of them.
    pub fn clip(&self, start: usize, step: usize, count: usize) -> (Range<usize>, usize) {
        let before = |edge: usize| edge.saturating_sub(start).div_ceil(step).min(count);
        let inside = before(self.padding)..before(self.padding + self.size);
        let first = if inside.is_empty() { 0 } else { start + inside.start * step - self.padding };
        (inside, first)
    }
}

/// A grouped convolution with no empty dimension.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Conv {
    /// `[batch, groups, input channels, height, width]`
    pub input: Tensor,
    /// `[groups, output channels, input channels, kernel height, kernel width]`
    pub weights: Tensor,
    /// `[batch, groups, output channels, output height, output width]`
    pub out: Tensor,
    /// Height, then width.
    pub axes: [Axis; 2],
}

impl Conv {
    /// `out = weights · input` as a 1×1 convolution whose positions are the columns.
    pub fn product(weights: Tensor, input: Tensor, out: Tensor) -> Self {
        let image = |matrix: Tensor| matrix.reshape(&[1, 1, matrix.shape()[0], 1, matrix.shape()[1]]);
        Self {
            input: image(input),
            weights: weights.reshape(&[1, weights.shape()[0], weights.shape()[1], 1, 1]),
            out: image(out),
            axes: [1, input.shape()[1]].map(Axis::pointwise),
        }
    }

    /// The same sums, with a pointwise convolution's image as a single row.
    pub fn simplified(self) -> Self {
        if !self.axes.iter().all(Axis::is_pointwise) {
            return self;
        }
        let positions = self.positions();
        let row = |images: Tensor| images.reshape(&[self.batch(), self.groups(), images.shape()[2], 1, positions]);
        Self { input: row(self.input), out: row(self.out), axes: [1, positions].map(Axis::pointwise), ..self }
    }

    pub fn batch(&self) -> usize {
        self.out.shape()[0]
    }

    pub fn groups(&self) -> usize {
        self.out.shape()[1]
    }

    /// In one group.
    pub fn out_channels(&self) -> usize {
        self.out.shape()[2]
    }

    /// In one group.
    pub fn in_channels(&self) -> usize {
        self.input.shape()[2]
    }

    /// Outputs in one channel of one image.
    pub fn positions(&self) -> usize {
        self.out.shape()[3..].iter().product()
    }

    /// Products that make one output.
    pub fn depth(&self) -> usize {
        self.weights.shape()[2..].iter().product()
    }

    pub fn flops(&self) -> f64 {
        2.0 * self.out.len() as f64 * self.depth() as f64
    }
}

/// Part `index` of `range`, cut into `parts` that differ by at most one `grain`. Earlier parts are the larger.
pub(crate) fn cut(range: Range<usize>, grain: usize, parts: usize, index: usize) -> Range<usize> {
    let grains = divide_work(range.len().div_ceil(grain), 1, index, parts);
    let edge = |grains: usize| range.end.min(range.start + grains * grain);
    edge(grains.start)..edge(grains.end)
}

/// The numbers of parts, up to `most`, worth cutting `grains` into: the fewest that give each size of part.
pub(crate) fn part_counts(grains: usize, most: usize) -> impl Iterator<Item = usize> {
    let next = move |&parts: &usize| Some(grains.div_ceil(parts) - 1).filter(|&size| size > 0);
    std::iter::successors(Some(1), move |parts| next(parts).map(|size| grains.div_ceil(size)))
        .take_while(move |&parts| parts <= most)
}
