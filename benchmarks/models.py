"""Races tilerun against onnxruntime and OpenVINO on whole models, prints a table, and draws docs/models.svg."""

from __future__ import annotations

import argparse
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import openvino
from compress import Inputs, prune, quantise
from huggingface_hub import hf_hub_download
from race import Result, draw, race

import tilerun

ROOT = Path(__file__).parent.parent
TRANSFORMERS = {"DistilBERT": "distilbert/distilbert-base-uncased", "BERT": "google-bert/bert-base-uncased"}
RANDOM = np.random.default_rng(0)


def tokens(batch: int, length: int, with_types: bool = False) -> Inputs:
    """Random words, none of them padding."""
    ids = RANDOM.integers(1000, 30_000, (batch, length))
    types = {"token_type_ids": np.zeros_like(ids)} if with_types else {}
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), **types}


def image() -> Inputs:
    """One image of noise."""
    return {"image": RANDOM.standard_normal((1, 3, 224, 224), np.float32)}


def export(name: str, path: Path) -> None:
    """Fetches a model from the Hugging Face hub, and saves it as ONNX."""
    if name == "MiniLM":
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
        return
    import timm
    import torch
    import transformers

    if name in TRANSFORMERS:
        network, inputs = transformers.AutoModel.from_pretrained(TRANSFORMERS[name]), tokens(2, 8)
        shapes = [{0: "batch", 1: "length"}] * 2
    elif name == "ResNet-50":
        network, inputs, shapes = timm.create_model("resnet50.a1_in1k", pretrained=True), image(), [{0: "batch"}]
    else:
        # Its speed does not depend on its weights, since it is not pruned.
        network, inputs, shapes = timm.create_model("mobilenetv2_100"), image(), None
    examples = tuple(torch.from_numpy(array) for array in inputs.values())
    names = list(inputs)
    torch.onnx.export(network.eval(), examples, path, input_names=names, dynamic_shapes=shapes, verbose=False)


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """`path`, which is made unless an earlier run left it."""
    if not path.exists():
        make(path)
    return path


def jobs(name: str, folder: Path) -> Iterator[tuple[str, Path, Inputs]]:
    """Each form of a model, with its inputs."""
    is_text, with_types = name in ("MiniLM", "DistilBERT"), name == "MiniLM"
    inputs = tokens(1, 128, with_types) if is_text else image()
    published = made(folder / f"{name}.onnx", lambda path: export(name, path))
    yield name, published, inputs
    if name == "MobileNetV2":
        return
    yield f"{name}, 70% pruned", made(folder / f"{name}-70.onnx", lambda path: prune(published, path, 0.7)), inputs
    pruned = made(folder / f"{name}-pruned.onnx", lambda path: prune(published, path, 0.9))
    yield f"{name}, 90% pruned", pruned, inputs
    if is_text:
        yield f"{name}, 90% pruned, 16 tokens", pruned, tokens(1, 16, with_types)
        yield f"{name}, 90% pruned, 8 rows of 256", pruned, tokens(8, 256, with_types)
    samples = None if is_text else [image() for _ in range(4)]
    yield f"{name}, int8", made(folder / f"{name}-int8.onnx", lambda path: quantise(published, path, samples)), inputs
    both = made(folder / f"{name}-both.onnx", lambda path: quantise(prune(published, path, 0.8, 4), path, samples))
    yield f"{name}, int8, 80% pruned in fours", both, inputs


def race_model(job: str, path: Path, inputs: Inputs, threads: int) -> Result:
    """All three engines run the same file. OpenVINO is told the exact shapes, and is kept from using bfloat16."""
    ours = tilerun.Model(path, threads=threads)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    model = openvino.Core().read_model(path)
    model.reshape({name: array.shape for name, array in inputs.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    compiled = openvino.compile_model(model, "CPU", settings)
    engines: dict[str, Callable[[], Any]] = {
        "tilerun": lambda: next(iter(ours.run(inputs).values())),
        "onnxruntime": lambda: session.run(None, inputs)[0],
        "OpenVINO": lambda: compiled(inputs)[0],
    }
    got, expected = engines["tilerun"](), engines["onnxruntime"]()
    # A quantised model turns the last bit of one layer into a whole step of the next.
    if np.linalg.norm(got - expected) > (0.3 if "int8" in job else 1e-3) * np.linalg.norm(expected):
        raise SystemExit(f"{job}: tilerun and onnxruntime disagree")
    return race(job, engines)


def main() -> None:
    """Runs the command."""
    names = ["MiniLM", "DistilBERT", "ResNet-50", "MobileNetV2"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--folder", type=Path, default=ROOT / "target/models", help="where the models are kept")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs/models.svg")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    everything = [job for name in arguments.models for job in jobs(name, arguments.folder)]
    print("| model | tilerun | onnxruntime | OpenVINO | lead |\n| --- | ---: | ---: | ---: | ---: |")
    results = [race_model(*job, arguments.threads) for job in everything]
    draw(results, "times as fast as the faster of onnxruntime and OpenVINO", arguments.chart)


if __name__ == "__main__":
    main()
