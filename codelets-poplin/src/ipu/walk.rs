//! How a vertex steps through its input, and the packed word in which an AMP vertex is told so.

use super::method::{Dims, Method, Unit, dim::*};
use crate::strides::{self, StrideBits};
use tilerun_sdk::{Result, bail, ensure};

/// The geometry of a tile's work, with each pair as `[rows, columns]`.
///
/// The tile lays its input out as `[channel groups][batch][rows][pitch][channels of a group]`, with zeros for padding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Walk {
    /// The zeros before the first input.
    pub lead: [usize; 2],
    /// The inputs between two outputs.
    pub stride: [usize; 2],
    /// The inputs between two kernel positions.
    pub dilation: [usize; 2],
    pub flip_kernel: bool,
    /// Whether the output positions are written last to first.
    pub flip_out: bool,
}

/// Three strides in one word, from the lowest: the second pointer's offset, the input stride and the output stride.
#[derive(Debug, Clone, Copy)]
pub(super) struct Packed {
    pub bits: StrideBits,
    pub word: u64,
}

impl Walk {
    pub const POINTWISE: Self =
        Self { lead: [0; 2], stride: [1; 2], dilation: [1; 2], flip_kernel: false, flip_out: false };

    /// The rows of one image as the tile lays it out.
    pub fn rows(&self, block: &Dims) -> usize {
        (block[ROW] - 1) * self.stride[0] + (block[KERNEL_ROW] - 1) * self.dilation[0] + 1
    }

    /// The positions in one of those rows. It ends on a whole stride, so a 1×1 kernel runs on into the next.
    pub fn pitch(&self, block: &Dims) -> usize {
        block[COLUMN] * self.stride[1] + (block[KERNEL_COLUMN] - 1) * self.dilation[1]
    }

    /// The positions from one kernel row's input to the next's.
    pub fn kernel_row_step(&self, block: &Dims) -> isize {
        (self.dilation[0] * self.pitch(block)) as isize * if self.flip_kernel { -1 } else { 1 }
    }

    pub fn pack(&self, unit: &Unit, block: &Dims) -> Result<Packed> {
        let Format { height, load, ins, outs } = Format::of(unit);
        let stride = self.stride[1];
        let row_step = if height == 1 { 1 } else { self.kernel_row_step(block) };
        let (Ok(stride), Ok(row_step)) = (i32::try_from(stride), i32::try_from(row_step)) else {
            bail!("the strides {stride} and {row_step} do not fit 32 bits");
        };
        let next = strides::transformed_in_stride(height, stride, row_step, load, ins)?;
        let out = strides::transformed_out_stride(1, self.flip_out, outs, outs, unit.partials)?;
        let fields = if unit.method == Method::Amp1x1 {
            [0, next, out]
        } else {
            let row = strides::transformed_in_row_stride(row_step, load, ins)?;
            [strides::second_ptr_offset(height, row)?, strides::transformed_in_stride_nx1(height, next, row)?, out]
        };
        let bits = StrideBits::fitting(fields)?;
        Ok(Packed { bits, word: strides::pack_amp_nx1_stride(bits, fields)? })
    }

    /// Sets the column stride and the output's direction from `packed`. Returns the [`kernel_row_step`] within the
    /// rows that are taken at once.
    ///
    /// [`kernel_row_step`]: Self::kernel_row_step
    pub fn unpack(&mut self, unit: &Unit, packed: Packed) -> Result<isize> {
        let Format { height, load, ins, outs } = Format::of(unit);
        let [second, mut next, out] = strides::unpack_amp_nx1_stride(packed.bits, packed.word, true);
        let mut row_step = 0;
        if unit.method != Method::Amp1x1 {
            let row = strides::unpack_amp_nx1_in_row_stride(height, second)?;
            row_step = strides::reverse_transformed_in_row_stride(row, load, ins)?;
            next = strides::reverse_transformed_in_stride_nx1(next, second)?;
        }
        let stride = strides::reverse_transformed_in_stride(height, next, row_step, load, ins)?;
        let (out_stride, flip_out) = strides::reverse_transformed_out_stride(out, outs, outs, unit.partials)?;
        ensure!(stride > 0, "the packed input stride must be at least 1, not {stride}");
        ensure!(out_stride == 1, "the packed output stride must be 1, not {out_stride}");
        self.stride[1] = stride as usize;
        self.flip_out = flip_out;
        Ok(row_step as isize)
    }
}

/// What the stride functions need to know of a unit.
struct Format {
    height: u32,
    load: u32,
    ins: u32,
    outs: u32,
}

impl Format {
    fn of(unit: &Unit) -> Self {
        let grains = unit.grains();
        let [height, load, ins, outs] = [unit.height(), unit.load(), grains[IN], grains[OUT]].map(|count| count as u32);
        Self { height, load, ins, outs }
    }
}
