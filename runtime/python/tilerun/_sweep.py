"""A config's figures for each combination of some keys' values."""

from __future__ import annotations

import codecs
import itertools
import json
import math
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilerun import _arguments, _native
from tilerun._arguments import PathLike
from tilerun._error import Error, wrong_type
from tilerun._program import to_arrays

_MOST_COMBINATIONS = 100_000


def sweep(
    config: PathLike,
    vary: Mapping[Any, Iterable[Any]],
    executor: Executor | None = None,
    *,
    tensors: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    by_step: bool = False,
    repeat: int = 5,
    progress: bool = True,
) -> list[dict[str, Any]]:
    """Estimates each combination on a chip, or runs and times it on `host`, as `tilerun sweep` does.

    Args:
        config: The path of a TOML file. Its text and `tensors` are sent to the executor's workers; the files and
            plugins that it names must be at the same paths there.
        vary: The values of each dotted key; the last key changes fastest. A tuple of keys ties them together: all take
            the same value, unless that is a tuple with one for each.
        executor: Where the combinations go, such as Dask's `client.get_executor()`. By default they go to a thread for
            each core or, if any is timed, one after another.
        tensors: Inputs for every combination, as `run` takes them.
        settings: Keys to override in every combination.
        by_step: Gives each step a row of its own, named under "step".
        repeat: On `host`, how many runs to take the fastest of.
        progress: Whether to draw a bar on standard error.

    Returns:
        A dict for each combination, in order: its keys, then "cycles", "max_tile_bytes", "error", "seconds", "compute",
        "exchange", "sync", "plan" and "warnings". A figure that does not apply is `None`, and so is "error" where the
        program fits.

    Raises:
        Error: Before any work, for a wrong key or a missing file in any combination; or afterwards, if every
            combination failed and none for lack of tile memory.
    """
    combinations = _combinations(vary)
    if executor is not None and not hasattr(executor, "submit"):
        raise wrong_type("executor", "a concurrent.futures.Executor", executor)
    path = os.path.join(os.getcwd(), _arguments.path(config, "config"))
    fixed, repeat = _arguments.table(settings, "settings"), _arguments.count(repeat, "repeat")
    text = _read_text(path)
    first_settings = _arguments.to_json(fixed | next(iter(combinations), {}))
    study = _Study(path, text, fixed, to_arrays(tensors, path, text, first_settings), bool(by_step), repeat)
    is_timed = study.check(combinations)

    with ExitStack() as cleanup:
        if executor is None and not is_timed:
            executor = ThreadPoolExecutor(os.cpu_count())
            cleanup.callback(executor.shutdown, wait=False)
        bar = _ProgressBar(len(combinations), is_shown=progress)
        cleanup.callback(bar.close)
        if executor is None:
            outcomes = [study.measure(combination) for combination in bar.track(combinations)]
        else:
            futures = []
            for combination in combinations:
                futures.append(executor.submit(study.measure, combination))
                cleanup.callback(futures[-1].cancel)
            for future in bar.track(as_completed(futures)):
                future.result()
            outcomes = [future.result() for future in futures]

    if outcomes and all(outcome.failure not in (None, "does_not_fit") for outcome in outcomes):
        raise Error(outcomes[0].rows[0]["error"], str(outcomes[0].failure))
    return [values | row for values, outcome in zip(combinations, outcomes, strict=True) for row in outcome.rows]


class _Outcome(NamedTuple):
    rows: list[dict[str, Any]]
    #: The kind of error, if there was one.
    failure: str | None


@dataclass(frozen=True)
class _Study:
    """What all combinations share. It is pickled for an executor's workers."""

    path: str
    text: str
    settings: dict[str, Any]
    tensors: dict[str, _native.Array]
    by_step: bool
    repeat: int

    def open(self, combination: dict[str, Any]) -> _native.Config:
        fixed = {key: value for key, value in self.settings.items() if key not in combination}
        return _native.Config(self.path, self.text, _arguments.to_json(fixed | combination), self.tensors, None)

    def check(self, combinations: list[dict[str, Any]]) -> bool:
        """Finds every mistake that needs no data. Returns whether any combination is on the host."""
        engines: dict[tuple[Path, ...], _native.Engine] = {}
        is_timed = False
        for config in map(self.open, combinations):
            paths = tuple(config.plugin_paths)
            if paths not in engines:
                engines[paths] = _arguments.engine_for(config)
            config.check(engines[paths])
            is_timed |= config.is_host
        return is_timed

    def measure(self, combination: dict[str, Any]) -> _Outcome:
        config = self.open(combination)
        rows, failure = config.sweep_rows(_arguments.engine_for(config), self.repeat, self.by_step)
        return _Outcome(json.loads(rows), failure)


def _read_text(path: str) -> str:
    try:
        content = Path(path).read_bytes()
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except OSError as error:
        raise Error(f"{path}: {error.strerror}", "io") from None
    except ValueError as error:
        raise Error(f"{path}: {error}") from None


def _combinations(vary: object) -> list[dict[str, Any]]:
    """A value for each key, in every combination."""
    if not isinstance(vary, Mapping):
        raise wrong_type("vary", "a dict", vary)
    seen: set[str] = set()
    axes = []
    for tied, values in vary.items():
        keys = [_arguments.text(key, "each key of vary") for key in (tied if isinstance(tied, tuple) else [tied])]
        for key in keys:
            if key in seen:
                raise Error(f"`{key}` is varied twice; list its values once")
            seen.add(key)
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise wrong_type(f"the values of `{', '.join(keys)}`", "a list", values)
        axes.append([_assign(keys, value) for value in itertools.islice(values, _MOST_COMBINATIONS + 1)])
    if math.prod(map(len, axes)) > _MOST_COMBINATIONS:
        raise Error(f"a sweep has at most {_MOST_COMBINATIONS} combinations")
    return [{key: value for part in parts for key, value in part.items()} for parts in itertools.product(*axes)]


def _assign(keys: list[str], value: object) -> dict[str, Any]:
    if len(keys) == 1 or not isinstance(value, tuple):
        return dict.fromkeys(keys, value)
    if len(value) != len(keys):
        raise Error(f"`{', '.join(keys)}` are {len(keys)} keys, but {value} has {len(value)} values")
    return dict(zip(keys, value, strict=True))


class _ProgressBar:
    """One line of `sys.stderr`, which a notebook shows too."""

    _WIDTH = 30
    _SECONDS_BETWEEN_DRAWINGS = 0.2

    def __init__(self, total: int, is_shown: bool) -> None:
        self._total, self._is_shown = total, is_shown and total > 0
        self._started = self._drawn = time.monotonic()

    def track(self, items: Iterable[Any]) -> Iterator[Any]:
        """Counts an item as done when the next is asked for."""
        self._draw(0, "")
        for done, item in enumerate(items, 1):
            yield item
            elapsed = time.monotonic() - self._started
            if done == self._total:
                self._draw(done, f" in {elapsed:.1f} s")
            elif time.monotonic() - self._drawn > self._SECONDS_BETWEEN_DRAWINGS:
                self._draw(done, f", {elapsed / done * (self._total - done):.0f} s left")

    def _draw(self, done: int, note: str) -> None:
        if self._is_shown:
            filled = "#" * (self._WIDTH * done // self._total)
            print(f"\r[{filled:{self._WIDTH}}] {done}/{self._total}{note:16}", end="", file=sys.stderr, flush=True)
            self._drawn = time.monotonic()

    def close(self) -> None:
        if self._is_shown:
            print(file=sys.stderr)
