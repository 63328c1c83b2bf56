//! Each pass against the graph as written, on seeded random graphs whose results are shared at random.

use super::sketch::{Sketch, assert_near, chip, host, options};
use crate::{Precision, planner::run_passes, precision::set_precision};
use serde_json::json;

/// Each makes `@` from the earlier tensors `A` and `B`, all of them 2×12×12. Its own tensors are `@1` and so on.
const PIECES: &[&str] = &[
    "@ = Add(A, B)",
    "@1 = Tanh(A); @ = Mul(@1, B)",
    "@ = Transpose<perm=[0,2,1]>(A)",
    "@1 = Reshape(A, [2, 4, 36]); @2 = Transpose<perm=[2,0,1]>(@1); @ = Reshape(@2, [2, 12, 12])",
    "@1 = Slice(A, [-1], [-99], [1], [-1]); @ = Max(@1, B)",
    "@a, @b = Split<axis=2>(A, [5, 7]); @ = Concat<axis=2>(@b, @a)",
    "@shape = Shape(A); @1 = Expand(vector, @shape); @2 = Abs(@1); @ = Sub(A, @2)",
    "@1 = MatMul(A, pruned); @2 = Add(@1, vector); @ = Relu(@2)",
    "@w = Transpose(pruned); @1 = MatMul(@w, A); @ = Add(@1, vector)",
    "@w = Mul(matrix, 0.3); @1 = MatMul(A, @w); @ = Gelu(@1)",
    "@1 = Conv<pads=[1,1]>(A, filter, vector); @v = Exp(vector); @2 = BatchNormalization(@1, vector, vector, vector, @v)
        @ = Relu(@2)",
    "@m = ReduceMean(A, [2]); @1 = Sub(A, @m); @2 = Mul(@1, @1); @v = ReduceMean(@2, [2]); @e = Add(@v, 0.1)
        @r = Sqrt(@e); @3 = Div(@1, @r); @4 = Mul(@3, vector); @ = Add(@4, vector)",
    "@1 = Pow(A, 2.0); @v = ReduceMean(@1, [1]); @e = Add(@v, 0.1); @r = Sqrt(@e); @2 = Div(A, @r); @ = Mul(@2, vector)",
    "@1 = Div(A, 1.4142135); @2 = Erf(@1); @3 = Add(@2, 1.0); @4 = Mul(A, @3); @ = Mul(@4, 0.5)",
    "@1 = Sigmoid(A); @ = Mul(A, @1)",
    "@1 = MatMul(A, B); @2 = Mul(@1, 0.1); @3 = Add(@2, matrix); @4 = Softmax(@3); @ = MatMul(@4, B)",
];

fn random_sketch(seed: u64) -> Sketch {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut text = String::new();
    let mut tensors = vec!["x".to_owned()];
    for number in 0..rng.usize(3..8) {
        let piece = PIECES[rng.usize(..PIECES.len())];
        let name = format!("t{number}_");
        let a = tensors.last().unwrap();
        let b = &tensors[rng.usize(..tensors.len())];
        let piece = piece.replace("(A", &format!("({a}")).replace(" A)", &format!(" {a})"));
        text += &format!("{}\n", piece.replace(" B)", &format!(" {b})")).replace('@', &name));
        let inner = (1..5).map(|part| format!("{name}{part}")).filter(|inner| text.contains(&format!("{inner} =")));
        // The tensors inside a piece may be read by a later one, if they have the common shape.
        tensors.extend(inner.filter(|_| !piece.contains("Reshape")).collect::<Vec<_>>());
        tensors.push(name);
    }
    let outputs = format!("{} {}", tensors.last().unwrap(), tensors[rng.usize(..tensors.len())]);
    let sketch = Sketch::new(&text).random_input("x", &[2, 12, 12]).random_weight("vector", &[12], 1.0);
    let sketch = sketch.random_weight("matrix", &[12, 12], 1.0).random_weight("pruned", &[12, 12], 0.2);
    sketch.random_weight("filter", &[12, 12, 3], 0.1).outputs(&outputs)
}

#[test]
fn no_pass_changes_a_result() {
    for seed in 0..60 {
        println!("seed {seed}");
        let sparse = options(json!({ "weights": "sparse" }));
        let sketch = random_sketch(seed);
        let bench = sketch.bench(host(), &sparse);
        let written = || bench.written();
        for graph in [written().fuse(), written().fold(), written().choose_sparsity(), run_passes(written(), &sparse)] {
            bench.check(&graph.unwrap(), 1e-4);
        }
        bench.check(&set_precision(written(), Precision::Half).unwrap(), 5e-2);
        assert!(bench.is_in_a_family());
        assert_near(&sketch.run(host(), &sparse).unwrap().outputs, &bench.run(&written()), 1e-4, "with open sizes");
    }
}

#[test]
fn a_chip_gives_the_results_of_the_host() {
    for seed in 100..120 {
        let sketch = random_sketch(seed);
        let run = sketch.run(chip(), &options(json!({ "weights": if seed % 2 == 0 { "auto" } else { "sparse" } })));
        assert_near(&run.unwrap().outputs, &sketch.as_written(), 1e-4, &format!("seed {seed}"));
    }
}
