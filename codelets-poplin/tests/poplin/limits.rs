//! What the ops refuse, and how their plans keep to a tile's memory.

use crate::reference::{Case, TYPES, check_matmul, compile, matmul, plugins, target};
use tilerun::{DType, ErrorKind, Outline, Program, Result, Step};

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
        (
            Case { dilation: [1, 5], padding: [0, 1, 0, 1], ..good() },
            "spans 11, but the image's width of 8 with padding 1 and 1",
        ),
        (Case { padding: [u32::MAX as usize; 4], ..good() }, "above the limit"),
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
fn a_bad_batch_bias_or_padding_is_refused_with_its_numbers() {
    let attempt = |step: Step, shapes: [&[usize]; 3], bias_type| {
        let outline = |dtype, shape| Outline::dense(dtype, shape).unwrap();
        (Program::builder(target("host", 4)).input("a", &outline(DType::Float, shapes[0])))
            .input("b", &outline(DType::Float, shapes[1]))
            .input("bias", &outline(bias_type, shapes[2]))
            .step(step)
            .compile(&plugins())
    };
    let op = |name: &str| Step::new(name, ["a", "b", "bias"], ["y"]);
    let matmul = op("poplin.matmul");
    let conv1d = op("poplin.conv1d");
    let conv2d = op("poplin.conv2d");
    let cases: [(Step, [&[usize]; 3], &str); 7] = [
        (matmul.clone(), [&[2, 3, 4], &[3, 4, 5], &[]], "the batches [2] and [3]"),
        (matmul.clone(), [&[3, 4], &[4, 5], &[3]], "[3] does not broadcast to the result's [3, 5]"),
        (matmul.clone(), [&[3, 4], &[4, 5], &[2, 3, 5]], "[2, 3, 5] does not broadcast"),
        (conv1d.clone(), [&[1, 2, 3], &[4, 2, 5], &[4]], "the kernel's length of 5"),
        (conv1d.clone(), [&[2, 3], &[4, 2, 1], &[4]], "must be N×C×L"),
        (conv1d, [&[1, 2, 3], &[4, 2, 1], &[2]], "the bias must be [4], but its shape is [2]"),
        (conv2d.option("padding", vec![1, 1, 1]), [&[1, 2, 3, 3], &[4, 2, 1, 1], &[4]], "it has 3 numbers"),
    ];
    for (step, shapes, cause) in cases {
        assert_refused(attempt(step, shapes, DType::Float), cause);
    }
    assert_refused(attempt(matmul, [&[3, 4], &[4, 5], &[5]], DType::Half), "the bias must be float");
}

#[test]
fn a_product_too_large_for_the_chip_says_what_a_tile_needs() {
    let outcome = compile(&target("mk2", 4), matmul("float"), DType::Float, [&[1024, 1024], &[1024, 1024]]);
    assert_eq!(outcome.as_ref().err().map(|error| error.kind()), Some(ErrorKind::DoesNotFit));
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
