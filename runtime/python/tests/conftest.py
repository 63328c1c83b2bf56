import subprocess
import sys
import textwrap

import numpy as np
import pytest
import scipy.sparse as sp

LAYER = """
target = { preset = "bow", tiles = 8 }
tensors.w.random = { shape = [64, 48], density = 0.1, seed = 1 }
tensors.x.random = { shape = [48, 8], seed = 2 }
steps = [{ op = "popsparse.static_matmul", inputs = ["w", "x"], outputs = ["y"] }]
outputs = { y = "y.npy", w = "w.npz" }
"""


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def dense(rng):
    """Makes arrays of small whole numbers, whose sums are exact in any order."""
    return lambda *shape: rng.integers(-3, 4, shape).astype(np.float32)


@pytest.fixture
def sparse(rng, dense):
    return lambda *shape, density=0.2: sp.csr_array(dense(*shape) * (rng.random(shape) < density))


@pytest.fixture
def config(tmp_path):
    """A sparse layer on eight tiles."""
    path = tmp_path / "layer.toml"
    path.write_text(LAYER)
    return path


@pytest.fixture
def python(tmp_path):
    """Runs a script in a fresh interpreter, and returns what it printed."""

    def run(script):
        (tmp_path / "script.py").write_text(textwrap.dedent(script))
        done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
