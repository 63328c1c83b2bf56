//! What loading refuses, though only a node's expansion can tell, and what it must leave to a run.

use super::sketch::{Sketch, chip, host, literal};
use crate::{Element, Options, file::proto::DimensionProto};
use tilerun::ErrorKind;

/// With the rank of each input declared, but no size.
fn open(sketch: Sketch) -> Sketch {
    let mut sketch = sketch.with_fixed_shapes();
    let shapes = sketch.graph.input.iter_mut().filter_map(|input| input.kind.tensor.as_mut()?.shape.as_mut());
    shapes.for_each(|shape| shape.dim.fill(DimensionProto::default()));
    sketch
}

#[track_caller]
fn assert_refused(sketch: &Sketch, causes: &[&str]) {
    for target in [host(), chip()] {
        let error = sketch.load(target, &Options::default()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(causes.iter().all(|cause| error.to_string().contains(cause)), "{error}");
    }
}

#[test]
fn modes_and_types_are_named_with_the_unknown_operators() {
    let formula = "a = Pad<mode=mirror>(x, [1, 1]); b = Pad<mode=mirror>(x, [2, 2]); c = Add(x, 1); d = Frobnicate(x)";
    let sketch = Sketch::new(formula).random_input("x", &[3]).outputs("a b c");
    let causes = ["`mirror`", "(node `a` and 1 more)", "`Add`: ", "(node `c`)", "Frobnicate"];
    for sketch in [open(sketch.clone()), sketch.with_fixed_shapes()] {
        assert_refused(&sketch, &causes[..4]);
        assert_refused(&sketch.outputs("d"), &causes);
    }
}

#[test]
fn an_output_of_another_type_is_refused() {
    let sketch = Sketch::new("y = Neg(x)").random_input("x", &[3]).output("y", Element::Int64);
    assert_refused(&open(sketch), &["declared int64"]);
}

#[test]
fn a_mistake_in_the_sizes_is_refused_only_if_they_are_fixed() {
    let sketch = Sketch::new("y = Reshape(x, [7, 11])").outputs("y");
    assert_refused(&sketch.clone().random_input("x", &[5]).with_fixed_shapes(), &["`Reshape`"]);
    open(sketch.random_input("x", &[77])).run(host(), &Options::default()).unwrap();
}

#[test]
fn a_node_that_needs_fixed_sizes_is_left_to_the_run() {
    let sketch = Sketch::new("r = Resize(x, , [1.0, 1.5]); y = Add(r, w)").random_weight("w", &[9], 1.0);
    open(sketch.random_input("x", &[1, 6]).outputs("y")).run(host(), &Options::default()).unwrap();
}

#[test]
fn a_rank_that_the_sizes_choose_is_no_ground_for_refusal() {
    // Only a length of 5 gives the matrix that is transposed.
    let formula = "n = Shape<start=1,end=2>(x); fits = Equal(n, 5); m = If(fits); y = Transpose<perm=[1,0]>(m)";
    let sketch = Sketch::new(formula).body("then_branch", "", "t = Squeeze(x, [0])", "t");
    let sketch = sketch.body("else_branch", "", "e = Neg(x)", "e").random_input("x", &[1, 5, 2]).outputs("y");
    open(sketch).run(host(), &Options::default()).unwrap();
}

#[test]
fn a_side_of_a_branch_is_refused_for_its_mode_but_not_for_its_sizes() {
    let with_side = |statement| {
        let sketch = Sketch::new("y = If(flag)").body("then_branch", "", statement, "t");
        let sketch = sketch.body("else_branch", "", "e = Neg(x)", "e").outputs("y");
        sketch.random_input("x", &[3]).input("flag", &literal("false")).with_fixed_shapes()
    };
    assert_refused(&with_side("t = Pad<mode=mirror>(x, [1, 1])"), &["`mirror`", "node `t`"]);
    with_side("t = Add(x, [1.0, 2])").run(host(), &Options::default()).unwrap();
}

#[test]
fn a_loops_body_is_tried_too() {
    let sketch = Sketch::new("y = Loop(count, , x)").body("body", "round go old", "new = Add(old, 1)", "go new");
    assert_refused(&open(sketch.random_input("x", &[3]).input("count", &literal("2")).outputs("y")), &["node `new`"]);
}
