"""Dense arrays as users hold them, and the rules for changing their type."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from tilerun._error import Error

if TYPE_CHECKING:
    import torch

#: NumPy's type for each of tilerun's.
DTYPES: dict[str, np.dtype[Any]] = {
    "float": np.dtype(np.float32),
    "half": np.dtype(np.float16),
    "int": np.dtype(np.int32),
    "short": np.dtype(np.int16),
    "uint": np.dtype(np.uint32),
    "ushort": np.dtype(np.uint16),
    "int8": np.dtype(np.int8),
    "uint8": np.dtype(np.uint8),
    "double": np.dtype(np.float64),
    "int64": np.dtype(np.int64),
    "bool": np.dtype(np.bool_),
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}

# The largest number that `float` rounds to zero.
_VANISHING = 2.0**-150


def is_tensor(value: object) -> TypeGuard[torch.Tensor]:
    """Whether `value` is PyTorch's. If it is, the caller has imported PyTorch already."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    """A tensor on the same memory."""
    import torch

    return torch.from_numpy(array)


def real_array(value: object) -> NDArray[Any]:
    """`value` as a plain NumPy array of real numbers, on the same memory if it can be."""
    if type(value) is np.ndarray:
        array = value
    elif is_tensor(value):
        array = _from_tensor(value)
    elif np.ma.is_masked(value):
        raise Error("a masked element has no value; use `filled` to give it one")
    else:
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise Error(f"this {type(value).__name__} is not an array: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype.name == "bfloat16":
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        found = type(value).__name__ if array.ndim == 0 and array.dtype.kind != "c" else array.dtype.name
        raise Error(f"expected an array of real numbers, not {found}")
    return array


def _from_tensor(tensor: torch.Tensor) -> NDArray[Any]:
    import torch

    if not tensor.is_cpu:
        raise Error(f"the tensor is on {tensor.device}, but tilerun computes on the CPU", "unsupported")
    try:
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise Error(f"cannot read the tensor: {error}", "unsupported") from None


def default_dtype(given: np.dtype[Any]) -> np.dtype[Any]:
    """The type that an array of this type is held as."""
    names = {"f2": "half", "i1": "int8", "u1": "uint8", "i2": "short", "u2": "ushort", "u4": "uint", "u8": "uint"}
    return DTYPES[names.get(f"{given.kind}{given.itemsize}", "float" if given.kind == "f" else "int")]


def needs_double(dtype: np.dtype[Any]) -> bool:
    """Whether this is a floating-point type with more digits than `float`."""
    return dtype.kind == "f" and dtype.itemsize > DTYPES["float"].itemsize


def exact_dtype(values: NDArray[Any], given: np.dtype[Any]) -> np.dtype[Any]:
    """The type that a matrix is held in so that none of its `values` changes. They were of the type `given`."""
    if not needs_double(given) and holds_exactly(DTYPES["float"], values):
        return DTYPES["float"]
    return DTYPES["double" if given.kind == "f" else "int64"]


def packed(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`array` as an aligned, row-major array of `dtype`, whatever becomes of its values. Copies only if need be."""
    with np.errstate(all="ignore"):
        result = np.asarray(array, dtype, order="C")
    return result if result.flags.aligned else result.copy()


def convert(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Converts as a file is converted: a real number is rounded, but none becomes infinite and no integer changes."""
    if dtype.kind != "f":
        return convert_exactly(array, dtype)
    result = packed(array, dtype)
    if not np.can_cast(array.dtype, dtype) and (infinite := np.isinf(result)).any():
        overflowed = array[infinite & np.isfinite(array)]
        if overflowed.size:
            limit = float(np.finfo(dtype).max)
            raise Error(f"{overflowed[0]} is too large for {_name(dtype)}, which ends at {limit:g}")
    if needs_double(array.dtype) and not needs_double(dtype) and not result.any():
        largest = np.abs(array).max(initial=0)
        if 0 < largest <= _VANISHING:
            raise Error(f"{_name(dtype)} would turn every value to zero, since the largest is {largest}; use `double`")
    return result


def holds_exactly(dtype: np.dtype[Any], array: NDArray[Any]) -> bool:
    """Whether converting `array` to `dtype` changes no value."""
    return _is_wider(dtype, array.dtype) or bool(_is_kept(array, packed(array, dtype)).all())


def _is_wider(dtype: np.dtype[Any], given: np.dtype[Any]) -> bool:
    # NumPy takes the way from int64 to float64 for a safe one.
    rounds_integers = given.kind in "iu" and dtype.kind == "f" and given.itemsize >= dtype.itemsize
    return bool(np.can_cast(given, dtype)) and not rounds_integers


def _is_kept(array: NDArray[Any], result: NDArray[Any]) -> NDArray[np.bool_]:
    # Comparing alone would round large integers, and the way back alone would undo a wrap.
    is_kept: NDArray[np.bool_] = (result == array) & (packed(result, array.dtype) == array)
    return is_kept | np.isnan(array) if result.dtype.kind == "f" else is_kept


def convert_exactly(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Converts only if no value changes."""
    result = packed(array, dtype)
    if _is_wider(dtype, array.dtype):
        return result
    is_kept = _is_kept(array, result)
    if is_kept.all():
        return result
    value = array[~is_kept][0]
    if dtype.kind == "f":
        raise Error(
            f"{_name(dtype)} would change the {array.dtype.name} {value}; to allow it, convert to {dtype} first"
        )
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    raise Error(f"{value} does not fit {_name(dtype)}, which holds whole numbers from {least} to {most}")


def _name(dtype: np.dtype[Any]) -> str:
    return DTYPE_NAMES.get(dtype, dtype.name)
