"""InferenceSession, in onnxruntime's place."""

import pickle

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import tilerun as ort

MODEL = """
<ir_version: 9, opset_import: ["": 17], producer_name: "maker", domain: "com.example", doc_string: "Two outputs.">
both (float[batch, 2] x, float[2] shift, float16[?] h, bool flag) => (float[batch, 2] a, float[batch, 2] b)
<float[2] shift = {1, 2}> { a = Add(x, shift)  b = Neg(x) }
"""
FEEDS = {"x": np.float32([[3, 4]]), "h": np.float16([0]), "flag": np.array(True)}


@pytest.fixture
def model():
    return onnx.parser.parse_model(MODEL)


@pytest.fixture
def session(model):
    return ort.InferenceSession(model.SerializeToString())


def test_a_run_gives_the_chosen_outputs(session):
    a, b = [[4, 6]], [[-3, -4]]
    for names, expected in (None, [a, b]), ([], [a, b]), (["b"], [b]), (("b", "a", "b"), [b, a, b]):
        assert [y.tolist() for y in session.run(names, FEEDS, ort.RunOptions())] == expected
    (shifted,) = pickle.loads(pickle.dumps(session)).run(["a"], FEEDS | {"x": [[0, 0]], "shift": [0.1, 0.2]})
    assert_array_equal(shifted, np.float32([[0.1, 0.2]]), strict=True)


def test_ports_are_described_as_onnxruntime_does(session, model):
    def described(ports):
        return [(port.name, port.type, port.shape) for port in ports]

    x = ("x", "tensor(float)", ["batch", 2])
    assert described(session.get_inputs()) == [x, ("h", "tensor(float16)", [None]), ("flag", "tensor(bool)", [])]
    assert described(session.get_outputs()) == [("a", *x[1:]), ("b", *x[1:])]
    assert described(session.get_overridable_initializers()) == [("shift", "tensor(float)", [2])]
    model.ir_version = 3
    assert ort.InferenceSession(model.SerializeToString()).get_overridable_initializers() == []


def test_metadata(session, model):
    assert session.get_modelmeta() == ort.ModelMetadata(
        "maker", "both", "com.example", "Two outputs.", "", 2**63 - 1, {}
    )
    model.model_version = 7
    model.graph.doc_string = "Adds and negates."
    onnx.helper.set_model_props(model, {"names": "café, dog"})
    found = ort.InferenceSession(model.SerializeToString().replace(b"maker", b"make\xff")).get_modelmeta()
    assert (found.version, found.graph_description, found.producer_name) == (7, "Adds and negates.", "make\ufffd")
    assert found.custom_metadata_map == {"names": "café, dog"}


def test_threads_are_honoured_and_the_other_options_accepted(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CUDAExecutionProvider", {"device_id": 0}), *ort.get_available_providers()]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(tmp_path / "model.onnx", sess_options=options, providers=providers)
    session.run(None, FEEDS)
    assert session.model.report()["host"]["threads"] == 3
    assert session.get_providers() == list(session.get_provider_options()) == ["CPUExecutionProvider"]
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


@pytest.mark.parametrize(
    ("misuse", "cause"),
    [
        (lambda session: session.run(["aa"], FEEDS), "did you mean `a`"),
        (lambda session: session.run("a", FEEDS), "list of names"),
        (lambda session: session.run(None, [1]), "dict of arrays"),
        (lambda session: session.run(None, {"x": FEEDS["x"]}), "`h` is missing"),
        (lambda session: session.run(None, FEEDS | {"x": [[1], [2, 3]]}), "input `x`"),
        (lambda session: session.run(None, FEEDS, ort.RunOptions(terminate=True)), "terminate"),
        (lambda session: session.io_binding(), "no I/O binding"),
        (lambda session: session.set_providers("CPUExecutionProvider"), "a list"),
        (lambda _: ort.InferenceSession(b"", ["CPUExecutionProvider"]), "SessionOptions"),
        (lambda _: ort.SessionOptions().add_initializer("shift", None), "weights"),
    ],
)
def test_a_misuse_is_named(session, misuse, cause):
    with pytest.raises(ort.Error, match=cause):
        misuse(session)
