"""Weights of a few bits, and onnxruntime's quantised operators, against NumPy and the standard operators."""

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.reference import ReferenceEvaluator

import tilerun

TARGETS = ["host", {"preset": "mk2", "tiles": 8}]
INT4, UINT4 = (onnx.helper.tensor_dtype_to_np_dtype(kind) for kind in (onnx.TensorProto.INT4, onnx.TensorProto.UINT4))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def model(text, inputs, constants, result):
    """`ms.` stands for onnxruntime's domain."""
    opsets = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
    made = onnx.parser.parse_model(f"{opsets} test () => () {{{text.replace('ms.', 'com.microsoft.')}}}")

    def port(name, dtype, shape):
        return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    made.graph.input.extend(port(name, x.dtype, [None] * x.ndim) for name, x in inputs.items())
    made.graph.output.append(port("y", result, None))
    made.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return made


def run(text, inputs, constants, result=np.float32, target="host"):
    """The result `y`, and the ops that moved or computed anything."""
    loaded = tilerun.Model(model(text, inputs, constants, result).SerializeToString(), target=target)
    y = loaded.run(inputs)["y"]
    assert loaded.estimate(inputs)["cycles"] == loaded.report()["cycles"]
    return y, " ".join(step["op"].split(".")[1] for step in loaded.report()["steps"] if step["plan"] != "a view")


def reference(text, inputs, constants, result=np.float32):
    return ReferenceEvaluator(model(text, inputs, constants, result)).run(None, inputs)[0]


def assert_near(y, expected):
    assert y.shape == expected.shape
    assert_allclose(y, expected, atol=(2e-3 if y.dtype == np.float16 else 2e-6) * np.abs(expected).max(), rtol=0)


def pack(codes, bits):
    """Along the last axis, low bits first."""
    planes = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1)
    return np.packbits(planes.astype(np.uint8), axis=-1, bitorder="little")


def draw(rng, dtype, *shape):
    low, high = {INT4: (-8, 8), UINT4: (0, 16), np.int8: (-128, 128), np.uint8: (0, 256)}[dtype]
    return rng.integers(low, high, shape).astype(dtype)


def scales(rng, *shape, dtype=np.float32):
    return rng.uniform(0.01, 0.03, shape).astype(dtype)


def dequantised(codes, scale, zero, block, axis=-1):
    def each(numbers):
        return np.repeat(numbers.astype(float), block, axis).take(range(codes.shape[axis]), axis)

    return (codes.astype(float) - each(zero)) * each(scale)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("zeros", ["none", "packed", "real"])
@pytest.mark.parametrize(
    ("bits", "block", "shape"),
    [(4, 32, [1, 1, 576]), (4, 16, [2, 9, 70]), (4, 128, [1, 100]), (8, 32, [3, 90]), (2, 64, [5, 300])],
)
def test_mat_mul_n_bits(rng, target, dtype, zeros, bits, block, shape):
    n, k = 37, shape[-1]
    blocks = -(-k // block)
    x = rng.normal(size=shape).astype(dtype)
    codes = rng.integers(0, 2**bits, (n, blocks * block))
    zero = np.full((n, blocks), 2 ** (bits - 1)) if zeros == "none" else rng.integers(0, 2**bits, (n, blocks))
    constants = {"w": pack(codes, bits).reshape(n, blocks, -1), "scale": scales(rng, n * blocks, dtype=dtype)}
    constants["bias"] = rng.normal(size=n).astype(dtype)
    if zeros == "real":
        zero = constants["zero"] = (zero + 0.25).astype(dtype)
    elif zeros == "packed":
        constants["zero"] = pack(zero, bits).ravel()
    given = '""' if zeros == "none" else "zero"
    text = f"""p = ms.MatMulNBits<K={k}, N={n}, bits={bits}, block_size={block}>(x, w, scale, {given}, "", bias)
        y = Relu(p)"""
    y, ops = run(text, {"x": x}, constants, dtype, target)
    w = dequantised(codes[:, :k], constants["scale"].reshape(n, blocks), zero, block)
    assert_near(y, np.maximum(x @ w.T + constants["bias"], 0))
    assert ops == "block_quantised_matmul"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", [INT4, UINT4])
@pytest.mark.parametrize("zero", ["", ", zero"])
@pytest.mark.parametrize(
    ("axis", "product"),
    [(0, "p = MatMul(x, real) y = Add(p, bias)"), (0, "y = Gemm(x, real, bias)"), (1, "y = Gemm<transB=1>(x, real)")],
)
def test_a_product_keeps_dequantised_weights_in_four_bits(rng, target, kind, zero, axis, product):
    inputs = {"x": rng.normal(size=(3, 75)).astype(np.float32)}
    constants = {"w": draw(rng, kind, 75, 75), "bias": scales(rng, 75)}
    blocks = [75, 3] if axis else [3, 75]
    constants |= {"scale": scales(rng, *blocks), "zero": draw(rng, kind, *blocks)}
    text = f"real = DequantizeLinear<axis={axis}, block_size=32>(w, scale{zero}) {product}"
    y, ops = run(text, inputs, constants, target=target)
    assert_near(y, reference(text, inputs, constants))
    assert ops == "block_quantised_matmul"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", [INT4, UINT4, np.int8, np.uint8])
@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ("axis=1", []),
        ("axis=1", [5]),
        ("axis=0, block_size=2", [2, 5, 9]),
        ("axis=1, block_size=3", [3, 2, 9]),
        ("axis=-1, block_size=64", [3, 5, 1]),
    ],
)
def test_conversions_with_any_blocks(rng, target, kind, attributes, shape):
    inputs = {"x": rng.normal(0, 0.2, (3, 5, 9)).astype(np.float32)}
    constants = {"w": draw(rng, kind, 3, 5, 9), "scale": scales(rng, *shape), "zero": draw(rng, kind, *shape)}
    text = f"""codes = QuantizeLinear<{attributes}>(x, scale, zero)
        rounded = DequantizeLinear<{attributes}>(codes, scale, zero)
        real = DequantizeLinear<{attributes}>(w, scale, zero)
        y = Sub(rounded, real)"""
    assert_near(run(text, inputs, constants, target=target)[0], reference(text, inputs, constants))


@pytest.mark.parametrize(("kind", "expected"), [(21, [0, 0, 3, 15]), (22, [-8, -2, 3, 7])])
def test_quantising_saturates_to_the_four_bits_that_it_names(kind, expected):
    text = f"codes = QuantizeLinear<output_dtype={kind}>(x, one) y = DequantizeLinear(codes, one)"
    assert run(text, {"x": np.float32([-99, -2, 3, 99])}, {"one": np.float32(1)})[0].tolist() == expected


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("has_zero", [False, True])
@pytest.mark.parametrize(
    ("kind", "bits", "picked", "axis"),
    [(INT4, 4, 0, 2), (UINT4, 4, 2, 1), (INT4, 4, 0, 1), (UINT4, 4, 1, 1), (np.uint8, 4, 0, 2), (np.uint8, 8, 0, 2)],
)
def test_gather_block_quantized(rng, target, has_zero, kind, bits, picked, axis):
    is_packed = kind is np.uint8
    shape = [6, 20, 40]
    blocks = [-(-size // 16) if place == axis else size for place, size in enumerate(shape)]
    codes, zero = (rng.integers(0, 2**bits, size) if is_packed else draw(rng, kind, *size) for size in (shape, blocks))
    constants = {name: pack(v, bits) if is_packed else v for name, v in (("w", codes), ("zero", zero))}
    constants["scale"] = scales(rng, *blocks)
    attributes = f"bits={bits}, block_size=16, gather_axis={picked}, quantize_axis={axis}"
    text = f"y = ms.GatherBlockQuantized<{attributes}>(w, x, scale{', zero' * has_zero})"
    x = np.array([[5, 0, -1], [2, 2, 3]])
    zero = zero if has_zero else np.full(blocks, 2 ** (bits - 1) * is_packed)
    expected = dequantised(codes, constants["scale"], zero, 16, axis).take(x, picked)
    assert_near(run(text, {"x": x}, constants, target=target)[0], expected)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('y = ms.MatMulNBits<K=32, N=2, block_size=32>(x, bytes, scale, "", order)', "g_idx"),
        ("y = ms.MatMulNBits<K=32, N=2, block_size=32, weight_prepacked=1>(x, bytes, scale)", "weight_prepacked"),
        ("y = ms.MatMulNBits<K=32, N=2, block_size=0>(x, bytes, scale)", "block_size"),
        ("y = ms.MatMulNBits<K=32, N=2, block_size=32, bits=3>(x, bytes, scale)", "bits"),
        ("y = ms.MatMulNBits<K=30, N=2, block_size=32>(x, bytes, scale)", "columns"),
        ("y = DequantizeLinear<axis=0, block_size=4>(nibbles, scale)", "blocks of 4"),
        ("y = Cast<to=1>(nibbles)", "type int4"),
    ],
)
def test_what_cannot_be_computed_is_refused(rng, text, complaint):
    constants = {"bytes": draw(rng, np.uint8, 2, 1, 16), "scale": scales(rng, 2), "nibbles": draw(rng, INT4, 16)}
    with pytest.raises(tilerun.Error, match=complaint):
        run(text, {"x": scales(rng, 1, 32)}, constants | {"order": np.zeros(32, np.int32)})


A, B, Y = "a, a_scale, a_zero", "b, b_scale, b_zero", "y_scale, y_zero"
POOL = "kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]"
CHANNELS_LAST = "t = Transpose<perm=[0, 3, 1, 2]>(p) u = {}(t) r = Transpose<perm=[0, 2, 3, 1]>(u)"


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("fused", "plain"),
    [
        (f"QLinearAdd({A}, {B}, {Y})", "r = Add(p, q)"),
        (f"QLinearMul({A}, {B}, {Y})", "r = Mul(p, q)"),
        (f"QLinearSigmoid({A}, {Y})", "r = Sigmoid(p)"),
        (f"QLinearLeakyRelu<alpha=0.3>({A}, {Y})", "r = LeakyRelu<alpha=0.3>(p)"),
        (f"QLinearConcat<axis=-4>({Y}, {A}, {B}, {A})", "r = Concat<axis=0>(p, q, p)"),
        (f"QLinearWhere(flags, {A}, {B}, {Y})", "r = Where(flags, p, q)"),
        (f"QLinearSoftmax<opset=13, axis=1>({A}, {Y})", "r = Softmax<axis=1>(p)"),
        (
            f"QLinearSoftmax<opset=11, axis=2>({A}, {Y})",
            "f = Flatten<axis=2>(p) s = Softmax(f) shape = Shape(p) r = Reshape(s, shape)",
        ),
        (
            f"QLinearAveragePool<{POOL}, count_include_pad=1>({A}, {Y})",
            f"r = AveragePool<{POOL}, count_include_pad=1>(p)",
        ),
        (f"QLinearAveragePool<{POOL}, channels_last=1>({A}, {Y})", CHANNELS_LAST.format(f"AveragePool<{POOL}>")),
        (f"QLinearGlobalAveragePool({A}, {Y})", "r = GlobalAveragePool(p)"),
        (f"QLinearGlobalAveragePool<channels_last=1>({A}, {Y})", CHANNELS_LAST.format("GlobalAveragePool")),
    ],
)
def test_a_q_linear_operator_is_its_plain_form(rng, dtype, fused, plain):
    inputs = {"a": draw(rng, dtype, 2, 4, 5, 6), "b": draw(rng, dtype, 1, 4, 5, 6), "flags": rng.random(6) < 0.5}
    middle = np.iinfo(dtype).min + 128
    constants = {f"{name}_zero": dtype(middle + shift) for name, shift in zip("aby", (5, -9, -20), strict=True)}
    constants |= {"a_scale": scales(rng), "b_scale": scales(rng), "y_scale": np.float32(1 / 64)}
    plain = f"p = DequantizeLinear({A}) q = DequantizeLinear({B}) {plain} y = QuantizeLinear(r, {Y})"
    y, ops = run(f"y = ms.{fused}", inputs, constants, dtype)
    assert_allclose(y.astype(int), reference(plain, inputs, constants, dtype).astype(int), atol=1, strict=True)
    plain_y, plain_ops = run(plain, inputs, constants, dtype)
    assert_array_equal(y, plain_y, strict=True)
    assert ops == plain_ops


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("columns", [[], [7]])
@pytest.mark.parametrize(
    ("fused", "plain", "expected_ops"),
    [
        (f"y = ms.QGemm({A}, {B})", "y = MatMul(p, q)", "quantised_matmul"),
        (
            f"t = Transpose(b) y = ms.QGemm<transB=1, alpha=0.5>({A}, t, b_scale, b_zero, steps)",
            "s = Mul(a_scale, b_scale) f = Cast<to=1>(steps) c = Mul(f, s) y = Gemm<alpha=0.5, beta=0.5>(p, q, c)",
            "quantised_matmul",
        ),
        (
            f'r = ms.QGemm({A}, {B}, "", {Y}) y = ms.DequantizeLinear(r, {Y})',
            f"m = MatMul(p, q) r = ms.QuantizeLinear(m, {Y}) y = DequantizeLinear(r, {Y})",
            "quantised_matmul dequantise",
        ),
        (
            "y = ms.MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero, b_zero, bias)",
            "y = Gemm(p, q, bias)",
            "quantised_matmul",
        ),
        (
            f"y = ms.DynamicQuantizeMatMul(x, {B}, bias)",
            "d, s, z = DynamicQuantizeLinear(x) r = DequantizeLinear(d, s, z) y = Gemm(r, q, bias)",
            "choose_coding quantised_matmul",
        ),
    ],
)
def test_a_fused_product_is_one_step(rng, target, columns, fused, plain, expected_ops):
    inputs = {"a": draw(rng, np.uint8, 5, 40), "x": rng.normal(size=(5, 40)).astype(np.float32)}
    constants = {"a_scale": scales(rng), "a_zero": np.uint8(120), "y_scale": np.float32(0.5), "y_zero": np.uint8(130)}
    constants |= {
        "b": draw(rng, np.int8, 40, 7),
        "b_scale": scales(rng, *columns),
        "b_zero": draw(rng, np.int8, *columns),
    }
    constants |= {"bias": scales(rng, 7), "steps": rng.integers(-999, 999, 7, np.int32)}
    plain = f"p = DequantizeLinear({A}) q = DequantizeLinear({B}) {plain.replace('ms.', '')}"
    y, ops = run(fused, inputs, constants, target=target)
    assert_near(y, reference(plain, inputs, constants))
    assert ops == expected_ops
