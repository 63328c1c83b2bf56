//! Branches, loops, and shapes that depend on values.

use super::sketch::{Sketch, assert_near, chip, host, literal, ops};
use crate::{Element, Options, file::proto::FunctionProto, inspect};

/// Runs one model on each case in turn: the values of its inputs, and then of its outputs.
#[track_caller]
fn check(mut sketch: Sketch, inputs: &str, cases: &[&[&str]]) {
    let names: Vec<_> = inputs.split(' ').collect();
    for (name, value) in names.iter().zip(cases[0]) {
        sketch = sketch.input(name, &literal(value));
    }
    let model = sketch.load(host(), &Options::default()).unwrap();
    for case in cases {
        let arrays: Vec<_> = case.iter().map(|value| literal(value).to_array()).collect();
        let run = model.run(&names.iter().copied().zip(&arrays).collect::<Vec<_>>()).unwrap();
        assert_near(&run.outputs, &arrays[names.len()..], 1e-6, &format!("{case:?}"));
    }
}

fn doubling_or_negating(condition: &str) -> Sketch {
    let sketch = Sketch::new(&format!("z = Add(x, 1.0); c = {condition}; r = If(c); y = Mul(r, 2.0)")).outputs("y");
    sketch.body("then_branch", "", "t = Concat<axis=0>(z, x)", "t").body("else_branch", "", "e = Mul(z, -1.0)", "e")
}

#[test]
fn a_branch_reads_the_graph_around_it_and_decides_its_results_shape() {
    let cases: &[&[_]] = &[
        &["[1.0, 2]", "true", "[4.0, 6, 2, 4]"],
        &["[1.0, 2]", "false", "[-4.0, -6]"],
        &["[5.0]", "true", "[12.0, 10]"],
    ];
    check(doubling_or_negating("Identity(flag)"), "x flag", cases);
}

#[test]
fn a_branch_on_a_shape_leaves_only_one_side_even_on_a_chip() {
    let sketch = doubling_or_negating("Greater(n, 1); n = Shape(x)");
    check(sketch.clone(), "x", &[&["[1.0, 2]", "[4.0, 6, 2, 4]"], &["[5.0]", "[-12.0]"]]);
    let run = sketch.input("x", &literal("[1.0, 2]")).run(chip(), &Options::default()).unwrap();
    assert_eq!(ops(&run.report()), "add concat mul");
}

#[test]
fn a_branch_that_is_wrong_for_these_shapes_fails_only_if_it_is_taken() {
    let sketch = Sketch::new("y = If(flag)").body("then_branch", "", "t = Add(x, [1.0, 2])", "t");
    let sketch = sketch.body("else_branch", "", "e = Neg(x)", "e").outputs("y");
    check(sketch.clone(), "x flag", &[&["[1.0, 2, 3]", "false", "[-1.0, -2, -3]"], &["[1.0, 2]", "true", "[2.0, 4]"]]);
    let message = sketch.input("x", &literal("[1.0, 2, 3]")).input("flag", &literal("true")).error();
    assert!(message.contains("do not broadcast"), "{message}");
}

/// Doubles `x` until its sum passes 20 or `limit` rounds are over, and stacks each round's sum plus its number.
fn doubling(limit: &str) -> Sketch {
    let body = "after = Add(before, before); sum = ReduceSum<keepdims=0>(after); more = Less(sum, 20.0)
        number = Cast<to=1>(round); entry = Add(sum, number)";
    let sketch = Sketch::new(&format!("y, sums = Loop({limit}, true, x)"));
    sketch.body("body", "round go before", body, "more after entry").outputs("y sums")
}

#[test]
fn a_loop_ends_at_its_limit_or_its_condition_and_stacks_its_entries() {
    let cases: &[&[_]] = &[
        &["[1.0, 2]", "2", "[4.0, 8]", "[6.0, 13]"],
        &["[1.0, 2]", "9", "[8.0, 16]", "[6.0, 13, 26]"],
        &["[15.0]", "9", "[30.0]", "[30.0]"],
    ];
    check(doubling("limit"), "x limit", cases);
    check(doubling(""), "x", &[&["[1.0, 2]", "[8.0, 16]", "[6.0, 13, 26]"]]);
    let none = doubling("limit").input("x", &literal("[1.0, 2]")).input("limit", &literal("0"));
    let outputs = none.run(host(), &Options::default()).unwrap().outputs;
    assert_eq!([outputs[0].outline().shape(), outputs[1].outline().shape()], [[2], [0]]);
}

fn appending(limit: &str) -> Sketch {
    let sketch = Sketch::new(&format!("y = Loop({limit}, , x)")).outputs("y");
    sketch.body("body", "round go before", "after = Concat<axis=0>(before, x)", "go after")
}

#[test]
fn a_carried_tensor_may_grow() {
    check(appending("limit"), "x limit", &[&["[1.0, 2]", "2", "[1.0, 2, 1, 2, 1, 2]"], &["[3.0]", "0", "[3.0]"]]);
}

#[test]
fn a_loop_of_known_length_is_unrolled_so_that_a_chip_can_run_it() {
    let run = appending("2").input("x", &literal("[3.0]")).run(chip(), &Options::default()).unwrap();
    assert_near(&run.outputs, &[literal("[3.0, 3, 3]").to_array()], 0.0, "y");
}

#[test]
fn a_scan_carries_its_state_along_any_axis_and_in_either_direction() {
    let scan = "y, sums = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1]>([0.0, 10], x)";
    let body = "after = Add(before, column); entry = Neg(after)";
    let sketch = Sketch::new(scan).body("body", "before column", body, "after entry").outputs("y sums");
    let cases: &[&[_]] = &[
        &["[[1.0, 2], [3, 4]]", "[3.0, 17]", "[[-2.0, -14], [-3, -17]]"],
        &["[[1.0], [2]]", "[1.0, 12]", "[[-1.0, -12]]"],
    ];
    check(sketch, "x", cases);
}

#[test]
fn axes_may_come_from_an_input() {
    let x = "[[1.0, 2], [3, 4]]";
    let cases: &[&[_]] = &[&[x, "[0]", "[4.0, 6]"], &[x, "[1]", "[3.0, 7]"], &[x, "[0]", "[4.0, 6]"]];
    let sketch = Sketch::new("y = ReduceSum<keepdims=0>(x, axes)").outputs("y");
    check(sketch.clone(), "x axes", cases);
    let declared = sketch.input("x", &literal(x)).input("axes", &literal("[1]")).with_fixed_shapes();
    let run = declared.run(chip(), &Options::default()).unwrap();
    assert_near(&run.outputs, &[literal("[3.0, 7]").to_array()], 0.0, "y");
}

/// A function of the domain `own` from `a` to `b`.
fn function(name: &str, statements: &str) -> FunctionProto {
    FunctionProto {
        name: name.into(),
        domain: "own".into(),
        input: vec!["a".into()],
        output: vec!["b".into()],
        node: Sketch::new(statements).graph.node,
        ..FunctionProto::default()
    }
}

#[test]
fn a_models_functions_call_each_other_and_take_attributes() {
    let mut leak = function("Leak", "b = LeakyRelu<alpha=0.0>(a)");
    leak.node[0].attribute[0].reference = "slope".into();
    let twice = function("Twice", "x = own.Leak<slope=0.5>(a); b = own.Leak<slope=0.25>(x)");
    let mut sketch = Sketch::new("y = own.Twice(x)").outputs("y");
    sketch.functions = vec![leak, twice];
    check(sketch.clone(), "x", &[&["[-8.0, 2]", "[-1.0, 2]"]]);
    sketch.functions[0] = function("Leak", "b = own.Twice(a)");
    assert!(sketch.random_input("x", &[2]).error().contains("nest deeper"));
}

#[test]
fn a_tensor_whose_size_depends_on_values_may_be_empty() {
    let formula = "keep = Greater(x, 0.0); places = NonZero(keep); flat = Squeeze(places, [0]); kept = Gather(x, flat)
        y = ReduceMax<keepdims=0>(kept); shape = Shape(kept)";
    let sketch = Sketch::new(formula).outputs("y").output("shape", Element::Int64);
    check(sketch.clone(), "x", &[&["[1.0, -2, 4]", "4.0", "[2]"], &["[9.0, -2, -4]", "9.0", "[1]"]]);
    let outputs = sketch.input("x", &literal("[-1.0]")).run(host(), &Options::default()).unwrap().outputs;
    assert_eq!(outputs[0].values().as_slice::<f32>().unwrap(), [f32::NEG_INFINITY]);
}

#[test]
fn sizes_may_come_from_an_input() {
    let x = "[[1.0, 2, 3], [4, 5, 6]]";
    let reshapes: &[&[_]] =
        &[&[x, "[3, 2]", "[[1.0, 2], [3, 4], [5, 6]]"], &[x, "[-1, 6]", "[[1.0, 2, 3, 4, 5, 6]]"], &[x, "[0, -1]", x]];
    check(Sketch::new("y = Reshape(x, to)").outputs("y"), "x to", reshapes);
    let slices: &[&[_]] =
        &[&[x, "[1]", "[9223372036854775807]", "[[2.0, 3], [5, 6]]"], &[x, "[-3]", "[-2]", "[[1.0], [4]]"]];
    check(Sketch::new("y = Slice(x, start, end, [1])").outputs("y"), "x start end", slices);
    let ranges: &[&[_]] = &[&["1", "6", "2", "[1, 3, 5]"], &["4", "1", "-1", "[4, 3, 2]"]];
    check(Sketch::new("y = Range(a, b, c)").output("y", Element::Int64), "a b c", ranges);
    let reals: &[&[_]] = &[&["1.0", "2.1", "0.5", "[1.0, 1.5, 2]"], &["1.0", "-1.0", "-1.5", "[1.0, -0.5]"]];
    check(Sketch::new("y = Range(a, b, c)").outputs("y"), "a b c", reals);
}

#[test]
fn what_is_unsupported_inside_a_body_is_named() {
    let sketch = Sketch::new("y = If(true)").body("then_branch", "", "t = Frobnicate(x)", "t");
    let sketch = sketch.body("else_branch", "", "", "x").random_input("x", &[2]).outputs("y");
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, sketch.bytes()).unwrap();
    assert_eq!(inspect(&file).unwrap().unsupported, ["operator `Frobnicate` (node `t`)"]);
}

#[test]
fn graphs_that_nest_without_end_are_refused() {
    let mut sketch = Sketch::new("y = Neg(x)").outputs("y");
    for _ in 0..=crate::limits::NESTING {
        let inner = sketch.graph;
        sketch = Sketch::new("y = If(true)").body("then_branch", "", "", "").outputs("y");
        sketch.graph.node[0].attribute[0].graph = Some(inner.into());
    }
    assert!(sketch.random_input("x", &[2]).error().contains("nest deeper"));
}
