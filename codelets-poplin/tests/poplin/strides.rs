//! Known values, round trips and refusals of the stride functions.

use proptest::prelude::*;
use tilerun_poplin::strides::{StrideBits::*, *};
use tilerun_sdk::DType::{Float, Half, Int};

#[test]
fn input_strides_are_those_of_poplibs() {
    // Kernel height, stride, row stride, elements a load and channels; then the four results.
    for ((height, stride, row_stride, load, chans), expected) in [
        ((1, 7, 1, 4, 16), [25, 1, 2, 27]),
        ((2, 1, 7, 4, 8), [-13, 13, 14, 1]),
        ((4, 3, 224, 2, 2), [-669, 224, 448, -221]),
        ((4, 2, -7, 2, 2), [23, -7, -14, 9]),
    ] {
        let next = transformed_in_stride(height, stride, row_stride, load, chans).unwrap();
        let row = transformed_in_row_stride(row_stride, load, chans).unwrap();
        let second = second_ptr_offset(height, row).unwrap();
        assert_eq!([next, row, second, transformed_in_stride_nx1(height, next, row).unwrap()], expected);
    }
}

#[test]
fn output_strides_and_packs_are_those_of_poplibs() {
    assert_eq!(transformed_out_stride(5, false, 8, 8, Half), Ok(36));
    assert_eq!(transformed_out_stride(1, false, 8, 8, Float), Ok(2));
    assert_eq!(transformed_out_stride(2, true, 16, 16, Float), Ok(-46));
    assert_eq!(pack_amp_nx1_stride(Ten, [0, 0, -1]), Ok(1_072_693_248));
    assert_eq!(pack_amp_nx1_stride(TwentyOne, [-70_000, 600, 0]), Ok(1_260_318_352));
}

#[test]
fn wide_packs_keep_their_high_bits() {
    let packed = pack_amp_nx1_stride(TwentyOne, [-3, 5000, 5]).unwrap();
    assert_eq!(packed, 5 << 42 | 5000 << 21 | ((1 << 21) - 3));
    assert_eq!(unpack_amp_nx1_stride(TwentyOne, packed, true), [-3, 5000, 5]);
    assert_eq!(unpack_amp_nx1_stride(TwentyOne, packed, false), [(1 << 21) - 3, 5000, 5]);
}

#[test]
fn the_narrowest_width_is_chosen() {
    assert_eq!(StrideBits::fitting([511, -512, 0]), Ok(Ten));
    assert_eq!(StrideBits::fitting([0, 0, 512]), Ok(TwentyOne));
    assert_eq!(StrideBits::fitting([-513, 0, -(1 << 20)]), Ok(TwentyOne));
}

#[test]
fn what_cannot_be_represented_is_refused() {
    for (error, cause) in [
        (StrideBits::fitting([0, 1 << 20, 0]).err(), "1048576 does not fit 21"),
        (StrideBits::new(12).err(), "not 12"),
        (pack_amp_nx1_stride(Ten, [0, -513, 0]).err(), "-513 does not fit 10"),
        (transformed_in_stride(4, 1, i32::MAX, 4, 16).err(), "does not fit 32 bits"),
        (transformed_in_stride(0, 1, 1, 4, 16).err(), "kernel height"),
        (transformed_in_row_stride(1, 4, 6).err(), "6 channels"),
        (transformed_in_row_stride(1, 0, 16).err(), "loads of 0"),
        (reverse_transformed_in_row_stride(2, 4, 16).err(), "steps of 4"),
        (unpack_amp_nx1_in_row_stride(4, 3).err(), "steps of 2"),
        (transformed_out_stride(0, false, 8, 8, Half).err(), "at least 1"),
        (transformed_out_stride(1, false, 8, 8, Int).err(), "not int"),
        (reverse_transformed_out_stride(-4, 8, 8, Half).err(), "one place"),
        (reverse_transformed_out_stride(4, 0, 8, Half).err(), "steps of 0"),
    ] {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(cause)), "{error:?} lacks `{cause}`");
    }
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn input_strides_come_back(
        height in prop::sample::select(&[1u32, 2, 4]),
        stride in -100_000..100_000,
        row_stride in prop_oneof![-3..3, -100_000..100_000],
        load in prop::sample::select(&[2u32, 4]),
        loads in 1u32..9,
    ) {
        let chans = load * loads;
        let next = transformed_in_stride(height, stride, row_stride, load, chans)?;
        let row = transformed_in_row_stride(row_stride, load, chans)?;
        let second = second_ptr_offset(height, row)?;
        prop_assert_eq!(reverse_transformed_in_stride(height, next, row_stride, load, chans)?, stride);
        prop_assert_eq!(reverse_transformed_in_row_stride(row, load, chans)?, row_stride);
        prop_assert_eq!(unpack_amp_nx1_in_row_stride(height, second)?, row);
        prop_assert_eq!(reverse_transformed_in_stride_nx1(transformed_in_stride_nx1(height, next, row)?, second)?, next);

        // A pointer that steps by one within a kernel row, and by these between rows, lands on the next position.
        let height = height as i32;
        let loads = loads as i32;
        prop_assert_eq!(height * (loads - 1) + (height - 1) * row + next, stride * loads);
    }

    #[test]
    fn output_strides_come_back(
        stride in prop_oneof![1u32..3, 1u32..100_000],
        flip: bool,
        chans in 1u32..33,
        units in prop::sample::select(&[8u32, 16]),
        partials in prop::sample::select(&[Float, Half]),
    ) {
        let transformed = transformed_out_stride(stride, flip, chans, units, partials)?;
        prop_assert_eq!(reverse_transformed_out_stride(transformed, chans, units, partials)?, (stride, flip));
    }

    #[test]
    fn packs_come_back(bits in prop::sample::select(&[Ten, TwentyOne]), fields: [i32; 3]) {
        let fields = fields.map(|field| field >> (32 - bits.get()));
        prop_assert_eq!(unpack_amp_nx1_stride(bits, pack_amp_nx1_stride(bits, fields)?, true), fields);
    }
}
