"""Operators that have many forms, and onnxruntime's fused ones, against onnxruntime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import tilerun


def ints(values):
    return np.array(values, np.int32)


def check(rng, text, opset=21, tolerance=1e-4, targets=("host", {"preset": "mk2", "tiles": 8}), **inputs):
    """A tuple stands for random floats of that shape. Outputs start with `y`, and `ms.` is onnxruntime's domain."""
    arrays = {name: rng.normal(size=x).astype(np.float32) if isinstance(x, tuple) else x for name, x in inputs.items()}
    opsets = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{opsets} test () => () {{{text.replace('ms.', 'com.microsoft.')}}}")
    for name, x in arrays.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        shape = x.shape if "Embed" in text else [None] * x.ndim
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, shape))
    outputs = [name for node in model.graph.node for name in node.output if name.startswith("y")]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)
    for port, y in zip(model.graph.output, expected, strict=True):
        port.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
    for target in targets:
        results = tilerun.Model(model.SerializeToString(), target=target).run(arrays)
        for (name, got), y in zip(results.items(), expected, strict=True):
            assert_allclose(got, y, tolerance, tolerance, strict=True, err_msg=f"{name} of {text} on {target}")


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_convolutions_in_up_to_three_dimensions(operator, seed):
    rng = np.random.default_rng(seed)
    axes = 1 + seed % 3
    groups = int(rng.integers(1, 3))
    kernel, strides = rng.integers(1, 4, (2, axes)).tolist()
    attributes = f"group={groups}, strides={strides}"
    if seed % 4 == 0:
        attributes += f', auto_pad="{rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}"'
        kernel = np.maximum(kernel, strides).tolist()
    else:
        attributes += f", dilations={rng.integers(1, 3, axes).tolist()}, pads={rng.integers(0, 3, 2 * axes).tolist()}"
        if operator == "ConvTranspose":
            attributes += f", output_padding={rng.integers(0, strides).tolist()}"
    channels = (3 * groups, 2) if operator == "Conv" else (2 * groups, 3)
    x = (2, 2 * groups, *rng.integers(5, 8, axes).tolist())
    check(rng, f"y = {operator}<{attributes}>(x, w, b)", x=x, w=(*channels, *kernel), b=(3 * groups,))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("...ii->...i", [(2, 4, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("...a, ...a -> ...", [(2, 1, 4), (1, 3, 4)]),
        ("abc->", [(2, 3, 4)]),
    ],
)
def test_einsum(rng, equation, shapes):
    inputs = dict(zip("abc", shapes, strict=False))
    check(rng, f'y = Einsum<equation="{equation}">({", ".join(inputs)})', **inputs)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("call", "gates"),
    [("y, yh, yc = LSTM<", 4), ("y, yh = GRU<", 3), ("y, yh = GRU<linear_before_reset=1, ", 3), ("y, yh = RNN<", 1)],
)
def test_recurrent_layers(rng, call, gates, direction):
    ways = 2 if direction == "bidirectional" else 1
    rows = gates * 19
    text = f'{call}hidden_size=19, direction="{direction}">(x, w, r, b, lengths, h)'
    weights = {"w": (ways, rows, 5), "r": rng.normal(0, 0.2, (ways, rows, 19)).astype("f"), "b": (ways, 2 * rows)}
    check(rng, text, x=(4, 3, 5), lengths=ints([4, 1, 3]), h=(ways, 3, 19), **weights)


QKV = {"q": (2, 3, 16), "k": (2, 5, 16), "v": (2, 5, 16)}
PROJECTED = {"x": (2, 3, 4), "w": (4, 48), "b": (48,)}
PAST = {"pk": (2, 2, 4, 8), "pv": (2, 2, 4, 8)}
SKIPPED = {"x": (2, 3, 8), "s": (2, 3, 8), "g": (8,), "b": (8,)}
TURNS = {"cos": (9, 4), "sin": (9, 4)}
FUSED = [
    ("y = ms.Attention<num_heads=2>(x, w, b, m)", PROJECTED | {"m": ints([2, 3])}),
    ("y = ms.Attention<num_heads=2>(x, w, b, m)", PROJECTED | {"m": ints([2, 3, 0, 1])}),
    ("y = ms.Attention<num_heads=2, scale=0.1>(x, w, b, m)", PROJECTED | {"m": ints([[1, 1, 0], [1, 0, 1]])}),
    ("y = ms.Attention<num_heads=2, qkv_hidden_sizes=[12, 12, 24]>(x, w, b)", PROJECTED),
    ('y = ms.Attention<num_heads=2>(x, w, b, "", "", a)', PROJECTED | {"a": (2, 2, 3, 3)}),
    ('y, yp = ms.Attention<num_heads=2, unidirectional=1>(x, w, b, "", p)', PROJECTED | {"p": (2, 2, 2, 4, 8)}),
    ("y = ms.MultiHeadAttention<num_heads=2>(q, k, v, b, m)", QKV | {"b": (48,), "m": ints([[1, 1, 0, 1, 0]] * 2)}),
    ('y = ms.MultiHeadAttention<num_heads=2>(q, k, v, "", "", a)', QKV | {"a": (1, 2, 3, 5)}),
    (
        'y, yk, yv = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, q, q, "", "", "", pk, pv)',
        {"q": (2, 3, 16)} | PAST,
    ),
    ("y = ms.RotaryEmbedding<num_heads=2>(x, at, cos, sin)", {"x": (2, 3, 16), "at": np.array([4])} | TURNS),
    (
        "y = ms.RotaryEmbedding<interleaved=1, num_heads=2, rotary_embedding_dim=8>(x, at, cos, sin)",
        {"x": (2, 2, 3, 12), "at": np.array([[0, 1, 2], [8, 3, 3]])} | TURNS,
    ),
    ('y, "", "", ys = ms.SkipLayerNormalization<epsilon=0.01>(x, s, g, b, c)', SKIPPED | {"c": (8,)}),
    ('y, "", "", ys = ms.SkipSimplifiedLayerNormalization<epsilon=0.01>(x, s, g, b)', SKIPPED),
    ("y = SimplifiedLayerNormalization<axis=-1, epsilon=0.01>(x, g)", {"x": (2, 3, 8), "g": (8,)}),
    (
        "y, ym = ms.EmbedLayerNormalization(ids, ids, words, places, kinds, g, g, ids)",
        {"ids": ints([[1, 1, 0], [1, 0, 0]]), "words": (5, 8), "places": (4, 8), "kinds": (2, 8), "g": (8,)},
    ),
    ("y = ms.Gelu(x) yb = ms.BiasGelu(x, b) yf = ms.FastGelu(x, b) yq = ms.QuickGelu(x)", {"x": (3, 8), "b": (8,)}),
    ("y = ms.FusedMatMul<alpha=0.5, transA=1, transB=1>(a, b)", {"a": (2, 4, 3), "b": (2, 5, 4)}),
    ("y = ms.FusedMatMul<transBatchA=1, transBatchB=1>(a, b)", {"a": (3, 2, 4), "b": (4, 2, 5)}),
    ('y = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.3, transB=1>(a, a, c)', {"a": (3, 4), "c": (3,)}),
    (
        'y = ms.FusedConv<activation="Clip", activation_params=[-1.0, 2.0]>(x, w, b, s)',
        {"x": (1, 2, 4, 4), "w": (3, 2, 3, 3), "b": (3,), "s": (1, 3, 2, 2)},
    ),
]


@pytest.mark.parametrize(("text", "inputs"), FUSED)
def test_a_fused_operator(rng, text, inputs):
    check(rng, text, **inputs)


@pytest.mark.parametrize("attributes", ["", ", local_window_size=2", ", softcap=2.0", ", do_rotary=1"])
@pytest.mark.parametrize(("past", "new", "totals"), [(0, 4, [4, 4]), (4, 1, [5, 5]), (4, 1, [3, 5]), (4, 2, [6])])
def test_group_query_attention(rng, attributes, past, new, totals):
    batch = len(totals)
    inputs = {"q": (batch, new, 64), "k": (batch, new, 32), "v": (batch, new, 32), "cos": (9, 8), "sin": (9, 8)}
    inputs |= {"pk": (batch, 2, past, 16), "pv": (batch, 2, past, 16)}
    turns = ", cos, sin" if "rotary" in attributes else ""
    head = f"y, yk, yv = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>"
    check(rng, f"{head}(q, k, v, pk, pv, last, total{turns})", last=ints(totals) - 1, total=ints(max(totals)), **inputs)


@pytest.mark.parametrize("attributes", ["is_causal=1", "softcap=1.5, scale=0.3"])
def test_the_standard_attention(rng, attributes):
    text = f"y, yk, yv = Attention<{attributes}>(q, k, k, mask, pk, pv)"
    check(rng, text, 23, q=(2, 4, 3, 8), k=(2, 2, 3, 8), mask=(3, 7), **PAST)


@pytest.mark.parametrize(
    ("opset", "text"),
    [
        (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 1.5]>(x)'),
        (7, "y = Clip<min=-0.5>(x) yp = Pad<pads=[0, 0, 1, 0, 0, 0, 0, 2], value=3.0>(x)"),
        (7, "y = Slice<starts=[1, -3], ends=[9, -1], axes=[1, 3]>(x) yv, yi = TopK<k=2>(x)"),
        (10, "s = Constant<value=float[4] {1, 1, 0.6, 2.5}>() y = Resize(x, s)"),
        (16, "y = LayerNormalization<axis=-1>(x, g, g)"),
        (21, "y = LRN<size=3, alpha=0.3>(x) yn = InstanceNormalization(x, g, g) yp = LpNormalization<axis=1>(x)"),
        (21, 'y = DepthToSpace<blocksize=2, mode="CRD">(x) ys = SpaceToDepth<blocksize=2>(x)'),
    ],
)
def test_older_forms_and_norms(rng, opset, text):
    check(rng, text, opset, x=(2, 4, 6, 4), g=(4,))


@pytest.mark.parametrize("kept", [1, 3, 7, 20])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    "resize",
    [
        *(f'to = Constant<value=float[2] {{1, {scale}}}>() y = Resize<MODE>(c, "", to)' for scale in (3, 1.1, 1.7)),
        'to = Constant<value=int64[2] {2, 7}>() y = Resize<MODE>(c, "", "", to)',
        'to = Shape(c) y = Resize<MODE>(x, "", "", to)',
    ],
)
def test_resize_takes_a_length_that_depends_on_values(rng, kept, mode, resize):
    text = "c = Compress<axis=1>(x, keep) " + resize.replace("MODE", f'mode="{mode}"')
    check(rng, text, targets=["host"], x=(2, 20), keep=np.arange(20) < kept)


@pytest.mark.parametrize("columns", [[], [12]])
def test_an_lstm_with_quantised_weights_is_near_onnxruntimes(rng, columns):
    # onnxruntime also rounds x and the state to bytes.
    inputs = {"x": (4, 2, 5), "b": (2, 24)}
    for name, rows in ("w", 5), ("r", 3):
        inputs[name] = rng.integers(-60, 60, (2, rows, 12), np.int8)
        inputs[f"{name}s"] = rng.uniform(0.005, 0.02, (2, *columns)).astype(np.float32)
        inputs[f"{name}z"] = np.zeros((2, *columns), np.int8)
    attributes = 'hidden_size=3, direction="bidirectional"'
    text = f'y, yh, yc = ms.DynamicQuantizeLSTM<{attributes}>(x, w, r, b, "", "", "", "", ws, wz, rs, rz)'
    check(rng, text, tolerance=0.03, **inputs)


@pytest.mark.parametrize(
    "call",
    [
        'Conv<auto_pad="SAME_UPPER", strides=[2, 3]>(crop, w)',
        'MaxPool<auto_pad="SAME_LOWER", strides=[2, 2], kernel_shape=[3, 4]>(crop)',
        'AveragePool<auto_pad="SAME_UPPER", strides=[3, 2], kernel_shape=[3, 3]>(crop)',
        "ConvTranspose<strides=[2, 2], output_shape=[11, 9]>(crop, w)",
    ],
)
def test_padding_may_depend_on_values(rng, call):
    bounds = {"starts": np.array([0, 1, 1, 2]), "ends": np.array([1, 3, 6, 6])}
    check(rng, f"crop = Slice(x, starts, ends) y = {call}", x=(1, 3, 7, 7), w=(2, 2, 3, 3), **bounds)


def test_an_axis_may_be_an_input(rng):
    for axis in 0, -1:
        check(rng, "y = CumSum(x, axis)", x=(2, 3), axis=np.array(axis))


def test_a_crop_past_the_axis_takes_from_the_other_sides_padding():
    text = "test (float[3] x) => (float[?] y) <int64[2] pads = {-4, 2}, float fill = {7}> { y = Pad(x, pads, fill) }"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    assert tilerun.Model(model.SerializeToString()).run({"x": np.float32([1, 2, 3])})["y"].tolist() == [7]


def test_a_layer_norm_whose_squares_overflow_gives_zeros():
    x = np.float32([[3.35e32, 1.4e31]])
    assert tilerun.call("popnn.layer_norm", x, np.ones(2, np.float32), np.zeros(2, np.float32)).tolist() == [[0, 0]]


@pytest.mark.parametrize("heads", [1, 4])
def test_grouped_attention_takes_a_bias_for_all_heads_or_for_each(rng, heads):
    call = 'ms.GroupQueryAttention<num_heads=4, kv_num_heads=2>(q, k, v, "", "", last, total, "", "", "", bias)'
    shapes = {"q": (1, 3, 32), "k": (1, 3, 16), "v": (1, 3, 16), "bias": (1, heads, 3, 3)}
    check(rng, f"y, yk, yv = {call}", last=ints([2]), total=ints(3), **shapes)


@pytest.mark.parametrize(("queries", "keys"), [(1, 4), (2, 4), (3, 3), (3, 2)])
def test_the_last_query_of_causal_attention_sees_every_key(rng, queries, keys):
    call = "ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v)"
    check(rng, f"y = {call}", q=(1, queries, 8), k=(1, keys, 8), v=(1, keys, 8))
