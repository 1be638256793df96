"""Stores the ONNX nodes of the units that ONNX Runtime may run, so that any run of them can be a session."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from slicewright.pipeline.backends.protocol import Code, KernelOptions, Progress
from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.ort_record import OrtRecord, OrtUnit, ProviderRecord
from slicewright.pipeline.frontend.extract import extract_model
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.ir.layers import Unit
from slicewright.pipeline.ir.program import KernelChoice, LoweredUnit, Program, Step, Weight
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.ir.weights import pack_weights
from slicewright.schedules.sizes import typical
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.processor import Processor

_INLINE_BYTES = 4096  # smaller constants stay in the graph, where shape inference can read them
_ALIGNMENT = 64


class OrtBackend:
    """A step is an ONNX node, and its operands are the constants that go into the file of weights."""

    def __init__(
        self, processors: Sequence[Processor], progress: Progress, earlier: Code | None = None
    ) -> None:
        """One graph serves every provider. Slices are cut from it when the bundle is loaded."""
        self._providers = {
            each.provider: ProviderRecord(options=dict(each.options), plugin=each.plugin)
            for each in processors
            if each.provider and (each.options or each.plugin)
        }

    def lower(self, model: ModelView, options: KernelOptions) -> Program[Node]:
        units = [_lower_unit(model, unit) for unit in model.units]
        choices = {step.layer: KernelChoice("onnxruntime") for unit in units for step in unit.steps}
        return Program(model.inputs, model.outputs, {}, units, choices)

    def generate(self, model: ModelView, program: Program[Node], folder: Path) -> Code:
        last_reader = {name: number for number, unit in enumerate(program.units) for name in unit.inputs}
        last_reader.update(dict.fromkeys((*model.outputs, *model.sizes.late_tensors), len(program.units)))
        described = [_describe(model, unit, last_reader) for unit in program.units]
        kept = [unit for unit in program.units if unit.supported]
        weights, initializers = _write_weights(model, program, folder)
        graph = _model(model.onnx_graph(), kept, initializers)
        crossing = ([model.types.get(name) for name in (*unit.inputs, *unit.outputs)] for unit in kept)
        record = OrtRecord(
            graph=write_hashed(folder, "ort", ".onnx", [graph.SerializeToString()]),
            weights=weights,
            units=described,
            providers=self._providers,
            supported=[unit.supported for unit in program.units],
            weight_bytes=[sum(model.constants[name].nbytes for name in unit.constants) for unit in described],
            memory_bytes=max(
                (sum(typical(x.nbytes) for x in tensors if x) for tensors in crossing), default=0
            ),
        )
        return Code(record, [name for name in (record.graph, record.weights) if name])

    def sources(self, program: Program[Node]) -> dict[str, str]:
        return {}


def _lower_unit(model: ModelView, unit: Unit) -> LoweredUnit[Node]:
    steps = [
        Step(layer.name, node, tuple(_weights(model, node))) for layer in unit.layers for node in layer.nodes
    ]
    # A kernel may do without an operand of which its node reads only the type. That is not live here.
    computed = [name for name in _read(steps) if name in model.declarations.open_constants]
    inputs = tuple(dict.fromkeys((*unit.inputs, *computed)))
    if any(name not in inputs and name not in model.constants for name in _read(steps)):
        return LoweredUnit(unit.inputs, unit.outputs, supported=False)
    return LoweredUnit(inputs, unit.outputs, steps)


def _weights(model: ModelView, node: Node) -> Iterator[Weight]:
    for name in node.inputs:
        if name in model.constants and _is_large(model.constants[name]):
            yield Weight(name, model.constants[name].view)


def _read(steps: Sequence[Step[Node]]) -> list[str]:
    """From outside these steps, constants included."""
    made = {name for step in steps for name in step.kernel.outputs}
    return list(dict.fromkeys(x for step in steps for x in step.kernel.inputs if x and x not in made))


def _describe(model: ModelView, unit: LoweredUnit[Node], last_reader: Mapping[str, int]) -> OrtUnit:
    if not unit.supported:
        return OrtUnit(nodes=0, inputs=[], constants=[], outputs={})
    return OrtUnit(
        nodes=len(unit.steps),
        inputs=list(unit.inputs),
        constants=[name for name in _read(unit.steps) if name in model.constants],
        outputs={name: last_reader[name] for name in unit.outputs},
    )


def _write_weights(
    model: ModelView, program: Program[Node], folder: Path
) -> tuple[str | None, list[onnx.TensorProto]]:
    """The file's name, and initializers that refer to it."""
    if not any(step.operands for step in program.steps()):
        return None, []
    weights, tensors = pack_weights(program, folder, "ort-weights", _ALIGNMENT), []
    for name, place in weights.ranges.items():
        array = model.constants[str(name)]
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.TensorProto(
            name=str(name), dims=array.shape, data_type=element, data_location="EXTERNAL"
        )
        for key, value in (("location", weights.file), ("offset", place.start), ("length", len(place))):
            tensor.external_data.add(key=key, value=str(value))
        tensors.append(tensor)
    return weights.file, tensors


def _model(
    graph: Graph, units: Sequence[LoweredUnit[Node]], external: Sequence[onnx.TensorProto]
) -> onnx.ModelProto:
    outputs = dict.fromkeys(name for unit in units for name in unit.outputs)
    inputs = dict.fromkeys(name for unit in units for name in unit.inputs if name not in outputs)
    # The large constants are extracted as inputs, so that they are never copied into a protobuf.
    large = dict.fromkeys(tensor.name for tensor in external)
    small = {name: array for name, array in graph.constants.items() if name not in large}
    nodes = [step.kernel for unit in units for step in unit.steps]
    model = extract_model(replace(graph, constants=small), nodes, [*inputs, *large], list(outputs))
    del model.graph.input[len(inputs) :]
    for number, (proto, node) in enumerate(zip(model.graph.node, nodes, strict=True)):
        if node.name != node.origin.name:  # ONNX Runtime's errors quote these names, which must differ
            proto.name = f"{node.origin.name} (step {number})"
    model.graph.initializer.extend(external)
    for value in (*model.graph.input, *model.graph.output):
        _check_passable(value)
    return model


def _is_large(array: np.ndarray) -> bool:
    return array.nbytes >= _INLINE_BYTES and array.dtype.isbuiltin == 1 and array.dtype.kind in "biuf"


def _check_passable(value: onnx.ValueInfoProto) -> None:
    """ONNX Runtime refuses arrays of the types that NumPy lacks, or returns their bytes as integers."""
    element = value.type.tensor_type.elem_type
    if element and onnx.helper.tensor_dtype_to_np_dtype(element).isbuiltin != 1:
        raise SlicewrightError(
            f"Tensor {value.name!r} is {onnx.TensorProto.DataType.Name(element).lower()}, which "
            "cannot be passed to or from ONNX Runtime as a NumPy array. Cast it to float32 inside the model."
        )
