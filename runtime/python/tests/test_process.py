"""Imports, signals, `fork`, plugins and the command, each in a process of its own."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import onnx.parser
import pytest

import tilerun

COMMAND = [sys.executable, "-m", "tilerun"]
ENDLESS = """
<ir_version: 9, opset_import: ["": 17]>
endless (float[2] x, bool go) => (float[2] y) {
    y = Loop<body = round (int64 i, bool again, float[2] old) => (bool again, float[2] new)
        { new = Neg(old) }>("", go, x)
}
"""


@pytest.fixture(autouse=True)
def ctrl_c_is_heeded():
    """A shell's background job ignores Ctrl-C, and every process that it starts would too."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_numpy_is_all_that_it_imports(python):
    python("""
        import sys, tilerun
        assert (tilerun.SparseMatrix([[2.0]]) @ [3.0]).tolist() == [6]
        assert tilerun.call("popops.neg", [1.0]).tolist() == [-1]
        assert not {"scipy", "torch", "dask", "onnx"} & set(sys.modules)
    """)


def test_after_a_fork(python):
    python("""
        import os, numpy as np, tilerun
        a, x = tilerun.SparseMatrix(np.tri(256), threads=4), np.ones((256, 256), np.float32)
        y = a @ x
        if os.fork() == 0:
            is_same = (a @ x == y).all() and (tilerun.call("popsparse.static_matmul", a, x) == y).all()
            os._exit(0 if is_same else 1)
        assert os.wait()[1] == 0 and (a @ x == y).all()
    """)


def test_after_a_fork_while_another_thread_plans(python):
    encoder = Path(__file__).parents[3] / "config/data/encoder.onnx"
    python(f"""
        import itertools, os, signal, threading, numpy as np, tilerun
        model = tilerun.Model({str(encoder)!r}, threads=1)

        def encode(length):
            return model.run(dict.fromkeys(["ids", "mask"], np.ones((1, length), int)))["hidden"]

        def serve():
            for length in itertools.cycle(range(2, 22)):
                encode(length)

        expected = encode(1)
        threading.Thread(target=serve, daemon=True).start()
        for _ in range(20):
            if os.fork() == 0:
                signal.alarm(120)
                os._exit(0 if encode(23).shape == (1, 23, 64) and (encode(1) == expected).all() else 1)
            assert os.wait()[1] == 0
        os._exit(0)
    """)


def test_ctrl_c_stops_a_product_and_leaves_the_matrix_usable(python):
    python("""
        import os, signal, threading, time, numpy as np, tilerun
        a, x = tilerun.SparseMatrix(np.ones((4096, 4096)), threads=1), np.ones((4096, 16384), np.float32)
        a @ x[:, :256]
        y = np.zeros_like(x)

        def interrupt_once_begun():
            while not (y[0, 0] or y[-1, -1]):
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt_once_begun).start()
        try:
            a.matmul(x, out=y)
        except KeyboardInterrupt:
            pass
        assert not y.all()
        assert (a @ x[:, 0] == 4096).all()
    """)


def test_ctrl_c_stops_the_wait_for_a_file(python):
    python("""
        import os, signal, threading, tilerun
        os.mkfifo("slow.mtx")

        def interrupt_once_open():
            global pipe
            pipe = open("slow.mtx", "w")
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt_once_open).start()
        try:
            tilerun.SparseMatrix("slow.mtx")
        except KeyboardInterrupt:
            pass
    """)


def test_ctrl_c_stops_the_command(tmp_path):
    os.mkfifo(tmp_path / "slow.toml")
    with subprocess.Popen([*COMMAND, "run", tmp_path / "slow.toml"]) as command, (tmp_path / "slow.toml").open("w"):
        command.send_signal(signal.SIGINT)
        assert command.wait(timeout=60) == -signal.SIGINT


@pytest.mark.parametrize("target", ["host", {"preset": "mk2", "tiles": 2}])
def test_ctrl_c_stops_a_loop_without_end_and_leaves_the_model_usable(python, tmp_path, target):
    onnx.save(onnx.parser.parse_model(ENDLESS), tmp_path / "endless.onnx")
    python(f"""
        import os, signal, threading, tilerun
        model = tilerun.Model("endless.onnx", {target!r})
        try:
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            model.run(dict(x=[1, 2], go=True))
        except KeyboardInterrupt:
            assert model.run(dict(x=[1, 2], go=False))["y"].tolist() == [1, 2]
        else:
            raise AssertionError("the loop ended")
    """)


def test_ctrl_c_stops_the_command_in_a_loop_without_end(tmp_path):
    onnx.save(onnx.parser.parse_model(ENDLESS), tmp_path / "endless.onnx")
    with subprocess.Popen([*COMMAND, "run", "endless.onnx", "--set", "outputs.y=y.npy"], cwd=tmp_path) as command:
        with pytest.raises(subprocess.TimeoutExpired):
            command.wait(timeout=1.5)
        command.send_signal(signal.SIGINT)
        assert command.wait(timeout=60) == -signal.SIGINT
    assert os.listdir(tmp_path) == ["endless.onnx"]


@pytest.mark.parametrize(("arguments", "code"), [(["--version"], 0), (["run", "absent.toml"], 1), (["nonesuch"], 2)])
def test_the_commands_exit_codes(arguments, code):
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, "" if code else f"tilerun {tilerun.__version__}\n")


def test_plugins_are_sought_where_asked_and_not_beside_the_interpreter(tmp_path):
    interpreter, library = tmp_path / "python", tmp_path / "libcodelets_broken.so"
    interpreter.write_bytes(Path(sys.executable).read_bytes())
    interpreter.chmod(0o755)
    library.write_text("not a library")
    environment = os.environ | {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": os.pathsep.join(sys.path)}
    environment["LD_LIBRARY_PATH"] = f"{sys.base_prefix}/lib"
    for plugin_path, is_met in ("", False), (str(tmp_path), True):
        done = subprocess.run(
            [interpreter, "-m", "tilerun", "plugins", "--json"],
            env=environment | {"TILERUN_PLUGIN_PATH": plugin_path},
            capture_output=True,
            text=True,
        )
        assert "popsparse" in [plugin["name"] for plugin in json.loads(done.stdout)]
        assert (library.name in done.stderr) == is_met
    with pytest.raises(tilerun.Error, match=library.name):
        tilerun.call("popops.neg", [1.0], plugins=library)
