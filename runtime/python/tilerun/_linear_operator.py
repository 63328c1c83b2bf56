"""A tensor times a dense weight that is mostly zeros, as the PyTorch operator `tilerun::linear`.

It gives `x @ weight`, or `x @ weight.T`, for a float32 `x` of any number of dimensions.
"""

import math
from typing import Any

import torch
from torch import nn

from tilerun import _autograd, _packed_weights

_autograd.LIBRARY.define(
    "linear(Tensor x, Tensor weight, bool is_transposed, float max_density, int? threads) -> Tensor"
)
_LINEAR: _autograd.Operator = torch.ops.tilerun.linear.default

#: Python has one reference to a tensor, and the dispatcher has another while it calls a kernel.
_REFERENCES_IN_A_KERNEL = 2


def multiply(x: torch.Tensor, weight: torch.Tensor, *arguments: Any) -> torch.Tensor | None:
    """The operator's result, or `None` if it is already known that PyTorch's own product should be used."""
    if not torch.compiler.is_compiling():
        _packed_weights.watch(weight, references=1)
    product = _sparse_product if _autograd.is_unobserved(x) else _LINEAR
    return product(x, weight, *arguments)


def _sparse_product(
    x: torch.Tensor, weight: torch.Tensor, is_transposed: bool, max_density: float, threads: int | None
) -> torch.Tensor | None:
    *batch, width = x.shape
    vector_count = math.prod(batch)
    matrices = _packed_weights.matrices_of(weight, max_density, threads, vector_count)
    # An infinity or a NaN makes a NaN even of a weight that is zero.
    if matrices is None or not math.isfinite(x.sum().item()):
        return None
    vectors = _autograd.as_array(x.contiguous()).reshape(vector_count, width)
    y = matrices[is_transposed].__rmatmul__(vectors)
    return torch.from_numpy(y.reshape(*batch, y.shape[1]))


def _dense_product(x: torch.Tensor, weight: torch.Tensor, is_transposed: bool) -> torch.Tensor:
    with torch.autocast("cpu", enabled=False):
        return x @ (weight.mT if is_transposed else weight).to(x.dtype)


def _compute(x: torch.Tensor, weight: torch.Tensor, is_transposed: bool, *options: Any) -> torch.Tensor:
    _packed_weights.watch(weight, _REFERENCES_IN_A_KERNEL)
    y = _sparse_product(x, weight, is_transposed, *options)
    return _dense_product(x, weight, is_transposed).contiguous() if y is None else y


def _differentiate(x: torch.Tensor, weight: torch.Tensor, is_transposed: bool, *options: Any) -> torch.Tensor:
    if _autograd.has_derivative(weight):
        return _dense_product(x, weight, is_transposed)
    if type(weight) is nn.Parameter:
        # The next kernel would find one reference too many.
        _packed_weights.watch(weight, _REFERENCES_IN_A_KERNEL)
    return _autograd.differentiate(_LINEAR, x, weight, is_transposed, *options)


def _describe(x: torch.Tensor, weight: torch.Tensor, is_transposed: bool, *_: Any) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0 if is_transposed else 1]))


def _batch(
    _: Any, axes: tuple[Any, ...], x: torch.Tensor, weight: torch.Tensor, is_transposed: bool, *options: Any
) -> tuple[torch.Tensor, int]:
    if axes[1] is not None:
        return torch.vmap(_dense_product, (*axes[:2], None))(x, weight, is_transposed), 0
    return _LINEAR(x.movedim(axes[0], 0), weight, is_transposed, *options), 0


_autograd.LIBRARY.impl("linear", _compute, "CPU")
_autograd.LIBRARY.impl("linear", _differentiate, "Autograd")
torch.library.register_fake("tilerun::linear", _describe, lib=_autograd.LIBRARY)
torch.library.register_vmap("tilerun::linear", _batch, lib=_autograd.LIBRARY)
