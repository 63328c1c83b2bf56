"""Compares modelled cycles with published ones, prints a table, and draws docs/cycle-model.svg."""

from __future__ import annotations

import argparse
import functools
import shlex
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from published import Figure, Overrides, figures

import tilerun

ROOT = Path(__file__).parent.parent
SDK = ROOT / "target/poplar-sdk"
#: The target's fields that were fitted, and the groups that they were fitted to.
CONSTANTS = [
    "exchange_latency_cycles",
    "launch_cycles",
    "message_cycles",
    "result_instructions",
    "result_grain",
    "operand_instructions",
    "partial_instructions",
]
FITTED_GROUPS = ["dense", "static", "static-best", "dynamic-best"]
#: What a refit tries for each constant, as multiples of its value.
FACTORS = [0.5, 0.8, 1.25, 2.0]

Ratios = NDArray[np.float64]


def speed_ratios(cases: Sequence[Figure], overrides: Overrides, folder: Path) -> Ratios:
    """The modelled speed of each case over the published one."""

    def modelled(case: Figure) -> float:
        if case.is_poplar:
            return float(with_sdk(f"{poplar_program()} {case.program}"))
        return case.modelled_from(model_file(case, folder)) if case.is_model else case.modelled(overrides)

    # A model is exported on first use, and a program is built, which two threads must not do at once.
    with ThreadPoolExecutor(1 if any(case.is_model or case.is_poplar for case in cases) else None) as pool:
        modelled_cycles = pool.map(modelled, cases)
        return np.array([case.cycles / cycles for case, cycles in zip(cases, modelled_cycles, strict=True)])


def model_file(case: Figure, folder: Path) -> Path:
    """Exports the case's model, unless an earlier run has."""
    from models import export, made

    name = case.program.split()[0]
    folder.mkdir(parents=True, exist_ok=True)
    return made(folder / f"{name}.onnx", lambda path: export(name, path))


def with_sdk(command: str) -> str:
    """What a command prints, in the folder of the Poplar programs."""
    script = f"source {shlex.quote(str(SDK))}/enable.sh && TILERUN_TARGET=mk2 {command}"
    return subprocess.check_output(["bash", "-c", script], cwd=ROOT / "benchmarks/poplar", text=True)


@functools.cache
def poplar_program() -> str:
    """Builds the SDK and figures.cpp, and returns the command that runs that."""
    subprocess.run([ROOT / "scripts/poplar-sdk", SDK], check=True, stdout=subprocess.DEVNULL)
    program = shlex.quote(str(SDK / "bin/figures"))
    with_sdk(f"g++ -O1 figures.cpp -lpoplar -o {program}")
    return program


def print_row(group: str, ratios: Ratios) -> None:
    """One line of the table."""
    median, bad = np.quantile(abs(ratios - 1), [0.5, 0.9])
    spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
    print(f"| {group} | {len(ratios)} | {median:.0%} | {bad:.0%} | {spread} |", flush=True)


def refit(cases: Sequence[Figure], folder: Path) -> dict[str, int]:
    """Starts from the shipped constants, and gives each in turn the value that suits the cases best."""

    def error(constants: Overrides) -> float:
        return float(np.mean(abs(np.log(speed_ratios(cases, constants, folder)))))

    shipped = tilerun.estimate(ROOT / "config/crossover.toml")["target"]
    best = {name: shipped[name] for name in CONSTANTS}
    least_error = error(best)
    for name in CONSTANTS:
        for value in sorted({round(shipped[name] * factor) for factor in FACTORS} - {shipped[name]}):
            tried = best | {name: value}
            if (its_error := error(tried)) < least_error:
                best, least_error = tried, its_error
    return best


def cross_validate(cases: Sequence[Figure], folder: Path) -> Ratios:
    """Each case's ratio with the constants that were fitted to the other half of the cases."""
    ratios = np.empty(len(cases))
    for half in range(2):
        constants = refit(cases[1 - half :: 2], folder)
        print(f"One half chooses {constants}.", flush=True)
        ratios[half::2] = speed_ratios(cases[half::2], constants, folder)
    return ratios


def draw(groups: dict[str, Ratios], path: Path) -> None:
    """Saves a dot for each case."""
    from matplotlib import pyplot

    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilerun"}):
        figure, axes = pyplot.subplots(figsize=(8, 0.8 + 0.3 * len(groups)), layout="constrained")
        for row, ratios in enumerate(groups.values()):
            spread = np.random.default_rng(0).uniform(-0.3, 0.3, len(ratios))
            axes.plot(ratios, row + spread, ".", color="#2a6fb0", alpha=0.5)
        ticks = [0.5, 0.7, 0.9, 1, 1.1, 1.5, 2, 3]
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_yticks(range(len(groups)), list(groups))
        axes.axvline(1, color="black", linewidth=0.8)
        axes.invert_yaxis()
        axes.set_xlabel("modelled speed over published speed")
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    """Runs the command."""
    everything = figures()
    names = list(dict.fromkeys(case.group for case in everything))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=names, default=names)
    parser.add_argument("--cross-validate", action="store_true", help="refit the constants to half of the products")
    parser.add_argument("--folder", type=Path, default=ROOT / "target/models", help="where the models are kept")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/cycle-model.svg", help="drawn if all groups run")
    arguments = parser.parse_args()
    if arguments.cross_validate:
        cases = [case for case in everything if case.group in FITTED_GROUPS]
        ratios = cross_validate(cases, arguments.folder)
        for name in FITTED_GROUPS:
            print_row(name, ratios[[case.group == name for case in cases]])
        return

    print("| group | cases | median error | 90th percentile | speed ratio |\n| --- | ---: | ---: | ---: | --- |")
    groups = {}
    for name in arguments.groups:
        groups[name] = speed_ratios([case for case in everything if case.group == name], {}, arguments.folder)
        print_row(name, groups[name])
    if arguments.groups == names:
        draw(groups, arguments.chart)


if __name__ == "__main__":
    main()
