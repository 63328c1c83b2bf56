"""Model."""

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


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"x": [0.1]}, "`x`: float would change the float64 0.1"),
        ({"x": [2**24 + 1]}, "16777217"),
        ({"i": [2**31]}, "2147483648 does not fit"),
        ({"i": np.uint32([2**32 - 1])}, "4294967295 does not fit"),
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


@pytest.mark.parametrize("is_external", [False, True])
def test_a_pickle_needs_the_file_only_for_external_data(layer, w, dense, tmp_path, monkeypatch, is_external):
    monkeypatch.chdir(tmp_path)
    onnx.save(layer, "layer.onnx", save_as_external_data=is_external, location="layer.data")
    pickled, x = pickle.dumps(Model("layer.onnx")), dense(2, 32)
    monkeypatch.chdir(tmp_path.parent)
    if not is_external:
        (tmp_path / "layer.onnx").unlink()
    assert_array_equal(pickle.loads(pickled).run({"x": x})["y"], x @ w)


def test_threads_share_a_model(layer, w, dense):
    feeds = [{"x": dense(batch % 7, 32)} for batch in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for feed, result in zip(feeds, pool.map(Model(layer.SerializeToString()).run, feeds), strict=True):
            assert_array_equal(result["y"], feed["x"] @ w)
