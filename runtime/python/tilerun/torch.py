"""Faster PyTorch models, where their `Linear` layers are pruned."""

from __future__ import annotations

import collections
import copy
import functools
import warnings
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.utils import parametrize

from tilerun import _arguments, _autograd, _folding, _linear_operator, _packed_weights
from tilerun._error import Error, wrong_type

__all__ = ["SparseLinear", "accelerate"]

_Module = TypeVar("_Module", bound=nn.Module)

#: A smaller layer takes PyTorch less time than the way to tilerun and back.
_FEWEST_WEIGHTS = 128 * 128
_MAX_DENSITY = 0.3
_DTYPES = torch.float32, torch.bfloat16


def accelerate(module: _Module, *, max_density: float = _MAX_DENSITY, threads: int | None = None) -> _Module:
    """A copy of `module` whose pruned `Linear` layers run in tilerun, where that is faster.

    A `Linear`, or a `Conv1D` of transformers, is swapped if it is float32 or bfloat16, on the CPU, has at least 16,384
    weights, and enough of them are zero. The zeros may be in the weight itself, or come from `torch.nn.utils.prune` or
    a parametrization. Such a layer's weight is frozen; gradients still reach its input, its bias and all other
    parameters. If no layer is swapped, a warning says why.

    Args:
        module: Any module. It is left as it is.
        max_density: The largest share of a layer's weights that may be other than zero.
        threads: The most threads that one layer uses; by default, as many as PyTorch has now.
    """
    if not isinstance(module, nn.Module):
        raise wrong_type("module", "a torch.nn.Module", module)
    if not isinstance(max_density, int | float) or not 0 <= max_density <= 1:
        raise Error(f"max_density is a share from 0 to 1, not {max_density!r}")
    threads = _arguments.threads(threads) or torch.get_num_threads()

    # Tensors that were made in inference mode could take no part in a gradient later.
    with torch.inference_mode(False), torch.no_grad():
        result = _copy(module)
        owners = collections.Counter(id(tensor) for layer in result.modules() for tensor in layer.parameters(False))
        layers = [layer for layer in result.modules() if isinstance(layer, nn.Linear) or _sparse_class(layer)]
        obstacles = [_swap(layer, float(max_density), threads, owners) for layer in layers]
    if all(obstacles):
        reasons = "; ".join(f"{count} with {reason}" for reason, count in collections.Counter(obstacles).items())
        warnings.warn(f"accelerate swapped no layer: it found {reasons or 'no Linear layer'}", stacklevel=2)
    for layer in result.modules():
        if isinstance(layer, nn.TransformerEncoderLayer) and SparseLinear in map(type, layer.children()):
            # Its fused path would read the dense weights and never call the layers.
            layer.activation_relu_or_gelu = 0
    return result


class _Sparse(nn.Module):
    """What a swapped layer adds to its own class."""

    # TorchScript would refuse annotations here.
    _max_density = _MAX_DENSITY
    _threads = None
    _recipe = None

    def _sparse_forward(self: Any, x: torch.Tensor, is_transposed: bool) -> torch.Tensor | None:
        """The layer's result, or `None` if that is PyTorch's to compute or to refuse."""
        # Reading a parametrized weight would compute it once too often.
        weight = self._parameters.get("weight")
        if weight is None or not _can_multiply(x, weight):
            return None
        bias = self.bias
        if x.size(-1) != weight.size(int(is_transposed)):
            return None
        outputs = weight.size(int(not is_transposed))
        if bias is not None and not (bias.dtype == x.dtype and bias.is_cpu and bias.shape == (outputs,)):
            return None
        y = _linear_operator.multiply(x.float(), weight, is_transposed, self._max_density, self._threads)
        if y is None:
            return None
        if bias is not None:
            y = y.add_(bias) if _autograd.is_unobserved(bias) else y + bias
        return y if y.dtype == x.dtype else y.to(x.dtype)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any, **options: Any) -> None:
        if "weight" in self._parameters:
            with torch.no_grad():
                _folding.fold_checkpoint(state_dict, prefix, self._recipe)
        super()._load_from_state_dict(state_dict, prefix, *arguments, **options)


class SparseLinear(_Sparse, nn.Linear):
    """A `Linear` layer that multiplies by the non-zeros of its weight. `accelerate` makes them.

    It keeps the dense `weight` and follows every change of it. PyTorch's own product is used where tilerun's cannot be,
    or would be slower: for another type or device, under autocast, in an exported graph, and for a weight that is being
    trained or is no longer sparse.
    """

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Gives `input @ weight.T + bias`."""
        # TorchScript compiles nothing under this test.
        if not torch.jit.is_scripting():
            if type(input) is torch.Tensor and input.is_nested and input.dim() == 3:
                return self._nested_forward(input)
            output = self._sparse_forward(input, is_transposed=True)
            if output is not None:
                return output
        return nn.functional.linear(input, self.weight, self.bias)

    def _nested_forward(self, input: torch.Tensor) -> torch.Tensor:
        sequences = input.unbind()
        rows = self.forward(torch.cat(sequences)).split([len(sequence) for sequence in sequences])
        return torch.nested.as_nested_tensor(list(rows))


@functools.cache
def _sparse_conv1d(conv1d: Any) -> type[nn.Module]:
    """The swapped form of transformers' `Conv1D`, which is a `Linear` whose weight is stored transposed."""

    class SparseConv1D(_Sparse, conv1d):
        def forward(self, x: torch.Tensor) -> Any:
            output = self._sparse_forward(x, is_transposed=False)
            return conv1d.forward(self, x) if output is None else output

        def __reduce__(self) -> tuple[Any, ...]:
            return _new_sparse_conv1d, (conv1d,), self.__getstate__()

    return SparseConv1D


def _new_sparse_conv1d(conv1d: Any) -> nn.Module:
    return object.__new__(_sparse_conv1d(conv1d))


def _can_multiply(x: torch.Tensor, weight: torch.Tensor) -> bool:
    return (
        type(weight) is nn.Parameter
        and type(x) in (torch.Tensor, nn.Parameter)
        and not _autograd.is_exporting()
        and x.dtype == weight.dtype
        and x.dtype in _DTYPES
        and x.is_cpu
        and weight.is_cpu
        and x.layout == weight.layout == torch.strided
        and not x.is_nested
        and x.dim() > 0
        and weight.dim() == 2
        and not (weight.requires_grad and torch.is_grad_enabled())
        and not torch.is_autocast_enabled("cpu")
    )


def _copy(module: _Module) -> _Module:
    # A pruned module holds its masked weight as a result of autograd, which `deepcopy` refuses.
    results = (value for layer in module.modules() for value in vars(layer).values() if torch.is_tensor(value))
    copies = {id(tensor): tensor.detach().clone() for tensor in results if not tensor.is_leaf}
    try:
        return copy.deepcopy(module, copies)
    except (TypeError, RuntimeError) as error:
        raise Error(f"the module cannot be copied: {error}", "unsupported") from error


def _sparse_class(layer: nn.Module) -> type[nn.Module] | None:
    # A subclass may compute something else, and the one in MultiheadAttention is never called.
    kind: Any = parametrize.type_before_parametrizations(layer)
    if kind in (nn.Linear, SparseLinear):
        return SparseLinear
    if kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."):
        return _sparse_conv1d(kind)
    is_swapped_conv1d = kind.__module__ == __name__
    return kind if is_swapped_conv1d else None


def _swap(layer: Any, max_density: float, threads: int, owners: collections.Counter[int]) -> str | None:
    """Changes a layer's class in place, so that its hooks and all that share it are kept, or says what prevents it."""
    kind = _sparse_class(layer)
    if kind is None or "forward" in vars(layer):
        return "a class or a `forward` of its own"
    if any(owners[id(source)] > 1 for source in _folding.sources(layer)):
        return "a weight that is computed from a shared parameter"
    weight = _folding.folded_weight(layer)
    if weight is None:
        return "a weight that may differ in each call"
    is_plain = type(weight) in (torch.Tensor, nn.Parameter) and weight.layout == torch.strided
    if not (is_plain and weight.is_cpu and weight.dtype in _DTYPES):
        return "a weight that is not plain float32 or bfloat16 on the CPU"
    if weight.numel() < _FEWEST_WEIGHTS:
        return f"fewer than {_FEWEST_WEIGHTS:,} weights"
    if not _packed_weights.is_sparse_enough(weight, max_density):
        return f"a density above {max_density:g}"
    _folding.fold(layer, weight, kind)
    layer.weight.requires_grad_(False)
    # A `state_dict` that is taken before the first call, and kept, would prevent this later.
    _packed_weights.watch(layer.weight, references=1)
    layer._max_density = max_density
    layer._threads = threads
    return None
