//! What the host's vertices share: their names, their cost, and the forms of their scalar fields.

use tilerun_kernels::dense::{Axis, Strategy};
use tilerun_sdk::{Cycles, DType, Result, Target, VertexBuilder, bail, ensure};

pub(in crate::host) fn name(family: &str, dtype: DType) -> String {
    format!("poplin::{family}<{}>", dtype.c_name())
}

/// On an IPU these vertices would be scalar code: an instruction for each product.
pub(super) fn scalar_cycles(target: &Target, outputs: usize, depth: usize) -> Cycles {
    Cycles::instructions(target, (outputs as u64).saturating_mul(depth as u64))
}

pub(in crate::host) fn strategy_code(strategy: Strategy) -> u32 {
    strategy as u32
}

pub(super) fn strategy_from_code(code: u32) -> Result<Strategy> {
    match [Strategy::Panels, Strategy::Dots, Strategy::Streams].into_iter().find(|&known| strategy_code(known) == code)
    {
        Some(strategy) => Ok(strategy),
        None => bail!("no strategy has code {code}"),
    }
}

/// How a kernel slides. Each number holds the height's in its high 32 bits and the width's in the low.
pub(super) struct Sliding {
    pub kernel: u64,
    pub stride: u64,
    pub padding_before: u64,
    pub padding_after: u64,
    pub dilation: u64,
    pub flip_kernel: bool,
}

/// Two numbers as a field of [`Sliding`].
pub(super) fn pair([height, width]: [usize; 2]) -> u64 {
    (height as u64) << 32 | width as u64
}

/// Sets the fields that make a [`Sliding`].
pub(in crate::host) fn connect_axes<'a>(vertex: VertexBuilder<'a>, axes: &[Axis; 2]) -> VertexBuilder<'a> {
    vertex
        .scalar("kernel", pair(axes.map(|axis| axis.kernel)))
        .scalar("stride", pair(axes.map(|axis| axis.stride)))
        .scalar("padding_before", pair(axes.map(|axis| axis.padding[0])))
        .scalar("padding_after", pair(axes.map(|axis| axis.padding[1])))
        .scalar("dilation", pair(axes.map(|axis| axis.dilation)))
        .scalar("flip_kernel", axes[1].flip)
}

impl Sliding {
    /// The axes for an image of this height and width, checked to have `count` outputs from position `first` on.
    pub fn axes(&self, image: [usize; 2], first: usize, count: usize) -> Result<[Axis; 2]> {
        let axes = [0, 1].map(|index| {
            let own = |pair: u64| (pair >> (32 - 32 * index)) as u32 as usize;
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
        let (positions, all) =
            (first..first.saturating_add(count), axes[0].outputs().saturating_mul(axes[1].outputs()));
        ensure!(positions.end <= all, "the positions {positions:?} are not among the {all} of the output");
        Ok(axes)
    }
}
