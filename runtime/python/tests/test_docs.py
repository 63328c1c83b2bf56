"""The examples in docs/python.md and in the docstrings."""

import doctest
import re
from pathlib import Path

import numpy as np
import pytest

import tilerun

ROOT = Path(__file__).parents[3]
SECTIONS = {
    section.splitlines()[0]: "\n".join(blocks)
    for section in re.split(r"^##+ ", (ROOT / "docs/python.md").read_text(), flags=re.MULTILINE)
    if (blocks := re.findall(r"^```python\n(.*?)^```", section, re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("heading", SECTIONS)
def test_each_sections_example_runs_as_a_script(heading, python, tmp_path):
    (tmp_path / "config").symlink_to(ROOT / "config")
    python(SECTIONS[heading])


@pytest.mark.parametrize("owner", [tilerun, tilerun.SparseMatrix, tilerun.call])
def test_the_docstrings_examples(owner):
    example = doctest.DocTestParser().get_doctest(owner.__doc__, vars(tilerun) | {"np": np}, owner.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
