//! A convolution's geometry as the scalar fields of a vertex.

use super::axis::Axis;
use tilerun_model::{Result, ensure};

/// Two axes, less their sizes. Each field holds the height's number in its high 32 bits and the width's in the low.
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "the fields are those of `Axis`")]
pub struct Sliding {
    pub kernel: u64,
    pub stride: u64,
    pub padding_before: u64,
    pub padding_after: u64,
    pub dilation: u64,
    pub flip_kernel: bool,
}

impl Sliding {
    /// Two numbers as one field. Panics unless each fits 32 bits.
    pub fn pair(numbers: [usize; 2]) -> u64 {
        let [height, width] = numbers.map(|number| u32::try_from(number).expect("an axis has 32-bit numbers"));
        u64::from(height) << 32 | u64::from(width)
    }

    /// The fields for a height and a width.
    pub fn of(axes: &[Axis; 2]) -> Self {
        let field = |number: fn(Axis) -> usize| Self::pair(axes.map(number));
        Self {
            kernel: field(|axis| axis.kernel),
            stride: field(|axis| axis.stride),
            padding_before: field(|axis| axis.padding[0]),
            padding_after: field(|axis| axis.padding[1]),
            dilation: field(|axis| axis.dilation),
            flip_kernel: axes[1].flip,
        }
    }

    /// The name and the value of each field but `flip_kernel`, as [`crate::sliding_vertex!`] declares them.
    pub fn fields(&self) -> [(&'static str, u64); 5] {
        [
            ("kernel", self.kernel),
            ("stride", self.stride),
            ("padding_before", self.padding_before),
            ("padding_after", self.padding_after),
            ("dilation", self.dilation),
        ]
    }

    /// The axes for an image of this height and width, checked to have `count` outputs from position `first` on.
    pub fn axes(&self, image: [usize; 2], first: usize, count: usize) -> Result<[Axis; 2]> {
        let axes = [0, 1].map(|index| {
            let own = |pair: u64| [(pair >> 32) as u32, pair as u32][index] as usize;
            Axis {
                size: image[index],
                kernel: own(self.kernel),
                stride: own(self.stride),
                padding: [self.padding_before, self.padding_after].map(own),
                dilation: own(self.dilation),
                flip: self.flip_kernel,
            }
        });
        axes[0].check("height").and(axes[1].check("width"))?;
        let positions = first..first.saturating_add(count);
        let all = axes[0].outputs().saturating_mul(axes[1].outputs());
        ensure!(positions.end <= all, "the positions {positions:?} are not among the {all} of the output");
        Ok(axes)
    }
}

/// Declares a vertex's struct with the fields of a [`Sliding`] after its own, and a method `sliding` that gathers them.
/// It has the last of those fields only if `with flip_kernel` follows.
#[macro_export]
macro_rules! sliding_vertex {
    (
        $(#[$attribute:meta])*
        struct $name:ident<$($parameter:ident: $bound:ident),+> { $($own_fields:tt)* }
        $(with $flip_kernel:ident)?
    ) => {
        $(#[$attribute])*
        struct $name<$($parameter: $bound),+> {
            $($own_fields)*
            /// The kernel's height in the high 32 bits, and its width in the low.
            kernel: u64,
            /// The stride, in the same form.
            stride: u64,
            /// The zeros above an image and to its left, in the same form.
            padding_before: u64,
            /// The zeros below an image and to its right, in the same form.
            padding_after: u64,
            /// The dilation, in the same form.
            dilation: u64,
            $(
                /// Whether the kernel is reversed on both axes.
                $flip_kernel: bool,
            )?
        }

        impl<$($parameter: $bound),+> $name<$($parameter),+> {
            fn sliding(&self) -> $crate::dense::Sliding {
                let Self { kernel, stride, padding_before, padding_after, dilation, .. } = *self;
                let flip_kernel = false $(|| self.$flip_kernel)?;
                $crate::dense::Sliding { kernel, stride, padding_before, padding_after, dilation, flip_kernel }
            }
        }
    };
}
