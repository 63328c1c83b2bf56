//! Each fusion against the graph as written, and graphs that only resemble one.

use super::sketch::{Sketch, assert_near, chip, host, literal, ops, options};
use crate::Options;

/// The ops that are left of a formula for `y`, in terms of a 2×4×4 `x`, after the results have been compared.
#[track_caller]
fn fused(formula: &str, outputs: &str) -> String {
    let sketch = Sketch::new(formula).random_input("x", &[2, 4, 4]).random_input("k", &[2, 4, 4]);
    let sketch = sketch.input("keep", &literal("[[[true, true, false, true]], [[false, false, false, false]]]"));
    let sketch = sketch.random_weight("w", &[4, 4], 1.0).random_weight("filter", &[4, 4, 3], 1.0);
    let sketch =
        sketch.random_weight("g", &[4], 1.0).random_weight("b", &[4], 1.0).random_weight("column", &[4, 1], 1.0);
    let sketch = sketch.outputs(outputs);
    let bench = sketch.bench(host(), &Options::default());
    assert_near(&sketch.run(host(), &Options::default()).unwrap().outputs, &sketch.as_written(), 1e-5, formula);
    bench.check(&bench.written().fuse().unwrap().fold().unwrap(), 1e-5)
}

/// Checks that `formula` becomes `ops`, and that `op` is not made of any variation, nor if any of `inner` is an output.
#[track_caller]
fn check(formula: &str, ops: &str, op: &str, variations: &[(&str, &str)], inner: &str) {
    assert_eq!(fused(formula, "y"), ops);
    let has_op = |ops: String| ops.split(' ').any(|name| name == op);
    for (old, new) in variations {
        assert!(formula.contains(old), "{old}");
        assert!(!has_op(fused(&formula.replacen(old, new, 1), "y")), "with {new}");
    }
    for name in inner.split_whitespace() {
        assert!(!has_op(fused(formula, &format!("y {name}"))), "with {name} as an output");
    }
}

const LAYER_NORM: &str = "mean = ReduceMean(x, [-1]); d = Sub(x, mean); square = Pow(d, 2.0)
    variance = ReduceMean(square, [2]); sum = Add(variance, 0.001); root = Sqrt(sum); normal = Div(d, root)
    scaled = Mul(normal, g); y = Add(b, scaled)";

#[test]
fn layer_norm() {
    let variations = [
        ("[-1]", "[1]"),
        ("[2]", "[1, 2]"),
        ("Sub(x, mean)", "Sub(k, mean)"),
        ("Sub(x, mean)", "Sub(mean, x)"),
        ("2.0", "4.0"),
        ("Div(d,", "Div(x,"),
        ("ReduceMean(square", "ReduceSum(square"),
        ("0.001", "[1.0, 2, 3, 4]"),
    ];
    check(LAYER_NORM, "layer_norm", "layer_norm", &variations, "mean d square variance sum root");
    assert_eq!(fused(&LAYER_NORM.replace("normal, g", "normal, column"), "y"), "layer_norm mul add");
    assert_eq!(fused(LAYER_NORM, "y scaled"), "layer_norm add");
}

#[test]
fn a_norm_across_channels() {
    let formula = LAYER_NORM.replace("[-1]", "[1]").replace("[2]", "[1]").replace("normal, g", "normal, column");
    assert_eq!(fused(&formula, "y"), "layer_norm add");
}

#[test]
fn rms_norm() {
    let formula = "square = Mul(x, x); mean = ReduceMean(square, [-1]); sum = Add(mean, 0.001); root = Sqrt(sum)
        inverse = Div(1.0, root); normal = Mul(x, inverse); y = Mul(g, normal)";
    let variations = [("Div(1.0", "Div(2.0"), ("Mul(x, inverse)", "Mul(k, inverse)"), ("Sqrt", "Exp")];
    check(formula, "rms_norm", "rms_norm", &variations, "square mean inverse");
}

#[test]
fn gelu() {
    let formula = "u = Div(x, 1.4142135); e = Erf(u); gate = Add(e, 1.0); gated = Mul(x, gate); y = Mul(gated, 0.5)";
    let variations =
        [("1.4142135", "1.4142"), ("1.0", "1.01"), ("0.5", "0.51"), ("Mul(x,", "Mul(k,"), ("0.5", "[[[[0.5]]]]")];
    check(formula, "gelu", "gelu", &variations, "u e gate gated");
    let regrouped = "u = Mul(0.70710678, x); e = Erf(u); gate = Add(1.0, e); h = Mul(0.5, x); y = Mul(gate, h)";
    assert_eq!(fused(regrouped, "y"), "gelu");
}

#[test]
fn approximate_gelu() {
    let formula = "cube = Pow(x, 3.0); small = Mul(cube, 0.044715); sum = Add(x, small); u = Mul(sum, 0.79788456)
        t = Tanh(u); gate = Add(t, 1.0); h = Mul(x, 0.5); y = Mul(h, gate)";
    let variations = [("3.0", "2.0"), ("0.044715", "0.045"), ("0.79788456", "0.8"), ("Add(x,", "Add(k,")];
    check(formula, "gelu_tanh", "gelu_tanh", &variations, "cube sum t");
    let factored = "a = Mul(x, 0.044715); square = Mul(a, x); sum = Add(square, 1.0); c = Mul(x, 0.79788456)
        u = Mul(c, sum); t = Tanh(u); gate = Add(t, 1.0); h = Mul(x, 0.5); y = Mul(h, gate)";
    assert_eq!(fused(factored, "y"), "gelu_tanh");
}

#[test]
fn gates() {
    check("s = Sigmoid(x); y = Mul(s, x)", "silu", "silu", &[("s, x", "s, k")], "s");
    let formula = "s = HardSigmoid<alpha=0.16666667>(x); y = Mul(x, s)";
    check(formula, "hard_swish", "hard_swish", &[("0.16666667", "0.2")], "s");
}

#[test]
fn attention() {
    let formula = "kt = Transpose<perm=[0,2,1]>(k); scores = MatMul(x, kt); scaled = Div(scores, 2.0)
        masked = Add(scaled, b); shares = Softmax(masked); y = MatMul(shares, k)";
    let variations = [
        ("Softmax", "Softmax<axis=1>"),
        ("Softmax", "LogSoftmax"),
        ("2.0", "g"),
        ("Add(scaled, b)", "Mul(scaled, b)"),
        ("Add(scaled, b)", "Add(scaled, [[[[1.0]]], [[[2.0]]]])"),
        ("Add(scaled, b)", "Mul(early, 3.0); early = Add(scaled, b)"),
        ("MatMul(shares, k)", "MatMul(k, shares)"),
    ];
    check(formula, "attention", "attention", &variations, "scores scaled masked shares");
}

#[test]
fn attention_with_selected_masks_and_merged_heads() {
    let formula = "scores = MatMul(x, k); heads = Reshape(scores, [1, 2, 4, 4]); kept = Where(keep, heads, -3e38)
        masked = Add(w, kept); merged = Reshape(masked, [2, 4, 4]); shares = Softmax(merged); y = MatMul(shares, x)";
    assert!(fused(formula, "y").ends_with("attention"));
}

#[test]
fn a_selected_mask_replaces_the_masks_before_it() {
    // The second matrix has every key masked, so each query takes the mean of the values.
    for first in ["Where(keep, heads, -3e38)", "Add(heads, [0.0, -3e38, 0, 5])"] {
        for shape in ["[2, 4, 4]", "[1, 2, 4, 4]"] {
            let formula = format!(
                "scores = MatMul(x, k); heads = Reshape(scores, {shape}); once = {first}
                twice = Where(keep, once, -3e38); merged = Reshape(twice, [2, 4, 4]); shares = Softmax(merged)
                y = MatMul(shares, x)"
            );
            assert!(fused(&formula, "y").ends_with("attention"), "{formula}");
        }
    }
}

#[test]
fn attention_as_pytorch_guards_it_gives_zeros_where_all_is_masked() {
    let formula = "q = Mul(x, 0.5); flat = Reshape(k, [2, 4, 4]); kt = Transpose<perm=[0,2,1]>(flat); c = Mul(kt, 0.5)
        scores = MatMul(q, c); low = Log(0.0); mask = Where(keep, 0.0, low); masked = Add(scores, mask)
        p = Softmax(masked); bad = IsNaN(p); shares = Where(bad, 0.0, p); y = MatMul(shares, k)";
    check(formula, "cast select attention", "attention", &[("bad, 0.0", "bad, 1.0")], "p");
}

#[test]
fn a_bias_and_an_activation_go_into_a_product() {
    let formula = "product = MatMul(x, w); biased = Add(b, product); y = Relu(biased)";
    assert_eq!(fused(formula, "y"), "matmul");
    assert_eq!(fused(formula, "y product"), "matmul add relu");
    assert_eq!(fused(formula, "y biased"), "matmul relu");
    assert_eq!(fused(&formula.replace("(b,", "(column,"), "y"), "matmul add relu");
    assert_eq!(fused("product = MatMul(x, w); active = Gelu(product); y = Add(active, b)", "y"), "matmul add");
}

#[test]
fn a_batch_norm_goes_into_a_convolution() {
    let formula = "conv = Conv(x, filter, b); variance = Exp(g); normal = BatchNormalization(conv, g, b, g, variance)
        y = Relu(normal)";
    assert_eq!(fused(formula, "y"), "conv1d");
    assert_eq!(fused(formula, "y conv"), "conv1d mul add relu");
    assert_eq!(fused("conv = Conv<pads=[1,1]>(x, filter); y = Mul(conv, g)", "y"), "conv1d mul");
}

#[test]
fn a_convolution_takes_in_a_residual_and_relu6() {
    // Pointwise, patches and depthwise have a kernel each.
    for (filter, attributes) in
        [([8, 8, 1, 1], "group=1"), ([8, 8, 3, 3], "pads=[1, 1, 1, 1]"), ([8, 1, 3, 3], "group=8, pads=[1, 1, 1, 1]")]
    {
        let formula = format!("c = Conv<{attributes}>(x, w); s = Add(k, c); t = Clip(s, 0.0, 6.0); y = Add(t, k)");
        let sketch = Sketch::new(&formula).random_input("x", &[2, 8, 5, 7]).random_input("k", &[2, 8, 5, 7]);
        let sketch = sketch.random_weight("w", &filter, 0.6).outputs("y");
        for (target, weights) in [(host(), "dense"), (host(), "sparse"), (chip(), "dense"), (chip(), "sparse")] {
            let run = sketch.run(target, &options(serde_json::json!({ "weights": weights }))).unwrap();
            assert_near(&run.outputs, &sketch.as_written(), 1e-5, &formula);
            assert_eq!(ops(&run.report()).trim_start_matches("sparse_"), "conv2d add", "{formula}");
        }
    }
}
