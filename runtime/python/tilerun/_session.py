"""A model behind the interface of onnxruntime's `InferenceSession`."""

from __future__ import annotations

import functools
import importlib
import json
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import numpy as np

from tilerun._arguments import PathLike
from tilerun._error import Error, unknown_name, wrong_type
from tilerun._model import Model, Port
from tilerun._session_options import PROVIDER, SessionOptions

#: Each is a name, or a name and its options.
Providers: TypeAlias = Sequence[str | tuple[str, Mapping[Any, Any]]]

#: What onnxruntime gives for a model that states no version.
_NO_VERSION = 2**63 - 1
#: Older files must list every weight as an input.
_FIRST_IR_WITH_DEFAULTS = 4


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, as onnxruntime describes one.

    Attributes:
        name: Its name in the model.
        type: Such as "tensor(float)".
        shape: For each dimension a size, a name or `None`, as the file declares it. It is empty if the file does not.
    """

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says about it, under onnxruntime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Takes the place of onnxruntime's class of this name, and runs the model on this CPU.

    Args:
        path_or_bytes: The path of an .onnx file, or its bytes.
        sess_options: tilerun's `SessionOptions` or onnxruntime's. Only `intra_op_num_threads` has an effect.
        providers: Any other than the CPU's gives a warning, as one that onnxruntime lacks does.
        provider_options: They have no effect.
        **kwargs: onnxruntime's other keywords, which have no effect.

    Attributes:
        model: The `Model` that runs, whose `report` tells which layers were sparse.
    """

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[Any, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self._sess_options = SessionOptions() if sess_options is None else sess_options
        if not hasattr(self._sess_options, "intra_op_num_threads"):
            raise wrong_type("sess_options", "a SessionOptions", sess_options)
        _check_providers(providers)
        self.model = Model(path_or_bytes, threads=self._sess_options.intra_op_num_threads or None)
        # Optimum reads it.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._dtypes = {port.name: port.dtype for port in self.model.inputs + self.model.optional_inputs}

    def run(
        self, output_names: Iterable[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """Runs the model, and returns the outputs of these names in that order. With no names it returns them all."""
        if isinstance(output_names, str | Mapping):
            raise wrong_type("output_names", "a list of names or None", output_names)
        if not isinstance(input_feed, Mapping):
            raise wrong_type("input_feed", "a dict of arrays", input_feed)
        if getattr(run_options, "terminate", False):
            raise Error("the run's options have `terminate` set")
        results = self.model.run({name: self._to_input(name, value) for name, value in input_feed.items()})
        names = list(output_names or ()) or [port.name for port in self.model.outputs]
        for name in names:
            if name not in results:
                raise unknown_name("output", name, results)
        return [results[name] for name in names]

    def _to_input(self, name: str, value: Any) -> Any:
        if type(value).__name__ == "OrtValue":
            return value.numpy()
        # onnxruntime rounds a list's numbers, where `Model` would refuse to.
        if isinstance(value, list) and name in self._dtypes and self._dtypes[name].kind == "f":
            try:
                return np.array(value, self._dtypes[name])
            except (TypeError, ValueError, OverflowError) as error:
                raise Error(f"input `{name}`: {error}") from None
        return value

    def get_inputs(self) -> list[NodeArg]:
        """What `run` needs."""
        return list(map(_node_arg, self.model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        """What `run` gives."""
        return list(map(_node_arg, self.model.outputs))

    def get_overridable_initializers(self) -> list[NodeArg]:
        """What `run` also takes: the inputs that have defaults."""
        has_defaults = self._metadata["ir_version"] >= _FIRST_IR_WITH_DEFAULTS
        return list(map(_node_arg, self.model.optional_inputs)) if has_defaults else []

    def get_modelmeta(self) -> ModelMetadata:
        """What the model's file says about it."""
        found = self._metadata
        return ModelMetadata(
            producer_name=found["producer_name"],
            graph_name=found["graph_name"],
            domain=found["domain"],
            description=found["description"],
            graph_description=found["graph_description"],
            version=_NO_VERSION if found["version"] is None else found["version"],
            custom_metadata_map=found["properties"],
        )

    @property
    def _metadata(self) -> Any:
        return json.loads(self.model._native.metadata())

    def get_session_options(self) -> Any:
        """The options that it was given."""
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The CPU's provider alone."""
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The CPU's provider has none."""
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[Any, Any]] | None = None
    ) -> None:
        """Warns of any provider other than the CPU's."""
        _check_providers(providers)

    def disable_fallback(self) -> None:
        """Has no effect, since there is only one provider."""

    def enable_fallback(self) -> None:
        """Has no effect, since there is only one provider."""

    def end_profiling(self) -> str:
        """Names no file, since none is written. `model.report()` has the last run's profile."""
        return ""

    def io_binding(self) -> NoReturn:
        """Is refused."""
        raise Error("tilerun has no I/O binding; call `run`, or give Optimum `use_io_binding=False`", "unsupported")

    def run_with_iobinding(self, iobinding: object, run_options: object = None) -> NoReturn:
        """Is refused, as `io_binding` is."""
        self.io_binding()

    @property
    def _sess(self) -> Any:
        """Optimum makes an `onnxruntime.IOBinding` even if it uses none, which needs a session of onnxruntime's."""
        return _idle_onnxruntime_session()._sess

    def __repr__(self) -> str:
        return f"<tilerun.InferenceSession of {self.model!r}>"


@functools.cache
def _idle_onnxruntime_session() -> Any:
    """One of a model that comes with onnxruntime. Its class is taken from where a script has not replaced it."""
    try:
        onnxruntime = importlib.import_module("onnxruntime")
        original = importlib.import_module("onnxruntime.capi.onnxruntime_inference_collection").InferenceSession
        example = importlib.import_module("onnxruntime.datasets").get_example("sigmoid.onnx")
    except ImportError:
        raise AttributeError("_sess") from None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return original(example, options, providers=[PROVIDER])


def _node_arg(port: Port) -> NodeArg:
    element = "float" if port.dtype == np.float32 else port.dtype.name
    return NodeArg(port.name, f"tensor({element})", list(port.shape or ()))


def _check_providers(providers: object) -> None:
    if providers is None:
        return
    if isinstance(providers, str) or not isinstance(providers, Iterable):
        raise wrong_type("providers", "a list", providers)
    for provider in providers:
        name = provider[0] if isinstance(provider, tuple) and provider else provider
        if name != PROVIDER:
            warnings.warn(f"tilerun has no provider {name!r}, so it runs the model on the CPU", stacklevel=3)
