"""Sparse matrices between SciPy's and PyTorch's forms and the runtime's."""

from __future__ import annotations

import copyreg
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilerun import _native
from tilerun._dense import DTYPES, convert, exact_dtype, holds_exactly, is_tensor, real_array
from tilerun._error import Error, about

_INDEX = np.dtype(np.uint32)


def is_sparse(value: object) -> bool:
    """Whether `value` is a sparse matrix of SciPy's or PyTorch's."""
    if is_tensor(value):
        return "sparse" in str(value.layout)
    scipy_sparse = sys.modules.get("scipy.sparse")
    return scipy_sparse is not None and bool(scipy_sparse.issparse(value))


@dataclass(frozen=True)
class Entries:
    """A matrix's stored entries, in any order and perhaps repeated. The arrays may be the user's own.

    Users can edit a SciPy matrix's indices, and SciPy's own conversions trust them, so the usual formats are taken
    apart here and every index is checked.
    """

    shape: tuple[int, int]
    #: The row of each entry or, if `is_compressed`, where each row starts.
    rows: NDArray[Any]
    columns: NDArray[Any]
    values: NDArray[Any]
    is_compressed: bool = False
    #: Whether it is known to be compressed, with each row's columns ascending.
    is_sorted: bool = False

    @staticmethod
    def of(source: Any) -> Entries:
        """The entries of anything that `is_sparse`."""
        if len(source.shape) != 2:
            raise Error(f"a sparse tensor has 2 dimensions, but the shape is {list(source.shape)}")
        return _tensor_entries(source.detach()) if is_tensor(source) else _scipy_entries(source)

    @staticmethod
    def of_array(array: _native.Array) -> Entries:
        """The entries of one of the runtime's matrices, with the zeros inside its blocks."""
        (height, width), (block, offsets, columns) = array.shape, array.pattern()
        if block == 1:
            return Entries((height, width), offsets, columns, array.values(), is_compressed=True)
        return _block_entries((height, width), offsets, columns, array.values().reshape(-1, block, block))

    def transposed(self) -> Entries:
        """The same entries with rows and columns exchanged."""
        return Entries((self.shape[1], self.shape[0]), self.columns, self._row_of_each(), self.values)

    def to_array(self, dtype: np.dtype[Any] | None, block: int = 1) -> _native.Array:
        """The runtime's form, by default in a type that changes no value. Repeats are summed before any rounding."""
        summed = self.summed()
        offsets, columns = _indices(summed.rows, "the row offsets"), _indices(summed.columns, "the columns")
        values = convert(summed.values, exact_dtype(summed.values, self.values.dtype) if dtype is None else dtype)
        array = _native.Array.sparse(self.shape, 1, offsets, columns, values)
        return array if block == 1 else array.to_sparse(block)

    def summed(self) -> Entries:
        """The same matrix in sorted rows, with one entry for each place. Integers are summed exactly."""
        if self.is_sorted or (self.is_compressed and self._has_ascending_columns()):
            return replace(self, is_sorted=True)
        rows, columns = _indices(self._row_of_each(), "the rows"), _indices(self.columns, "the columns")
        is_whole = self.values.dtype.kind != "f" and holds_exactly(DTYPES["int64"], self.values)
        addends = convert(self.values, DTYPES["int64" if is_whole else "double"])
        sums = _native.sum_entries(self.shape, rows, columns, addends)
        return Entries(self.shape, *sums, is_compressed=True, is_sorted=True)

    def _row_of_each(self) -> NDArray[Any]:
        return _expand(self.rows) if self.is_compressed else self.rows

    def _has_ascending_columns(self) -> bool:
        is_in_order = np.ones(len(self.columns) + 1, bool)
        is_in_order[1:-1] = self.columns[1:] > self.columns[:-1]
        # The first entry of a row may have any column.
        is_in_order[self.rows] = True
        return bool(is_in_order.all())


def _indices(indices: NDArray[Any], what: str) -> NDArray[np.uint32]:
    if indices.dtype.kind == "i" and indices.size and indices.min() >= 0 and indices.max() <= np.iinfo(_INDEX).max:
        return indices.astype(_INDEX)
    with about(what):
        return convert(indices, _INDEX)


def _expand(offsets: NDArray[Any]) -> NDArray[Any]:
    """The line of each entry, from where each line starts."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=_INDEX), np.diff(offsets).astype(np.intp))


def _check_offsets(offsets: NDArray[Any], lines: int, count: int) -> int:
    """Returns how many of the `count` stored entries are in use."""
    if offsets.shape != (lines + 1,) or offsets.dtype.kind not in "iu":
        raise Error(f"expected {lines + 1} integer offsets, found {offsets.size} of {offsets.dtype}")
    if offsets[0] != 0 or offsets[-1] > count or (offsets[1:] < offsets[:-1]).any():
        raise Error(f"offsets must rise from 0 to the number of entries, {count}")
    return int(offsets[-1])


def _compressed_entries(
    shape: tuple[int, int], offsets: NDArray[Any], columns: NDArray[Any], values: NDArray[Any]
) -> Entries:
    used = _check_offsets(offsets, shape[0], min(len(columns), len(values)))
    return Entries(shape, offsets, columns[:used], values[:used], is_compressed=True)


def _block_entries(
    shape: tuple[int, int], offsets: NDArray[Any], columns: NDArray[Any], blocks: NDArray[Any]
) -> Entries:
    _, height, width = blocks.shape
    used = _check_offsets(offsets, shape[0] // height, min(len(columns), len(blocks)))
    rows = _expand(offsets).astype(np.int64)[:, None, None] * height + np.arange(height)[:, None]
    columns = columns[:used].astype(np.int64)[:, None, None] * width + np.arange(width)
    rows, columns = np.broadcast_arrays(rows, columns)
    return Entries(shape, rows.ravel(), columns.ravel(), blocks[:used].ravel())


def _scipy_entries(matrix: Any) -> Entries:
    height, width = map(int, matrix.shape)
    if matrix.format not in ("csr", "csc", "bsr"):
        try:
            coo = matrix.tocoo(copy=False)
        except ValueError as error:
            raise Error(f"the {matrix.format} matrix is damaged: {error}") from None
        return Entries((height, width), coo.row, coo.col, real_array(coo.data))
    parts = matrix.indptr, matrix.indices, real_array(matrix.data)
    if matrix.format == "csc":
        return _compressed_entries((width, height), *parts).transposed()
    return (_compressed_entries if matrix.format == "csr" else _block_entries)((height, width), *parts)


def _tensor_entries(tensor: Any) -> Entries:
    import torch

    height, width = tensor.shape
    if tensor.dense_dim():
        raise Error("a hybrid tensor has dense dimensions; make it with `to_dense().to_sparse()`", "unsupported")
    if tensor.layout == torch.sparse_coo:
        # `indices` wants the tensor coalesced, which would round each partial sum.
        rows, columns = real_array(tensor._indices())
        return Entries((height, width), rows, columns, real_array(tensor._values()))
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return _tensor_entries(tensor.t()).transposed()
    parts = map(real_array, (tensor.crow_indices(), tensor.col_indices(), tensor.values()))
    return (_compressed_entries if tensor.layout == torch.sparse_csr else _block_entries)((height, width), *parts)


def to_scipy(array: _native.Array) -> Any:
    """A `csr_array` of the stored entries. Halves become float32, as SciPy has none."""
    try:
        import scipy.sparse
    except ImportError:
        raise Error("this needs SciPy: `pip install scipy`", "unsupported") from None

    if array.block != 1:
        array = Entries.of_array(array).to_array(DTYPES[array.dtype])
    (_, offsets, columns), values = array.pattern(), array.values()
    index = np.int32 if len(values) <= np.iinfo(np.int32).max else np.int64
    values = values.astype(np.float32) if array.dtype == "half" else values
    return scipy.sparse.csr_array((values, columns.astype(index), offsets.astype(index)), shape=tuple(array.shape))


def _restore(shape: list[int], pattern: tuple[int, Any, Any] | None, values: NDArray[Any]) -> _native.Array:
    # Dask may hand back arrays that lie unaligned in its messages.
    values = convert(values, values.dtype.newbyteorder("="))
    if pattern is None:
        return _native.Array.dense(values)
    block, offsets, columns = pattern
    return _native.Array.sparse(shape, block, convert(offsets, _INDEX), convert(columns, _INDEX), values)


def _reduce(array: _native.Array) -> tuple[Any, ...]:
    return _restore, (array.shape, array.pattern() if array.block else None, array.values())


copyreg.pickle(_native.Array, _reduce)
