"""Slicewright compiles ONNX models for every processor of a machine and runs them.

The names in `__all__` are public. Each is imported on first use, so running never loads the compiler.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from slicewright.targets.errors import SlicewrightError

if TYPE_CHECKING:
    from slicewright.pipeline.api import compile
    from slicewright.pipeline.runtime.engine.chain import Chain
    from slicewright.pipeline.runtime.engine.decision import Decision
    from slicewright.pipeline.runtime.engine.engine import Engine
    from slicewright.pipeline.runtime.engine.errors import (
        DeadlineMissed,
        EngineClosed,
        ProcessorFailed,
        QueueFull,
    )
    from slicewright.pipeline.runtime.engine.registered import RegisteredModel
    from slicewright.pipeline.runtime.engine.work import Request
    from slicewright.pipeline.runtime.model import Model, load
    from slicewright.pipeline.runtime.tensor_info import TensorInfo
    from slicewright.pipeline.session.inference_session import InferenceSession
    from slicewright.pipeline.standalone.kernel import load_kernel

__all__ = [
    "Chain",
    "DeadlineMissed",
    "Decision",
    "Engine",
    "EngineClosed",
    "InferenceSession",
    "Model",
    "ProcessorFailed",
    "QueueFull",
    "RegisteredModel",
    "Request",
    "SlicewrightError",
    "TensorInfo",
    "compile",
    "load",
    "load_kernel",
]

_MODULES = {
    "Chain": "slicewright.pipeline.runtime.engine.chain",
    "DeadlineMissed": "slicewright.pipeline.runtime.engine.errors",
    "Decision": "slicewright.pipeline.runtime.engine.decision",
    "Engine": "slicewright.pipeline.runtime.engine.engine",
    "EngineClosed": "slicewright.pipeline.runtime.engine.errors",
    "ProcessorFailed": "slicewright.pipeline.runtime.engine.errors",
    "QueueFull": "slicewright.pipeline.runtime.engine.errors",
    "RegisteredModel": "slicewright.pipeline.runtime.engine.registered",
    "Request": "slicewright.pipeline.runtime.engine.work",
    "Model": "slicewright.pipeline.runtime.model",
    "InferenceSession": "slicewright.pipeline.session.inference_session",
    "TensorInfo": "slicewright.pipeline.runtime.tensor_info",
    "compile": "slicewright.pipeline.api",
    "load": "slicewright.pipeline.runtime.model",
    "load_kernel": "slicewright.pipeline.standalone.kernel",
}

# ONNX Runtime otherwise reports to its makers, and reads this only once, as it starts.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
