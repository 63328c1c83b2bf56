"""Networks whose layers share plans and hand their layouts on, against onnxruntime."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilerun


def network(signature, text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> test {signature} {{{text}}}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    return model.SerializeToString()


def weights(rng, *shape, density=1.0):
    kept = rng.normal(size=shape) * (rng.random(shape) < density)
    return (kept / np.sqrt(density * np.prod(shape[1:]))).astype(np.float32)


def check(model, feeds_in_turn, **options):
    """Returns the plans of all the runs, as one text."""
    reference = onnxruntime.InferenceSession(model)
    loaded = [tilerun.Model(model, threads=threads, **options) for threads in (1, 2, 5)]
    plans = []
    for feeds in feeds_in_turn:
        first, *others = (each.run(feeds)["y"] for each in loaded)
        expected = reference.run(None, feeds)[0]
        tolerance = 1e-2 if options.get("precision") == "half" else 2e-5
        assert_allclose(first, expected, rtol=0, atol=tolerance * np.abs(expected).max(), strict=True)
        for other in others:
            assert_array_equal(other, first)
        plans += [f"{step['op']}: {step['plan']}" for step in loaded[1].report()["steps"]]
    return "\n".join(plans)


@pytest.mark.parametrize("precision", ["float", "half"])
def test_a_convolutional_network_keeps_its_channels_last(rng, precision):
    text = """
        stem = Conv<pads=[2, 2, 2, 2], strides=[2, 2]>(x, w1, b1)  a = Relu(stem)
        same = Conv<pads=[1, 1, 1, 1]>(a, w2)  sum = Add(same, a)
        pooled = MaxPool<kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1>(sum)
        again = Conv<pads=[1, 1, 1, 1]>(pooled, w3)  wide = Conv(again, w4)
        deep = Conv<group=50, pads=[2, 1, 2, 0], dilations=[2, 1]>(wide, w5)  padded = Pad(deep, pads)
        both = Concat<axis=1>(padded, wide)  mean = AveragePool<kernel_shape=[2, 2]>(both)  y = Conv(mean, w6)"""
    shapes = [(32, 3, 5, 5), (32, 32, 3, 3), (40, 32, 3, 3), (50, 40, 1, 1), (50, 1, 3, 3), (3, 100, 1, 1)]
    constants = {f"w{number}": weights(rng, *shape) for number, shape in enumerate(shapes, 1)}
    pads = [0, 0, 0, 1, 0, 0, 0, 0]
    model = network("(float[n, 3, h, w] x) => (float[] y)", text, b1=weights(rng, 32), pads=pads, **constants)
    images = [{"x": rng.normal(size=shape).astype(np.float32)} for shape in [(1, 3, 53, 58), (3, 3, 9, 14)]]
    plans = check(model, images, precision=precision)
    winograd = ["Winograd's 4", "Winograd's 2"] if precision == "float" else []
    assert all(plan in plans for plan in ["depthwise, channels last", "], channels last", *winograd]), plans


@pytest.mark.parametrize(("density", "one_token"), [(1.0, "streamed"), (0.3, "masked"), (0.05, "sliced")])
def test_like_layers_each_multiply_by_their_own_weights(rng, density, one_token):
    layers = [f"p{n} = MatMul(x{n}, u{n}) r{n} = Relu(p{n}) x{n + 1} = MatMul(r{n}, d{n % 3})" for n in range(4)]
    constants = {f"u{n}": weights(rng, 72, 200, density=density) for n in range(4)}
    constants |= {f"d{n}": weights(rng, 200, 72, density=density) for n in range(3)}
    # This layer's values are spread unlike the others'.
    constants["u2"][:, 120:] = 0
    model = network("(float[n, 72] x0) => (float[] y)", " ".join(layers) + " y = Neg(x4)", **constants)
    rows = [{"x0": rng.normal(size=(count, 72)).astype(np.float32)} for count in (7, 1, 3, 17, 40, 1)]
    assert one_token in check(model, rows, weights="dense" if density == 1 else "sparse")

    loaded = tilerun.Model(model, weights="sparse")
    for feeds in rows:
        loaded.run(feeds)
    products = [step["flops"] for step in loaded.report()["steps"] if "matmul" in step["op"]]
    assert products[::2] == pytest.approx([2 * np.count_nonzero(constants[f"u{n}"]) for n in range(4)])


def test_grouped_heads_attend_to_a_cache_that_is_not_repeated(rng):
    text = """
        one = Unsqueeze(cache, two)  each = Expand(one, groups)  heads = Reshape(each, joined)
        keys = Transpose<perm=[0, 1, 3, 2]>(heads)  scores = MatMul(q, keys)  masked = Add(scores, mask)
        shares = Softmax(masked)  y = MatMul(shares, heads)"""
    signature = "(float[1, 6, s, 24] q, float[1, 2, t, 24] cache, float[1, 1, s, t] mask) => (float[] y)"
    model = network(signature, text, two=[2], groups=[1, 2, 3, 1, 24], joined=[1, 6, -1, 24])
    shapes = [
        {"q": (1, 6, s, 24), "cache": (1, 2, t, 24), "mask": (1, 1, s, t)} for s, t in [(1, 37), (17, 17), (2, 1)]
    ]
    plans = check(model, [{name: weights(rng, *shape) * 9 for name, shape in each.items()} for each in shapes])
    assert "popnn.attention" in plans
    assert "a copy" not in plans
