//! Integers of 64 bits, overflow, and casts between all types.

use crate::support::*;
use tilerun::{Array, Bool, Pattern, Step, Values};
use tilerun_sdk::{DType, f16};

/// The least whole number that a double rounds.
const ODD: i64 = (1 << 53) + 1;

fn vector(values: impl Into<Values>) -> Array {
    let values = values.into();
    Array::dense(&[values.len()], values).unwrap()
}

fn step(name: &str, inputs: &[&str]) -> Step {
    Step::new(format!("popops.{name}"), inputs.iter().copied(), ["y"])
}

#[test]
fn int64_is_exact() {
    let a = vector(vec![ODD, -ODD, 3]);
    let b = vector(vec![2i64, 2, 39]);
    let half = (ODD - 1) / 2;
    for (step, expected) in [
        (step("add", &["a", "b"]), vec![ODD + 2, 2 - ODD, 42]),
        (step("div", &["a", "b"]), vec![half, -half, 0]),
        (step("mod", &["a", "b"]), vec![1, 1, 3]),
        (step("clip", &["a"]).option("min", 2 - ODD).option("max", 1e30), vec![ODD, 2 - ODD, 3]),
        (step("cumsum", &["a"]), vec![ODD, 0, 3]),
        (step("reduce", &["a"]).option("with", "min").option("keepdims", true), vec![-ODD]),
        (step("reduce", &["a"]).option("with", "mean").option("keepdims", true), vec![1]),
        (step("pad", &["b"]).option("before", [1]).option("after", [0]).option("value", ODD), vec![ODD, 2, 2, 39]),
        (step("select", &["a", "a", "b"]), vec![ODD, -ODD, 3]),
    ] {
        assert_eq!(run(&[("a", &a), ("b", &b)], &[step]), Ok(vector(expected)));
    }
    let sides = vector(vec![3 * ODD, -4 * ODD]);
    assert_eq!(run(&[("x", &sides)], &[step("integer_norm", &["x"])]), Ok(vector(vec![5 * ODD])));
    assert_refused(&[("x", &vector(vec![i64::MIN; 5]))], step("integer_norm", &["x"]), "does not fit int64");
}

#[test]
fn an_overflow_is_an_error_unless_it_may_wrap() {
    let a = vector(vec![i64::MIN, i64::MIN]);
    let b = vector(vec![-1i64, 2]);
    for (step, expected) in [
        (step("add", &["a", "b"]), vec![i64::MAX, i64::MIN + 2]),
        (step("sub", &["a", "b"]), vec![i64::MIN + 1, i64::MAX - 1]),
        (step("mul", &["a", "b"]), vec![i64::MIN, 0]),
        (step("div", &["a", "b"]), vec![i64::MIN, i64::MIN / 2]),
        (step("pow", &["a", "b"]), vec![0, 0]),
        (step("neg", &["a"]), vec![i64::MIN; 2]),
        (step("abs", &["a"]), vec![i64::MIN; 2]),
        (step("cumsum", &["a"]), vec![i64::MIN, 0]),
        (step("reduce", &["a"]).option("keepdims", true), vec![0]),
    ] {
        assert_refused(&[("a", &a), ("b", &b)], step.clone(), "does not fit int64");
        assert_eq!(run(&[("a", &a), ("b", &b)], &[step.option("overflow", "wrap")]), Ok(vector(expected)));
    }
    let by_zero = step("div", &["a", "b"]).option("overflow", "wrap");
    assert_refused(&[("a", &b), ("b", &vector(vec![0i64]))], by_zero, "div of -1 and 0 divides by zero");
}

#[test]
fn bools_and_ints_meet_int64() {
    let flags = vector([true, false].map(Bool::from).to_vec());
    let ints = vector(vec![5, 7]);
    let wide = vector(vec![ODD, 1]);
    let inputs = [("flags", &flags), ("ints", &ints), ("wide", &wide)];
    assert_eq!(run(&inputs, &[step("add", &["flags", "ints"])]), Ok(vector(vec![6, 7])));
    assert_eq!(run(&inputs, &[step("select", &["flags", "wide", "ints"])]), Ok(vector(vec![ODD, 7])));
    assert_eq!(run(&inputs, &[step("concat", &["flags", "wide"])]), Ok(vector(vec![1, 0, ODD, 1])));
}

#[test]
fn every_type_is_cast_to_every_other_with_any_overflow() {
    let x = vector(vec![1, 0, 1]);
    let cast =
        |from: &str, to: &str, dtype: &DType| Step::new("popops.cast", [from], [to]).option("dtype", dtype.name());
    for from in DType::ALL {
        for to in DType::ALL {
            for overflow in ["error", "infinity", "wrap"] {
                let tested = cast("a", "b", to).option("overflow", overflow);
                let steps = [cast("x", "a", from), tested, cast("b", "y", &DType::Int)];
                assert_eq!(run_on(&targets()[0], &[("x", &x)], &steps).as_ref(), Ok(&x), "{from} to {to}");
            }
        }
    }
}

#[test]
fn a_narrowing_cast_may_overflow() {
    let x = vector(vec![200, -70_000]);
    let cast = |dtype: &str, overflow: &str| step("cast", &["x"]).option("dtype", dtype).option("overflow", overflow);
    assert_eq!(run(&[("x", &x)], &[cast("int8", "wrap")]), Ok(vector(vec![-56i8, -112])));
    assert_eq!(run(&[("x", &x)], &[cast("half", "infinity")]), Ok(vector(vec![f16::from_f32(200.0), -f16::INFINITY])));
    assert_refused(&[("x", &x)], cast("int8", "infinity"), "200 does not fit int8");
}

#[test]
fn a_sparse_integer_keeps_its_digits() {
    let pattern = || Pattern::new([1, 3], 1, vec![0, 1], vec![2]).unwrap();
    let x = Array::sparse(pattern(), vec![(1i64 << 24) + 1]).unwrap();
    let y = run(&[("x", &x)], &[step("cast", &["x"]).option("dtype", "int")]);
    assert_eq!(y, Array::sparse(pattern(), vec![(1i32 << 24) + 1]));
}
