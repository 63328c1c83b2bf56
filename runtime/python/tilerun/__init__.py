"""Fast sparse products and pruned models on this CPU, and what they would cost on an IPU.

>>> import numpy as np
>>> import tilerun
>>> a = tilerun.SparseMatrix(np.diag([2.0, 3.0]))
>>> a @ np.array([10.0, 100.0])
array([ 20., 300.])

NumPy is all that it needs. SciPy and PyTorch are imported only by what takes or gives their objects.
"""

import importlib
from typing import TYPE_CHECKING

from tilerun import _native
from tilerun._error import Error
from tilerun._matrix import SparseMatrix
from tilerun._model import Model, Port
from tilerun._program import Result, call, estimate, run
from tilerun._report import Report
from tilerun._session import InferenceSession, ModelMetadata, NodeArg
from tilerun._session_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from tilerun._sweep import sweep

__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "Port",
    "Report",
    "Result",
    "RunOptions",
    "SessionOptions",
    "SparseMatrix",
    "call",
    "disable_telemetry_events",
    "estimate",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "run",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "sweep",
]
__version__: str = _native.VERSION

# Tracebacks, help() and pickles then use the public names.
for _name in __all__:
    globals()[_name].__module__ = __name__

if TYPE_CHECKING:
    from tilerun import torch as torch
else:

    def __getattr__(name: str) -> object:
        if name == "torch":
            return importlib.import_module("tilerun.torch")
        raise AttributeError(f"module 'tilerun' has no attribute {name!r}")
