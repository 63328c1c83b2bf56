"""The cycle model stays as close to the published figures as the manual says, on a sample of them."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[3] / "benchmarks"))
from published import figures

#: For each group: every how many cases are taken, and the most that their median error may be.
SAMPLES = {
    "dense": (4, 0.08),
    "static": (8, 0.11),
    "layers": (12, 0.1),
    "small": (4, 0.55),
    "depthwise": (1, 0.15),
    "reduce": (1, 0.2),
    "rows": (6, 0.18),
}


@pytest.mark.parametrize("group", SAMPLES)
def test_a_sample_of_each_group_is_near_its_published_cycles(group):
    every, most = SAMPLES[group]
    cases = [case for case in figures() if case.group == group][::every]
    ratios = np.array([case.cycles / case.modelled({}) for case in cases])
    assert np.median(abs(ratios - 1)) < most
    assert 1 / 3 < ratios.min() <= ratios.max() < 3
