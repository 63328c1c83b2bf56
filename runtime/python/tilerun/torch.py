"""Faster PyTorch models, where their `Linear` layers are pruned."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.utils import parametrize, prune

from tilerun import _arguments
from tilerun._error import Error, wrong_type
from tilerun._matrix import SparseMatrix

__all__ = ["SparseLinear", "accelerate"]

_Module = TypeVar("_Module", bound=nn.Module)

#: A smaller layer takes PyTorch less time than the way to tilerun and back.
_FEWEST_WEIGHTS = 128 * 128


def accelerate(module: _Module, *, max_density: float = 0.3, threads: int | None = None) -> _Module:
    """A copy of `module` whose pruned `Linear` layers run in tilerun, where that is faster.

    A layer becomes a `SparseLinear` if it is float32, on the CPU, has at least 16,384 weights, and enough of them are
    zero. The zeros may be in the weight itself, or come from `torch.nn.utils.prune` or a parametrization. Such a
    layer's weight is frozen; gradients still reach its input, its bias and all other parameters.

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
        for layer in list(result.modules()):
            if isinstance(layer, nn.Linear) and _gains(layer, max_density):
                _make_sparse(layer, threads)
    for layer in result.modules():
        if isinstance(layer, nn.TransformerEncoderLayer) and SparseLinear in (type(layer.linear1), type(layer.linear2)):
            # Its fused path would read the dense weights and never call the layers.
            layer.activation_relu_or_gelu = 0
    return result


class SparseLinear(nn.Linear):
    """A `Linear` layer that multiplies by the non-zeros of its frozen weight. `accelerate` makes them.

    It keeps the dense `weight`, so that checkpoints and code that reads it work as before, and it notices when
    `load_state_dict` changes that. PyTorch's own product is used where tilerun's cannot be: for another type or device,
    under autocast, tracing or compilation, and for a weight that is being trained again.
    """

    _threads: int | None = None
    #: What tells the weight from a changed one, and the matrix that was made of it.
    _prepared: tuple[tuple[int, int], SparseMatrix] | None = None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Gives `input @ weight.T + bias`."""
        if not self._can_multiply(input):
            return super().forward(input)
        if input.is_nested:
            sequences = input.unbind()
            rows = self.forward(torch.cat(sequences)).split([len(sequence) for sequence in sequences])
            return torch.nested.as_nested_tensor(list(rows))
        output: torch.Tensor = self._transposed_weight().__rmatmul__(input.reshape(-1, self.in_features))
        if self.bias is not None:
            output += self.bias
        return output.view(*input.shape[:-1], self.out_features)

    def _can_multiply(self, input: torch.Tensor) -> bool:
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or type(input) is not torch.Tensor:
            return False
        weight = self.weight
        return (
            input.dtype == weight.dtype == torch.float32
            and input.is_cpu
            and weight.is_cpu
            and input.layout == torch.strided
            and input.dim() > 0
            and input.size(-1) == self.in_features
            and not (weight.requires_grad and torch.is_grad_enabled())
            and not torch.is_autocast_enabled("cpu")
        )

    def _transposed_weight(self) -> SparseMatrix:
        weight, prepared = self.weight, self._prepared
        version = weight.data_ptr(), 0 if weight.is_inference() else weight._version
        if prepared is None or prepared[0] != version:
            prepared = self._prepared = version, SparseMatrix(weight, threads=self._threads).T
        return prepared[1]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_prepared", "_compiled_call_impl")}


def _copy(module: _Module) -> _Module:
    # A pruned module holds its masked weight as a result of autograd, which `deepcopy` refuses.
    results = (value for layer in module.modules() for value in vars(layer).values() if torch.is_tensor(value))
    copies = {id(tensor): tensor.detach().clone() for tensor in results if not tensor.is_leaf}
    try:
        return copy.deepcopy(module, copies)
    except (TypeError, RuntimeError) as error:
        raise Error(f"the module cannot be copied: {error}", "unsupported") from error


def _gains(layer: nn.Linear, max_density: float) -> bool:
    """Whether a layer can be swapped, and would be faster for it."""
    # A subclass may compute something else, and the one in MultiheadAttention is never called.
    kind = parametrize.type_before_parametrizations(layer)
    if kind not in (nn.Linear, SparseLinear) or "forward" in vars(layer):
        return False
    if hasattr(layer, "weight_orig") and hasattr(layer, "weight_mask"):
        weight = layer.get_parameter("weight_orig") * layer.get_buffer("weight_mask")
    elif isinstance(layer.weight, nn.Parameter) or parametrize.is_parametrized(layer, "weight"):
        weight = layer.weight
    else:
        # Some other hook makes the weight anew for each call.
        return False
    is_plain = type(weight) in (torch.Tensor, nn.Parameter) and weight.layout == torch.strided
    if not (is_plain and weight.is_cpu and weight.dtype == torch.float32 and weight.numel() >= _FEWEST_WEIGHTS):
        return False
    return int(weight.count_nonzero()) <= max_density * weight.numel()


def _make_sparse(layer: Any, threads: int) -> None:
    """Changes a layer's class in place, so that its hooks, and all that share it, are kept."""
    if hasattr(layer, "weight_orig"):
        # Removing the mask writes to the original, which an embedding may share.
        layer.weight_orig = nn.Parameter(layer.weight_orig.clone())
        prune.remove(layer, "weight")
    # `remove_parametrizations` edits a class that the copy shares with the caller's layer.
    computed = {name: getattr(layer, name) for name in getattr(layer, "parametrizations", ())}
    layer.__class__ = SparseLinear
    if computed:
        del layer.parametrizations
    for name, value in computed.items():
        layer.register_parameter(name, nn.Parameter(value))
    layer.weight.requires_grad_(False)
    layer._threads = threads
    layer._transposed_weight()
