"""The `onnx.backend` interface over `compile` and `load`."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from slicewright.pipeline.api import compile
from slicewright.pipeline.frontend.inputs import has_open_shape, run_time_inputs
from slicewright.pipeline.frontend.upgrade import NEWEST_OPSET
from slicewright.pipeline.runtime.inputs import InputError
from slicewright.pipeline.runtime.model import Model, load
from slicewright.schedules.workloads import Shape
from slicewright.targets.devices import cuda_devices
from slicewright.targets.errors import SlicewrightError


class PreparedModel(base.BackendRep):
    """A model with open input shapes is compiled when it first meets each set of shapes."""

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self.bundles: list[Path] = []  # deleted with this object
        self._proto = model
        self._options = options
        self._inputs = run_time_inputs(model.graph)
        self._outputs = [value.name for value in model.graph.output]
        self._results = base.namedtupledict("Outputs", self._outputs)
        self._models: dict[tuple[tuple[str, Shape], ...], Model] = {}
        self._lock = threading.Lock()
        self._folder = Path(tempfile.mkdtemp(prefix="slicewright-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._open = [value.name for value in self._inputs if value.type.HasField("tensor_type")]
        if not any(map(has_open_shape, self._inputs)):
            self._open = []
            self._model_for({})

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Inputs are a dict by name, a list in the model's order, or one array."""
        named = self._named(inputs)
        outputs = self._model_for(named).run(named)
        return self._results(*(outputs[name] for name in self._outputs))

    def _named(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, Mapping):
            return dict(inputs)
        values = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
        names = [value.name for value in self._inputs]
        if len(values) != len(names):
            raise InputError(f"Got {len(values)} inputs, but the model takes {len(names)}: {names}.")
        return dict(zip(names, values, strict=True))

    def _model_for(self, inputs: Mapping[str, Any]) -> Model:
        if missing := [name for name in self._open if name not in inputs]:
            raise InputError(f"Missing input {', '.join(map(repr, missing))}.")
        shapes = tuple((name, np.shape(inputs[name])) for name in self._open)
        with self._lock:
            if shapes not in self._models:
                output = self._folder / str(len(self.bundles))
                self.bundles.append(
                    compile(self._proto, output=output, input_shapes=dict(shapes), **self._options)
                )
                self._models[shapes] = load(output)
            return self._models[shapes]


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind, _, index = device.partition(":")
        return kind == "CPU" or (kind == "CUDA" and int(index or 0) < len(cuda_devices()))

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Takes `compile`'s `targets`, `strict` and `winograd`. ONNX's test runner passes others too."""
        if not cls.supports_device(device):
            raise SlicewrightError(f"There is no device {device!r} here. Use 'CPU', or 'CUDA:N' for a GPU.")
        targets = "cpu" if device.startswith("CPU") else f"gpu@{device.partition(':')[2] or 0}"
        options = {name: kwargs[name] for name in ("targets", "strict", "winograd") if name in kwargs}
        return PreparedModel(model, {"targets": targets} | options)

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Inputs are a dict by name, or a list with one array for each operand that is not omitted."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise InputError(f"Got {len(inputs)} inputs, but the node takes {len(names)}: {names}.")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in inputs.items()}
        graph = onnx.GraphProto(name=node.op_type, node=[node])
        for name, array in arrays.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
        versions = {node.domain: 1} | {"": kwargs.pop("opset_version", NEWEST_OPSET)}
        opsets = [onnx.helper.make_opsetid(domain, version) for domain, version in versions.items()]
        ir_version = onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=ir_version)
        return cls.run_model(model, arrays, device, **kwargs)
