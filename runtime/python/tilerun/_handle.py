"""A name for a matrix that fits in a tensor, since a PyTorch operator takes no Python objects."""

from __future__ import annotations

import os
import sys
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from tilerun._error import Error

if TYPE_CHECKING:
    from tilerun._matrix import SparseMatrix

_MATRICES: dict[int, SparseMatrix] = {}


class Handle:
    """What PyTorch's compiler may know of a matrix, which lives as long as any tensor on the memory of `key` does.

    Args:
        matrix: A copy that has no handle, or it would never be freed.
        dtype: NumPy's name for the type of every result, or `None` if that depends on `x`.
    """

    def __init__(self, matrix: SparseMatrix, dtype: str | None) -> None:
        # A graph that is loaded in another process must not find another matrix under its key.
        self.number = int.from_bytes(os.urandom(7), "little")
        self._memory = np.array([self.number], np.int64)
        self.key: Any = self._memory
        self.shape = matrix.shape
        self.dtype = dtype
        _MATRICES[self.number] = matrix
        weakref.finalize(self._memory, _MATRICES.pop, self.number)
        # The compiler takes an array too, but not in inference mode.
        if (torch := sys.modules.get("torch")) is not None:
            with torch.inference_mode(False):
                self.key = torch.from_numpy(self._memory)


def matrix_of(key: int) -> SparseMatrix:
    """The matrix whose handle has this key."""
    if key not in _MATRICES:
        raise Error("this graph's SparseMatrix no longer exists; `torch.export` makes graphs that hold their own")
    return _MATRICES[key]
