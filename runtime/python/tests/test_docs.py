"""The manual's Python examples, `tilerun` commands and links, and the examples in the docstrings."""

import doctest
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import tilerun

ROOT = Path(__file__).parents[3]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}
TUTORIAL = "docs/tutorial.md"
#: Its commands need a plugin to be built, which the command's own tests do.
PLUGIN_GUIDE = "docs/writing-a-plugin.md"
BERT = """
<ir_version: 8, opset_import: ["": 17]>
bert (int64[batch, length] ids, int64[batch, length] mask) => (float[batch, length] hidden) {
    tokens = Mul(ids, mask)
    hidden = Cast<to = 1>(tokens)
}
"""


def can_run(example):
    """The examples in C++ need clang, which `.ci/run` installs."""
    return "config/cpp" not in example or any(shutil.which(f"clang++-{version}") for version in range(16, 31))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(page):
    """The arguments of each `tilerun` command. The other lines install, build or download something."""
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"^(?:tilerun|cargo run --release --) (.*)", script, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines if can_run(line)]


def run_command(arguments, folder):
    done = subprocess.run([sys.executable, "-m", "tilerun", *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{arguments}\n{done.stderr}"


@pytest.fixture
def checkout(tmp_path):
    """A folder with the example configs, and stand-ins for the files that a reader brings."""
    shutil.copytree(ROOT / "config", tmp_path / "config", ignore=shutil.ignore_patterns("out"))
    onnx.save(onnx.parser.parse_model(BERT), tmp_path / "bert.onnx")
    for name in "ids", "mask":
        np.save(tmp_path / f"{name}.npy", np.ones((1, 4), np.int64))
    return tmp_path


@pytest.mark.usefixtures("checkout")
@pytest.mark.parametrize(
    "script",
    [
        pytest.param(script, id=f"{page}-{number}")
        for page in PAGES
        if page != TUTORIAL
        for number, script in enumerate(blocks(page, "python"))
        if can_run(script)
    ],
)
def test_each_example_runs_as_a_script(script, python):
    python(script)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page not in (TUTORIAL, PLUGIN_GUIDE)])
def test_each_pages_commands_succeed(page, checkout):
    for arguments in commands(page):
        run_command(arguments, checkout)


def test_the_tutorials_check_passes_after_every_variation(checkout, python, rng):
    shapes = {"intermediate": (1536, 384), "output": (384, 1536)}
    checkpoint = {
        f"encoder.layer.0.{layer}.dense.{part}": rng.normal(0, 0.05, size).astype(np.float32)
        for layer, shape in shapes.items()
        for part, size in (("weight", shape), ("bias", shape[:1]))
    }
    (checkout / "config/out").mkdir()
    save_file(checkpoint, checkout / "config/out/model.safetensors")

    (check,) = blocks(TUTORIAL, "python")
    costs_of_pruning = []
    for arguments in commands(TUTORIAL):
        run_command(arguments, checkout)
        if "config/minilm/pruned.toml" in arguments:
            dense, pruned, cost = (float(line.split()[-1]) for line in python(check).splitlines())
            assert max(dense, pruned) < 1e-5
            costs_of_pruning.append(cost)
    tenth, tenth_in_blocks, half = costs_of_pruning
    assert half < tenth < tenth_in_blocks


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_to_a_file_and_a_heading(page):
    prose = re.sub(r"^```.*?^```", "", PAGES[page], flags=re.DOTALL | re.MULTILINE)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file


@pytest.mark.parametrize("owner", [tilerun, tilerun.SparseMatrix, tilerun.call])
def test_the_docstrings_examples(owner):
    example = doctest.DocTestParser().get_doctest(owner.__doc__, vars(tilerun) | {"np": np}, owner.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
