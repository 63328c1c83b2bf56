"""Any op and any config, on any target."""

from __future__ import annotations

import keyword
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tilerun import _arguments, _native, _operands, _sparse
from tilerun._arguments import PathLike, PluginPaths, TargetLike
from tilerun._dense import DTYPES, is_tensor, to_tensor
from tilerun._matrix import SparseMatrix
from tilerun._report import Report


@dataclass(frozen=True, eq=False)
class Result:
    """What `run` gives. A notebook shows it as the profile page, and `print` as the command's summary.

    Attributes:
        outputs: Each tensor of the config's `[outputs]`: an array, or a `SparseMatrix` if it is sparse.
        report: The run's figures.
    """

    outputs: dict[str, Any]
    report: Report

    def __repr__(self) -> str:
        outputs = [f"{name}: {value.dtype} {list(value.shape)}" for name, value in self.outputs.items()]
        cycles, seconds = self.report["cycles"], self.report["host"]["run_seconds"][-1]
        cost = f"{cycles['total']:,} cycles" if cycles else f"{seconds * 1e3:.3g} ms"
        return f"<tilerun.Result ({', '.join(outputs)}) in {cost} on {self.report['target']['preset']}>"

    def __str__(self) -> str:
        return self.report.summary()

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def call(
    op: str,
    /,
    *inputs: Any,
    target: TargetLike = "host",
    plugins: PluginPaths = (),
    threads: int | None = None,
    outputs: int | None = None,
    **options: Any,
) -> Any:
    """Plans one op and runs it once.

    >>> call("popops.reduce", [[1.0, 2.0], [3.0, 4.0]], axis=0, target="bow")
    array([4., 6.], dtype=float32)

    Args:
        op: Its name, as `tilerun ops` lists it, or a vertex's.
        *inputs: Arrays, tensors or sparse matrices. Each has the type that a file of it would: float64 becomes `float`
            and int64 `int`. For a sparse matrix of `half`, of `double` or of blocks, pass a `SparseMatrix`. A float64
            stays `double` in a cast, and beside a `SparseMatrix` that would compute in double.
        target: A preset's name, or a dict like a config's `[target]`.
        plugins: Libraries, folders of them or C++ files, to search before the built-in plugins.
        threads: The most threads that compute; by default, one for each core.
        outputs: How many results the op has; by default one, or all of a vertex's.
        **options: The op's options, as `tilerun describe` lists them. Write `with_` for `with`, which Python reserves.

    Returns:
        The result, or a tuple of several. It is a `SparseMatrix` if it is sparse, a tensor without a gradient if any
        input is a tensor, and otherwise a NumPy array.
    """
    name, machine = _arguments.text(op, "op"), _arguments.target(target, threads)
    operands = {f"input {place}": value for place, value in enumerate(inputs)}
    arrays = _operands.to_arrays(operands, [name], machine.is_host)
    results = _native.call(
        _arguments.engine(plugins),
        machine,
        name,
        arrays,
        None if outputs is None else _arguments.count(outputs, "outputs", most=2**16 - 1),
        _arguments.options({_without_escape(name): value for name, value in options.items()}),
    )
    values = tuple(_from_array(array, like=inputs) for array in results)
    return values[0] if len(values) == 1 else values


def run(
    config: PathLike,
    tensors: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    threads: int | None = None,
) -> Result:
    """Plans a config and runs it, as `tilerun run` does, but saves no files.

    Args:
        config: The path of a TOML file.
        tensors: Inputs by name, as `call` takes them. Each replaces the config's whole table of that name.
        settings: Values for dotted keys, as `--set` gives them: `{"target.tiles": 24}`.
        threads: The most threads that compute; by default, one for each core.
    """
    opened = _open(config, tensors, settings, threads)
    outputs, profile = opened.run(_arguments.engine_for(opened))
    given = list(tensors.values()) if tensors else []
    values = {name: _from_array(array, like=given) for name, array in outputs}
    return Result(values, Report._of(profile, os.path.basename(config)))


def estimate(
    config: PathLike, tensors: Mapping[str, Any] | None = None, settings: Mapping[str, Any] | None = None
) -> Report:
    """Gives the cycles and memory that `run` would report, with no floating-point work. Its arguments are `run`'s."""
    opened = _open(config, tensors, settings, None)
    return Report._of(opened.estimate(_arguments.engine_for(opened)), os.path.basename(config))


def _open(config: object, tensors: object, settings: object, threads: object) -> _native.Config:
    path, overrides = _arguments.path(config, "config"), _arguments.to_json(_arguments.table(settings, "settings"))
    return _native.Config(path, None, overrides, to_arrays(tensors, path, None, overrides), _arguments.threads(threads))


def _without_escape(name: str) -> str:
    """`with` for `with_`."""
    return name[:-1] if name.endswith("_") and keyword.iskeyword(name[:-1]) else name


def to_arrays(tensors: object, path: str, text: str | None, settings: str) -> dict[str, _native.Array]:
    """The runtime's form of a `tensors` argument for a config, which `text` stands for if it is given."""
    named = _arguments.table(tensors, "tensors")
    if not named:
        return {}
    config = _native.Config(path, text, settings, {}, None)
    operands = {f"tensor `{name}`": value for name, value in named.items()}
    arrays = _operands.to_arrays(operands, config.ops, config.is_host, config.has_double)
    return dict(zip(named, arrays, strict=True))


def _from_array(array: _native.Array, like: Iterable[object]) -> Any:
    if array.block is None:
        return to_tensor(array.values()) if any(map(is_tensor, like)) else array.values()
    # A config can read a sparse file of integers, which no SparseMatrix holds.
    return SparseMatrix._of(array) if DTYPES[array.dtype].kind == "f" else _sparse.to_scipy(array)
