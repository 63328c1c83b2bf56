"""A whole model from its ONNX file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from tilerun import _arguments, _native, _sparse
from tilerun._arguments import PathLike, PluginPaths, TargetLike
from tilerun._dense import DTYPES, convert_exactly, is_tensor, real_array, to_tensor
from tilerun._error import Error, about, unknown_name, wrong_type
from tilerun._matrix import SparseMatrix
from tilerun._report import Report


@dataclass(frozen=True)
class Port:
    """An input or an output of a model.

    Attributes:
        name: Its name in the model.
        dtype: NumPy's type for its elements.
        shape: For each dimension a size, a name such as "batch", or `None`. It is `None` itself if the model leaves
            even the number of dimensions open.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        if self.shape is None:
            return f"{self.name}: {self.dtype}"
        return f"{self.name}: {self.dtype} [{', '.join('?' if size is None else str(size) for size in self.shape)}]"


class Model:
    """An ONNX model that runs on this CPU or on a model of an IPU. Its pruned weights are found by themselves.

    It takes any shapes at any time, on one copy of the weights. It may be called from many threads at once, pickled,
    and used after `fork`.

    Args:
        source: The path of an .onnx file, or its bytes.
        target: A preset's name, or a dict like a config's `[target]`.
        threads: The most threads that one run uses; by default, one for each core. It changes no result.
        plugins: Libraries, or folders of them, whose ops the model's nodes may name.
        **options: Those of a config's model step: `precision`, `weights` and `partials`.
    """

    def __init__(
        self,
        source: PathLike | bytes | bytearray | memoryview,
        target: TargetLike = "host",
        threads: int | None = None,
        plugins: PluginPaths = (),
        **options: Any,
    ) -> None:
        self._keywords = {
            "target": _arguments.target_table(target),
            "threads": _arguments.threads(threads),
            "plugins": _arguments.plugin_paths(plugins),
            **options,
        }
        engine, planned_for = _arguments.engine(self._keywords["plugins"]), _arguments.target(target, threads)
        self._source: Path | bytes
        if isinstance(source, bytes | bytearray | memoryview):
            self._source = bytes(source)
            self._native = _native.Model.from_bytes(engine, self._source, planned_for, _arguments.options(options))
        elif isinstance(source, str | os.PathLike):
            self._native = _native.Model.open(engine, os.fsdecode(source), planned_for, _arguments.options(options))
            self._source = Path(os.fsdecode(source)).absolute()
        else:
            raise wrong_type("the model", "a path, or bytes such as `SerializeToString` gives", source)
        self._inputs = {parts[0]: _port(*parts) for parts in self._native.inputs()}
        self._optional_inputs = {parts[0]: _port(*parts) for parts in self._native.optional_inputs()}
        self._outputs = [_port(*parts) for parts in self._native.outputs()]
        self._last_run: _native.Run | None = None

    @property
    def inputs(self) -> list[Port]:
        """What `run` needs."""
        return list(self._inputs.values())

    @property
    def optional_inputs(self) -> list[Port]:
        """What `run` also takes: the inputs that have defaults."""
        return list(self._optional_inputs.values())

    @property
    def outputs(self) -> list[Port]:
        """What `run` gives."""
        return list(self._outputs)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the model.

        Args:
            inputs: An array or a tensor for each input, and for any of the optional ones. One of another type is
                converted only if no value changes. An input that only `MatMul` reads may be a sparse matrix, and stays
                sparse.

        Returns:
            New arrays of the model's own types, in the order of `outputs`. If any input is a tensor they are tensors,
            without a gradient.
        """
        results, self._last_run = self._native.run(self._to_arrays(inputs))
        as_tensors = any(map(is_tensor, inputs.values()))
        outputs = {}
        for port, result in zip(self._outputs, results, strict=True):
            array = (result.to_dense() if result.block else result).values()
            outputs[port.name] = to_tensor(array) if as_tensors else array
        return outputs

    def report(self) -> Report:
        """The figures of the last run to finish."""
        if self._last_run is None:
            raise Error("the model has not run yet; call `run` first, or `estimate`")
        return Report._of(self._last_run.profile(), self._title())

    def estimate(self, inputs: Mapping[str, Any]) -> Report:
        """Gives the cycles and memory that `run` would report, without any floating-point work.

        Args:
            inputs: As for `run`, or a shape such as `(1, 128)` in place of any array. A shape stands for ones.
        """
        return Report._of(self._native.estimate(self._to_arrays(inputs, takes_shapes=True)), self._title())

    def _to_arrays(self, inputs: object, *, takes_shapes: bool = False) -> list[tuple[str, _native.Array]]:
        if not isinstance(inputs, Mapping):
            raise wrong_type("the inputs", f"a dict with the keys {list(self._inputs)}", inputs)
        arrays = []
        for name, value in inputs.items():
            port = self._inputs.get(name) or self._optional_inputs.get(name)
            if port is None:
                raise unknown_name("input", name, self._inputs | self._optional_inputs)
            if type(value) is np.ndarray and value.dtype == port.dtype and value.flags.carray:
                # A decoder is given dozens of these for every token.
                arrays.append((name, _native.Array.dense(value)))
                continue
            with about(f"input `{name}`"):
                given = _ones(value, port.dtype) if takes_shapes and _is_shape(value, port) else value
                arrays.append((name, _to_array(given, port.dtype)))
        return arrays

    def _title(self) -> str:
        return self._source.name if isinstance(self._source, Path) else "model"

    def __copy__(self) -> Model:
        # Nothing changes a loaded model, so copies share it.
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self, copies: dict[int, Any]) -> Model:
        return self.__copy__()

    def __getstate__(self) -> dict[str, Any]:
        source = self._source
        # The bytes work on any machine, but weights that lie beside the file can be found only from its path.
        if isinstance(source, Path) and not self._native.has_external_data:
            try:
                source = source.read_bytes()
            except OSError as error:
                raise Error(f"{self._source!s}: {error.strerror}", "io") from None
        state = {"source": source, "digest": self._native.digest, **self._keywords}
        if not self._native.files_are_untouched():
            # A pickle that cannot be loaded is refused now, and not when it is needed.
            object.__new__(Model).__setstate__(state)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        arguments = dict(state)
        digest = arguments.pop("digest")
        Model.__init__(self, **arguments)
        if self._native.digest != digest:
            raise Error(f"{self._title()}: its files have changed since it was loaded, so no pickle can hold it", "io")

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        preset = _arguments.target_table(self._keywords["target"]).get("preset", "host")
        return f"<tilerun.Model ({inputs}) -> ({outputs}) on {preset}>"


def _port(name: str, element: str, shape: list[int | str | None] | None) -> Port:
    dtype = DTYPES[element] if element in DTYPES else np.dtype(element)
    return Port(name, dtype, None if shape is None else tuple(shape))


def _is_shape(value: object, port: Port) -> bool:
    if not isinstance(value, tuple | list) or not all(isinstance(size, int | np.integer) for size in value):
        return False
    # A list of integers may also be the values of a vector.
    may_be_vector = port.shape is None or len(port.shape) == 1
    return isinstance(value, tuple) or not may_be_vector


def _ones(shape: Sequence[int], dtype: np.dtype[Any]) -> Any:
    try:
        return np.ones(shape, dtype)
    except (TypeError, ValueError) as error:
        raise Error(f"{shape} is no shape: {error}") from None


def _to_array(value: Any, dtype: np.dtype[Any]) -> _native.Array:
    if isinstance(value, SparseMatrix) and dtype in (value.dtype, value._dtype_for(dtype)):
        return value._to_array(dtype)
    if isinstance(value, SparseMatrix) or _sparse.is_sparse(value):
        entries = value._entries() if isinstance(value, SparseMatrix) else _sparse.Entries.of(value)
        # Entries of the input's own type may be rounded as they are summed.
        entries = entries if np.can_cast(entries.values.dtype, dtype) else entries.summed()
        return replace(entries, values=convert_exactly(entries.values, dtype)).to_array(dtype)
    return _native.Array.dense(convert_exactly(real_array(value), dtype))
