"""The types that the inputs of `call` and `run` get."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilerun import _native, _sparse
from tilerun._dense import DTYPES, convert, default_dtype, holds_exactly, needs_double, real_array
from tilerun._error import about
from tilerun._matrix import SparseMatrix

_Operand = SparseMatrix | _sparse.Entries | NDArray[Any]


def to_arrays(
    values: Mapping[str, Any], ops: Sequence[str], is_host: bool, has_double: bool = False
) -> list[_native.Array]:
    """The runtime's form of the inputs of these `ops`. A key is what errors call its value.

    Each has the type that a file of it would, except that float64 stays double where the program computes in that.
    """
    operands = {subject: _operand(value, subject) for subject, value in values.items()}
    only_casts = is_host and set(ops) == {"popops.cast"}
    only_multiplies = is_host and set(ops) == {"popsparse.static_matmul"}
    matrices = [operand for operand in operands.values() if isinstance(operand, SparseMatrix)]
    has_float64 = any(isinstance(operand, np.ndarray) and needs_double(operand.dtype) for operand in operands.values())
    in_double = has_double or any(
        (only_multiplies and has_float64) if matrix._follows_x else needs_double(matrix.dtype) for matrix in matrices
    )
    arrays = []
    for subject, operand in operands.items():
        with about(subject):
            arrays.append(_to_array(operand, in_double, only_casts))
    return arrays


def _operand(value: Any, subject: str) -> _Operand:
    with about(subject):
        if isinstance(value, SparseMatrix):
            return value
        return _sparse.Entries.of(value) if _sparse.is_sparse(value) else real_array(value)


def _to_array(operand: _Operand, in_double: bool, is_cast: bool) -> _native.Array:
    if isinstance(operand, SparseMatrix):
        computed = operand._dtype_for(DTYPES["double" if in_double else "float"])
        return operand._to_array(operand.dtype if is_cast else computed)
    given = operand.dtype if isinstance(operand, np.ndarray) else operand.values.dtype
    is_double = needs_double(given) and (in_double or is_cast)
    if isinstance(operand, np.ndarray):
        dtype = DTYPES["double"] if is_double else default_dtype(given)
        is_too_wide = is_cast and dtype.kind != "f" and not holds_exactly(dtype, operand)
        return _native.Array.dense(convert(operand, DTYPES["int64"] if is_too_wide else dtype))
    if given.kind == "f":
        return operand.to_array(DTYPES["double"] if is_double else default_dtype(given))
    # Sparse integers are floats, as in a file, unless that would round them.
    summed = operand.summed()
    candidates = [DTYPES[name] for name in ("double" if in_double else "float", "int")]
    exact = (dtype for dtype in candidates if holds_exactly(dtype, summed.values))
    return summed.to_array(next(exact, DTYPES["int64"]))
