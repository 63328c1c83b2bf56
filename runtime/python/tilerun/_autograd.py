"""A product with a constant matrix, as PyTorch's autograd sees it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray

from tilerun._dense import real_array
from tilerun._error import about

#: Multiplies an array by the matrix or, if the flag is set, by its transpose.
Product: TypeAlias = Callable[[NDArray[Any], bool], NDArray[Any]]


def multiply(x: torch.Tensor, product: Product, is_transposed: bool = False) -> torch.Tensor:
    """Applies `product` to a tensor. Autograd costs more than a small product, so it is left out where it can be."""
    needs_gradient = x.requires_grad and torch.is_grad_enabled()
    apply: Callable[..., torch.Tensor] = _Multiply.apply if needs_gradient else _Multiply.forward
    return apply(x, product, is_transposed)


class _Multiply(torch.autograd.Function):
    @staticmethod
    def forward(x: torch.Tensor, product: Product, is_transposed: bool) -> torch.Tensor:
        if x.dtype == torch.float32 and x.is_cpu and not x.is_nested:
            array = x.numpy(force=True)
        else:
            with about("x"):
                array = real_array(x)
        # PyTorch's own products are row-major, and models call `view` on them.
        return torch.from_numpy(product(array, is_transposed)).contiguous()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        _, ctx.product, ctx.is_transposed = inputs

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return multiply(gradients[0], ctx.product, not ctx.is_transposed), None, None
