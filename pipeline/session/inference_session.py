"""The session itself. Its arguments and methods have ONNX Runtime's names."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.bundle.model_record import ModelRecord, ValueRecord
from slicewright.pipeline.model_cache import CachedModel
from slicewright.pipeline.runtime.errors import InputError
from slicewright.pipeline.runtime.inputs import Tensors
from slicewright.pipeline.runtime.model import Model, bundle_of, load
from slicewright.pipeline.runtime.tensor_info import TensorInfo, declared_info, onnx_type
from slicewright.pipeline.session.on_demand import OnDemand
from slicewright.pipeline.session.options import (
    CPU,
    Providers,
    choose_targets,
    read_providers,
    thread_limit,
    warn_ignored,
)
from slicewright.targets.errors import SlicewrightError

_OWN_WORKINGS = ("disabled_optimizers", "enable_fallback", "read_config_from_model")  # of ONNX Runtime
_USE_RUN = "Pass NumPy arrays to `run`"
# ONNX Runtime's other methods, and what to do instead.
_MISSING = {
    "io_binding": _USE_RUN,
    "run_with_iobinding": _USE_RUN,
    "run_with_ort_values": _USE_RUN,
    "run_with_ortvaluevector": _USE_RUN,
    "run_async": "Call `run` from a thread, or use slicewright.Engine",
    "set_providers": "Make a new session with those `providers`",
    "end_profiling": "Use `slicewright benchmark`",
    "get_profiling_start_time_ns": "Use `slicewright benchmark`",
}


class NotOffered(SlicewrightError, AttributeError):
    """Also an `AttributeError`, so that code which asks with `hasattr` takes its other way."""


@dataclass
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """Runs an ONNX file, its bytes or a bundle. Any number of threads may use one at once.

    A model is compiled once for this machine, into the cache. docs/switching.md lists what differs from
    `onnxruntime.InferenceSession`.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise SlicewrightError(
                f"A session takes a path or a model's bytes, not a {type(path_or_bytes).__name__}."
            )
        source = path_or_bytes if isinstance(path_or_bytes, bytes) else Path(path_or_bytes)
        threads, asked = thread_limit(sess_options), read_providers(providers, provider_options)
        self._options, self._providers = sess_options, Providers()
        self._run: Callable[[Mapping[str, Any]], Tensors]
        model: Model | None
        if isinstance(source, Path) and source.is_dir():
            _ignore_for_bundle(asked)
            model = load(source, threads=threads)
            self._run, self._declared = model.run, bundle_of(model).manifest.model or _undeclared(model)
        else:
            targets, self._providers = choose_targets(asked)
            cached = CachedModel(source, targets, threads)
            on_demand = OnDemand(cached)
            self._run, self._declared, model = on_demand.run, cached.declared, on_demand.fixed
        _ignore_keywords(kwargs)
        self._inputs = _describe(self._declared.inputs, model.inputs if model else {})
        self._outputs = _describe(self._declared.outputs, model.outputs if model else {})
        self._output_names = [value.name for value in self._outputs]
        self._dtypes = {value.name: declared_info(value).dtype for value in self._inputs}
        self._left_out = {value.name: None for value in self._inputs if value.type.startswith("optional(")}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The outputs that are named, or all of them in the model's order."""
        for name in output_names or ():
            if name not in self._output_names:
                known = ", ".join(map(repr, self._output_names))
                raise InputError(f"Unknown output {name!r}. The model's outputs are {known}.")
        if getattr(run_options, "terminate", False):
            raise SlicewrightError("The run was not started, because run_options.terminate is set.")
        if isinstance(input_feed, Mapping):
            input_feed = self._left_out | {
                name: value if type(value) is np.ndarray else self._converted(name, value)
                for name, value in input_feed.items()
            }
        outputs = self._run(input_feed)
        return [outputs[name] for name in output_names or self._output_names]

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg(value.name, value.type, list(value.shape or ())) for value in self._inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg(value.name, value.type, list(value.shape or ())) for value in self._outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: weights are compiled in."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        texts = self._declared.model_dump(exclude={"inputs", "outputs", "data_files"})
        return ModelMetadata(custom_metadata_map=dict(texts.pop("metadata")), **texts)

    def get_providers(self) -> list[str]:
        """Those that were asked for and are honoured, and then the CPU's."""
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {name: dict(options) for name, options in self._providers.items()} | {CPU: {}}

    def get_session_options(self) -> Any:
        if self._options is None:
            import onnxruntime

            self._options = onnxruntime.SessionOptions()
        return self._options

    def disable_fallback(self) -> None:
        """A run that fails is never tried again on other providers, so there is nothing to turn off."""

    def __getattr__(self, name: str) -> Any:
        advice = f" {_MISSING[name]}." if name in _MISSING else ""
        raise NotOffered(f"Slicewright's InferenceSession has no {name!r}.{advice}")

    def _converted(self, name: str, value: Any) -> Any:
        """ONNX Runtime takes its own `OrtValue`, and lists of any numbers."""
        if type(value).__name__ == "OrtValue":
            return value.numpy()
        if isinstance(value, list) and (dtype := self._dtypes.get(name)) is not None:
            try:
                return np.array(value, dtype)
            except (ValueError, TypeError, OverflowError) as error:
                raise InputError(f"Input {name!r} is not an array of {dtype}: {error}") from error
        return value


def _ignore_keywords(keywords: Mapping[str, Any]) -> None:
    for name in keywords:
        if name not in _OWN_WORKINGS:
            warn_ignored(f"the argument {name}", "it has no meaning here")


def _ignore_for_bundle(providers: Providers) -> None:
    if providers:
        warn_ignored(", ".join(providers), "a bundle runs on the processors that it was compiled for")


def _describe(declared: Sequence[ValueRecord], compiled: Mapping[str, TensorInfo]) -> list[ValueRecord]:
    """A bundle knows sizes and types that the file leaves out."""
    known = {name: _record(name, info) for name, info in compiled.items() if info.dtype is not None}
    return [
        known.get(value.name, value) if not value.type.startswith("optional(") else value
        for value in declared
    ]


def _record(name: str, info: TensorInfo) -> ValueRecord:
    return ValueRecord(
        name=name, type=onnx_type(info.dtype), shape=None if info.shape is None else list(info.shape)
    )


def _undeclared(model: Model) -> ModelRecord:
    """For a bundle of version 1."""
    inputs, outputs = ([_record(*pair) for pair in side.items()] for side in (model.inputs, model.outputs))
    return ModelRecord(inputs=inputs, outputs=outputs)
