//! Integers and bools: exact in 64 bits, and the same whether they are run or folded.

use super::sketch::{Sketch, chip, host, literal, ops};
use crate::{Element, Options};
use tilerun::Array;

/// 2^53 + 1, which a double rounds.
const ODD: &str = "[9007199254740993]";
const GREATEST: &str = "[9223372036854775807]";
const LEAST: &str = "[-9223372036854775808]";

/// What `y` is made by, `x`, and `y`.
const CASES: &[(&str, &str, &str)] = &[
    ("Add(x, 4294967296)", "[1]", "[4294967297]"),
    ("Add(x, 1)", GREATEST, LEAST),
    ("Sub(x, 1)", LEAST, GREATEST),
    ("Mul(x, x)", "[4294967297]", "[8589934593]"),
    ("Div(x, -1)", LEAST, LEAST),
    ("Mod(x, -1)", LEAST, "[0]"),
    ("Abs(n); n = Neg(x)", LEAST, LEAST),
    ("Equal(x, 9007199254740992)", ODD, "[false]"),
    ("Min(x, 9223372036854775806)", GREATEST, "[9223372036854775806]"),
    ("Max(x, -9223372036854775807)", LEAST, "[-9223372036854775807]"),
    ("Clip(x, 9007199254740993, 9007199254740995)", "[0]", ODD),
    ("Pad(x, [1, 0], 9007199254740993)", "[1]", "[9007199254740993, 1]"),
    ("Range(9007199254740993, 9007199254740994, 1)", "[0]", ODD),
    ("CumSum(x, 0)", "[9007199254740993, 9223372036854775807]", "[9007199254740993, -9214364837600034816]"),
    ("ReduceSum(x)", "[9223372036854775807, 1]", LEAST),
    ("ReduceMax(x)", "[9007199254740992, 9007199254740993]", ODD),
    ("ReduceMean(x)", "[9223372036854775807, 9223372036854775807]", GREATEST),
    ("ReduceMean(x, [1])", "[[4, -1], [-4, 1], [3, 5], [-1, 0]]", "[[1], [-1], [4], [0]]"),
    ("ReduceL2(x, [0])", "[[-9007199254740993, 1], [0, 1]]", "[[9007199254740993, 1]]"),
    ("ArgMax(x)", "[9007199254740992, 9007199254740993]", "[1]"),
    ("Gather(x, [-1, 0])", "[1, 9007199254740993]", "[9007199254740993, 1]"),
    ("ScatterElements<reduction=add>(x, [0], [1])", GREATEST, LEAST),
    ("Pow(x, [39, 41, -1])", "[3]", "[4052555153018976267, -420491770248316829, 0]"),
    ("Pow(x, [39.0, 1.5, -2])", "[3]", "[4052555153018976267, 5, 0]"),
    ("Pow(x, 0.5)", "[4611686018427387903]", "[2147483647]"),
    ("Pow([-1.0, 2], x)", "[9007199254740993, -2]", "[-1.0, 0.25]"),
    ("Cast<to=7>(p); p = Pow(b, x); b = Cast<to=6>(-1)", "[4294967297]", "[-1]"),
    ("Cast<to=7>(n); n = Cast<to=6>(x)", "[6442450944]", "[-2147483648]"),
    ("Cast<to=7>(s); s = Add(b, b); b = Cast<to=3>(x)", "[356]", "[-56]"),
    ("Cast<to=7>(q); q = Div(x, 0.0)", "[1.0, 0]", "[-9223372036854775808, -9223372036854775808]"),
    ("Cast<to=9>(x)", "[4294967296, 0]", "[true, false]"),
    ("Cast<to=7>(x)", "[true, false]", "[1, 0]"),
    ("Identity(x)", "[true, false]", "[true, false]"),
    ("popops.less(x, 9007199254740993)", "[9007199254740992]", "[true]"),
];

#[test]
fn results_are_exact_on_the_host_on_a_chip_and_when_folded() {
    for (formula, x, y) in CASES {
        let [x, y] = [x, y].map(|text| literal(text));
        let sketch = Sketch::new(&format!("y = {formula}")).output("y", y.element);
        let fed = sketch.clone().input("x", &x);
        for (sketch, target) in [(&fed, host()), (&fed, chip()), (&sketch.weight("x", &x), host())] {
            let run = sketch.run(target, &Options::default()).unwrap_or_else(|error| panic!("{formula}: {error}"));
            assert_eq!(run.outputs, [y.to_array()], "{formula}");
        }
    }
}

#[test]
fn what_has_no_integer_is_an_error() {
    for (formula, cause) in [
        ("Div(1, x)", "divides by zero"),
        ("Pow(x, -1)", "divides by zero"),
        ("Gather([1, 2], i); i = Add(x, 4294967296)", "index 4294967296"),
    ] {
        let sketch = Sketch::new(&format!("y = {formula}")).input("x", &literal("[0]")).output("y", Element::Int64);
        assert!(sketch.error().contains(cause), "{formula}: {}", sketch.error());
    }
}

#[test]
fn ints_serve_for_any_integers_that_they_fit() {
    for element in [Element::Int64, Element::Int8, Element::Uint8, Element::Bool] {
        let declared = super::literal::Literal { element, ..literal("[1, 0]") };
        let mut sketch = Sketch::new("y = Identity(x)").input("x", &declared).output("y", element);
        sketch.feeds[0].1 = Array::dense(&[2], vec![1, 0]).unwrap();
        assert_eq!(sketch.run(host(), &Options::default()).unwrap().outputs, [declared.to_array()]);
        sketch.feeds[0].1 = Array::dense(&[2], vec![1, 256]).unwrap();
        assert!(element == Element::Int64 || sketch.error().contains("256"));
    }
}

#[test]
fn a_look_up_is_one_step_for_ids_of_either_width() {
    let sketch = Sketch::new("y = Gather(w, ids)").input("ids", &literal("[3, 1]")).random_weight("w", &[9, 9], 1.0);
    let model = sketch.outputs("y").load(host(), &Options::default()).unwrap();
    for ids in [Array::dense(&[2], vec![3i64, 1]), Array::dense(&[2], vec![3i32, 1])] {
        assert_eq!(ops(&model.run(&[("ids", &ids.unwrap())]).unwrap().report()), "rows");
    }
}

#[test]
fn an_op_that_takes_no_int64_is_given_ints() {
    let formula = "bytes = Cast<to=3>([[2]]); y = poplin.quantised_matmul(x, bytes, 0.0)";
    let sketch = |x| Sketch::new(formula).input("x", &literal(x)).output("y", Element::Int64);
    assert_eq!(sketch("[[3]]").run(host(), &Options::default()).unwrap().outputs, [literal("[[6]]").to_array()]);
    assert!(sketch("[[4294967299]]").error().contains("4294967299 does not fit int"));
}
