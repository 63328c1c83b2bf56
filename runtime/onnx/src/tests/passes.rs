//! The passes other than fusion, each alone.

use super::literal::Literal;
use super::sketch::{Sketch, assert_near, chip, host, literal, ops, options, random};
use crate::{Element, Options, Precision, precision::set_precision};
use serde_json::json;
use tilerun::{DType, Target};
use tilerun_graph::OpGraph;

#[test]
fn shape_arithmetic_is_exact_in_64_bits_and_leaves_no_steps() {
    let formula = "shape = Shape(x); big = Mul(shape, 1099511627777); odd = Add(big, 9007199254740993)
        back = Sub(odd, 9007199254740993); same = Div(back, 1099511627777); turned = Gather(same, [1, 0])
        y = Reshape(x, turned)";
    let bench = Sketch::new(formula).random_input("x", &[2, 3]).outputs("y").bench(host(), &Options::default());
    let graph = bench.written();
    assert_eq!(graph.values().len(), 2);
    assert_eq!(graph.shape(graph.outputs[0]), [3, 2]);
}

#[test]
fn repeats_and_dead_nodes_are_dropped() {
    let sketch = Sketch::new("a = Add(x, 1.0); b = Add(x, 1.0); c = Add(x, 2.0); unread = Exp(x); y = Max(a, b, c)");
    let bench = sketch.random_input("x", &[3]).outputs("y").bench(host(), &Options::default());
    assert_eq!(bench.check(&bench.written(), 0.0), "add add max max");
}

#[test]
fn a_mask_is_worked_out_before_it_is_broadcast() {
    let sketch = Sketch::new("wide = Expand(x, [100, 100]); y = Exp(wide)").random_input("x", &[100]).outputs("y");
    let bench = sketch.bench(host(), &Options::default());
    let graph = bench.written();
    assert_eq!(graph.values().map(|value| graph.fact(value).elements()).collect::<Vec<_>>(), [100, 100, 10_000]);
}

#[test]
fn constants_are_folded_once_and_views_of_weights_are_not_copied() {
    let formula = "e = Exp(w); s = Softmax(e); t = Transpose(w); a = MatMul(x, s); y = MatMul(a, t)";
    let sketch = Sketch::new(formula).random_input("x", &[3, 16]).random_weight("w", &[16, 16], 1.0).outputs("y");
    let bench = sketch.bench(host(), &Options::default());
    let [first, second] = [(); 2].map(|()| bench.written().fold().unwrap());
    assert_eq!(bench.check(&first, 1e-6), "matmul matmul");
    assert!(first.values().any(|value| first.op(value) == "popops.permute"));
    // Weights are equal only if they are the same one.
    assert!(first.values().all(|value| first.as_weight(value) == second.as_weight(value)));
}

#[test]
fn a_constant_that_is_far_larger_than_its_sources_is_not_kept() {
    let sketch = Sketch::new("y = Add(rows, columns)").random_weight("rows", &[3000, 1], 1.0);
    let bench = sketch.random_weight("columns", &[3000], 1.0).outputs("y").bench(host(), &Options::default());
    assert_eq!(bench.written().fold().unwrap().values().len(), 3);
}

#[test]
fn half_precision_keeps_masks_of_the_lowest_float() {
    let masks = [
        "Mul(dropped, -3.4028235e38)",
        "Where(is_dropped, -3.4028235e38, 0.0)",
        "Identity(given)",
        "Pad(given, [-1, 1], -3.4028235e38)",
    ];
    for mask in masks {
        let formula = format!(
            "dropped = Cast<to=1>(is_dropped); mask = {mask}; scores = MatMul(x, w); masked = Add(scores, mask)
            y = Softmax(masked)"
        );
        let sketch = Sketch::new(&formula).random_input("x", &[5, 40]).random_weight("w", &[40, 3], 1.0);
        let sketch = sketch.input("is_dropped", &literal("[false, true, false]"));
        let sketch = sketch.input("given", &literal("[0.0, -3.4028235e38, 0]"));
        let bench = sketch.outputs("y").bench(host(), &Options::default());
        let halved = set_precision(bench.written(), Precision::Half).unwrap();
        bench.check(&halved, 5e-3);
        assert!(halved.values().any(|value| halved.op(value) == "poplin.matmul" && halved.dtype(value) == DType::Half));
    }
}

#[test]
fn half_precision_leaves_rotary_angles_in_float() {
    let formula = "place = Cast<to=1>(positions); angle = MatMul(place, [[0.7]]); turn = Sin(angle); y = Mul(x, turn)";
    let sketch = Sketch::new(formula).random_input("x", &[2, 4]).input("positions", &literal("[[4097], [30001]]"));
    let bench = sketch.outputs("y").bench(host(), &Options::default());
    bench.check(&set_precision(bench.written(), Precision::Half).unwrap(), 2e-3);
}

#[test]
fn float_precision_computes_a_half_model_in_float() {
    let half = |text| Literal::numbers(Element::Half, &[1], literal(text).to_numbers());
    let sketch = Sketch::new("square = Mul(x, x); y = Div(square, w)").input("x", &half("300.0"));
    let sketch = sketch.weight("w", &half("900.0")).output("y", Element::Half);
    let run = sketch.run(host(), &options(json!({ "precision": "float" }))).unwrap();
    assert_near(&run.outputs, &[half("100.0").to_array()], 0.0, "y");
}

/// The ops that a layer becomes, with a weight `w` of this shape, and the names of its vertices.
#[track_caller]
fn choice(formula: &str, x: &[usize], w: &Literal, target: Target, weights: &str) -> (String, String) {
    let sketch = Sketch::new(formula).random_input("x", x).weight("w", w).outputs("y").with_fixed_shapes();
    let run = sketch.run(target, &options(json!({ "weights": weights }))).unwrap();
    assert_near(&run.outputs, &sketch.as_written(), 1e-5, formula);
    (ops(&run.report()), run.report().vertices.into_iter().map(|vertex| vertex.name).collect())
}

#[test]
fn every_kind_of_layer_has_a_sparse_form() {
    let layers: [(&str, &[usize], &[usize], &str); 7] = [
        ("y = MatMul(x, w)", &[2, 3, 24], &[24, 16], "static_matmul"),
        ("y = MatMul(w, x)", &[2, 3, 24, 5], &[16, 24], "static_matmul"),
        ("y = Gemm<transB=1>(x, w)", &[3, 24], &[16, 24], "static_matmul"),
        ("y = Gemm<transA=1>(w, x)", &[24, 3], &[24, 16], "static_matmul"),
        ("y = Conv<pads=[1,0,0,1],strides=[2,1]>(x, w)", &[2, 4, 7, 6], &[8, 4, 3, 2], "sparse_conv2d"),
        ("y = Conv<pads=[2,0]>(x, w)", &[2, 4, 9], &[8, 4, 3], "sparse_conv2d"),
        ("y = Conv<group=2>(x, w)", &[2, 8, 9], &[8, 4, 3], "conv1d"),
    ];
    for (formula, x, w, expected) in layers {
        for target in [host(), chip()] {
            assert_eq!(choice(formula, x, &random(1, w, 0.2), target, "sparse").0, expected);
        }
    }
}

#[test]
fn the_cheaper_form_is_chosen() {
    let ops =
        |density, weights| choice("y = MatMul(x, w)", &[64, 256], &random(1, &[256, 256], density), host(), weights).0;
    assert_eq!([ops(0.02, "auto"), ops(1.0, "auto")], ["static_matmul", "matmul"]);
    // Where a wide product changes over depends on the CPU, but on none does one row gain from so few zeros.
    assert_eq!(choice("y = MatMul(x, w)", &[1, 256], &random(1, &[256, 256], 0.74), host(), "auto").0, "matmul");
    assert_eq!([ops(0.02, "dense"), ops(1.0, "sparse")], ["matmul", "static_matmul"]);
}

#[test]
fn a_chip_gets_the_blocks_that_a_weight_was_pruned_in() {
    let mut w = random(1, &[256, 256], 1.0);
    let is_kept = |at: usize| (at / 256 / 16 + 3 * (at % 256 / 16)).is_multiple_of(8);
    w.words.iter_mut().enumerate().filter(|&(at, _)| !is_kept(at)).for_each(|(_, word)| *word = 0);
    let (ops, vertices) = choice("y = MatMul(x, w)", &[64, 256], &w, chip(), "auto");
    assert!(vertices.contains("MatMulBlock"), "{ops}: {vertices}");
}

#[test]
fn a_bias_survives_a_sparse_weight_on_the_left_of_a_batch() {
    let sketch = Sketch::new("p = MatMul(w, x); y = Add(p, b)").random_input("x", &[2, 24, 5]);
    let sketch = sketch.random_weight("w", &[16, 24], 0.2).random_weight("b", &[5], 1.0).outputs("y");
    let run = sketch.run(host(), &options(json!({ "weights": "sparse" }))).unwrap();
    assert_eq!(ops(&run.report()), "static_matmul");
    assert_near(&run.outputs, &sketch.as_written(), 1e-5, "y");
}
