//! Models that are prepared once for many shapes, against the same models prepared for each.

use super::sketch::{Sketch, assert_near, host, ops, random};
use crate::Options;

/// Each makes `y` from an `x` of the shape [a, b, 4], whose `shape`, `a` and `b` it may read too.
const FORMULAS: &[&str] = &[
    "y = Reshape(x, [0, -1, 2])",
    "n = Mul(a, b); to = Concat<axis=0>(n, [-1]); y = Reshape(x, to)",
    "y = Slice(x, [1], [9223372036854775807], [1])",
    "y = Slice(x, [-3], [-1], [1])",
    "y = Slice(x, [-1], [-9223372036854775808], [1], [-2])",
    "start = Sub(b, a); y = Slice(x, start, b, [1])",
    "end = Neg(a); y = Slice(x, [0], end, [1])",
    "half = Div(b, 2); rest = Sub(b, half); sizes = Concat<axis=0>(half, rest); unread, y = Split<axis=1>(x, sizes)",
    "unread, y = Split<axis=1,num_outputs=2>(x)",
    "row = Slice(table, [0], b); y = Add(x, row)",
    "n = Squeeze(b); places = Range(0, n, 1); rows = Gather(table, places); y = Add(x, rows)",
    "n = Squeeze(b); places = Range(n, 0, -2); y = Gather(table, places)",
    "ones = ConstantOfShape<value=[1]>([3]); to = Concat<axis=0>(a, [-1], b); open = Equal(to, -1); \
     sizes = Where(open, ones, to); y = Expand([[0.5], [2.0]], sizes)",
    "times = Concat<axis=0>([2], a, [1]); y = Tile(x, times)",
    "y = Trilu<upper=0>(x, -1)",
    "extra = Mod(b, 3); pads = Concat<axis=0>([0], extra, [0, 0, 1, 0]); y = Pad<mode=reflect>(x, pads)",
    "y = Gather<axis=1>(x, -1)",
    "y = Squeeze(x)",
    "t = Transpose<perm=[0,2,1]>(x); y = Resize<mode=linear>(t, , [1.0, 1.0, 3.0])",
    "t = Transpose<perm=[0,2,1]>(x); to = Concat<axis=0>(a, [4, 5]); y = Resize<mode=cubic>(t, , , to)",
    "n = Cast<to=1>(b); y = Div(x, n)",
    "t = Transpose<perm=[0,2,1]>(x); y = MaxPool<kernel_shape=[2],strides=[2],ceil_mode=1,pads=[1,1]>(t)",
    "t = Transpose<perm=[0,2,1]>(x); y = Conv<auto_pad=SAME_UPPER>(t, filter)",
    "t = Transpose<perm=[0,2,1]>(x); y = Conv<pads=[1,1],strides=[3]>(t, filter)",
];

const SHAPES: [[usize; 3]; 7] = [[2, 5, 4], [3, 8, 4], [1, 1, 4], [1, 6, 4], [4, 2, 4], [3, 3, 4], [0, 3, 4]];

fn sketch(formula: &str) -> Sketch {
    let sizes = "shape = Shape(x); a = Gather(shape, [0]); b = Slice(shape, [1], [2])";
    let sketch = Sketch::new(&format!("{sizes}; {formula}")).outputs("y");
    sketch.random_weight("table", &[40, 4], 1.0).random_weight("filter", &[6, 4, 3], 1.0)
}

#[test]
fn one_model_gives_each_shape_its_own_results() {
    for formula in FORMULAS {
        let model = sketch(formula).random_input("x", &SHAPES[0]).load(host(), &Options::default()).unwrap();
        // With no rows, there is nothing for a size of -1 to be the rest of.
        for shape in SHAPES.iter().filter(|shape| shape[0] > 0 || !formula.contains("Reshape")) {
            let alone = sketch(formula).random_input("x", shape);
            let run = model.run(&alone.given()).unwrap_or_else(|error| panic!("{formula}: {error}"));
            assert_near(&run.outputs, &alone.as_written(), 1e-6, &format!("{formula} on {shape:?}"));
        }
    }
}

#[test]
fn ordinary_shapes_need_no_preparing_of_their_own() {
    for formula in FORMULAS {
        let bench = sketch(formula).random_input("x", &SHAPES[0]).bench(host(), &Options::default());
        assert!(bench.is_in_a_family(), "{formula}");
    }
}

#[test]
fn attention_over_a_growing_past_is_fused_for_all_its_lengths() {
    let formula = "keys = Concat<axis=1>(past, x); t = Transpose<perm=[0,2,1]>(keys); scores = MatMul(x, t)
        masked = Add(scores, mask); weights = Softmax(masked); y = MatMul(weights, keys)";
    for [past, new] in [[0, 5], [5, 1], [6, 1], [7, 3]] {
        let sketch = Sketch::new(formula).random_input("x", &[2, new, 4]).random_input("past", &[2, past, 4]);
        let sketch = sketch.input("mask", &random(9, &[past + new], 1.0)).outputs("y");
        assert!(sketch.bench(host(), &Options::default()).is_in_a_family());
        let run = sketch.run(host(), &Options::default()).unwrap();
        assert_eq!(ops(&run.report()), if past == 0 { "attention" } else { "concat attention" });
        assert_near(&run.outputs, &sketch.as_written(), 1e-5, "y");
    }
}

#[test]
fn shapes_that_do_not_fit_are_refused_by_their_node() {
    let sketch = Sketch::new("y = Add(x, z)").random_input("x", &[2]).random_input("z", &[3]).outputs("y");
    let message = sketch.error();
    assert!(message.contains("`y`") && message.contains("2 and 3 differ"), "{message}");
}
