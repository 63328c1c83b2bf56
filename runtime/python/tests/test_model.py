"""Model."""

import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from numpy.testing import assert_array_equal

import tilerun
from tilerun import Model, Port


def graph(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> test {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


@pytest.fixture
def w(sparse):
    return sparse(32, 16).toarray()


@pytest.fixture
def layer(w):
    return graph("(float[batch, 32] x) => (float[batch, 16] y) { y = MatMul(x, w) }", w=w)


@pytest.fixture(scope="module")
def typed():
    signature = "(float[n] x, int64[n] i, bool[?] b) => (bool[n] not_b, int64[n] minus_i, float[n] minus_x)"
    return Model(graph(signature + "{ minus_x = Neg(x)  minus_i = Neg(i)  not_b = Not(b) }").SerializeToString())


def test_ports_and_results_have_the_models_types(typed):
    assert typed.inputs == [Port("x", np.float32, ("n",)), Port("i", np.int64, ("n",)), Port("b", bool, (None,))]
    assert repr(typed).startswith("<tilerun.Model (x: float32 [n], i: int64 [n], b: bool [?]) -> (not_b: bool [")
    results = typed.run({"b": [0, 1], "i": np.array([2.0, 3.0]), "x": np.array([0.5, np.nan])})
    assert list(results) == [port.name for port in typed.outputs] == ["not_b", "minus_i", "minus_x"]
    expected = np.array([True, False]), np.int64([-2, -3]), np.float32([-0.5, np.nan])
    for result, wanted in zip(results.values(), expected, strict=True):
        assert_array_equal(result, wanted, strict=True)
    assert typed.run({"x": torch.ones(1), "i": [1], "b": [True]})["minus_i"].dtype == torch.int64


def test_int64_has_64_bits(typed):
    assert typed.run({"x": [1], "i": [2**62 + 1], "b": [1]})["minus_i"].tolist() == [-(2**62) - 1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": [0.1]}, "`x`: float would change the float64 0.1"),
        ({"x": [2**24 + 1]}, "16777217"),
        ({"i": [2.0**63]}, "does not fit"),
        ({"i": np.uint64([2**63])}, "9223372036854775808 does not fit"),
        ({"i": [0.5]}, "0.5 does not fit"),
        ({"i": [np.nan]}, "nan does not fit"),
        ({"b": [2]}, "2 does not fit bool"),
        ({"xx": [1]}, "did you mean `x`"),
        ({"x": [[1]]}, r"\[1, 1\]"),
    ],
)
def test_no_input_is_changed_by_conversion(typed, change, cause):
    with pytest.raises(tilerun.Error, match=cause):
        typed.run({"x": [1], "i": [1], "b": [1]} | change)


def test_a_sparse_input_stays_sparse(sparse, dense):
    model = Model(graph("(float[n, n] a, float[n, 4] x) => (float[n, 4] y) { y = MatMul(a, x) }").SerializeToString())
    a, x = sparse(20, 20), dense(20, 4)
    for form in a.astype(np.float64).tocoo(), tilerun.SparseMatrix(a.T).T:
        assert_array_equal(model.run({"a": form, "x": x})["y"], a @ x)
        assert any(step["op"].startswith("popsparse") for step in model.report()["steps"])


def test_a_report_and_an_estimate_on_a_chip(layer, dense):
    model, feeds = (
        Model(layer.SerializeToString(), {"preset": "bow", "tiles": 4}, weights="sparse"),
        {"x": dense(3, 32)},
    )
    with pytest.raises(tilerun.Error, match="not run yet"):
        model.report()
    model.run(feeds)
    assert model.report()["cycles"] == pickle.loads(pickle.dumps(model)).estimate(feeds)["cycles"]
    with pytest.raises(tilerun.Error, match="did you mean `weights`"):
        Model(layer.SerializeToString(), weight="sparse")


def test_an_estimate_takes_shapes(layer, typed, dense):
    model = Model(layer.SerializeToString(), {"preset": "bow", "tiles": 4})
    expected = model.estimate({"x": dense(3, 32)})["cycles"]
    for shape in (3, 32), [3, 32], torch.Size([3, 32]):
        assert model.estimate({"x": shape})["cycles"] == expected
    assert model.estimate({"x": (30, 32)})["cycles"]["total"] > expected["total"]
    assert typed.estimate({"x": (3,), "i": [5, 6, 7], "b": (3,)})["steps"]
    for shape, cause in ((3, 31), r"not float \[3, 31\]"), ((-1, 32), "no shape"), ((2**31, 2**20), "input `x`"):
        with pytest.raises(tilerun.Error, match=cause):
            model.estimate({"x": shape})


@pytest.mark.parametrize("is_external", [False, True])
def test_a_pickle_needs_the_file_only_for_external_data(layer, w, dense, tmp_path, monkeypatch, is_external):
    monkeypatch.chdir(tmp_path)
    onnx.save(layer, "layer.onnx", save_as_external_data=is_external, location="layer.data")
    pickled, x = pickle.dumps(Model("layer.onnx")), dense(2, 32)
    monkeypatch.chdir(tmp_path.parent)
    if not is_external:
        (tmp_path / "layer.onnx").unlink()
    assert_array_equal(pickle.loads(pickled).run({"x": x})["y"], x @ w)


@pytest.mark.parametrize("is_external", [False, True])
def test_no_pickle_or_copy_picks_up_other_weights(layer, w, dense, tmp_path, is_external):
    onnx.save(layer, tmp_path / "layer.onnx", save_as_external_data=is_external, location="layer.data")
    model, x = Model(tmp_path / "layer.onnx"), dense(2, 32)
    path = tmp_path / ("layer.data" if is_external else "layer.onnx")
    path.touch()
    earlier = pickle.dumps(model)

    status = path.stat()
    path.write_bytes(path.read_bytes().replace(w.tobytes(), (w + 1).tobytes()))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    for twin in copy.copy(model), copy.deepcopy(model):
        assert_array_equal(twin.run({"x": x})["y"], x @ w)
    with pytest.raises(tilerun.Error, match="have changed"):
        pickle.dumps(model)
    if is_external:
        with pytest.raises(tilerun.Error, match="have changed"):
            pickle.loads(earlier)
    else:
        assert_array_equal(pickle.loads(earlier).run({"x": x})["y"], x @ w)


def test_an_input_with_a_default_may_be_given(w, dense):
    listed = graph("(float[2, 32] x, float[32, 16] w) => (float[2, 16] y) { y = MatMul(x, w) }", w=w)
    model, x, other = Model(listed.SerializeToString()), dense(2, 32), dense(32, 16)
    assert [port.name for port in model.inputs] == ["x"]
    assert model.optional_inputs == [Port("w", np.float32, (32, 16))]
    assert_array_equal(model.run({"w": other, "x": x})["y"], x @ other)
    assert_array_equal(model.run({"x": x})["y"], x @ w)


def test_several_sparse_inputs_are_replaced_in_every_run(sparse, dense):
    signature = "(float[9, 9] a, float[9, 9] b, float[9, 4] x) => (float[9, 4] y)"
    model = Model(graph(signature + "{ h = MatMul(a, x)  y = MatMul(b, h) }").SerializeToString())
    a, b, x = sparse(9, 9), sparse(9, 9), dense(9, 4)
    for scale in 1, 2:
        assert_array_equal(model.run({"a": a * scale, "b": b * scale, "x": x})["y"], b @ (a @ x) * scale**2)


def test_many_long_ranges_are_refused():
    ranges = " ".join(f"r{n} = Range(zero, end, one) s{n + 1} = Add(s{n}, r{n})" for n in range(60))
    bounds = {"zero": np.array(0), "end": np.array(2**24), "one": np.array(1)}
    with pytest.raises(tilerun.Error, match="table"):
        Model(graph(f"(int64[1] s0) => (int64[n] s60) {{ {ranges} }}", **bounds).SerializeToString())


def test_threads_share_a_model(layer, w, dense):
    feeds = [{"x": dense(batch % 7, 32)} for batch in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for feed, result in zip(feeds, pool.map(Model(layer.SerializeToString()).run, feeds), strict=True):
            assert_array_equal(result["y"], feed["x"] @ w)


def test_constants_are_folded_without_the_callers_flush_to_zero():
    text = "(float[1] x) => (float[1] y) { tiny = Mul(a, a)  c = Div(tiny, a)  y = Div(c, x) }"
    model, x = graph(text, a=np.float32([2**-70])).SerializeToString(), np.float32([2**-70])
    torch.set_flush_denormal(True)
    try:
        y = Model(model).run({"x": x})["y"]
    finally:
        torch.set_flush_denormal(False)
    assert y == 1
