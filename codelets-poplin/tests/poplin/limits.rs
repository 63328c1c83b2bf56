//! What the ops refuse, and how their plans keep to a tile's memory.

use crate::reference::{Case, TYPES, check_matmul, compile, matmul, target};
use tilerun::{DType, Result};

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, cause: &str) {
    let message = outcome.err().expect("it should be refused").to_string();
    assert!(message.contains(cause), "`{message}` lacks `{cause}`");
}

#[test]
fn a_bad_convolution_is_refused_with_its_numbers() {
    let good = || Case::plain([1, 6, 8, 8], [4, 6, 3, 3]);
    for (case, cause) in [
        (Case { stride: [1, 0], ..good() }, "stride must be at least 1, but its width is 0"),
        (Case { dilation: [0, 1], ..good() }, "dilation must be at least 1, but its height is 0"),
        (Case { weights: [4, 6, 0, 3], ..good() }, "kernel must be at least 1, but its height is 0"),
        (Case { groups: 0, ..good() }, "groups must be at least 1"),
        (Case { groups: 4, ..good() }, "groups = 4 does not divide the 6 input channels"),
        (Case { groups: 3, ..good() }, "groups = 3 does not divide the 4 output channels"),
        (Case { groups: 2, ..good() }, "take 6 input channels, but 6 channels with groups = 2 give 3"),
        (Case { dilation: [1, 5], padding: [0, 1], ..good() }, "spans 11, but the image's width of 8 with padding 1"),
        (Case { padding: [u32::MAX as usize; 2], ..good() }, "above the limit"),
    ] {
        for preset in ["host", "mk2"] {
            let outcome = compile(&target(preset, 4), case.step("float"), DType::Float, [&case.images, &case.weights]);
            assert_refused(outcome, cause);
        }
    }
    assert_refused(compile(&target("host", 4), good().step("float"), DType::Float, [&[8, 8], &[3, 3]]), "is [8, 8]");
}

#[test]
fn a_bad_matmul_is_refused_with_its_numbers() {
    let attempt = |partials, dtype, a: &[usize]| compile(&target("host", 4), matmul(partials), dtype, [a, &[5, 2]]);
    assert_refused(attempt("float", DType::Float, &[3, 4]), "4 columns do not match 5 rows");
    assert_refused(attempt("float", DType::Float, &[5]), "not shapes [5] and [5, 2]");
    assert_refused(attempt("float", DType::Int, &[3, 5]), "not int and int");
    assert_refused(attempt("half", DType::Float, &[3, 5]), "needs half inputs");
}

#[test]
fn a_product_too_large_for_the_chip_says_what_a_tile_needs() {
    let outcome = compile(&target("mk2", 4), matmul("float"), DType::Float, [&[1024, 1024], &[1024, 1024]]);
    assert_refused(outcome, "the fullest tile needs");
}

#[test]
fn less_memory_costs_cycles() {
    let [roomy, tight] = [638_976, 60_000].map(|bytes| {
        let mut target = target("mk2", 4);
        target.tile_bytes = bytes;
        check_matmul(&target, [128, 128, 128], TYPES[0])
    });
    assert!(roomy.cycles.unwrap().total < tight.cycles.unwrap().total);
    assert!(roomy.memory.max_tile_bytes > tight.memory.max_tile_bytes);
}
