"""Takes a sentence encoder from the hub through pruning and quantising, and prints the error and the time of each."""

from __future__ import annotations

import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from compress import prune, quantise
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import tilerun

TEXT = """A pruned network keeps only its largest weights, and a quantised one keeps each of them in a single byte.
Either change makes it quicker to run, if the runtime knows how to use it. Both also change its answers, so measure how
far they move before you trust the smaller model with real work."""


def main() -> None:
    """Runs the tutorial."""
    published = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    tokenizer = Tokenizer.from_file(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.no_padding()
    ids = np.array([tokenizer.encode(TEXT).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    def embed(model: tilerun.Model) -> NDArray[Any]:
        mean = model.run(inputs)["last_hidden_state"][0].mean(axis=0)
        return np.asarray(mean / np.linalg.norm(mean))

    with TemporaryDirectory() as name:
        folder = Path(name)
        files = {
            "float": published,
            "int8": quantise(published, folder / "int8.onnx"),
            "50% pruned": prune(published, folder / "half.onnx", 0.5),
            "90% pruned": prune(published, folder / "pruned.onnx", 0.9),
            "80% pruned in fours, int8": quantise(
                prune(published, folder / "fours.onnx", 0.8, 4), folder / "both.onnx"
            ),
        }
        models = {form: tilerun.Model(path) for form, path in files.items()}

    exact = embed(models["float"])
    print(f"| {ids.size} tokens | error | time |\n| --- | ---: | ---: |")
    for form, model in models.items():
        seconds = min(timeit.repeat(partial(embed, model), number=1, repeat=100))
        print(f"| {form} | {np.linalg.norm(embed(model) - exact):.2f} | {seconds * 1e3:.1f} ms |")


if __name__ == "__main__":
    main()
