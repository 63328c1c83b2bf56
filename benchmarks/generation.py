"""Races tilerun against onnxruntime at generating text with a cache, where each token is a new shape."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from compress import Inputs, prune, quantise_to_four_bits
from models import ROOT, made
from numpy.typing import NDArray
from race import race

import tilerun

PROMPT_TOKENS = 32
#: Far more shapes than either engine keeps plans for.
NEW_TOKENS = 128
CACHE = "past_key_values."


def logits_of_each_token(session: Any) -> Iterator[NDArray[np.float32]]:
    """Runs a prompt and then one token at a time, over and over. Every engine gets the same tokens."""
    ports = {port.name: port.shape for port in session.get_inputs()}
    results = [port.name for port in session.get_outputs()]
    while True:
        cache: Inputs = {
            name: np.zeros((1, shape[1], 0, shape[3]), np.float32)
            for name, shape in ports.items()
            if name.startswith(CACHE)
        }
        seen = 0
        for count in [PROMPT_TOKENS] + [1] * NEW_TOKENS:
            positions = np.arange(seen, seen + count)[None]
            seen += count
            text = {"input_ids": 1000 + positions, "position_ids": positions}
            text["attention_mask"] = np.ones((1, seen), np.int64)
            inputs = {name: array for name, array in text.items() if name in ports} | cache
            outputs = dict(zip(results, session.run(None, inputs), strict=True))
            cache = {name: outputs[name.replace(CACHE, "present.")] for name in cache}
            yield outputs["logits"]


def race_generation(job: str, path: Path, threads: int) -> None:
    """Prints each engine's time for one token."""
    engines: dict[str, Callable[[], NDArray[np.float32]]] = {}
    module: Any
    for module in tilerun, onnxruntime:
        options = module.SessionOptions()
        options.intra_op_num_threads = threads
        engines[module.__name__] = partial(next, logits_of_each_token(module.InferenceSession(path, options)))
    for _ in range(2):
        got, expected = (next_token() for next_token in engines.values())
        if np.linalg.norm(got - expected) > 1e-2 * np.linalg.norm(expected):
            raise SystemExit(f"{job}: tilerun and onnxruntime disagree")
    race(job, engines)


def main() -> None:
    """Runs the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a decoder that Optimum exported for text-generation-with-past")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=ROOT / "target/models", help="where its other forms are kept")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    source = arguments.model
    name = source.resolve().parent.name
    forms = {
        "float": source,
        "70% pruned": made(arguments.folder / f"{name}-70.onnx", lambda path: prune(source, path, 0.7)),
        "4 bits": made(arguments.folder / f"{name}-q4.onnx", lambda path: quantise_to_four_bits(source, path)),
    }
    print("| weights | tilerun | onnxruntime | lead |\n| --- | ---: | ---: | ---: |")
    for job, path in forms.items():
        race_generation(job, path, arguments.threads)


if __name__ == "__main__":
    main()
