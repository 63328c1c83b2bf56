"""The arguments that many functions share, checked and in the form that the native module takes."""

import functools
import json
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from tilerun import _native
from tilerun._dense import DTYPE_NAMES, DTYPES
from tilerun._error import Error, unknown_name, wrong_type

PathLike: TypeAlias = str | os.PathLike[str]
#: A preset's name, or a dict like a config's `[target]`.
TargetLike: TypeAlias = str | Mapping[str, Any]
#: A plugin's library or a folder of them, or several of either.
PluginPaths: TypeAlias = PathLike | Iterable[PathLike]


def path(value: object, what: str) -> str:
    """A file's name."""
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(what, "a path", value)
    return os.fsdecode(value)


def text(value: object, what: str) -> str:
    """A string that UTF-8 can hold."""
    if not isinstance(value, str):
        raise wrong_type(what, "a string", value)
    return value.encode(errors="backslashreplace").decode()


def count(value: Any, what: str, most: int = 2**31 - 1) -> int:
    """A positive integer."""
    try:
        number = operator.index(value)
    except TypeError:
        raise wrong_type(what, "an integer", value) from None
    if number < 1:
        raise Error(f"{what} must be at least 1, not {number}")
    if number > most:
        raise Error(f"{what} must be at most {most}, not {number}")
    return number


def threads(value: object) -> int | None:
    """A number of threads, or `None` for one on each core."""
    return None if value is None else count(value, "threads")


def table(value: object, what: str) -> dict[str, Any]:
    """A dict whose keys are strings. `None` is an empty one."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise wrong_type(what, "a dict", value)
    return {text(key, f"each key of {what}"): entry for key, entry in value.items()}


def dtype(value: Any) -> np.dtype[Any]:
    """One of tilerun's types, from its own name or from NumPy's or PyTorch's."""
    # To NumPy, `float` would mean float64.
    if value is float:
        return DTYPES["float"]
    name = value if isinstance(value, str) else str(value).removeprefix("torch.")
    if name in DTYPES:
        return DTYPES[name]
    for candidate in value, name:
        try:
            found = np.dtype(candidate)
        except (TypeError, ValueError, SyntaxError):
            continue
        if found in DTYPE_NAMES:
            return found
        raise Error(f"tilerun has no {found}; its floating-point types are `float`, `half` and `double`", "unsupported")
    raise unknown_name("dtype", name, DTYPES)


def to_json(entries: Mapping[str, Any]) -> str:
    """A table as JSON. NumPy's numbers, arrays and types, and paths, become what a config would have."""

    def member(key: str, value: object) -> str:
        try:
            return f"{json.dumps(key)}: {json.dumps(value, default=_plain, allow_nan=False)}"
        except (TypeError, ValueError):
            raise Error(f"`{key}` cannot be {value!r}") from None

    return "{" + ", ".join(member(key, value) for key, value in entries.items()) + "}"


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.dtype | type) or type(value).__name__ == "dtype":
        return DTYPE_NAMES[dtype(value)]
    raise TypeError


def options(given: Mapping[str, Any]) -> str:
    """Options as JSON. One that is `None` keeps its default."""
    return to_json({name: value for name, value in given.items() if value is not None})


def target_table(value: object) -> dict[str, Any]:
    """A `[target]` table."""
    if not isinstance(value, str | Mapping):
        raise wrong_type("target", "a preset's name or a dict", value)
    return {"preset": value} if isinstance(value, str) else table(value, "target")


def target(value: object, thread_count: object) -> _native.Target:
    """The machine to plan for."""
    return _native.Target(to_json(target_table(value)), threads(thread_count))


def plugin_paths(value: object) -> list[str]:
    """Absolute paths, which still hold after a change of folder or in another process."""
    if value is None:
        return []
    several = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    return [os.path.join(os.getcwd(), path(each, "each of plugins")) for each in several]


def engine(paths: object = ()) -> _native.Engine:
    """The plugins at `paths`, then those of TILERUN_PLUGIN_PATH, then the built-in ones."""
    found = plugin_paths(paths)
    # The user's folders are searched anew each time, so that a plugin built meanwhile is found.
    return _native.Engine(found) if found or os.environ.get("TILERUN_PLUGIN_PATH") else _built_in_engine()


def engine_for(config: _native.Config) -> _native.Engine:
    """The same, for a config's `[plugins]`."""
    return config.engine() if config.plugin_paths or os.environ.get("TILERUN_PLUGIN_PATH") else _built_in_engine()


@functools.cache
def _built_in_engine() -> _native.Engine:
    return _native.Engine([])
