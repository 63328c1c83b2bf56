"""Reads published.tsv, and estimates the cycles of its programs."""

from __future__ import annotations

import ast
import csv
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import tilerun

TABLE = Path(__file__).with_name("published.tsv")
OPERAND = re.compile(r"(?P<shape>[\dx]+)(@(?P<density>[\d.]+)/(?P<block>\d+)|<(?P<below>\d+))?")
WIDTHS = re.compile(r"\{(.*)\}")
#: Keys of `[target]` that are to have other values than the preset's.
Overrides = Mapping[str, int]


@dataclass(frozen=True)
class Figure:
    """One row of the table."""

    group: str
    source: str
    preset: str
    tiles: int
    dtype: str
    partials: str
    cycles: float
    program: str

    @property
    def is_model(self) -> bool:
        """Whether the program is a whole model's name."""
        return self.source == "poprt"

    @property
    def is_poplar(self) -> bool:
        """Whether the program is one of poplar/figures.cpp."""
        return self.group in ("codelets", "chips")

    def modelled(self, overrides: Overrides) -> float:
        """The cycles that tilerun counts for the program."""
        if widths := WIDTHS.search(self.program):
            each = (self._count(WIDTHS.sub(n, self.program), overrides) / int(n) for n in widths[1].split(","))
            return min(each)
        return sum(self._count(program, overrides) for program in self.program.split(" ; "))

    def modelled_from(self, file: Path) -> float:
        """The cycles that tilerun counts for the model in `file`."""
        model = tilerun.Model(file, target=self.preset, precision="half", partials=self.partials)
        shape = [int(size) for size in self.program.split()[1].split("x")]
        inputs = {port.name: np.ones(shape, port.dtype) for port in model.inputs}
        return float(model.estimate(inputs)["cycles"]["total"])

    def _count(self, program: str, overrides: Overrides) -> float:
        tensors: dict[str, Any] = {}
        steps: list[dict[str, Any]] = []
        for op, *words in (step.split() for step in program.split(" | ")):
            inputs = ["y"] if steps else []
            for operand in filter(None, map(OPERAND.fullmatch, words)):
                inputs.append(f"x{len(tensors)}")
                tensors[inputs[-1]] = self._tensor(operand, seed=1 + len(tensors))
            pairs = (word.split("=") for word in words if "=" in word)
            options = {key: ast.literal_eval(value) for key, value in pairs}
            if op.startswith(("poplin.", "popsparse.")):
                options["partials"] = self.partials
            steps.append({"op": op, "inputs": inputs, "outputs": ["y"], "options": options})
        target = {"preset": self.preset, "tiles": self.tiles, **overrides}
        try:
            report = tilerun.estimate(os.devnull, settings={"target": target, "tensors": tensors, "steps": steps})
        except tilerun.Error as error:
            if error.kind != "does_not_fit":
                raise
            return float("inf")
        # The PopSparse measurements leave out sync.
        return float(report["cycles"]["total"] - (report["cycles"]["sync"] if self.source == "popsparse" else 0))

    def _tensor(self, operand: re.Match[str], seed: int) -> dict[str, Any]:
        random: dict[str, Any] = {"shape": [int(size) for size in operand["shape"].split("x")], "seed": seed}
        if operand["below"]:
            return {"random": random | {"below": int(operand["below"])}}
        if operand["density"]:
            sparse = random | {"density": float(operand["density"])}
            return {"random": sparse, "block": int(operand["block"]), "dtype": self.dtype}
        return {"random": random, "dtype": self.dtype}


def figures() -> list[Figure]:
    """Every row, in the table's order."""
    lines = (line for line in TABLE.read_text().splitlines() if not line.startswith("#"))
    _, *rows = csv.reader(lines, delimiter="\t")
    return [
        Figure(group, source, preset, int(tiles), dtype, partials, float(cycles), program)
        for group, source, preset, tiles, dtype, partials, cycles, program in rows
    ]
