"""Quantised models, against ONNX's own reference."""

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import tilerun

TARGETS = ["host", {"simd": "scalar"}, {"dot_instructions": False}, {"preset": "mk2", "tiles": 8}]


@pytest.fixture
def draw():
    """Draws bytes, of which about `density` differ from `zero`."""
    rng = np.random.default_rng(0)

    def bytes_of(dtype, *shape, density=1.0, zero=0):
        limits = np.iinfo(dtype)
        drawn = rng.integers(limits.min, limits.max + 1, shape)
        return np.where(rng.random(shape) < density, drawn, zero).astype(dtype)

    return bytes_of


def run(text, inputs, constants, result, target="host", **options):
    """The result `y`, the reference's, and the ops that moved or computed anything."""
    ports = ", ".join(f"{x.dtype.name.replace('32', '')}{list(x.shape) or ''} {name}" for name, x in inputs.items())
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> test ({ports}) => ({result} y) {{{text}}}'
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    loaded = tilerun.Model(model.SerializeToString(), target=target, **options)
    y = loaded.run(inputs)["y"]
    assert loaded.estimate(inputs)["cycles"] == loaded.report()["cycles"]
    steps = [step for step in loaded.report()["steps"] if step["plan"] != "a view"]
    return y, ReferenceEvaluator(model).run(None, inputs)[0], steps


def ops(steps):
    return " ".join(step["op"].split(".")[1] for step in steps)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("density", [1.0, 0.05])
@pytest.mark.parametrize(("of_x", "of_w"), [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_sums_are_exact_beyond_what_a_float_holds(draw, target, density, of_x, of_w):
    x, w = draw(of_x, 2, 9, 700), draw(of_w, 700, 70, density=density, zero=3)
    x[0, 0], w[:, 0] = np.iinfo(of_x).max, np.iinfo(of_w).max
    constants = {"w": w, "x_zero": of_x(np.iinfo(of_x).min), "w_zero": of_w(3)}
    y, expected, steps = run("y = MatMulInteger(x, w, x_zero, w_zero)", {"x": x}, constants, "int32", target)
    assert_array_equal(y, expected, strict=True)
    assert ("an IPU has no 8-bit products" if "preset" in target else "8-bit integers") in steps[0]["plan"]


@pytest.mark.parametrize(
    ("weights", "densities"), [("auto", [0.25, None, 0.625]), ("dense", [None] * 3), ("sparse", [0.25, 0.75, 0.625])]
)
def test_the_report_tells_which_layers_skip_their_zeros(weights, densities):
    constants = {name: np.full((64, 128), 3, np.int8) for name in "abc"}
    constants["a"][:16] = constants["b"][:48] = constants["c"][:16] = constants["c"][:, :64] = 9
    layers = " ".join(f"y{name} = MatMulInteger(x, {name}, , zero)" for name in constants)
    signature = "(uint8[2, 64] x) => (int32[2, 128] ya, int32[2, 128] yb, int32[2, 128] yc)"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> test {signature} {{{layers}}}')
    constants["zero"] = np.array(3, np.int8)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in constants.items())
    loaded = tilerun.Model(model.SerializeToString(), weights=weights)
    estimate = loaded.estimate({"x": (2, 64)})
    loaded.run({"x": np.ones((2, 64), np.uint8)})
    for report in estimate, loaded.report():
        assert [step["density"] for step in report["steps"]] == densities
        assert ("none is sparse" in report.summary()) == (weights == "dense")


@pytest.mark.parametrize("target", TARGETS[::3])
@pytest.mark.parametrize("given", ["x", "x w", "x w x_zero w_zero"])
def test_weights_and_zero_points_may_vary_and_be_inputs(draw, target, given):
    tensors = {"x": draw(np.uint8, 5, 40), "w": draw(np.int8, 40, 6)}
    tensors |= {"x_zero": draw(np.uint8, 1), "w_zero": draw(np.int8, 6)}
    inputs = {name: tensors.pop(name) for name in given.split()}
    y, expected, _ = run("y = MatMulInteger(x, w, x_zero, w_zero)", inputs, tensors, "int32", target)
    assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("attributes", "image", "kernel"),
    [
        ("pads = [1, 2, 0, 1], strides = [2, 1]", (2, 37, 9, 8), (70, 37, 3, 3)),
        ("group = 2, pads = [1, 1, 1, 1]", (1, 6, 5, 5), (4, 3, 3, 3)),
        ("dilations = [2], pads = [2, 2]", (1, 5, 30), (3, 5, 3)),
    ],
)
def test_a_convolution_pads_with_its_zero_point(draw, target, attributes, image, kernel):
    constants = {"w": draw(np.int8, *kernel), "zero": np.uint8(77)}
    text = f"y = ConvInteger<{attributes}>(x, w, zero)"
    y, expected, _ = run(text, {"x": draw(np.uint8, *image)}, constants, "int32", target)
    assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("precision", [None, "half"])
def test_a_dynamic_layer_quantises_multiplies_and_finishes_in_one_step(draw, target, precision):
    text = """q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)  real = Cast<to = 1>(sums)
        step = Mul(scale, scales)  product = Mul(real, step)  biased = Add(bias, product)  y = Relu(biased)"""
    constants = {"w": draw(np.int8, 50, 80), "scales": draw(np.uint8, 80) / np.float32(1e5)}
    constants["bias"] = draw(np.int8, 80) / np.float32(128)
    x = draw(np.uint8, 3, 7, 50) / np.float32(64) - 1
    y, expected, steps = run(text, {"x": x}, constants, "float", target, precision=precision)
    assert_allclose(y, expected, atol=5e-3 if precision else 1e-5)
    assert precision or ops(steps) == "choose_coding quantised_matmul"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_qdq_block_stays_in_bytes(draw, target, dtype):
    text = """real = DequantizeLinear(x, scale, zero)  filters = DequantizeLinear<axis = 0>(w, scales, zeros)
        bias = DequantizeLinear<axis = 0>(b, scales)  convolved = Conv<pads = [1, 1, 1, 1]>(real, filters, bias)
        active = Relu(convolved)  q = QuantizeLinear(active, wider, zero)  branch = DequantizeLinear(q, wider, zero)
        sum = Add(branch, real)  y = QuantizeLinear(sum, wider, zero)"""
    constants = {
        "scale": np.float32(1 / 32),
        "wider": np.float32(1 / 8),
        "zero": dtype(9),
        "zeros": np.zeros(8, np.int8),
    }
    constants |= {"w": draw(np.int8, 8, 8, 3, 3, density=0.3), "b": np.int32(draw(np.int8, 8))}
    constants["scales"] = np.float32(2.0 ** -np.tile([8, 9], 4))
    y, expected, steps = run(text, {"x": draw(dtype, 2, 8, 6, 7)}, constants, dtype.__name__, target)
    # Powers of two leave nothing to rounding.
    assert_array_equal(y, expected, strict=True)
    assert ops(steps) == "quantised_conv2d quantised_add"


def test_a_scale_along_the_summed_axis_is_not_taken_for_one_along_the_features(draw):
    text = """real = DequantizeLinear(x, scale)  weights = DequantizeLinear<axis = 0>(w, scales)
        y = MatMul(real, weights)"""
    constants = {"scale": np.float32(0.5), "w": draw(np.int8, 8, 8), "scales": np.arange(1, 9, dtype=np.float32)}
    y, expected, steps = run(text, {"x": draw(np.uint8, 3, 8)}, constants, "float")
    assert_array_equal(y, expected, strict=True)
    assert ops(steps) == "dequantise matmul"


@pytest.mark.parametrize("target", TARGETS[::3])
def test_other_operators_take_bytes(draw, target):
    text = """rows = Gather(table, picks)  larger = Max(rows, x)  both = Concat<axis = 1>(larger, x)
        turned = Transpose<perm = [0, 1, 3, 2]>(both)  y = MaxPool<kernel_shape = [2, 2]>(turned)"""
    constants = {"table": draw(np.uint8, 900, 5), "picks": np.array([3, 899, 0, 7])}
    y, expected, _ = run(text, {"x": draw(np.uint8, 1, 1, 4, 5)}, constants, "uint8", target)
    assert_array_equal(y, expected, strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("a b zero zero", "a_scale must be followed by b_scale"),
        ("a b a", "a_zero must be float, not uint8"),
        ("a b fraction", "the zero point 0.5 is no whole number"),
        ("a a zero", "4 columns do not match 2 rows"),
    ],
)
def test_a_mistake_in_a_config_is_named(tmp_path, inputs, message):
    (tmp_path / "job.toml").write_text(f"""
        steps = [{{ op = "poplin.quantised_matmul", inputs = {inputs.split()}, outputs = ["y"] }}]
        [tensors]
        b = {{ values = [[1], [2], [3], [4]], dtype = "int8", constant = true }}
        zero = {{ values = [0] }}
        fraction = {{ values = [0.5] }}""")
    with pytest.raises(tilerun.Error, match=message):
        tilerun.run(tmp_path / "job.toml", {"a": np.ones((2, 4), np.uint8)})


LONG_SUMS = {
    "qdq": "a = DequantizeLinear(x, one)  b = DequantizeLinear(w, one)  sums = {product}(a, b)  y = Relu(sums)",
    "integer": "sums = {integer}(x, w)  real = Cast<to = 1>(sums)  y = Mul(real, one)",
    "qlinear": "q = QLinear{product}(x, one, zero, w, one, w_zero, step, zero)  y = DequantizeLinear(q, step)",
}


@pytest.mark.parametrize("spelling", LONG_SUMS)
@pytest.mark.parametrize(
    ("product", "x_shape", "w_shape"),
    [
        ("MatMul", (2, 70_000), (70_000, 3)),
        ("MatMul", (70_000,), (70_000, 3)),
        ("Conv", (2, 17_500, 2, 2), (3, 17_500, 2, 2)),
        ("Conv", (1, 35_000, 3), (2, 35_000, 2)),
        ("Conv", (1, 1, 70_000), (1, 1, 70_000)),
    ],
)
def test_a_sum_beyond_int32_is_right(spelling, product, x_shape, w_shape):
    exact = 70_000 * 255 * 127
    text = LONG_SUMS[spelling].format(product=product, integer=f"{product}Integer")
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> test (uint8{list(x_shape)} x) => (float[] y) {{{text}}}'
    )
    constants = {"w": np.full(w_shape, 127, np.int8), "one": np.float32(1), "step": np.float32(exact / 200)}
    constants |= {"zero": np.uint8(0), "w_zero": np.int8(0)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    y = tilerun.Model(model.SerializeToString()).run({"x": np.full(x_shape, 255, np.uint8)})["y"]
    assert_allclose(y, exact, rtol=1e-3)
