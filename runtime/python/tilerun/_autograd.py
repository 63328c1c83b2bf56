"""What tilerun's PyTorch operators share: their derivatives, and a way around the dispatcher.

Each operator is `op(x, matrix, is_transposed, *options)`, and is linear in `x`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from numpy.typing import NDArray
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

Operator: TypeAlias = Callable[..., torch.Tensor]

LIBRARY = torch.library.Library("tilerun", "DEF")


def is_exporting() -> bool:
    """Whether a graph is being recorded that may run without tilerun, and so needs PyTorch's own operators."""
    return bool(torch.compiler.is_exporting() or torch.jit.is_tracing())


def is_unobserved(x: torch.Tensor) -> bool:
    """Whether nothing needs to see a product with `x`. The dispatcher costs more than a small product does."""
    return not (
        torch.compiler.is_compiling()
        or torch.overrides.has_torch_function_unary(x)
        or type(x) not in (torch.Tensor, torch.nn.Parameter)
        or (x.requires_grad and torch.is_grad_enabled())
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
    )


def has_derivative(tensor: torch.Tensor) -> bool:
    """Whether the innermost level of autograd follows `tensor`, in either direction."""
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    # There is only one level of tangents, and a compiled graph enters it without telling `forward_ad`.
    return forward_ad.unpack_dual(tensor, level=0).tangent is not None


def as_array(x: torch.Tensor) -> NDArray[Any]:
    """A strided tensor's memory. Calling `numpy` on the caller's own tensor would forbid resizing it ever after."""
    alias: torch.Tensor = torch._C._from_dlpack(torch._C._to_dlpack(x.resolve_neg()))
    return alias.numpy()


def differentiate(operator: Operator, x: torch.Tensor, *arguments: Any) -> torch.Tensor:
    """An operator's kernel for autograd. That of `register_autograd` has no tangents, and `torch.func` refuses it."""
    if not has_derivative(x):
        with torch._C._AutoDispatchBelowAutograd():
            return operator(x, *arguments)
    with enable_single_level_autograd_function():
        y: torch.Tensor = _Product.apply(operator, x, *arguments)
    return y


class _Product(torch.autograd.function._SingleLevelFunction):
    """One level's derivatives. PyTorch turns autograd off around `forward` and `jvp`, but outer levels need it."""

    @staticmethod
    def forward(ctx: Any, operator: Operator, x: torch.Tensor, matrix: torch.Tensor, *arguments: Any) -> torch.Tensor:
        ctx.operator = operator
        ctx.is_transposed, *ctx.options = arguments
        ctx.save_for_backward(matrix)
        ctx.save_for_forward(matrix)
        ctx.set_materialize_grads(False)
        with torch.enable_grad(), forward_ad._set_fwd_grad_enabled(True), torch._C._AutoDispatchBelowAutograd():
            return operator(x, matrix, *arguments)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        (gradient,) = gradients
        if gradient is not None:
            gradient = ctx.operator(gradient, *ctx.saved_tensors, not ctx.is_transposed, *ctx.options)
        return None, gradient, None, None, *(None for _ in ctx.options)

    @staticmethod
    def jvp(ctx: Any, *tangents: torch.Tensor | None) -> Any:
        with forward_ad._set_fwd_grad_enabled(True):
            return ctx.operator(tangents[1], *ctx.saved_tensors, ctx.is_transposed, *ctx.options)
