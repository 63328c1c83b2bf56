//! The geometry of a convolution along one axis.

use std::ops::Range;
use tilerun_model::{Result, Size, ensure};

/// How a kernel slides along one axis of an image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The inputs, without the padding.
    pub size: usize,
    /// The weights, each of which is at a *tap*.
    pub kernel: usize,
    /// The inputs between two outputs.
    pub stride: usize,
    /// The zeros before the inputs and after them.
    pub padding: [usize; 2],
    /// The inputs between two taps.
    pub dilation: usize,
    /// Whether the kernel is reversed.
    pub flip: bool,
}

impl Axis {
    /// An axis on which each output reads the input at its own place.
    pub fn pointwise(size: usize) -> Self {
        Self { size, kernel: 1, stride: 1, padding: [0; 2], dilation: 1, flip: false }
    }

    /// Whether each output reads the input at its own place.
    pub fn is_pointwise(&self) -> bool {
        (self.kernel, self.stride, self.padding) == (1, 1, [0; 2])
    }

    /// The padding of the height and of the width, from `[height, width]` or `[top, left, bottom, right]`.
    pub fn paddings(option: &[Size]) -> Result<[[&Size; 2]; 2]> {
        let count = option.len();
        ensure!(
            count == 2 || count == 4,
            "padding is [height, width] or [top, left, bottom, right], but it has {count} numbers"
        );
        Ok([0, 1].map(|axis| [&option[axis], &option[count - 2 + axis]]))
    }

    /// The same axis over so many inputs, and with this padding, which must be fixed.
    pub fn over(self, size: usize, [before, after]: [&Size; 2]) -> Result<Self> {
        Ok(Self { size, padding: [before.fixed()?, after.fixed()?], ..self })
    }

    /// Checks that the axis has outputs. `name` is what the message calls it, such as `height`.
    pub fn check(&self, name: &str) -> Result<()> {
        self.outputs_for(&self.size.into(), self.padding.map(Size::from).each_ref(), name).map(drop)
    }

    /// How many outputs there would be for a size and a padding that may be open, or the error of [`check`](Self::check).
    pub fn outputs_for(&self, size: &Size, [before, after]: [&Size; 2], name: &str) -> Result<Size> {
        let Self { kernel, stride, dilation, .. } = *self;
        for zeros in [before, after].into_iter().filter_map(Size::value) {
            ensure!(u32::try_from(zeros).is_ok(), "padding must be 0 to {}, not {zeros}", u32::MAX);
        }
        for (what, value) in [("stride", stride), ("dilation", dilation), ("kernel", kernel)] {
            ensure!(value > 0, "the {what} must be at least 1, but its {name} is 0");
        }
        let reach = self.reach(kernel);
        let padded = size + before + after;
        let room = &padded - reach;
        ensure!(
            *room.bounds().end() >= 0,
            "the kernel's {name} of {kernel} with dilation {dilation} spans {reach}, \
             but the image's {name} of {size} with padding {before} and {after} is only {padded}"
        );
        Ok(room.div_floor(stride) + 1)
    }

    /// How many inputs lie from the first to the last of so many neighbouring taps.
    pub fn reach(&self, taps: usize) -> usize {
        (taps - 1) * self.dilation + 1
    }

    /// How many outputs there are.
    #[inline]
    pub fn outputs(&self) -> usize {
        (self.padding[0] + self.size + self.padding[1] - self.reach(self.kernel)) / self.stride + 1
    }

    /// How far into the kernel's reach the weight at `tap` reads.
    #[inline]
    pub fn offset(&self, tap: usize) -> usize {
        self.dilation * if self.flip { self.kernel - 1 - tap } else { tap }
    }

    /// The input that an output reads with the weight at `tap`, unless that is padding.
    #[inline(always)]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + self.offset(tap)).checked_sub(self.padding[0]).filter(|&index| index < self.size)
    }

    /// Of the `count` places `start + i * step` on the padded axis, those `i` that are in the image, and the image's
    /// index for the first of them.
    #[inline]
    pub fn clip(&self, start: usize, step: usize, count: usize) -> (Range<usize>, usize) {
        let steps = |distance: usize| if step == 1 { distance } else { distance.div_ceil(step) };
        let before = |edge: usize| steps(edge.saturating_sub(start)).min(count);
        let inside = before(self.padding[0])..before(self.padding[0] + self.size);
        let first = if inside.is_empty() { 0 } else { start + inside.start * step - self.padding[0] };
        (inside, first)
    }

    /// The inputs that some outputs read, and the axis that makes just those outputs from just those inputs.
    pub fn narrowed(&self, outputs: Range<usize>) -> (Range<usize>, Self) {
        let span = (outputs.len() - 1) * self.stride + self.reach(self.kernel);
        let (inside, first) = self.clip(outputs.start * self.stride, 1, span);
        let narrowed = Self { size: inside.len(), padding: [inside.start, span - inside.end], ..*self };
        (first..first + inside.len(), narrowed)
    }
}
