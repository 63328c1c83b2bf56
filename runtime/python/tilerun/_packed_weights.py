"""The sparse forms of PyTorch's dense weights, which follow every change of them.

A tensor's version misses many writes, such as a fused optimiser's and those through `data`, and reading a whole weight
costs as much as multiplying by it. So its memory is marked as copy-on-write, with no other owner. PyTorch removes that
mark, and copies nothing, whenever it hands out a pointer that can write.
"""

from __future__ import annotations

import threading
import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tilerun._matrix import SparseMatrix

#: With fewer vectors, the dense product takes less time than finding that a weight is unchanged.
_FEWEST_VECTORS_TO_COMPARE = 64


class _Packed:
    """A weight's non-zeros, if they are few enough."""

    def __init__(self, weight: torch.Tensor, max_density: float, threads: int | None) -> None:
        self.matrices: tuple[SparseMatrix, SparseMatrix] | None = None
        if is_sparse_enough(weight, max_density):
            matrix = SparseMatrix(weight.to(torch.float32, copy=True), "float", threads=threads)
            self.matrices = matrix, matrix.T
            index_type = torch.int32 if weight.numel() < 2**31 else torch.int64
            self._places = weight.flatten().nonzero().flatten().to(index_type)
            self._bytes = self._bytes_in(weight)

    def is_known_to_match(self, weight: torch.Tensor) -> bool:
        if self.matrices is None or int(weight.count_nonzero()) != len(self._places):
            return False
        return torch.equal(self._bytes_in(weight), self._bytes)

    def _bytes_in(self, weight: torch.Tensor) -> torch.Tensor:
        # As numbers, NaNs would never be equal.
        return weight.flatten().index_select(0, self._places).view(torch.uint8)


@dataclass
class _Memory:
    """What is known of one storage, which tied weights share."""

    #: By the layout of a weight in the storage, and the options.
    packed: dict[tuple[Any, ...], _Packed]
    #: Those of them that were checked since the storage was marked.
    current: dict[tuple[Any, ...], _Packed]
    marking: threading.Lock


_MEMORIES: weakref.WeakKeyDictionary[torch.UntypedStorage, _Memory] = weakref.WeakKeyDictionary()


def is_sparse_enough(weight: torch.Tensor, max_density: float) -> bool:
    """Whether at most this share of a weight is other than zero."""
    return int(weight.count_nonzero()) <= max_density * weight.numel()


def watch(weight: torch.Tensor, references: int) -> None:
    """Marks a weight's memory, unless something could write to it without PyTorch's knowledge.

    Args:
        weight: A strided tensor on the CPU.
        references: How many references to the tensor Python and the dispatcher have. Any other may be DLPack's.
    """
    if torch._C._is_cow_tensor(weight) or weight._use_count() > references:
        return
    storage = weight.untyped_storage()
    # The tensor and `storage` are two users. A third may be a NumPy array.
    if torch._C._storage_Use_Count(storage._cdata) > 2:
        return
    memory = _memory_of(storage)
    # Waiting could hang the child of a `fork`, and an unmarked weight is only slower.
    if memory.marking.acquire(blocking=False):
        try:
            memory.current = {}
            with torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch(), torch.no_grad():
                torch._lazy_clone(weight)
        except RuntimeError:
            # PyTorch does not own this memory: it is shared, a file's or another library's.
            pass
        finally:
            memory.marking.release()


def matrices_of(
    weight: torch.Tensor, max_density: float, threads: int | None, vector_count: int
) -> tuple[SparseMatrix, SparseMatrix] | None:
    """A weight as it is now, and its transpose, or `None` if the dense product would be faster."""
    memory = _memory_of(weight.untyped_storage())
    key = weight.storage_offset(), weight.shape, weight.stride(), weight.dtype, weight.is_neg(), max_density, threads
    is_watched = torch._C._is_cow_tensor(weight)
    current = memory.current
    if is_watched and key in current:
        return current[key].matrices
    if not is_watched and vector_count < _FEWEST_VECTORS_TO_COMPARE:
        return None
    packed = memory.packed.get(key)
    with torch.no_grad():
        if packed is None or not packed.is_known_to_match(weight):
            if type(weight) is not nn.Parameter:
                # It may be made anew for each call.
                return None
            packed = memory.packed[key] = _Packed(weight, max_density, threads)
    if is_watched:
        current[key] = packed
    return packed.matrices


def _memory_of(storage: torch.UntypedStorage) -> _Memory:
    return _MEMORIES.get(storage) or _MEMORIES.setdefault(storage, _Memory({}, {}, threading.Lock()))
