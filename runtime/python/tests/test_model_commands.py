"""The command, on models that only ONNX's own tools can write briefly."""

import json
import shlex
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_array_equal


@pytest.fixture
def save(tmp_path):
    def save_model(text, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> test {text}')
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(v), name) for name, v in weights.items())
        onnx.save(model, tmp_path / "model.onnx")

    return save_model


@pytest.fixture
def command(tmp_path):
    def run(line):
        arguments = [sys.executable, "-m", "tilerun", *shlex.split(line), "model.onnx"]
        return subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_a_suggested_flag_can_be_pasted(save, command):
    save("""(float["past + 1", "it's", "-n"] x, float[] "a b.c") => (float[] y) { y = Add(x, "a b.c") }""")
    sizes = command("run").stderr.split("add ")[1].replace("SIZE", "2")
    assert sizes == "--dim 'past + 1'=2 --dim 'it'\\''s'=2 --dim -n=2\n"
    setting = command(f"run {sizes}").stderr.split("add ")[1].replace("file'=FILE", "values'=[1]")
    assert command(f"run {sizes} {setting}").returncode == 0


def test_outputs_whose_shapes_depend_on_values_are_saved(save, command, tmp_path):
    save("""(float[4] x, bool flag, int64 count) => (int64[1, a] places, float[b] chosen, float[c, 4] stack) {
        places = NonZero(x)
        chosen = If<then_branch = a () => (float[8] t) { t = Concat<axis = 0>(x, x) },
            else_branch = b () => (float[4] e) { e = Neg(x) }>(flag)
        stack = Loop<body = c (int64 i, bool go) => (bool go, float[4] row) { row = Neg(x) }>(count, "") }""")
    inputs = "--set tensors.x.values=[0,5,0,7] --set tensors.count.values=3"
    outputs = " ".join(f"--set outputs.{name}={name}.npy" for name in ("places", "chosen", "stack"))
    done = command(f"run {inputs} {outputs} --repeat 2 --report report.json --profile page.html --trace trace.json")
    assert done.returncode == 0, done.stderr
    x = np.float32([0, 5, 0, 7])
    for name, expected in {"places": np.int64([[1, 3]]), "chosen": np.tile(x, 2), "stack": np.stack([-x] * 3)}.items():
        assert_array_equal(np.load(tmp_path / f"{name}.npy"), expected, strict=True)
    for line in "estimate", "run --set target.preset=mk2":
        refused = command(f"{line} {inputs}")
        assert refused.returncode == 1
        assert "on values" in refused.stderr
        assert "model.onnx" in refused.stderr


def test_inspect_counts_a_quantised_weights_zero_points(save, command):
    table = np.uint8([[7, 7, 0], [7, 1, 2]])
    # Two features, with a block of 16 and a part of one.
    packed = np.full((2, 2, 8), 0x88, np.uint8)
    packed[0, 0, 0] = 0x18
    packed[1, 1] = 0x33
    save(
        """(uint8[1, 2] x, int64[1] i, float[1, 20] r, bool flag)
            => (int32[] a, float[] b, float[] c, float[] d, float[] e, float[] f, uint8[] g) {
        a = MatMulInteger(x, columns, , each)
        row = Gather(table, i)
        b = DequantizeLinear(row, scale, seven)
        c = If<then_branch = t () => (float[] t) <int8[2, 2] inner = {0, 0, 0, 1}>
                { t = DequantizeLinear(inner, scale) },
            else_branch = u () => (float[] u) { u = DequantizeLinear<axis = 0>(rows, scales, two) }>(flag)
        d = com.microsoft.MatMulNBits<K = 20, N = 2, bits = 4, block_size = 16>(r, symmetric, steps)
        e = com.microsoft.MatMulNBits<K = 20, N = 2, bits = 4, block_size = 16>(r, offset, steps, nibbles)
        f = DequantizeLinear<axis = 1, block_size = 2>(blocks, block_scales, block_zeros)
        g = Identity(mask) }""",
        **dict.fromkeys(["columns", "table", "rows", "blocks", "mask"], table),
        **dict.fromkeys(["symmetric", "offset"], packed),
        each=np.uint8([7, 1, 2]),
        seven=np.uint8(7),
        two=np.uint8([0, 9]),
        block_zeros=np.uint8([[7, 0], [1, 2]]),
        nibbles=np.uint8([0x88, 0x38]),
        scale=np.float32(1),
        scales=np.ones(2, np.float32),
        steps=np.ones((2, 2), np.float32),
        block_scales=np.ones((2, 2), np.float32),
    )
    weights = json.loads(command("inspect --json").stdout)["weights"]
    assert {weight["name"]: (weight["type"], weight["shape"], weight["nonzeros"]) for weight in weights} == {
        "columns": ("uint8", [2, 3], 2),
        "table": ("uint8", [2, 3], 3),
        "rows": ("uint8", [2, 3], 5),
        "blocks": ("uint8", [2, 3], 1),
        "inner": ("int8", [2, 2], 1),
        "symmetric": ("uint4", [20, 2], 5),
        "offset": ("uint4", [20, 2], 1),
    }


def test_inspect_finds_what_loading_refuses(save, command):
    save(
        """(float[n] x, bool flag) => (float[] a, float[] b) {
        a = Frobnicate(x)
        b = If<then_branch = t () => (float[] t) { t = Pad<mode = "mirror">(x, pads) },
            else_branch = e () => (float[] e) { e = Neg(x) }>(flag) }""",
        pads=[1, 1],
    )
    inspected = command("inspect --json")
    unknown, mode = json.loads(inspected.stdout)["unsupported"]
    assert inspected.returncode == 1
    assert "Frobnicate" in unknown
    assert "mirror" in mode
    assert f"{unknown}; {mode}" in command("run").stderr
