//! The strides of the AMP kernels.
//!
//! A kernel steps its pointers after each load, so it wants each stride as the jump that is left once a position has
//! been read. The planner transforms the strides and packs three in a word; the vertex undoes both. Every function
//! has an exact inverse, and one whose result does not exist or does not fit returns an error.
//!
//! ```
//! use tilerun_poplin::strides::*;
//!
//! // Two rows of a flipped kernel at once, over an image 56 wide, with 8 channels a group and 4 to a load.
//! let row = transformed_in_row_stride(-56, 4, 8)?;
//! let fields = [second_ptr_offset(2, row)?, transformed_in_stride(2, 1, -56, 4, 8)?, 0];
//! let bits = StrideBits::fitting(fields)?;
//! let packed = pack_amp_nx1_stride(bits, fields)?;
//!
//! let row = unpack_amp_nx1_in_row_stride(2, unpack_amp_nx1_stride(bits, packed, true)[0])?;
//! assert_eq!(reverse_transformed_in_row_stride(row, 4, 8)?, -56);
//! # Ok::<(), tilerun_sdk::Error>(())
//! ```

use tilerun_sdk::{DType, Error, Result, bail, ensure};

/// The width of each of the three fields of a packed stride.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StrideBits {
    /// What a load instruction takes.
    Ten,
    /// The most that three fields can have in 64 bits.
    TwentyOne,
}

impl StrideBits {
    /// The width of this many bits: 10 or 21.
    pub fn new(bits: u32) -> Result<Self> {
        match bits {
            10 => Ok(Self::Ten),
            21 => Ok(Self::TwentyOne),
            _ => bail!("a packed stride has fields of 10 or 21 bits, not {bits}"),
        }
    }

    /// The narrowest width that holds all three fields.
    pub fn fitting(fields: [i32; 3]) -> Result<Self> {
        let bits = if fields.iter().all(|&field| Self::Ten.holds(field)) { Self::Ten } else { Self::TwentyOne };
        bits.check(fields).map(|()| bits)
    }

    /// The number of bits.
    pub const fn get(self) -> u32 {
        match self {
            Self::Ten => 10,
            Self::TwentyOne => 21,
        }
    }

    fn holds(self, field: i32) -> bool {
        matches!(field >> (self.get() - 1), -1 | 0)
    }

    fn check(self, fields: [i32; 3]) -> Result<()> {
        match fields.into_iter().find(|&field| !self.holds(field)) {
            Some(field) => bail!("the stride {field} does not fit {} signed bits", self.get()),
            None => Ok(()),
        }
    }

    fn mask(self) -> u64 {
        (1 << self.get()) - 1
    }
}

/// Loads from the last that reads one position to the first that reads the next.
///
/// Inputs are `in_stride` positions apart. The kernel takes `kernel_height` rows at once, `in_row_stride` positions
/// apart: the dilation times the width of a row, negative if the kernel is flipped. A position has `chans_per_group`
/// channels, and a load takes `load_elems` of them.
pub fn transformed_in_stride(
    kernel_height: u32,
    in_stride: i32,
    in_row_stride: i32,
    load_elems: u32,
    chans_per_group: u32,
) -> Result<i32> {
    let positions = i128::from(in_stride) - rows_passed(kernel_height, in_row_stride)?;
    to_loads(positions, load_elems, chans_per_group)
}

/// The `in_stride` that [`transformed_in_stride`] was given.
pub fn reverse_transformed_in_stride(
    kernel_height: u32,
    transformed: i32,
    in_row_stride: i32,
    load_elems: u32,
    chans_per_group: u32,
) -> Result<i32> {
    narrow(to_positions(transformed, load_elems, chans_per_group)? + rows_passed(kernel_height, in_row_stride)?)
}

/// Loads from the last that reads one kernel row to the first that reads the next.
pub fn transformed_in_row_stride(in_row_stride: i32, load_elems: u32, chans_per_group: u32) -> Result<i32> {
    to_loads(in_row_stride.into(), load_elems, chans_per_group)
}

/// The `in_row_stride` that [`transformed_in_row_stride`] was given.
pub fn reverse_transformed_in_row_stride(transformed: i32, load_elems: u32, chans_per_group: u32) -> Result<i32> {
    narrow(to_positions(transformed, load_elems, chans_per_group)?)
}

/// Elements from the last store of one output position to the first of the next, which is `out_stride` (at least 1)
/// positions ahead, or with `flip` behind.
pub fn transformed_out_stride(
    out_stride: u32,
    flip: bool,
    chans_per_group: u32,
    amp_units: u32,
    partials: DType,
) -> Result<i32> {
    let elements = i128::from(out_stride) * i128::from(chans_per_group);
    ensure!(elements > 0, "the output stride ({out_stride}) and channels ({chans_per_group}) must be at least 1");
    narrow(if flip { -elements } else { elements } - elements_stored(amp_units, partials)?)
}

/// The `out_stride` and `flip` that [`transformed_out_stride`] was given.
pub fn reverse_transformed_out_stride(
    transformed: i32,
    chans_per_group: u32,
    amp_units: u32,
    partials: DType,
) -> Result<(u32, bool)> {
    let positions = divide_exactly(i128::from(transformed) + elements_stored(amp_units, partials)?, chans_per_group)?;
    ensure!(positions != 0, "the transformed output stride {transformed} would write every position to one place");
    Ok((narrow(positions.abs())?, positions < 0))
}

/// How far the second input pointer is ahead of the first. An n×1 kernel reads through two to keep its jumps short.
pub fn second_ptr_offset(kernel_height: u32, transformed_in_row_stride: i32) -> Result<i32> {
    let row = i128::from(transformed_in_row_stride);
    narrow(if kernel_height == 4 { 2 * row } else { row + 1 })
}

/// The transformed row stride that [`second_ptr_offset`] was given.
pub fn unpack_amp_nx1_in_row_stride(kernel_height: u32, second_ptr_offset: i32) -> Result<i32> {
    let offset = i128::from(second_ptr_offset);
    narrow(if kernel_height == 4 { divide_exactly(offset, 2)? } else { offset - 1 })
}

/// The input stride of a kernel that reads through two pointers.
pub fn transformed_in_stride_nx1(
    kernel_height: u32,
    transformed_in_stride: i32,
    transformed_in_row_stride: i32,
) -> Result<i32> {
    narrow(i128::from(transformed_in_stride) + i128::from(second_ptr_offset(kernel_height, transformed_in_row_stride)?))
}

/// The transformed input stride that [`transformed_in_stride_nx1`] was given.
pub fn reverse_transformed_in_stride_nx1(transformed: i32, second_ptr_offset: i32) -> Result<i32> {
    narrow(i128::from(transformed) - i128::from(second_ptr_offset))
}

/// Three two's-complement fields in one word, the first lowest.
pub fn pack_amp_nx1_stride(bits: StrideBits, fields: [i32; 3]) -> Result<u64> {
    bits.check(fields)?;
    Ok(fields.into_iter().rev().fold(0, |packed, field| packed << bits.get() | field as u64 & bits.mask()))
}

/// The fields that [`pack_amp_nx1_stride`] was given, or without `sign_extend` their bare bits.
pub fn unpack_amp_nx1_stride(bits: StrideBits, packed: u64, sign_extend: bool) -> [i32; 3] {
    let spare = if sign_extend { i32::BITS - bits.get() } else { 0 };
    [0, 1, 2].map(|index| ((packed >> (index * bits.get()) & bits.mask()) as i32) << spare >> spare)
}

/// Positions from the first of the kernel rows that are taken at once to the last.
fn rows_passed(kernel_height: u32, in_row_stride: i32) -> Result<i128> {
    ensure!(kernel_height > 0, "the kernel height must be at least 1, not 0");
    Ok(i128::from(kernel_height - 1) * i128::from(in_row_stride))
}

/// How far the output pointer has moved by a position's last store.
fn elements_stored(amp_units: u32, partials: DType) -> Result<i128> {
    ensure!(partials.is_float(), "partials are float or half, not {partials}");
    Ok(if partials == DType::Float { 6 } else { 4 } + if amp_units > 8 { 8 } else { 0 })
}

fn loads_per_position(load_elems: u32, chans_per_group: u32) -> Result<u32> {
    let whole = chans_per_group > 0 && chans_per_group.is_multiple_of(load_elems);
    ensure!(whole, "{chans_per_group} channels a group are not one or more whole loads of {load_elems}");
    Ok(chans_per_group / load_elems)
}

fn to_loads(positions: i128, load_elems: u32, chans_per_group: u32) -> Result<i32> {
    narrow((positions - 1) * i128::from(loads_per_position(load_elems, chans_per_group)?) + 1)
}

fn to_positions(loads: i32, load_elems: u32, chans_per_group: u32) -> Result<i128> {
    Ok(divide_exactly(i128::from(loads) - 1, loads_per_position(load_elems, chans_per_group)?)? + 1)
}

fn divide_exactly(jump: i128, step: u32) -> Result<i128> {
    ensure!(step > 0 && jump % i128::from(step) == 0, "a jump of {jump} is not a whole number of steps of {step}");
    Ok(jump / i128::from(step))
}

fn narrow<T: TryFrom<i128>>(stride: i128) -> Result<T> {
    stride.try_into().map_err(|_| Error::new(format_args!("the stride {stride} does not fit 32 bits")))
}
