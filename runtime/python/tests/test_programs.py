"""`call`, `run`, `estimate` and `sweep`."""

import csv
import html
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilerun

SMALL_CHIP = {"preset": "mk1", "tiles": np.int64(4)}


@pytest.mark.parametrize("target", ["host", SMALL_CHIP])
def test_call_takes_every_kind_of_input_and_option(sparse, dense, target):
    w, x = sparse(12, 8), dense(12, 5)
    a = tilerun.SparseMatrix(w, "half", 4).T
    y = tilerun.call("popsparse.static_matmul", a, np.float16(x), target=target, partials=np.float16)
    assert_array_equal(y, np.float16(w.T @ x), strict=True)
    assert_array_equal(tilerun.call("gather.rows", np.float64(x), [3, 0], target=target), x[[3, 0]], strict=True)
    assert_array_equal(tilerun.call("popops.reduce", x.T, axis=1, with_="max", target=target), x.max(0))
    doubled = tilerun.call("popops.scaled_add", w, w, scale=None, target=target)
    assert_array_equal(doubled.to_scipy().toarray(), 2 * w.toarray())


@pytest.mark.parametrize(
    ("keywords", "kind", "cause"),
    [
        ({"target": "bwo"}, "unknown_name", "`bow`"),
        ({"target": {"tilez": 3}}, "unknown_name", "`tiles`"),
        ({"target": {"tiles": "many"}}, "invalid", "target.tiles"),
        ({"target": 5}, "invalid", "target must be"),
        ({"target": SMALL_CHIP | {"tile_bytes": 64}}, "does_not_fit", "bytes"),
        ({"axes": 0}, "unknown_name", "`axis`"),
        ({"axis": object()}, "invalid", "`axis` cannot be"),
        ({"plugins": ["absent.so"]}, "invalid", "absent.so"),
        ({"outputs": 2}, "invalid", "outputs"),
    ],
)
def test_a_wrong_call_has_a_kind_and_a_cause(keywords, kind, cause):
    with pytest.raises(tilerun.Error, match=cause) as failure:
        tilerun.call("popops.reduce", np.ones((64, 64)), **{"axis": 0} | keywords)
    assert failure.value.kind == kind


def test_an_integer_never_wraps():
    with pytest.raises(tilerun.Error, match="input 1: 4294967296 does not fit int"):
        tilerun.call("gather.rows", np.ones((2, 2)), [0, 2**32])


def test_run_agrees_with_estimate_and_saves_nothing(config, dense):
    keywords = {"tensors": {"x": dense(48, 3)}, "settings": {"target.tiles": 4, "tensors.w.block": 4}}
    result = tilerun.run(config, **keywords)
    np.testing.assert_allclose(result.outputs["y"], result.outputs["w"] @ keywords["tensors"]["x"], atol=1e-5)
    assert (result.outputs["w"].block, result.report["target"]["tiles"]) == (4, 4)
    assert result.report["cycles"] == tilerun.estimate(config, **keywords)["cycles"]
    assert list(config.parent.iterdir()) == [config]
    with pytest.raises(tilerun.Error, match=r"layer\.toml.*`tilez`"):
        tilerun.run(config, settings={"target.tilez": 4})


def test_a_result_shows_itself_even_after_pickling(config):
    result = pickle.loads(pickle.dumps(tilerun.run(config)))
    cycles = f"{result.report['cycles']['total']:,}"
    assert repr(result) == f"<tilerun.Result (w: float32 [64, 48], y: float32 [64, 8]) in {cycles} cycles on bow>"
    assert cycles in str(result)
    assert html.escape("<h1>layer.toml</h1>") in result._repr_html_()


def test_a_sweep_has_the_commands_rows(config, capsys):
    inner = "tensors.w.random.shape.1", "tensors.x.random.shape.0"
    vary = {inner: np.array([32, 64]), ("target.tiles", "target.tile_bytes"): [(4, 64), (8, 100_000)]}
    rows = tilerun.sweep(config, vary)
    assert [row["error"] is None for row in rows] == [False, True, False, True]
    assert "4/4" in capsys.readouterr().err

    table = config.with_suffix(".csv")
    varied = "--vary", f"{','.join(inner)}=32,64", "--vary", "target.tiles,target.tile_bytes=(4,64),(8,100000)"
    subprocess.run([sys.executable, "-m", "tilerun", "sweep", config, *varied, "--csv", table], check=True)
    for row, line in zip(rows, csv.DictReader(table.read_text().splitlines()), strict=True):
        assert list(row) == list(line)
        assert row == {key: type(row[key])(cell) if cell else None for key, cell in line.items()}


def test_a_sweep_in_other_processes(config, sparse):
    vary, keywords = {"target.tiles": range(2, 6)}, {"tensors": {"w": sparse(16, 48)}, "by_step": True}
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        rows = tilerun.sweep(config, vary, executor, **keywords)
    assert rows == tilerun.sweep(config, vary, **keywords)
    assert [row["step"] for row in rows] == ["0: popsparse.static_matmul"] * 4


def test_a_sweep_times_the_host(config, capsys):
    host, chip = tilerun.sweep(config, {"target.preset": ["host", "bow"]}, progress=False)
    assert host["cycles"] is None
    assert host["seconds"] > 0
    assert chip["seconds"] == pytest.approx(chip["cycles"] / 1.85e9)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("vary", "cause"),
    [
        ({"target.tilez": [1]}, "`tiles`"),
        ({"target.tiles": [4, "many"]}, "many"),
        ({"target.tiles": 4}, "must be a list"),
        ({"target.tiles": [4], ("target.workers", "target.tiles"): [4]}, "twice"),
        ({("target.workers", "target.tiles"): [(1, 2, 3)]}, "3 values"),
        ({"target.tiles": range(10**12)}, "at most"),
        ({"tensors.x.random.shape": [[77, 4], [78, 4]]}, "77"),
    ],
)
def test_a_wrong_sweep_is_an_error(config, vary, cause):
    with pytest.raises(tilerun.Error, match=cause):
        tilerun.sweep(config, vary)
