"""Prunes and quantises ONNX files, to measure speed with. Nothing is retrained, so pruning ruins their accuracy."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnxruntime import quantization

Inputs = dict[str, NDArray[Any]]


def summed_axis(node: onnx.NodeProto) -> int | None:
    """The axis of a layer's weights that it sums over, if it is a layer that is pruned."""
    numbers: dict[str, int] = {attribute.name: attribute.i for attribute in node.attribute}
    if node.op_type in ("MatMul", "Gemm"):
        return numbers.get("transB", 0)
    return 1 if node.op_type == "Conv" and numbers.get("group", 1) == 1 else None


def keep_largest(weights: NDArray[Any], axis: int, sparsity: float, run: int) -> NDArray[Any]:
    """Zeroes the lightest runs of `run` weights along `axis`."""
    runs = weights.reshape(*weights.shape[:axis], -1, run, *weights.shape[axis + 1 :])
    energy = np.square(runs).sum(axis + 1, keepdims=True)
    kept: NDArray[Any] = runs * (energy > np.quantile(energy, sparsity))
    return kept.reshape(weights.shape)


def prune(source: Path, target: Path, sparsity: float, run: int = 1) -> Path:
    """Prunes each layer alike. The file stays dense, with zeros, as pruned models are published."""
    model = onnx.load(source)
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        axis = summed_axis(node)
        # A first layer, which reads three colours, is left whole.
        if axis is not None and (tensor := tensors.get(node.input[1])) and tensor.dims[axis] % 4 == 0:
            pruned = keep_largest(onnx.numpy_helper.to_array(tensor), axis, sparsity, run)
            tensor.CopyFrom(onnx.numpy_helper.from_array(pruned, tensor.name))
    onnx.save(model, target)
    return target


class Samples:
    """Hands inputs to onnxruntime's calibration."""

    def __init__(self, samples: Iterable[Inputs]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Inputs | None:
        """The next, if there is one."""
        return next(self._samples, None)


def quantise(source: Path, target: Path, samples: Iterable[Inputs] | None = None) -> Path:
    """Quantises to 8 bits with onnxruntime's tools: with fixed scales if there are `samples`, and else dynamically."""
    # Seven-bit weights keep onnxruntime itself from saturating on a CPU without VNNI.
    options = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
    if samples is None:
        quantization.quantize_dynamic(source, target, op_types_to_quantize=["MatMul"], **options)
    else:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(source, target, Samples(samples), activation_type=unsigned, **options)
    return target


def quantise_to_four_bits(source: Path, target: Path) -> Path:
    """Quantises each product's weights in blocks of 32, with onnxruntime's tool."""
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True)
    quantiser.process()
    onnx.save(quantiser.model.model, target)
    return target
