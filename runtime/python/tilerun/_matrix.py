"""A sparse matrix that is prepared once and multiplies anything."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tilerun import _arguments, _native, _sparse
from tilerun._dense import (
    DTYPE_NAMES,
    DTYPES,
    convert,
    convert_exactly,
    exact_dtype,
    is_tensor,
    needs_double,
    real_array,
)
from tilerun._error import Error, about, wrong_type
from tilerun._handle import Handle

if TYPE_CHECKING:
    import torch


class SparseMatrix:
    """A constant sparse matrix that multiplies dense matrices and vectors on this CPU.

    >>> a = SparseMatrix([[1, 0, 2], [0, 0, 3]])
    >>> a @ np.array([1, 10, 100])
    array([201., 300.], dtype=float32)
    >>> np.ones(2) @ a
    array([1., 0., 5.])

    `a @ x` and `x @ a` take a vector or a matrix of any width, from NumPy or PyTorch. A tensor gives a tensor, with a
    gradient for `x`. A contiguous `x` of the result's type is read in place; any other is converted first. The
    first product of each kind packs the matrix, and later ones use that again.

    It may be called from many threads at once, pickled, and used after `fork`.

    Args:
        source: A SciPy matrix of any format, a PyTorch tensor of any layout, a dense array, or the path of a .mtx,
            .smtx, .npz, .npy or .safetensors file. It is copied. A dense source loses its zeros, a sparse one keeps
            those that it stores, and repeated entries are summed.
        dtype: "float", "half" or "double", or NumPy's or PyTorch's name for one. Results have this type. Without it,
            a float64 `x` is multiplied in double, by the source's own values, and any other `x` in float.
        block: Stores square blocks of this side. A block with any entry is kept whole.
        threads: The most threads that one product uses; by default, one for each core. It changes no result.
        key: The array to read from an .npz or .safetensors file that holds several.
    """

    # Makes NumPy leave `x @ a` to `__rmatmul__`.
    __array_ufunc__ = None

    #: Always 2.
    ndim = 2

    def __init__(
        self,
        source: Any,
        dtype: Any = None,
        block: int = 1,
        threads: int | None = None,
        *,
        key: str | None = None,
    ) -> None:
        element = None if dtype is None else _arguments.dtype(dtype)
        block = _arguments.count(block, "block")
        name = None if element is None else DTYPE_NAMES[element]
        if element is not None and element.kind != "f":
            raise Error(f"a SparseMatrix computes in `float`, `half` or `double`, not `{name}`", "unsupported")
        if isinstance(source, str | os.PathLike):
            key = None if key is None else _arguments.text(key, "key")
            array = _native.Array.read_sparse(os.fsdecode(source), key, name, block)
        elif key is not None:
            raise Error("`key` picks an array of a file, but the source is not a path")
        else:
            with about("the matrix"):
                array = _from_memory(source, element, block)
        threads = _arguments.threads(threads)
        self.__setstate__({"array": array, "threads": threads, "is_transposed": False, "follows_x": element is None})

    @classmethod
    def _of(cls, array: _native.Array) -> SparseMatrix:
        matrix = cls.__new__(cls)
        matrix.__setstate__({"array": array, "threads": None, "is_transposed": False, "follows_x": False})
        return matrix

    def __getstate__(self) -> dict[str, Any]:
        return {
            "array": self._array,
            "threads": self._threads,
            "is_transposed": self._is_transposed,
            "follows_x": self._follows_x,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The array is as it was given, even in a transpose.
        self._array: _native.Array = state["array"]
        self._threads: int | None = state["threads"]
        self._is_transposed: bool = state["is_transposed"]
        # Whether `x` chooses between float and double.
        self._follows_x: bool = state.get("follows_x", False)
        target = _arguments.target("host", self._threads)
        native = _native.Matrix(_arguments.engine(), self._array, target, self._follows_x)
        self._natives = native, native.transposed()
        self._native = self._natives[self._is_transposed]
        self._handle = Handle(self._view(is_transposed=False), None if self._follows_x else self.dtype.name)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        rows, columns = self._array.shape
        return (columns, rows) if self._is_transposed else (rows, columns)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the stored values. Every result has it too, if the matrix was given a `dtype`."""
        return DTYPES[self._array.dtype]

    @property
    def nnz(self) -> int:
        """How many values are stored, with the zeros inside stored blocks."""
        return self._array.value_count

    @property
    def block(self) -> int:
        """The side of the stored blocks."""
        return self._array.block or 1

    def transpose(self) -> SparseMatrix:
        """The transpose, which shares this matrix's memory."""
        return self._view(not self._is_transposed)

    def _view(self, is_transposed: bool) -> SparseMatrix:
        other = object.__new__(type(self))
        vars(other).update(vars(self), _native=self._natives[is_transposed], _is_transposed=is_transposed)
        return other

    @property
    def T(self) -> SparseMatrix:  # noqa: N802 (NumPy's name)
        """The transpose, which shares this matrix's memory."""
        return self.transpose()

    # The values are real, so a LinearOperator's adjoint is the transpose.
    H = T

    def to_scipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_array`. Halves become float32."""
        matrix = _sparse.to_scipy(self._array)
        return matrix.T.tocsr() if self._is_transposed else matrix

    def toarray(self) -> NDArray[Any]:
        """A dense copy."""
        dense = self._array.to_dense().values()
        return dense.T if self._is_transposed else dense

    def _entries(self) -> _sparse.Entries:
        entries = _sparse.Entries.of_array(self._array)
        return entries.transposed() if self._is_transposed else entries

    def _dtype_for(self, x: np.dtype[Any]) -> np.dtype[Any]:
        """The type of a product with an `x` of this type."""
        return DTYPES["double" if needs_double(x) else "float"] if self._follows_x else self.dtype

    def _to_array(self, dtype: np.dtype[Any]) -> _native.Array:
        """The runtime's form, in the matrix's own type or in one that it computes in."""
        array = self._array if dtype == self.dtype else self._native.array(DTYPE_NAMES[dtype])
        if not self._is_transposed:
            return array
        return _sparse.Entries.of_array(array).transposed().to_array(dtype, self.block)

    @overload
    def __matmul__(self, x: torch.Tensor) -> torch.Tensor: ...
    @overload
    def __matmul__(self, x: ArrayLike) -> NDArray[Any]: ...
    def __matmul__(self, x: Any) -> Any:
        if _is_pytorchs(x):
            return self._multiply_tensor(x, x_is_left=False)
        y = self._native.multiply(x, False, None)
        return self._convert_and_multiply(x, x_is_left=False) if y is None else y

    @overload
    def __rmatmul__(self, x: torch.Tensor) -> torch.Tensor: ...
    @overload
    def __rmatmul__(self, x: ArrayLike) -> NDArray[Any]: ...
    def __rmatmul__(self, x: Any) -> Any:
        if _is_pytorchs(x):
            return self._multiply_tensor(x, x_is_left=True)
        y = self._native.multiply(x, True, None)
        return self._convert_and_multiply(x, x_is_left=True) if y is None else y

    @overload
    def matmul(self, x: torch.Tensor, out: torch.Tensor | None = None) -> torch.Tensor: ...
    @overload
    def matmul(self, x: ArrayLike, out: NDArray[Any] | None = None) -> NDArray[Any]: ...
    def matmul(self, x: Any, out: Any = None) -> Any:
        """`a @ x`, written to `out` if that is given.

        Args:
            x: A vector or a matrix.
            out: A writable array of the result's shape and type. If it is contiguous and apart from
                `x`, nothing is allocated.

        Returns:
            `out`, or else a new array.
        """
        y = None if _is_pytorchs(x) else self._native.multiply(x, False, out)
        if y is not None:
            return y
        # PyTorch's compiler follows `@` only between tensors.
        result = self.__matmul__(x)
        return result if out is None else _store(result, out)

    def dot(self, x: Any) -> Any:
        """`a @ x`, under the name that SciPy's matrices and operators have for it."""
        return self.matmul(x)

    def rmatvec(self, x: Any) -> Any:
        """`a.T @ x`, under the name that SciPy's operators have for it."""
        return self.T.matmul(x)

    matvec = matmat = dot
    rmatmat = rmatvec

    def _multiply_tensor(self, x: Any, x_is_left: bool) -> Any:
        import tilerun._matrix_operator

        return tilerun._matrix_operator.multiply(self, x, x_is_left)

    def __fx_create_arg__(self, tracer: Any) -> Any:
        # `torch.fx` keeps a constant tensor in the same way.
        name = tracer.get_fresh_qualname("_sparse_matrix")
        setattr(tracer.root, name, self)
        return tracer.create_node("get_attr", name, (), {})

    def _convert_and_multiply(self, x: Any, x_is_left: bool) -> Any:
        """A product that the native module could not take as it stood."""
        if isinstance(x, SparseMatrix) or _sparse.is_sparse(x):
            raise Error("x must be dense; convert it with `toarray` or `to_dense`", "unsupported")
        with about("x"):
            array = real_array(x)
            if array.ndim not in (1, 2):
                raise Error(f"expected a vector or a matrix, but the shape is {list(array.shape)}")
            # Only a dtype that the user chose may round integers.
            is_exact = self._follows_x and array.dtype.kind != "f"
            array = (convert_exactly if is_exact else convert)(array, self._dtype_for(array.dtype))
        y = self._native.multiply(array, x_is_left, None)
        if y is None:
            left, right = (array.shape, self.shape) if x_is_left else (self.shape, array.shape)
            raise Error(f"cannot multiply shape {list(left)} by {list(right)}: {left[-1]} is not {right[0]}")
        return y

    def __repr__(self) -> str:
        rows, columns = self.shape
        share = f" ({100 * self.nnz / (rows * columns):.3g}%)" if rows and columns else ""
        blocks = f" in {self.block}x{self.block} blocks" if self.block > 1 else ""
        return f"<tilerun.SparseMatrix {rows}x{columns} of {self._array.dtype}, {self.nnz:,} stored{share}{blocks}>"


def _is_pytorchs(x: object) -> bool:
    """Whether `x` is a tensor, or what stands for one in `torch.fx`."""
    return type(x) is not np.ndarray and hasattr(type(x), "__torch_function__")


def _from_memory(source: Any, dtype: np.dtype[Any] | None, block: int) -> _native.Array:
    if isinstance(source, SparseMatrix):
        return source._entries().to_array(dtype, block)
    if _sparse.is_sparse(source):
        return _sparse.Entries.of(source).to_array(dtype, block)
    array = real_array(source)
    held = exact_dtype(array, array.dtype) if dtype is None else dtype
    return _native.Array.dense(convert(array, held)).to_sparse(block)


def _store(result: Any, out: Any) -> Any:
    """Copies a result to an `out` that could not be written in place, or says why it cannot be."""
    if not (is_tensor(out) if is_tensor(result) else isinstance(out, np.ndarray)):
        raise wrong_type("out", "a tensor, as x is" if is_tensor(result) else "a NumPy array", out)
    is_same_type = out.dtype == result.dtype if is_tensor(out) else out.dtype.type is result.dtype.type
    if out.shape != result.shape or not is_same_type:
        raise Error(f"out must be {result.dtype} {list(result.shape)}, not {out.dtype} {list(out.shape)}")
    try:
        out[...] = result
    except (ValueError, RuntimeError) as error:
        raise Error(f"out cannot be written: {error}") from None
    return out
