//! A model as its callers use it.

use super::sketch::{Sketch, assert_near, chip, engine, host, literal, numbers, ops, options, random, tensor};
use crate::{Element, Model, Options, file::proto::SparseTensorProto, inspect, limits};
use serde_json::json;
use tilerun::{Array, Outline};
use tilerun_graph::Compressor;

pub const ENCODER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/data/encoder.onnx");

fn encode(model: &Model, batch: usize, length: usize) -> crate::Run {
    let ids = Array::dense(&[batch, length], (0..batch * length).map(|at| (at * 7 % 100) as i32).collect::<Vec<_>>());
    let mask = Array::dense(&[batch, length], (0..batch * length).map(|at| (at % 5 != 4).into()).collect::<Vec<i32>>());
    model.run(&[("mask", &mask.unwrap()), ("ids", &ids.unwrap())]).unwrap()
}

fn compressed(matrix: &Array) -> Array {
    let mut compressor = Compressor::<f32>::new(matrix.outline().shape());
    compressor.push(matrix.values().bytes()).unwrap();
    compressor.finish().unwrap()
}

#[test]
fn the_shipped_encoder_is_fused_sparse_and_named() {
    let model = Model::open(&engine(), ENCODER, host(), &Options::default()).unwrap();
    assert_eq!(model.inputs()[0].to_string(), "int64 [batch, length]");
    let report = encode(&model, 2, 9).report();
    let layer = "static_matmul static_matmul static_matmul attention static_matmul add layer_norm \
        static_matmul static_matmul add layer_norm";
    assert_eq!(ops(&report), format!("rows add layer_norm cast sub mul {layer} {layer}"));
    let up = report.steps.iter().find(|step| step.op.ends_with("matmul") && step.name.as_deref() == Some("layer1_up"));
    assert!(up.is_some());
}

#[test]
fn targets_forms_and_threads_agree() {
    let run = |target, json| encode(&Model::open(&engine(), ENCODER, target, &options(json)).unwrap(), 2, 9).outputs;
    let expected = run(host(), json!({ "weights": "dense" }));
    assert_near(&run(host(), json!({})), &expected, 1e-5, "auto");
    assert_near(&run(chip(), json!({ "weights": "sparse" })), &expected, 1e-5, "chip");
    assert_near(&run(chip(), json!({ "precision": "half", "partials": "half" })), &expected, 2e-2, "half");
    let [one, five] = [1, 5].map(|threads| {
        let mut target = host();
        target.threads = threads;
        run(target, json!({}))
    });
    assert_eq!(one, five);
}

#[test]
fn threads_run_any_shapes_in_any_order() {
    let model = Model::open(&engine(), ENCODER, host(), &Options::default()).unwrap();
    let lengths = 1..limits::PLANS + 4;
    let expected: Vec<_> = lengths.clone().map(|length| encode(&model, 1, length).outputs).collect();
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                let again: Vec<_> = lengths.clone().map(|length| encode(&model, 1, length).outputs).collect();
                assert_eq!(again, expected);
            });
        }
    });
    assert_eq!(encode(&model, 0, 3).outputs[0].outline().shape(), [0, 3, 64]);
}

#[test]
fn an_estimate_has_the_cycles_of_a_run() {
    let sketch = Sketch::new("rows = Gather(w, ids); y = MatMul(rows, w)").input("ids", &literal("[3, 1, 3]"));
    let sketch = sketch.random_weight("w", &[32, 32], 0.1).outputs("y");
    let model = sketch.load(chip(), &Options::default()).unwrap();
    let cycles = model.estimate(&sketch.given()).unwrap().report.cycles;
    assert!(cycles.is_some_and(|cycles| cycles.total > 0));
    assert_eq!(model.run(&sketch.given()).unwrap().report().cycles, cycles);
}

#[test]
fn all_shapes_share_one_copy_of_a_weight_and_a_sparse_one_has_no_dense_original() {
    for (density, weights) in [(1.0, "auto"), (0.05, "auto"), (0.4, "sparse")] {
        let sketch =
            Sketch::new("y = MatMul(x, w)").random_input("x", &[1, 128]).random_weight("w", &[128, 128], density);
        let planner = sketch.outputs("y").bench(host(), &options(json!({ "weights": weights }))).planner;
        for rows in 1..40 {
            let outline = Outline::dense(tilerun::DType::Float, &[rows, 128]).unwrap();
            drop(planner.program(&planner.required(&[outline]), &Default::default()).unwrap());
        }
        let weight = &planner.network.main.initializers[0].weight;
        assert_eq!(weight.held_bytes(), 4 * weight.nonzeros());
    }
}

#[test]
fn a_weight_of_many_pieces_is_read_whole_and_is_compressed_wherever_its_zeros_lie() {
    const SHAPE: [usize; 2] = [301, 1001];

    let length = SHAPE[0] * SHAPE[1];
    for (kept, is_compressed) in [(0..length / 5, true), (length * 4 / 5..length, true), (length / 2..length, false)] {
        let numbers = (0..length).map(|at| if kept.contains(&at) { at as f64 + 1.0 } else { 0.0 });
        let w = super::literal::Literal::numbers(crate::Element::Float, &SHAPE, numbers);
        let sketch = Sketch::new("y = MatMul(x, w)").random_input("x", &[1, SHAPE[0]]).weight("w", &w).outputs("y");
        let planner = sketch.bench(host(), &Options::default()).planner;
        let weight = &planner.network.main.initializers[0].weight;
        assert_eq!(weight.nonzeros(), kept.len());
        assert_eq!(weight.held_bytes(), 4 * if is_compressed { kept.len() } else { length });
        assert_eq!(weight.dense().unwrap(), w.to_array());
    }
}

#[test]
fn a_default_is_a_pruned_constant_unless_it_is_replaced() {
    let layer = || Sketch::new("p = MatMul(x, w); y = Add(p, b)").random_input("x", &[2, 64]).outputs("y");
    let all_given = layer().random_input("w", &[64, 64]).random_input("b", &[64]).random_input("unread", &[1]);
    let with_weights = |sketch: Sketch| sketch.random_weight("w", &[64, 64], 0.05).random_weight("b", &[64], 1.0);
    let listed = with_weights(all_given.clone()).random_weight("unread", &[1], 1.0);
    let model = listed.load(host(), &options(json!({ "weights": "sparse" }))).unwrap();
    assert_eq!([model.inputs().len(), model.optional_inputs().len()], [1, 3]);

    let given = all_given.given();
    let only_bias = layer().random_weight("w", &[64, 64], 0.05).input("b", &super::sketch::random(2, &[64], 1.0));
    for _ in 0..2 {
        let by_default = model.run(&given[..1]).unwrap();
        assert_eq!(ops(&by_default.report()), "static_matmul");
        assert_near(&by_default.outputs, &with_weights(layer()).as_written(), 1e-5, "defaults");
        assert_near(&model.run(&given).unwrap().outputs, &all_given.as_written(), 1e-5, "all replaced");
        assert_near(&model.run(&[given[2], given[0]]).unwrap().outputs, &only_bias.as_written(), 1e-5, "one replaced");
    }
    assert!(model.run(&given[1..]).unwrap_err().to_string().contains("`x` is missing"));
}

#[test]
fn a_wrong_input_is_named() {
    let model = Model::open(&engine(), ENCODER, host(), &Options::default()).unwrap();
    let [ids, floats, flat, far] = ["[[1]]", "[[1.0]]", "[1]", "[[100]]"].map(|text| literal(text).to_array());
    let cases: [(&[(&str, &Array)], &str); 6] = [
        (&[("ids", &ids)], "`mask` is missing"),
        (&[("ids", &ids), ("masks", &ids)], "did you mean `mask`"),
        (&[("ids", &ids), ("ids", &ids)], "twice"),
        (&[("ids", &floats), ("mask", &ids)], "`ids` is int64 [batch, length], not float [1, 1]"),
        (&[("ids", &ids), ("mask", &flat)], "not int64 [1]"),
        (&[("ids", &far), ("mask", &ids)], "100"),
    ];
    for (inputs, cause) in cases {
        let message = model.run(inputs).unwrap_err().to_string();
        assert!(message.contains("encoder.onnx") && message.contains(cause), "{message}");
    }
    encode(&model, 1, 1);

    let mut sketch = Sketch::new("y = Not(x)").input("x", &literal("[true]")).output("y", Element::Bool);
    sketch.feeds[0].1 = literal("[2]").to_array();
    assert!(sketch.error().contains("x is 0 or 1"));
}

#[test]
fn an_output_may_be_an_input_a_weight_or_another_output() {
    let sketch = Sketch::new("y = Neg(x); same = Identity(y)").input("x", &literal("[1.0, 2]"));
    let run = sketch.weight("w", &literal("[3.0]")).outputs("x w y same").run(host(), &Options::default()).unwrap();
    let outputs: Vec<_> = run.outputs.iter().map(numbers).collect();
    assert_eq!(outputs, [vec![1.0, 2.0], vec![3.0], vec![-1.0, -2.0], vec![-1.0, -2.0]]);
}

#[test]
fn a_sparse_input_stays_sparse() {
    let sketch = Sketch::new("h = MatMul(a, x); r = Relu(h); t = Transpose(r); y = MatMul(t, a)");
    let sketch = sketch.random_input("x", &[20, 6]).outputs("y");
    for (target, json, tolerance) in [(host(), json!({}), 1e-5), (chip(), json!({ "precision": "half" }), 1e-2)] {
        let model = sketch.clone().random_input("a", &[1]).load(target, &options(json)).unwrap();
        for seed in [1, 2, 1] {
            let dense = sketch.clone().input("a", &random(seed, &[20, 20], 0.1));
            let sparse = compressed(&dense.feeds[1].1);
            let run = model.run(&[("x", &dense.feeds[0].1), ("a", &sparse)]).unwrap();
            assert_near(&run.outputs, &dense.as_written(), tolerance, "y");
            assert_eq!(ops(&run.report()).matches("static_matmul").count(), 2);
        }
    }
    let mut sketch = Sketch::new("y = Relu(a)").random_input("a", &[4, 4]).outputs("y");
    sketch.feeds[0].1 = compressed(&sketch.feeds[0].1);
    assert!(sketch.error().contains("input `a` is sparse"));
}

#[test]
fn sparse_initializers() {
    let with = |formula, values, indices| {
        let mut sketch = Sketch::new(formula).input("x", &literal("[1.0, 10, 100]")).outputs("y");
        let values = tensor("w", &literal(values));
        let indices = tensor("", &literal(indices));
        sketch.graph.sparse_initializer.push(SparseTensorProto { values, indices, dims: vec![2, 3] });
        sketch
    };
    let result = |sketch: Sketch| numbers(&sketch.run(host(), &Options::default()).unwrap().outputs[0]);
    assert_eq!(result(with("y = MatMul(w, x)", "[1.0, 2, 3]", "[[0, 2], [1, 0], [1, 1]]")), [100.0, 32.0]);
    assert_eq!(result(with("y = MatMul(w, x)", "[3.0, 1, 2]", "[4, 2, 3]")), [100.0, 32.0]);
    assert_eq!(result(with("y = Cast<to=1>(w)", "[7]", "[4]")), [0.0, 0.0, 0.0, 0.0, 7.0, 0.0]);
    assert!(with("y = MatMul(w, x)", "[1.0, 2]", "[4, 4]").error().contains("twice"));
    assert!(with("y = MatMul(w, x)", "[1.0]", "[[0, 3]]").error().contains("outside"));
}

#[test]
fn inspecting_gives_ports_sparsity_and_all_that_is_unsupported() {
    let found = inspect(ENCODER).unwrap();
    assert_eq!((found.inputs.len(), found.outputs.len(), found.operators["MatMul"]), (2, 1, 16));
    assert_eq!(found.weights.iter().filter(|weight| (weight.sparsity() - 0.9).abs() < 0.03).count(), 12);
    assert!(found.unsupported.is_empty());

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Sketch::new("a = Det(x); y = Det(a)").random_input("x", &[1]).outputs("y").bytes()).unwrap();
    assert_eq!(inspect(&file).unwrap().unsupported, ["operator `Det` (node `a` and 1 more)"]);
}

#[test]
fn half_precision_holds_no_floats_of_a_large_weight_and_plans_once_for_all_shapes() {
    const SIDE: usize = 256;

    for (formula, bytes_each) in [("y = MatMul(x, w)", 2), ("v = Exp(w); y = MatMul(x, v)", 4)] {
        let sketch = Sketch::new(formula).random_input("x", &[3, SIDE]).random_weight("w", &[SIDE, SIDE], 1.0);
        let planner = sketch.outputs("y").bench(host(), &options(json!({ "precision": "half" }))).planner;
        let outlines = [Outline::dense(tilerun::DType::Float, &[3, SIDE]).unwrap()];
        let program = planner.compile_in_family(&planner.required(&outlines), &Default::default()).unwrap();
        assert!(program.is_some(), "{formula}");
        assert_eq!(planner.network.main.initializers[0].weight.held_bytes(), bytes_each * SIDE * SIDE, "{formula}");
    }
}
