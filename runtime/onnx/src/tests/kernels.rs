//! The operators that have a kernel of their own in `popnn`.

use super::sketch::{Sketch, assert_near, chip, host, literal, numbers, ops, options};
use crate::{Element, Model, Options};
use tilerun::Array;

const PICTURE: &str = "[[[[0.0, 1, 2], [3, 4, 5]]]]";

/// What makes `y`, `x`, and `y`.
const CASES: &[(&str, &str, &str)] = &[
    ("v, y = TopK(x, [3])", "[1, 7, 9007199254740993, 7]", "[2, 1, 3]"),
    ("y, i = TopK<largest=0, axis=0>(x, [1])", "[[3.0, 1], [2, 5]]", "[[2.0, 1]]"),
    ("y = GridSample<align_corners=1>(x, [[[[0.5, 0], [2, -1]]]])", PICTURE, "[[[[3.0, 0]]]]"),
    ("y = GridSample<padding_mode=border>(x, [[[[9.0, 0], [-1, -1]]]])", PICTURE, "[[[[3.5, 0]]]]"),
    ("y = GridSample<mode=nearest, padding_mode=reflection>(x, [[[[2.0, 1.4]]]])", PICTURE, "[[[[4.0]]]]"),
    ("y = GridSample<mode=cubic, align_corners=1>(x, [[[[0.5, -1]]]])", PICTURE, "[[[[1.78125]]]]"),
    ("y = GridSample(x, [[[[[0.0, 0, 0.25]]]]])", "[[[[[4.0]], [[8]]]]]", "[[[[[7.0]]]]]"),
    ("y = RoiAlign<output_width=2>(x, [[0.0, 0, 2, 2]], [0])", PICTURE, "[[[[1.5, 2.5]]]]"),
    ("y = RoiAlign<mode=max, sampling_ratio=1>(x, [[1.0, 0, 3, 2]], [0])", PICTURE, "[[[[1.25]]]]"),
    ("y = DFT<onesided=1>(x)", "[[[1.0], [2], [3], [4]]]", "[[[10.0, 0], [-2, 2], [-2, 0]]]"),
    ("y = STFT(x, 2, [1.0, 2])", "[[1.0, 2, 3, 4]]", "[[[[5.0, 0], [-3, 0]], [[11, 0], [-5, 0]]]]"),
];

#[test]
fn each_gives_what_is_worked_by_hand() {
    for &(statements, x, y) in CASES {
        let y = literal(y);
        let sketch = Sketch::new(statements).input("x", &literal(x)).output("y", y.element);
        for target in [host(), chip()] {
            let run = sketch.run(target, &Options::default()).unwrap();
            assert_near(&run.outputs, &[y.to_array()], 1e-6, statements);
        }
    }
}

#[test]
fn a_recurrence_stops_at_each_sequences_length() {
    let step = |x: f64, state: f64| (2.0 * x + 0.5 * state + 0.25).tanh();
    let layer = "y, h = RNN<direction=reverse, layout=1>(x, [[[2.0]]], [[[0.5]]], [[0.5, -0.25]], lengths)";
    let sketch = Sketch::new(layer).input("x", &literal("[[[0.1], [0.2]], [[0.3], [9]], [[9], [9]]]")).outputs("y h");
    let first = step(0.1, step(0.2, 0.0));
    let y =
        literal(&format!("[[[[{first}]], [[{}]]], [[[{}]], [[0]]], [[[0]], [[0]]]]", step(0.2, 0.0), step(0.3, 0.0)));
    let h = literal(&format!("[[[{first}]], [[{}]], [[0]]]", step(0.3, 0.0)));
    for target in [host(), chip()] {
        let run = sketch.clone().input("lengths", &literal("[2, 1, 0]")).run(target, &Options::default()).unwrap();
        assert_near(&run.outputs, &[y.to_array(), h.to_array()], 1e-6, "RNN");
    }
    assert!(sketch.input("lengths", &literal("[2, 3, 0]")).error().contains("a length must be 0 to 2, not 3"));
}

#[test]
fn a_recurrent_layers_pruned_weights_are_found() {
    for (operator, gates) in [("LSTM", 4), ("GRU", 3)] {
        let sketch = Sketch::new(&format!("y = {operator}<direction=bidirectional>(x, w, r, b)"))
            .random_input("x", &[5, 3, 64])
            .random_weight("w", &[2, gates * 16, 64], 0.05)
            .random_weight("r", &[2, gates * 16, 16], 1.0)
            .random_weight("b", &[2, gates * 32], 1.0)
            .outputs("y");
        let run = sketch.run(host(), &options(serde_json::json!({ "weights": "sparse" }))).unwrap();
        assert!(ops(&run.report()).contains("static_matmul"), "{}", ops(&run.report()));
        assert_near(&run.outputs, &sketch.as_written(), 1e-5, operator);
        assert!(sketch.bench(host(), &Options::default()).is_in_a_family());
    }
}

#[test]
fn suppression_keeps_as_many_boxes_as_the_scores_say() {
    let boxes = "[[[0.0, 0, 2, 2], [2, 2, 0, 0.5], [5, 5, 6, 6]]]";
    let sketch = Sketch::new(&format!("y = NonMaxSuppression({boxes}, scores, [9], [0.5], [0.0])"));
    let sketch = sketch.input("scores", &literal("[[[0.0, 0, 0], [0, 0, 0]]]")).output("y", Element::Int64);
    let model = sketch.load(host(), &Options::default()).unwrap();
    let kept = |scores| numbers(&model.run(&[("scores", &literal(scores).to_array())]).unwrap().outputs[0]);
    assert_eq!(kept("[[[1.0, 2, 3], [1, 1, -1]]]"), [0.0, 0.0, 2.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0]);
    assert!(kept("[[[0.0, 0, 0], [0, 0, 0]]]").is_empty());
}

fn draw(model: &Model, length: usize) -> Vec<Vec<f64>> {
    let x = Array::dense(&[length], vec![0f32; length]).unwrap();
    model.run(&[("x", &x)]).unwrap().outputs.iter().map(numbers).collect()
}

#[test]
fn a_seed_starts_one_sequence_for_all_shapes_and_threads() {
    let sequence = |attributes: &str, threads: usize| {
        let statements = format!("y = RandomNormalLike{attributes}(x); z = RandomNormalLike{attributes}(x)");
        let sketch = Sketch::new(&statements).random_input("x", &[2]).outputs("y z");
        assert!(sketch.bench(host(), &Options::default()).is_in_a_family());
        let mut target = host();
        target.threads = threads;
        let model = sketch.load(target, &Options::default()).unwrap();
        let draws = [5000, 5000, 1, 7, 5000].map(|length| draw(&model, length)).concat();
        let firsts: std::collections::HashSet<_> = draws.iter().map(|draw| draw[0].to_bits()).collect();
        assert_eq!(firsts.len(), draws.len());
        draws
    };
    assert!(sequence("<seed=1.0>", 1) == sequence("<seed=1.0>", 3));
    assert!(sequence("<seed=1.0>", 1) != sequence("<seed=2.0>", 1));
    assert!(sequence("", 1) != sequence("", 1));
}

#[test]
fn random_numbers_have_their_distributions() {
    let cases = [
        ("y = RandomNormal<seed=1.0, shape=[9000], mean=2.0, scale=3.0>()", Element::Float, [2.0, 9.0]),
        ("y = RandomUniform<seed=1.0, shape=[9000], low=1.0, high=7.0, dtype=10>()", Element::Half, [4.0, 3.0]),
        ("p = Expand(0.0, [9000]); y = RandomUniformLike<seed=1.0, high=6.0>(p)", Element::Float, [3.0, 3.0]),
        ("p = Expand(0.2, [9000]); y = Bernoulli<seed=1.0>(p)", Element::Float, [0.2, 0.16]),
        ("y = Multinomial<seed=1.0, sample_size=9000, dtype=7>([[5.0, -99, 5]])", Element::Int64, [1.0, 1.0]),
    ];
    for (statements, element, [mean, variance]) in cases {
        for target in [host(), chip()] {
            let run = Sketch::new(statements).output("y", element).run(target, &Options::default()).unwrap();
            let draws = numbers(&run.outputs[0]);
            let moment = |power| draws.iter().map(|draw| (draw - mean).powi(power)).sum::<f64>() / 9000.0;
            assert!(moment(1).abs() < 0.05 * f64::sqrt(variance), "{statements}");
            assert!((moment(2) / variance - 1.0).abs() < 0.07, "{statements}");
        }
    }
}
