"""Times several engines on one job, and draws how they compare."""

from __future__ import annotations

import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from matplotlib import pyplot

ROUNDS = 4
ROUND_SECONDS = 0.15
#: An engine's threads spin for a while after its last call, and would slow the next engine down.
PAUSE_SECONDS = 0.2


@dataclass(frozen=True)
class Result:
    """The seconds that each engine took for one job."""

    job: str
    seconds: dict[str, float]

    @property
    def lead(self) -> float:
        """How many times faster tilerun is than the fastest of the others."""
        return min(seconds for name, seconds in self.seconds.items() if name != "tilerun") / self.seconds["tilerun"]


def milliseconds(seconds: float) -> str:
    """To three significant digits, without an exponent."""
    rounded = float(f"{seconds * 1e3:.3g}")
    return f"{rounded:g} ms"


def race(job: str, engines: Mapping[str, Callable[[], object]]) -> Result:
    """The engines take turns. Each gets the median of its best round, so that a busy moment counts against none."""
    one_call = {name: min(timeit.repeat(call, number=1, repeat=2)) for name, call in engines.items()}
    medians: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(ROUNDS):
        for name, call in engines.items():
            time.sleep(PAUSE_SECONDS)
            medians[name].append(median(timeit.repeat(call, number=1, repeat=3 + int(ROUND_SECONDS / one_call[name]))))
    result = Result(job, {name: min(rounds) for name, rounds in medians.items()})
    times = " | ".join(map(milliseconds, result.seconds.values()))
    print(f"| {job} | {times} | {result.lead:.2f}\N{MULTIPLICATION SIGN} |", flush=True)
    return result


def draw(results: list[Result], label: str, path: Path) -> None:
    """Saves a bar for each job. A loss is red."""
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilerun"}):
        figure, axes = pyplot.subplots(figsize=(8, 0.8 + 0.27 * len(results)), layout="constrained")
        leads = [result.lead for result in results]
        colours = ["#2a6fb0" if lead >= 1 else "#c4452d" for lead in leads]
        axes.bar_label(axes.barh([result.job for result in results], leads, color=colours), fmt="%.2f", padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.set_xlabel(label)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})
