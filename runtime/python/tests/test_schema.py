"""`tilerun schema` and `tilerun run` agree on which configs are right. The validator is why this is in Python."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import numpy as np
import pytest

tomllib = pytest.importorskip("tomllib", reason="Python 3.10 cannot read TOML")

COMMAND = [sys.executable, "-m", "tilerun"]
EXAMPLES = sorted((Path(__file__).parents[3] / "config").glob("*.toml"))
X = "tensors.x.values = [1, 2]\n"
SPARSE = "tensors = { w = { values = [[2]], sparse = true }, x.values = [[3]] }\n"
IMAGES = "tensors = { w.values = [[[[2]]]], x.values = [[[[3]]]] }\n"


def step(op, options):
    return f"steps = [{{ op = '{op}', inputs = ['x', 'w'], outputs = ['y'], options = {{ {options} }} }}]"


RIGHT = [
    "target = { preset = 'bow', clock_hz = 1.85e9, l1_bytes = 0 }",
    "tensors.x = { file = 'x.NPY', shape = [2, 2], keep = 0.5, block = 2 }",
    "tensors.x = { random = { shape = [4, 4] }, sparse = true, block = 2 }",
    "tensors.x = { random = { shape = [4], below = 3 }, dtype = 'short' }",
    "tensors.x = { values = true, shape = [3] }\noutputs.x = 'x.mtx.gz'",
    X + "steps = [{ op = 'popops.neg', inputs = ['x'], outputs = ['y'] }]",
    SPARSE + step("popsparse.dynamic_matmul", "available_memory = 1, max_density = 1"),
    IMAGES + step("poplin.conv2d", "stride = [1, 2], groups = 1"),
]
WRONG = [
    SPARSE + step("popsparse.dynamic_matmul", "max_density = 2"),
    IMAGES + step("poplin.conv2d", "available_memory = 0"),
    IMAGES + step("poplin.conv2d", "stride = [0, 1]"),
    IMAGES + step("poplin.conv2d", "dilation = [0, 1]"),
    IMAGES + step("poplin.conv2d", "groups = 0"),
    "target.tiles = 0",
    "target = { preset = 'bow', workers = 33 }",
    "target.l1_bytes = 0",
    "target.amp_units_half = 9",
    "tensors.x.dtype = 'half'",
    "tensors.x = { file = 'x.NPY', values = 1 }",
    "tensors.x.file = 'x.csv'",
    "tensors.x = { values = [1], key = 'a' }",
    "tensors.x.values = [['one']]",
    "tensors.x = { values = [[1, 2], [3, 4]], block = 2 }",
    "tensors.x = { random = { shape = [4, 4] }, keep = 0.5 }",
    "tensors.x = { random = { shape = [4] }, dtype = 'int' }",
    "tensors.x.random = { shape = [4], density = 0.5 }",
    "tensors.x.random.shape = [1, 1, 1, 1, 1, 1, 1, 1, 1]",
    X + "outputs.x = 'x.json'",
    X + "steps = [{ inputs = ['x'], outputs = ['y'] }]",
    X + "steps = [{ op = 'popops.neg', outputs = ['y'] }]",
    X + "steps = [{ op = 'popops.neg', inputs = ['x'] }]",
    X + "steps = [{ op = 'popops.nonesuch', inputs = ['x'], outputs = ['y'] }]",
    X + "steps = [{ op = 'popops.neg', inputs = ['x'], outputs = ['y'], tiles = 2 }]",
    X + "steps = [{ op = 'popops.neg', model = 'm.onnx', inputs = ['x'], outputs = ['y'] }]",
    X + "steps = [{ model = 'm.onnx', inputs = ['x'], outputs = ['y'], options.weights = 'light' }]",
    X + "steps = [{ vertex = 'popops::Nonesuch' }]",
    X + "steps = [{ vertex = 'popops::Cast<float,half>', fields.to = 'y' }]",
]


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(subprocess.run([*COMMAND, "schema"], capture_output=True, check=True).stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("text", RIGHT + WRONG)
def test_the_schema_takes_what_the_command_takes(validator, text, tmp_path):
    with (tmp_path / "x.NPY").open("wb") as file:
        np.save(file, np.ones(4))
    (tmp_path / "job.toml").write_text(text)
    done = subprocess.run([*COMMAND, "run", "job.toml"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == (0 if text in RIGHT else 1), done.stderr
    assert validator.is_valid(tomllib.loads(text)) == (text in RIGHT)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_fit_the_schema(validator, path):
    validator.validate(tomllib.loads(path.read_text()))


def test_a_config_with_plugins_of_its_own_may_name_any_op(validator):
    step = {"op": "mine.scale", "inputs": ["x"], "outputs": ["y"]}
    validator.validate({"plugins": {"paths": ["mine"]}, "steps": [step]})
