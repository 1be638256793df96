"""Stores the ONNX nodes of the units that ONNX Runtime may run, so that any run of them can be a session."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.ort_record import OrtRecord, OrtUnit
from slicewright.pipeline.frontend.extract import extract_model
from slicewright.pipeline.frontend.graph import Graph, Node
from slicewright.pipeline.passes.layers import KernelChoice, Unit
from slicewright.targets.errors import SlicewrightError

_INLINE_BYTES = 4096  # smaller constants stay in the graph, where shape inference can read them
_ALIGNMENT = 64


class OrtExport:
    """Keeps the units numbered in `wanted`, and only their weights."""

    def __init__(self, graph: Graph, units: Sequence[Unit], wanted: Collection[int], folder: Path) -> None:
        self._graph, self._folder = graph, folder
        last_reader = {name: number for number, unit in enumerate(units) for name in unit.inputs}
        last_reader.update(dict.fromkeys(graph.outputs, len(units)))
        described = [self._describe(unit, last_reader, number in wanted) for number, unit in enumerate(units)]
        kept = [unit for unit, record in zip(units, described, strict=True) if record.nodes]
        constants = dict.fromkeys(name for record in described for name in record.constants)
        large = [name for name in constants if _is_large(graph.constants[name])]
        weights, initializers = self._write_weights(large)
        model = self._model(kept, initializers)
        self.choices = {layer.name: KernelChoice("onnxruntime") for unit in kept for layer in unit.layers}
        self.record = OrtRecord(
            graph=write_hashed(folder, "ort", ".onnx", [model.SerializeToString()]),
            weights=weights,
            units=described,
            supported=[record.nodes > 0 for record in described],
            weight_bytes=[sum(graph.constants[name].nbytes for name in unit.constants) for unit in described],
            memory_bytes=max((self._bytes(*unit.inputs, *unit.outputs) for unit in kept), default=0),
        )

    def files(self) -> list[Path]:
        return [self._folder / name for name in (self.record.graph, self.record.weights) if name]

    def export(self, slices: Mapping[str, list[tuple[int, int]]]) -> None:
        """Slices are cut when the bundle is loaded, so there is nothing to add."""

    def _describe(self, unit: Unit, last_reader: Mapping[str, int], wanted: bool) -> OrtUnit:
        nodes = _nodes(unit)
        made = {name for node in nodes for name in node.outputs}
        read = dict.fromkeys(name for node in nodes for name in node.inputs if name and name not in made)
        constants = [name for name in read if name in self._graph.constants]
        # A kernel may do without an operand of which its node reads only the type. That is not live here.
        if not wanted or not set(read) <= {*unit.inputs, *constants}:
            return OrtUnit(nodes=0, inputs=[], constants=[], outputs={})
        outputs = {name: last_reader[name] for name in unit.outputs}
        return OrtUnit(nodes=len(nodes), inputs=list(unit.inputs), constants=constants, outputs=outputs)

    def _write_weights(self, names: Sequence[str]) -> tuple[str | None, list[onnx.TensorProto]]:
        """The file's name, and initializers that refer to it."""
        if not names:
            return None, []
        arrays = [self._graph.constants[name] for name in names]
        file = write_hashed(self._folder, "ort-weights", ".bin", _padded(arrays))
        tensors, offset = [], 0
        for name, array in zip(names, arrays, strict=True):
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = onnx.TensorProto(
                name=name, dims=array.shape, data_type=element, data_location="EXTERNAL"
            )
            for key, value in (("location", file), ("offset", offset), ("length", array.nbytes)):
                tensor.external_data.add(key=key, value=str(value))
            tensors.append(tensor)
            offset += array.nbytes + -array.nbytes % _ALIGNMENT
        return file, tensors

    def _model(self, units: Sequence[Unit], external: Sequence[onnx.TensorProto]) -> onnx.ModelProto:
        outputs = dict.fromkeys(name for unit in units for name in unit.outputs)
        inputs = dict.fromkeys(name for unit in units for name in unit.inputs if name not in outputs)
        # The large constants are extracted as inputs, so that they are never copied into a protobuf.
        large = dict.fromkeys(tensor.name for tensor in external)
        small = {name: array for name, array in self._graph.constants.items() if name not in large}
        nodes = [node for unit in units for node in _nodes(unit)]
        model = extract_model(replace(self._graph, constants=small), nodes, [*inputs, *large], list(outputs))
        del model.graph.input[len(inputs) :]
        model.graph.initializer.extend(external)
        for value in (*model.graph.input, *model.graph.output):
            _check_passable(value)
        return model

    def _bytes(self, *names: str) -> int:
        return sum(self._graph.types[name].nbytes for name in names if name in self._graph.types)


def _nodes(unit: Unit) -> list[Node]:
    return [node for layer in unit.layers for node in layer.nodes]


def _is_large(array: np.ndarray) -> bool:
    return array.nbytes >= _INLINE_BYTES and array.dtype.isbuiltin == 1 and array.dtype.kind in "biuf"


def _padded(arrays: Sequence[np.ndarray]) -> Iterator[np.ndarray | bytes]:
    for array in arrays:
        yield np.ascontiguousarray(array)
        yield bytes(-array.nbytes % _ALIGNMENT)


def _check_passable(value: onnx.ValueInfoProto) -> None:
    """ONNX Runtime refuses arrays of the types that NumPy lacks, or returns their bytes as integers."""
    element = value.type.tensor_type.elem_type
    if element and onnx.helper.tensor_dtype_to_np_dtype(element).isbuiltin != 1:
        raise SlicewrightError(
            f"Tensor {value.name!r} is {onnx.TensorProto.DataType.Name(element).lower()}, which "
            "cannot be passed to or from ONNX Runtime as a NumPy array. Cast it to float32 inside the model."
        )
