"""The settings that scripts give onnxruntime, under its names. Only the number of threads changes what tilerun does."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from tilerun._error import Error, unknown_name

PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    """As onnxruntime's. tilerun always applies all its passes."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """As onnxruntime's. tilerun always runs one step at a time, on all its threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """As onnxruntime's. tilerun always keeps the file's order."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """As onnxruntime's.

    Attributes:
        intra_op_num_threads: The most threads that one run uses, or 0 for one on each core. The others have no effect.
    """

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keeps an entry, which has no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """An entry that was added."""
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Has no effect, since tilerun plans for each shape as it comes."""

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect, since tilerun plans for each shape as it comes."""

    def register_custom_ops_library(self, path: str) -> None:
        """Has no effect. A model that needs the library's operators is refused, unless a plugin serves them."""

    def add_initializer(self, name: object, value: object) -> None:
        """Is refused, since the model would otherwise run with other weights than the script gave."""
        raise Error("a model's weights must be in its files, or be inputs of its runs", "unsupported")

    add_external_initializers = add_initializer


@dataclass(slots=True)
class RunOptions:
    """As onnxruntime's.

    Attributes:
        terminate: Whether a run is refused. It does not stop one that has begun. The others have no effect.
    """

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Keeps an entry, which has no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """An entry that was added."""
        return _entry(self._entries, key)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise unknown_name("entry", key, entries)
    return entries[key]


def get_available_providers() -> list[str]:
    """As onnxruntime's: the CPU's provider alone."""
    return [PROVIDER]


def get_all_providers() -> list[str]:
    """As onnxruntime's: the CPU's provider alone."""
    return [PROVIDER]


def get_device() -> str:
    """As onnxruntime's: always "CPU"."""
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """Has no effect, since `RUST_LOG` sets tilerun's level."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect, since `RUST_LOG` sets tilerun's level."""


def disable_telemetry_events() -> None:
    """Has no effect, since tilerun has no telemetry."""
