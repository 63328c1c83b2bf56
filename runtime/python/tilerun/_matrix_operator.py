"""A `SparseMatrix` times a tensor, as the PyTorch operator `tilerun::matmul`."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from tilerun import _autograd
from tilerun._dense import real_array
from tilerun._error import Error, about
from tilerun._handle import matrix_of

if TYPE_CHECKING:
    from tilerun._matrix import SparseMatrix

_autograd.LIBRARY.define(
    "matmul(Tensor x, Tensor key, bool is_transposed, bool x_is_left, SymInt[] shape, ScalarType? dtype) -> Tensor"
)
_MATMUL: _autograd.Operator = torch.ops.tilerun.matmul.default


def multiply(matrix: SparseMatrix, x: Any, x_is_left: bool) -> Any:
    """`matrix @ x`, or `x @ matrix` if `x_is_left`."""
    if isinstance(x, torch.fx.Proxy):
        return x.__matmul__(matrix) if x_is_left else x.__rmatmul__(matrix)
    if x.layout != torch.strided or x.is_nested:
        raise Error("x must be dense; convert it with `to_dense` or `to_padded_tensor`", "unsupported")
    handle = matrix._handle
    dtype = None if handle.dtype is None else getattr(torch, handle.dtype)
    if _autograd.is_exporting():
        return _portable_product(matrix, x, x_is_left, _result_type(x, dtype))
    if _autograd.is_unobserved(x):
        return _product(matrix, x, x_is_left)
    return _MATMUL(x, torch.as_tensor(handle.key), matrix._is_transposed, x_is_left, handle.shape, dtype)


def _result_type(x: torch.Tensor, dtype: torch.dtype | None) -> torch.dtype:
    return dtype or (torch.float64 if x.dtype == torch.float64 else torch.float32)


def _product(matrix: SparseMatrix, x: torch.Tensor, x_is_left: bool) -> torch.Tensor:
    if x.is_cpu and x.dtype in (torch.float32, torch.float64, torch.float16):
        array = _autograd.as_array(x)
    else:
        with about("x"):
            array = real_array(x)
    y = matrix.__rmatmul__(array) if x_is_left else matrix @ array
    # PyTorch's own products are row-major, and models call `view` on them.
    return torch.from_numpy(y).contiguous()


def _portable_product(matrix: SparseMatrix, x: torch.Tensor, x_is_left: bool, dtype: torch.dtype) -> torch.Tensor:
    """The product as a gather and a scatter, which every exporter knows."""
    is_transposed = matrix._is_transposed != x_is_left
    rows, columns, values = _entries(matrix._handle.number, is_transposed, dtype)
    height, width = reversed(matrix._handle.shape) if is_transposed else matrix._handle.shape
    vectors = x if x_is_left else x.transpose(0, -1)
    # The gather alone would accept vectors that are too long.
    vectors = vectors.reshape(*vectors.shape[:-1], width)
    terms = vectors.to(dtype).to(values.dtype).index_select(-1, columns) * values
    sums = terms.new_zeros(*terms.shape[:-1], height).scatter_add(-1, rows.expand_as(terms), terms).to(dtype)
    return sums if x_is_left else sums.transpose(0, -1).contiguous()


def _entries(key: int, is_transposed: bool, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    entries = _oriented(key, is_transposed)._entries()
    rows = entries._row_of_each().astype(np.int64)
    columns = entries.columns.astype(np.int64)
    values = entries.values.astype(np.float64 if dtype == torch.float64 else np.float32)
    return torch.from_numpy(rows), torch.from_numpy(columns), torch.from_numpy(values)


# What `torch.compiler.assume_constant_result` does, without the seconds that it takes to import the compiler.
vars(_entries)["_dynamo_marked_constant"] = True


def _oriented(key: int, is_transposed: bool) -> SparseMatrix:
    return matrix_of(key)._view(is_transposed)


def _compute(x: torch.Tensor, key: torch.Tensor, is_transposed: bool, x_is_left: bool, *_: Any) -> torch.Tensor:
    return _product(_oriented(int(key), is_transposed), x, x_is_left)


def _describe(
    x: torch.Tensor, _: torch.Tensor, is_transposed: bool, x_is_left: bool, shape: list[int], dtype: torch.dtype | None
) -> torch.Tensor:
    rows, columns = reversed(shape) if is_transposed else shape
    result_shape = (*x.shape[:-1], columns) if x_is_left else (rows, *x.shape[1:])
    return x.new_empty(result_shape, dtype=_result_type(x, dtype))


def _batch(
    _: Any, axes: tuple[Any, ...], x: torch.Tensor, key: torch.Tensor, is_transposed: bool, x_is_left: bool, *rest: Any
) -> tuple[torch.Tensor, int]:
    """Multiplies all the vectors of a batch at once."""
    x = x.movedim(axes[0], 0 if x_is_left else -1)
    if x.dim() not in (2, 3):
        raise Error(f"x: expected a vector or a matrix, but it has {x.dim() - 1} dimensions")
    if x_is_left:
        return _MATMUL(x.flatten(0, -2), key, is_transposed, x_is_left, *rest).unflatten(0, x.shape[:-1]), 0
    return _MATMUL(x.flatten(1), key, is_transposed, x_is_left, *rest).unflatten(1, x.shape[1:]), x.dim() - 1


_autograd.LIBRARY.impl("matmul", _compute, "CompositeExplicitAutograd")
_autograd.LIBRARY.impl("matmul", functools.partial(_autograd.differentiate, _MATMUL), "Autograd")
torch.library.register_fake("tilerun::matmul", _describe, lib=_autograd.LIBRARY)
torch.library.register_vmap("tilerun::matmul", _batch, lib=_autograd.LIBRARY)
