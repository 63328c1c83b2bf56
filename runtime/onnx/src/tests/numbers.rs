//! Special values, the rounding of halves, and the last digits that decide a pixel or a byte.

use super::literal::Literal;
use super::sketch::{Sketch, assert_near, chip, host, literal, numbers, ops, options, random};
use crate::{Element, Options, planner::run_passes};
use serde_json::json;
use tilerun::DType;
use tilerun_graph::OpGraph;

const INFINITY: f64 = f64::INFINITY;
const SPECIALS: [f64; 5] = [f64::NAN, INFINITY, -INFINITY, 0.0, -0.0];

fn floats(shape: &[usize], values: &[f64]) -> Literal {
    Literal::numbers(Element::Float, shape, values.iter().copied())
}

fn halved(floats: &Literal) -> Literal {
    Literal::numbers(Element::Half, &floats.shape, floats.to_numbers())
}

#[track_caller]
fn result(sketch: &Sketch) -> Vec<f64> {
    numbers(&sketch.run(host(), &Options::default()).unwrap().outputs[0])
}

/// Random numbers, of which one is `special`.
fn spoilt(seed: u64, shape: &[usize], special: f64) -> Literal {
    let mut values = random(seed, shape, 1.0).to_numbers();
    let place = fastrand::Rng::with_seed(seed).usize(..values.len());
    values[place] = special;
    floats(shape, &values)
}

#[test]
fn resize_takes_scales_as_floats_and_sizes_exactly() {
    let nearest = |length: usize, attributes: &str, inputs: &str| {
        let x = Literal::numbers(Element::Float, &[length], (0..length).map(|at| at as f64));
        result(&Sketch::new(&format!("y = Resize<{attributes}>(x, , {inputs})")).input("x", &x).outputs("y"))
    };
    let as_pytorch = "nearest_mode=floor,coordinate_transformation_mode=asymmetric";
    assert_eq!(nearest(20, as_pytorch, "[0.7]").len(), 14);
    assert_eq!(nearest(9, as_pytorch, "[0.33333334]"), [0.0, 3.0, 6.0]);
    assert_eq!(nearest(5, "mode=linear", "[1.1]"), [0.0, 1.0, 2.0, 3.0, 4.0]);
    let wide = Sketch::new("y = Resize<mode=linear,antialias=1>(x, , [2.0, 1.1])").input("x", &literal("[[1.0, 5]]"));
    assert_eq!(result(&wide.outputs("y")), [1.0, 5.0, 1.0, 5.0]);
    for (old, new) in [(14, 2), (14, 18), (21, 27), (26, 22), (7, 39)] {
        let sizes = format!(", [{new}]");
        let pixels = |pixel: &dyn Fn(usize) -> usize| (0..new).map(|at| pixel(at) as f64).collect::<Vec<_>>();
        assert_eq!(nearest(old, as_pytorch, &sizes), pixels(&|at| at * old / new));
        assert_eq!(
            nearest(old, "nearest_mode=round_prefer_ceil", &sizes),
            pixels(&|at| (2 * at + 1) * old / (2 * new))
        );
    }
}

#[test]
fn fused_attention_treats_special_values_as_the_file_does() {
    let masks = [
        "Where(keep, s, never)",
        "Where(keep, -10.0, s)",
        "Add(s, m); m = Where(keep, 0.0, never)",
        "Add(t, bias); t = Where(keep, s, -3e38)",
        "Where(keep, t, bias); t = Where([true, true, false], s, never)",
    ];
    let keep = literal("[[true, false, true], [false, false, false], [true, true, true], [false, true, false]]");
    for (mask, weights) in masks.into_iter().flat_map(|mask| [(mask, "p"), (mask, "guarded")]) {
        let formula = format!(
            "never = Log(0.0); s = MatMul(q, k); masked = {mask}; p = Softmax(masked); bad = IsNaN(p)
            guarded = Where(bad, 0.0, p); y = MatMul({weights}, v)"
        );
        for seed in 0..9 {
            let mut sketch = Sketch::new(&formula).input("keep", &keep).random_input("bias", &[4, 3]).outputs("y");
            for (number, (name, shape)) in (0..).zip([("q", [4, 2]), ("k", [2, 3]), ("v", [3, 2])]) {
                let special = if seed % 3 == number { SPECIALS[seed as usize / 3] } else { 0.5 };
                sketch = sketch.input(name, &spoilt(seed + number, &shape, special));
            }
            let run = sketch.run(host(), &Options::default()).unwrap();
            assert!(ops(&run.report()).ends_with("attention"), "{formula}");
            assert_near(&run.outputs, &sketch.as_written(), 1e-5, &formula);
        }
    }
}

#[test]
fn other_fusions_treat_special_values_as_the_file_does() {
    let formulas = [
        "u = Div(x, 1.4142135); e = Erf(u); gate = Add(e, 1.0); gated = Mul(x, gate); y = Mul(gated, 0.5)",
        "p = MatMul(x, w); u = Div(p, 1.4142135); e = Erf(u); g = Add(e, 1.0); h = Mul(p, g); y = Mul(h, 0.5)",
        "cube = Pow(x, 3.0); small = Mul(cube, 0.044715); sum = Add(x, small); u = Mul(sum, 0.79788456)
            t = Tanh(u); gate = Add(t, 1.0); h = Mul(x, 0.5); y = Mul(h, gate)",
        "s = Sigmoid(x); y = Mul(s, x)",
        "s = HardSigmoid<alpha=0.16666667>(x); y = Mul(x, s)",
        "p = MatMul(x, w); y = Relu(p)",
        "c = Conv(x, filter); s = Add(c, x); y = Clip(s, 0.0, 6.0)",
        "c = Conv(ordinary, filter); y = Mul(c, gain)",
        "m = ReduceMean(x, [3]); d = Sub(x, m); s = Mul(d, d); v = ReduceMean(s, [3]); e = Add(v, 0.1); r = Sqrt(e)
            y = Div(d, r)",
        "s = Mul(x, x); v = ReduceMean(s, [3]); e = Add(v, 0.1); r = Sqrt(e); y = Div(x, r)",
    ];
    for (formula, special) in formulas.into_iter().flat_map(|formula| SPECIALS.map(|special| (formula, special))) {
        let sketch = Sketch::new(formula).input("x", &spoilt(1, &[1, 4, 3, 4], special)).outputs("y");
        let sketch = sketch.random_input("ordinary", &[1, 4, 3, 4]).weight("gain", &spoilt(2, &[4, 1, 1], special));
        let sketch = sketch.random_weight("w", &[4, 4], 1.0).random_weight("filter", &[4, 4, 1, 1], 1.0);
        let run = sketch.run(host(), &options(json!({ "weights": "dense" }))).unwrap();
        assert_near(&run.outputs, &sketch.as_written(), 1e-5, formula);
    }
}

#[test]
fn a_gain_stays_out_of_weights_that_it_would_take_out_of_range() {
    for (x, number) in [("1e-30", "1e25"), ("1e30", "1e-25")] {
        let sketch = Sketch::new(&format!("c = Conv(x, [[[{number}]]]); y = Mul(c, {number})"));
        let sketch = sketch.input("x", &literal(&format!("[[[{x}]]]"))).outputs("y");
        assert_eq!(result(&sketch), numbers(&sketch.as_written()[0]));
    }
}

#[test]
fn literals_order_zeros_as_the_runtime_does() {
    let sketch = Sketch::new("a = Min(0.0, -0.0); b = Max(-0.0, 0.0); y = Div(1.0, a); z = Div(1.0, b)").outputs("y z");
    let outputs = sketch.run(host(), &Options::default()).unwrap().outputs;
    assert_eq!([numbers(&outputs[0]), numbers(&outputs[1])], [[-INFINITY], [INFINITY]]);
}

#[test]
fn a_half_operator_rounds_once() {
    let cases: [(&str, &[usize]); 10] = [
        ("Gemm<alpha=0.01>(x, w)", &[5, 8]),
        ("Gemm<beta=0.3>(x, w, v)", &[5, 8]),
        ("Gemm<transB=1>(x, w, v)", &[5, 8]),
        ("Gemm(x, w, x)", &[5, 8]),
        ("BatchNormalization(x, v, v, v, size); size = Abs(v)", &[5, 8]),
        ("LayerNormalization<axis=0>(x, w, v)", &[8, 8]),
        ("RMSNormalization(x, w)", &[8, 8]),
        ("Resize<mode=cubic>(x, , , [7, 13])", &[5, 8]),
        ("AveragePool<kernel_shape=[3,3,3]>(x)", &[1, 2, 5, 5, 5]),
        ("Pow(x, 3)", &[5, 8]),
    ];
    for (formula, shape) in cases {
        let operands = [random(1, shape, 1.0), random(2, &[8, 8], 1.0), random(3, &[8], 1.0)].map(|each| halved(&each));
        let compute = |element| {
            let [x, w, v] = operands.clone().map(|operand| Literal { element, ..operand });
            let sketch = Sketch::new(&format!("y = {formula}")).input("x", &x).weight("w", &w).weight("v", &v);
            result(&sketch.output("y", element))
        };
        for (rounded, exact) in compute(Element::Half).into_iter().zip(compute(Element::Float)) {
            let half_a_step = 2f64.powf(exact.abs().log2().floor() - 11.0);
            assert!((rounded - exact).abs() <= half_a_step + 1e-6, "{formula}: {rounded} is not {exact}");
        }
    }
}

#[test]
fn a_half_convolution_keeps_its_weights_and_its_bias() {
    let half = |text| halved(&literal(text));
    for (formula, y) in [("Mul(c, big)", 0.0), ("Add(d, big); d = Add(c, less)", 0.0)] {
        let sketch = Sketch::new(&format!("c = Conv(x, w); y = {formula}")).input("x", &half("[[[1.0], [-1]]]"));
        let sketch = sketch.weight("w", &half("[[[300.0], [300]]]")).weight("big", &half("300.0"));
        assert_eq!(result(&sketch.weight("less", &half("-300.0")).output("y", Element::Half)), [y], "{formula}");
    }
}

#[test]
fn half_precision_keeps_what_half_cannot_hold_in_float() {
    let formulas = [
        "length = ReduceL2(h); y = Div(h, length)",
        "s = Pow(h, 2.0); sum = ReduceSum(s); root = Sqrt(sum); y = Div(h, root)",
        "zero = Sub(h, h); bounded = Clip(zero, 1e-12); y = Div(zero, bounded)",
        "zero = Sub(h, h); bounded = Max(zero, [1e-12, 1]); y = Log(bounded)",
        "zero = Sub(h, h); raised = Add(zero, 1e-12); y = Log(raised)",
        "y = Add(h, -100000.0)",
        "y = Add(h, [1.0, -100000])",
        "y = Gemm<alpha=0.001>(h, [[900.0], [1]])",
        "y = MatMul(h, [[1e-10], [3e-10]])",
        "y = BatchNormalization(h, [1.0, 1], [0.0, 0], [-290.0, 0], [0.0, 0])",
        "s = Add(h, lowest); y = Softmax(s)",
        "s = Add(h, [-65504.0, -65504]); y = Softmax(s)",
        "s = Where([false, false], h, lowest); y = Softmax(s)",
        "s = MatMul(h, turn); masked = Add(s, lowest); p = Softmax(masked); y = MatMul(p, turn)",
    ];
    for formula in formulas {
        let sketch = Sketch::new(&format!("h = MatMul(x, turn); {formula}")).input("x", &literal("[[-400.0, -300]]"));
        let sketch = sketch.input("lowest", &floats(&[2], &[f32::MIN.into(); 2]));
        let sketch = sketch.weight("turn", &literal("[[0.0, 1], [1, 0]]")).outputs("y");
        for target in [host(), chip()] {
            let run = sketch.run(target, &options(json!({ "precision": "half" }))).unwrap();
            let [got, expected] = [&run.outputs[0], &sketch.as_written()[0]].map(numbers);
            let is_near = |(got, expected): (&f64, &f64)| (got - expected).abs() <= 2e-3 * expected.abs();
            assert!(got.iter().zip(&expected).all(is_near), "{formula}: {got:?} is not {expected:?}");
        }
    }
}

#[test]
fn half_precision_leaves_a_transformers_layer_in_half() {
    let formula = "h = MatMul(x, w); s = MatMul(h, h); masked = Add(s, mask); p = Softmax(masked); a = MatMul(p, h)
        sum = Add(a, h); n = LayerNormalization(sum, g, g); y = Gelu(n)";
    let sketch = Sketch::new(formula).random_input("x", &[4, 4]).random_input("mask", &[4]).outputs("y");
    let sketch = sketch.random_weight("w", &[4, 4], 1.0).random_weight("g", &[4], 1.0);
    let bench = sketch.bench(host(), &options(json!({ "precision": "half" })));
    let graph = run_passes(bench.written(), &bench.planner.options).unwrap();
    assert_eq!(bench.check(&graph, 1e-2), "cast matmul attention add layer_norm gelu cast");
    assert!(
        graph.values().all(|value| graph.dtype(value) == DType::Half || matches!(graph.op(value), "" | "popops.cast"))
    );
}

#[test]
fn half_precision_refuses_a_factor_that_it_cannot_hold() {
    let sketch = Sketch::new("y = MatMul(x, [1.0, 1])").input("x", &literal("[-100000.0, 60000]")).outputs("y");
    let error = sketch.run(host(), &options(json!({ "precision": "half" }))).unwrap_err().to_string();
    assert!(error.contains("-100000"), "{error}");
}

#[test]
fn quantising_divides_in_the_type_of_the_scale_or_of_precision() {
    let x = halved(&literal("[0.25, 0.45, 0.55, 60000]"));
    for (attributes, bytes) in [("", [2.0, 4.0, 6.0, 255.0]), ("<precision=1>", [3.0, 5.0, 5.0, 255.0])] {
        let sketch = Sketch::new(&format!("q = QuantizeLinear{attributes}(x, scale); y = Cast<to=1>(q)"));
        assert_eq!(result(&sketch.input("x", &x).weight("scale", &halved(&literal("0.1"))).outputs("y")), bytes);
    }
}

#[test]
fn a_fused_sum_of_bytes_rounds_its_ties_as_the_file_does() {
    let x = Literal::numbers(Element::Uint8, &[256], (0..256).map(f64::from));
    for scale in [0.07, 0.11, 0.23, 0.41] {
        let formula = format!(
            "a = DequantizeLinear(x, {scale}); sum = Add(a, a); q = QuantizeLinear(sum, {}); y = Cast<to=1>(q)",
            4.0 * scale
        );
        let sketch = Sketch::new(&formula).input("x", &x).outputs("y");
        assert_eq!(result(&sketch), numbers(&sketch.as_written()[0]));
    }
}
