//! Each operator against results that were worked out from its definition.

use super::literal::Literal;
use super::sketch::{Sketch, assert_near, chip, host, literal, numbers};
use crate::{Element, Options, operator_table};

const ROW: &str = "[-1.5, 0.0, 2.0]";
const MATRIX: &str = "[[1.0, 2, 3], [4, 5, 6]]";
const IMAGE: &str = "[[[[1.0, 2, 3], [4, 5, 6], [7, 8, 9]]]]";
const INTS: &str = "[-7, 0, 7]";
const FLAGS: &str = "[true, false]";

/// What `y` is made by, `x`, and `y`.
const CASES: &[(&str, &str, &str)] = &[
    ("Abs(x)", INTS, "[7, 0, 7]"),
    ("Acos(x)", "[-0.5, 0.0, 0.75]", "[2.0943951, 1.5707963, 0.7227342]"),
    ("Acosh(x)", "[1.0, 2]", "[0.0, 1.3169579]"),
    ("Add(x, [[10.0], [20]])", ROW, "[[8.5, 10, 12], [18.5, 20, 22]]"),
    ("And(x, [[true], [false]])", FLAGS, "[[true, false], [false, false]]"),
    ("ArgMax<axis=1,keepdims=0>(x)", "[[2.0, 2], [3, 9]]", "[0, 1]"),
    ("ArgMax<axis=-1,select_last_index=1>(x)", "[[2.0, 2], [9, 3]]", "[[1], [0]]"),
    ("ArgMin<axis=1,keepdims=0,select_last_index=1>(x)", "[[2.0, 2], [3, 9]]", "[1, 0]"),
    ("Asin(x)", "[-0.5, 0.0, 0.75]", "[-0.5235988, 0.0, 0.8480621]"),
    ("Asinh(x)", ROW, "[-1.1947632, 0.0, 1.4436355]"),
    ("Atan(x)", ROW, "[-0.9827937, 0.0, 1.1071487]"),
    ("Atanh(x)", "[-0.5, 0.0, 0.75]", "[-0.5493061, 0.0, 0.9729551]"),
    ("Attention<scale=1.0>(x, [[[[0.0], [1]]]], [[[[4.0], [8]]]])", "[[[[1.0986123]]]]", "[[[[7.0]]]]"),
    ("AveragePool<kernel_shape=[2,2]>(x)", IMAGE, "[[[[3.0, 4], [6, 7]]]]"),
    ("AveragePool<kernel_shape=[2],auto_pad=SAME_LOWER>(x)", "[[[2.0, 4, 8]]]", "[[[2.0, 3, 6]]]"),
    ("AveragePool<kernel_shape=[2],pads=[0,1],count_include_pad=1>(x)", "[[[2.0, 4, 8]]]", "[[[3.0, 6, 4]]]"),
    ("AveragePool<kernel_shape=[2,1,2]>(x)", "[[[[[1.0, 2], [3, 4]], [[5, 6], [7, 8]]]]]", "[[[[[3.5], [5.5]]]]]"),
    ("BatchNormalization<epsilon=1.0>(x, [2.0, 4], [1.0, 0], [1.0, 2], [3.0, 15])", "[[3.0, 5]]", "[[3.0, 3]]"),
    ("Cast<to=7>(x)", ROW, "[-1, 0, 2]"),
    ("Cast<to=9>(x)", ROW, "[true, false, true]"),
    ("Greater(back, 1e9); back = Cast<to=1>(h); h = Cast<to=10>(x)", "[65504.0, 1e5]", "[false, true]"),
    ("Cast<to=1>(x)", FLAGS, "[1.0, 0]"),
    ("CastLike(x, 1)", ROW, "[-1, 0, 2]"),
    ("Ceil(x)", ROW, "[-1.0, 0, 2]"),
    ("Celu<alpha=2.0>(x)", ROW, "[-1.0552669, 0.0, 2.0]"),
    ("Clip(x, -1.0, 1.0)", ROW, "[-1.0, 0, 1]"),
    ("Clip(x, 3.0, 1.0)", ROW, "[1.0, 1, 1]"),
    ("Clip(x, -1, 9223372036854775807)", INTS, "[-1, 0, 7]"),
    ("Compress<axis=1>(x, [false, true])", MATRIX, "[[2.0], [5]]"),
    ("Concat<axis=-1>(x, [[0.0], [9]], x)", MATRIX, "[[1.0, 2, 3, 0, 1, 2, 3], [4, 5, 6, 9, 4, 5, 6]]"),
    ("Constant<value_ints=[4,5]>()", ROW, "[4, 5]"),
    ("ConstantOfShape<value=[7]>([2, 1])", ROW, "[[7], [7]]"),
    ("Conv<strides=[2,2],pads=[1,0,0,0]>(x, [[[[1.0, 0], [0, 2]]]], [0.5])", IMAGE, "[[[[4.5], [20.5]]]]"),
    ("Conv<group=2,dilations=[2]>(x, [[[1.0, 1]], [[1, -1]]])", "[[[1.0, 2, 3], [4, 5, 6]]]", "[[[4.0], [-2]]]"),
    ("ConvTranspose<strides=[2]>(x, [[[1.0, 10, 100]]])", "[[[1.0, 2]]]", "[[[1.0, 10, 102, 20, 200]]]"),
    ("Cos(x)", ROW, "[0.0707372, 1, -0.4161468]"),
    ("Cosh(x)", ROW, "[2.3524096, 1.0, 3.7621957]"),
    ("CumSum<exclusive=1,reverse=1>(x, -1)", MATRIX, "[[5.0, 3, 0], [11, 6, 0]]"),
    ("DepthToSpace<blocksize=2>(x)", "[[[[1]], [[2]], [[3]], [[4]]]]", "[[[[1, 2], [3, 4]]]]"),
    ("Div(x, 2)", INTS, "[-3, 0, 3]"),
    ("Div(1.0, x)", "[2.0, -4]", "[0.5, -0.25]"),
    ("Dropout(x, 0.5)", ROW, "[-1.5, 0, 2]"),
    ("Einsum<equation=ii>(x)", "[[1.0, 2], [3, 4]]", "5.0"),
    ("Elu(x)", ROW, "[-0.7768698, 0.0, 2.0]"),
    ("Equal(x, 0)", INTS, "[false, true, false]"),
    ("Erf(x)", ROW, "[-0.9661051, 0, 0.9953223]"),
    ("Exp(x)", ROW, "[0.2231302, 1, 7.3890561]"),
    ("Expand(x, [2, 1])", INTS, "[[-7, 0, 7], [-7, 0, 7]]"),
    ("Flatten<axis=2>(x)", MATRIX, "[[1.0], [2], [3], [4], [5], [6]]"),
    ("Floor(x)", ROW, "[-2.0, 0, 2]"),
    ("Gather<axis=1>(x, [[-1, 0]])", MATRIX, "[[[3.0, 1]], [[6, 4]]]"),
    ("Gather(x, -1)", MATRIX, "[4.0, 5, 6]"),
    ("Gather([10.0, 20, 30], x)", "[[2], [-3]]", "[[30.0], [10]]"),
    ("GatherElements(x, [[1, -2]])", MATRIX, "[[4.0, 2]]"),
    ("GatherND([[1.0, 2, 3], [4, 5, 6]], x)", "[[1, -1], [0, 1]]", "[6.0, 2]"),
    ("GatherND<batch_dims=1>(x, [[2], [0]])", MATRIX, "[3.0, 4]"),
    ("Gelu(x)", ROW, "[-0.1002108, 0, 1.9544997]"),
    ("Gelu<approximate=tanh>(x)", ROW, "[-0.1004284, 0, 1.9545977]"),
    ("Gemm<transA=1,transB=1,alpha=2.0,beta=3.0>(x, [[1.0, 1]], [1.0])", MATRIX, "[[13.0], [17], [21]]"),
    ("GlobalAveragePool(x)", IMAGE, "[[[[5.0]]]]"),
    ("GlobalMaxPool(x)", IMAGE, "[[[[9.0]]]]"),
    ("Greater(x, 0.0)", ROW, "[false, false, true]"),
    ("GreaterOrEqual(x, 0)", INTS, "[false, true, true]"),
    ("GroupNormalization<num_groups=1,epsilon=3.0>(x, [2.0, 4], [1.0, 1])", "[[[1.0], [3]]]", "[[[0.0], [3]]]"),
    ("HardSigmoid(x)", ROW, "[0.2, 0.5, 0.9]"),
    ("HardSwish(x)", ROW, "[-0.375, 0, 1.6666667]"),
    ("Identity(x)", FLAGS, FLAGS),
    ("IsNaN(root); root = Sqrt(x)", ROW, "[true, false, false]"),
    ("InstanceNormalization<epsilon=3.0>(x, [2.0], [1.0])", "[[[1.0, 3]]]", "[[[0.0, 2]]]"),
    ("IsInf<detect_negative=0>(r); r = Div(x, 0.0)", ROW, "[false, false, true]"),
    ("LRN<size=2,alpha=2.0,beta=0.5,bias=0.0>(x)", "[[[[3.0]], [[4]]]]", "[[[[0.6]], [[1]]]]"),
    ("LayerNormalization<epsilon=3.0>(x, [2.0, 4], [1.0, 1])", "[[1.0, 3]]", "[[0.0, 3]]"),
    ("Add(m, i); n, m, i = LayerNormalization<axis=0,epsilon=3.0>(x, 1.0)", "[[1.0], [3]]", "[[2.5]]"),
    ("LeakyRelu<alpha=0.5>(x)", ROW, "[-0.75, 0, 2]"),
    ("Less(x, 0)", INTS, "[true, false, false]"),
    ("LessOrEqual(x, 0.0)", ROW, "[true, true, false]"),
    ("Log(x)", "[1.0, 2]", "[0.0, 0.6931472]"),
    ("LogSoftmax(x)", "[1000.0, 1000]", "[-0.6931472, -0.6931472]"),
    ("LpNormalization(x)", "[[3.0, 4], [0, 0]]", "[[0.6, 0.8], [0, 0]]"),
    ("MatMul(x, [1.0, 0, 2])", MATRIX, "[7.0, 16]"),
    ("MatMul([1.0, -1], x)", MATRIX, "[-3.0, -3, -3]"),
    ("MatMul(x, x)", INTS, "98"),
    ("Max(x, 1, [0, 2, 0])", INTS, "[1, 2, 7]"),
    ("MaxPool<kernel_shape=[2,2],strides=[2,2],ceil_mode=1>(x)", IMAGE, "[[[[5.0, 6], [8, 9]]]]"),
    ("Mean(x, 1.0, x, x)", ROW, "[-0.875, 0.25, 1.75]"),
    ("Min(x, 1.0)", ROW, "[-1.5, 0, 1]"),
    ("Mish(x)", ROW, "[-0.2980997, 0.0, 1.9439590]"),
    ("Mod(x, -3)", INTS, "[-1, 0, -2]"),
    ("Mod<fmod=1>(x, 3)", INTS, "[-1, 0, 1]"),
    ("Mul(x, x)", INTS, "[49, 0, 49]"),
    ("Neg(x)", ROW, "[1.5, 0, -2]"),
    ("NonZero(x)", "[[0.0, 2, -0.0], [4, 0, 6]]", "[[0, 1, 1], [1, 0, 2]]"),
    ("Not(x)", FLAGS, "[false, true]"),
    ("OneHot(x, 3, [5.0, 9])", "[-1, 1, 3]", "[[5.0, 5, 9], [5, 9, 5], [5, 5, 5]]"),
    ("Or(x, [[true], [false]])", FLAGS, "[[true, true], [true, false]]"),
    ("PRelu(x, [0.5])", ROW, "[-0.75, 0, 2]"),
    ("Pad(x, [1, -1], 9.0)", ROW, "[9.0, -1.5, 0]"),
    ("Pad([1.0], [1, 2], x)", "5.0", "[5.0, 1, 5, 5]"),
    ("Pad<mode=reflect>(x, [3, 1])", INTS, "[0, 7, 0, -7, 0, 7, 0]"),
    ("Pad<mode=edge>(x, [1, 0], , [-1])", MATRIX, "[[1.0, 1, 2, 3], [4, 4, 5, 6]]"),
    ("Pad<mode=wrap>(x, [1, 1])", INTS, "[7, -7, 0, 7, -7]"),
    ("Pow(x, 3)", ROW, "[-3.375, 0, 8]"),
    ("Pow(x, 0.5)", "[4, 10]", "[2, 3]"),
    ("RMSNormalization<epsilon=0.0>(x, [1.0, 2])", "[1.0, 7]", "[0.2, 2.8]"),
    ("Range(5, -2, -3)", ROW, "[5, 2, -1]"),
    ("Range(0.0, 1.0, 0.4)", ROW, "[0.0, 0.4, 0.8]"),
    ("Reciprocal(x)", "[2.0, -4]", "[0.5, -0.25]"),
    ("ReduceL1(x)", INTS, "[14]"),
    ("ReduceL2<keepdims=0>(x)", "[3.0, 4]", "5.0"),
    ("ReduceLogSum(x)", "[0.5, 1.5]", "[0.6931472]"),
    ("ReduceLogSumExp(x)", "[100.0, 100]", "[100.6931472]"),
    ("ReduceMax(x, [0])", MATRIX, "[[4.0, 5, 6]]"),
    ("ReduceMean<keepdims=0>(x, [-1, 0])", MATRIX, "3.5"),
    ("ReduceMin(x)", FLAGS, "[false]"),
    ("ReduceProd(x, [1])", MATRIX, "[[6.0], [120]]"),
    ("ReduceSum<noop_with_empty_axes=1>(x)", INTS, INTS),
    ("ReduceSumSquare(x)", ROW, "[6.25]"),
    ("Relu(x)", INTS, "[0, 0, 7]"),
    ("Reshape(x, [0, -1, 1])", MATRIX, "[[[1.0], [2], [3]], [[4], [5], [6]]]"),
    ("Resize(x, , [2.0])", "[1, 2]", "[1, 1, 2, 2]"),
    ("Resize<mode=linear>(x, , , [4])", "[1.0, 2]", "[1.0, 1.25, 1.75, 2]"),
    ("Resize<mode=linear,coordinate_transformation_mode=align_corners>(x, , , [3])", "[1.0, 2]", "[1.0, 1.5, 2]"),
    ("Resize<mode=linear,antialias=1>(x, , , [2])", "[0.0, 8, 16, 24]", "[5.0, 19]"),
    ("Resize<mode=cubic>(x, , , [4])", "[0.0, 1]", "[-0.10546875, 0.2265625, 0.7734375, 1.10546875]"),
    (
        "Resize<mode=linear,coordinate_transformation_mode=tf_crop_and_resize,extrapolation_value=9.0>(x, [0.5, 1.5], , [3])",
        "[0.0, 2]",
        "[1.0, 2, 9]",
    ),
    ("RotaryEmbedding(x, [[[0.6]]], [[[0.8]]])", "[[[[1.0, 2]]]]", "[[[[-1.0, 2]]]]"),
    ("Round(x)", "[0.5, 1.5, -2.6]", "[0.0, 2, -3]"),
    ("Scatter(x, [1], [5])", INTS, "[-7, 5, 7]"),
    ("ScatterElements(x, [[-1, 0]], [[8.0, 9]])", MATRIX, "[[1.0, 9, 3], [8, 5, 6]]"),
    ("ScatterElements<reduction=add>(x, [1, 1], [2, 3])", INTS, "[-7, 5, 7]"),
    ("ScatterElements<reduction=mean>(x, [0, 2], [0, 0])", INTS, "[-4, 0, 3]"),
    ("ScatterND(x, [[1, -1]], [9.0])", MATRIX, "[[1.0, 2, 3], [4, 5, 9]]"),
    ("Selu<alpha=1.0,gamma=2.0>(x)", ROW, "[-1.5537397, 0.0, 4.0]"),
    ("Shape<start=-1>(x)", MATRIX, "[3]"),
    ("Sigmoid(x)", ROW, "[0.1824255, 0.5, 0.8807971]"),
    ("Sign(x)", INTS, "[-1, 0, 1]"),
    ("SimplifiedLayerNormalization<epsilon=0.0>(x, [1.0, 2])", "[1.0, 7]", "[0.2, 2.8]"),
    ("Sin(x)", ROW, "[-0.997495, 0, 0.9092974]"),
    ("Sinh(x)", ROW, "[-2.1292795, 0.0, 3.6268604]"),
    ("Size(x)", MATRIX, "6"),
    ("Slice(x, [-1], [-9223372036854775808], [1], [-2])", MATRIX, "[[3.0, 1], [6, 4]]"),
    ("Slice(x, [1], [9223372036854775807])", MATRIX, "[[4.0, 5, 6]]"),
    ("Softmax<axis=0>(x)", "[[0.0, 5], [1.0986123, 5]]", "[[0.25, 0.5], [0.75, 0.5]]"),
    ("Sub(a, b); a, b = Split<num_outputs=2>(x)", INTS, "[-14, -7]"),
    ("Softplus(x)", ROW, "[0.2014133, 0.6931472, 2.1269280]"),
    ("Softsign(x)", "[-1.0, 3]", "[-0.5, 0.75]"),
    ("SpaceToDepth<blocksize=2>(x)", "[[[[1, 2], [3, 4]]]]", "[[[[1]], [[2]], [[3]], [[4]]]]"),
    ("Sqrt(x)", "[4.0, 0.25]", "[2.0, 0.5]"),
    ("Squeeze(x)", "[[[1], [2]]]", "[1, 2]"),
    ("Squeeze(x, [])", "[[1, 2]]", "[[1, 2]]"),
    ("Sum(x, 1.0, x)", ROW, "[-2.0, 1, 5]"),
    ("Swish(x)", ROW, "[-0.2736383, 0.0, 1.7615942]"),
    ("Tan(x)", ROW, "[-14.1014199, 0.0, -2.1850399]"),
    ("Tanh(x)", ROW, "[-0.9051483, 0, 0.9640276]"),
    ("ThresholdedRelu(x)", "[1.0, 2]", "[0.0, 2]"),
    ("Tile(x, [2, 2])", "[[1, 2]]", "[[1, 2, 1, 2], [1, 2, 1, 2]]"),
    ("Transpose(x)", MATRIX, "[[1.0, 4], [2, 5], [3, 6]]"),
    ("Trilu(x, 1)", MATRIX, "[[0.0, 2, 3], [0, 0, 6]]"),
    ("Trilu<upper=0>(x)", MATRIX, "[[1.0, 0, 0], [4, 5, 0]]"),
    ("Unsqueeze(x, [-1, 0])", FLAGS, "[[[true], [false]]]"),
    ("Upsample(x, [2.0])", "[1, 2]", "[1, 1, 2, 2]"),
    ("Where(x, 1.0, [[2.0], [3]])", FLAGS, "[[1.0, 2], [1, 3]]"),
    ("Xor(x, true)", FLAGS, "[false, true]"),
    (
        "Cast<to=1>(q); q = QuantizeLinear(x, 0.5, z); z = Cast<to=3>(-2)",
        "[0.25, 0.75, -99, 99]",
        "[-2.0, 0, -128, 127]",
    ),
    (
        "DequantizeLinear<axis=0>(q, [2.0, 3], z); q = Cast<to=2>(x); z = Cast<to=2>([1, 200])",
        "[[0], [255]]",
        "[[-2.0], [165]]",
    ),
    ("DequantizeLinear(q, s, z); q, s, z = DynamicQuantizeLinear(x)", "[-10.0, 3.2, 500]", "[-10.0, 4, 500]"),
    (
        "Cast<to=1>(p); p = MatMulInteger(q, q, z); q = Cast<to=3>(x); z = Cast<to=3>([1, 2])",
        "[[1, 2], [3, 4]]",
        "[[3.0, 4], [7, 10]]",
    ),
    (
        "Cast<to=1>(c); c = ConvInteger<pads=[1,0]>(q, q, z); q = Cast<to=2>(x); z = Cast<to=2>(1)",
        "[[[2, 3]]]",
        "[[[3.0, 8]]]",
    ),
    (
        "Cast<to=1>(p); p = QLinearMatMul(q, 0.5, z, q, 2.0, z, 2.0, z); q = Cast<to=2>(x); z = Cast<to=2>(1)",
        "[[3, 1], [5, 7]]",
        "[[3.0, 1], [17, 19]]",
    ),
    (
        "Cast<to=1>(c); c = QLinearConv(q, 0.5, z, q, 2.0, z, 2.0, z, b); q = Cast<to=3>(x); z = Cast<to=3>(1); b = Cast<to=6>([4])",
        "[[[3, 5]]]",
        "[[[13.0]]]",
    ),
    ("popops.reduce<axis=1,with=max,keepdims=1>(x)", MATRIX, "[[3.0], [6]]"),
];

/// Each case's model, which still lacks `x`, and then `x` and `y`.
pub fn sketches() -> impl Iterator<Item = (Sketch, Literal, Literal)> {
    CASES.iter().map(|(formula, x, y)| {
        (Sketch::new(&format!("y = {formula}")).output("y", literal(y).element), literal(x), literal(y))
    })
}

#[test]
fn every_case_is_right_on_the_host_on_a_chip_and_when_folded() {
    for ((formula, ..), (sketch, x, y)) in CASES.iter().zip(sketches()) {
        let fed = sketch.clone().input("x", &x);
        let folded = sketch.weight("x", &x);
        let on_a_chip = if formula.starts_with("NonZero") { &folded } else { &fed };
        for (sketch, target) in [(&fed, host()), (on_a_chip, chip()), (&folded, host())] {
            let run = sketch.run(target, &Options::default()).unwrap_or_else(|error| panic!("{formula}: {error}"));
            assert_near(&run.outputs, &[y.to_array()], 2e-6, formula);
        }
    }
}

#[test]
fn every_operator_has_a_case() {
    // The Python tests have onnxruntime's own operators, because they can compare with it.
    let others = [include_str!("control.rs"), include_str!("kernels.rs")];
    let names = operator_table();
    let names = names.lines().skip(2).map(|row| row.split('`').nth(1).unwrap());
    for name in names.filter(|name| !name.starts_with("com.microsoft.")) {
        let calls = |text: &str| text.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == name);
        assert!(CASES.iter().map(|&(formula, ..)| formula).chain(others).any(calls), "{name}");
    }
}

#[test]
fn old_opsets_keep_their_meanings() {
    let cases = [
        ("Softmax<axis=0>(x)", "[[0.25, 0.25], [0.25, 0.25]]"),
        ("ReduceSum<axes=[1],keepdims=0>(x)", "[2.0, 2]"),
        ("Squeeze<axes=[0]>(b); a, b = Split<split=[1,1]>(x)", "[1.0, 1]"),
        ("Squeeze<axes=[]>(b); a, b = Split<split=[1,1]>(x)", "[1.0, 1]"),
    ];
    for (formula, y) in cases {
        let sketch = Sketch::new(&format!("y = {formula}")).opset(11).input("x", &literal("[[1.0, 1], [1, 1]]"));
        let run = sketch.outputs("y").run(host(), &Options::default()).unwrap();
        assert_near(&run.outputs, &[literal(y).to_array()], 1e-6, formula);
    }
}

#[test]
fn a_mistake_names_its_node_and_its_cause() {
    let cases = [
        ("Add(x, [1.0, 2])", "do not broadcast"),
        ("Add(x, 1)", "float but b is int"),
        ("Reshape(x, [4, -1])", "cannot become"),
        ("Transpose<perm=[0,0]>(x)", "twice"),
        ("Gather(x, [0, 2])", "2"),
        ("GatherND(x, [[0, 3]])", "3"),
        ("Softmax<axis=2>(x)", "no axis 2"),
        ("Pad<mode=mirror>(x, [0, 0, 0, 0])", "`mirror`"),
        ("Slice(x, [0], [1], [0], [0])", "zero"),
        ("ConstantOfShape([1048576, 1048576])", "memory"),
        ("Range(0.0, 1e18, 1.0)", "limit"),
    ];
    for (formula, cause) in cases {
        let message = Sketch::new(&format!("y = {formula}")).input("x", &literal(MATRIX)).outputs("y").error();
        assert!(message.contains("`y`") && message.contains(cause), "{formula}: {message}");
    }
}

#[test]
fn the_docs_have_the_table_of_operators() {
    const MARK: &str = "<!-- The rest is generated: UPDATE_EXPECT=1 cargo test -p tilerun-onnx -->\n\n";
    let page = expect_test::expect_file!["../../../../docs/models.md"];
    let text = page.data();
    page.assert_eq(&format!("{}{MARK}{}", text.split_once(MARK).unwrap().0, operator_table()));
}

#[test]
fn an_infinity_that_is_cast_to_an_integer_may_be_discarded() {
    let formula = "l = Log(x); i = Cast<to=7>(l); zero = Equal(x, 0.0); y = Where(zero, -1, i)";
    let sketch = Sketch::new(formula).input("x", &literal("[0.0, 8.0]")).output("y", Element::Int64);
    assert_eq!(numbers(&sketch.run(host(), &Options::default()).unwrap().outputs[0]), [-1.0, 2.0]);
}

#[test]
fn a_mean_that_runtimes_disagree_on_is_refused() {
    let formula = "y = AveragePool<kernel_shape=[2], dilations=[2], strides=[2], ceil_mode=1, count_include_pad=1>(x)";
    assert!(Sketch::new(formula).random_input("x", &[1, 1, 6]).outputs("y").error().contains("runtimes disagree"));
}
