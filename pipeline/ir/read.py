"""Reads the module into plain Python values, which passes and back ends work from."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import tvm
from tvm import relax

from slicewright.pipeline.bundle.manifest import SliceRecord
from slicewright.pipeline.ir.attributes import Attribute
from slicewright.pipeline.ir.functions import NODES, WORKLOAD, Call, read_calls, returned, variable_type
from slicewright.pipeline.ir.graph import Graph
from slicewright.pipeline.ir.layers import Layer, Unit
from slicewright.pipeline.ir.open_sizes import OpenSizes
from slicewright.schedules.workloads import TensorType

# What Relax cannot hold, as a graph without nodes: the constants' values, which may be mapped from a file
# and are never copied, the opsets, and the open sizes, and the types that Relax cannot spell.
DECLARATIONS = Attribute[Graph]("declarations")


@dataclass(frozen=True)
class ModelView:
    """What one module holds. To change the model, rewrite the module."""

    inputs: tuple[str, ...]  # the caller's, then the open constants that layers read as data
    outputs: tuple[str, ...]  # may name inputs and constants
    types: dict[str, TensorType]  # a tensor that is missing has no known shape
    layers: list[Layer]  # in topological order; a composite counts as one
    units: list[Unit]  # none before `cut_units`
    slices: list[SliceRecord]  # none before `partition`
    declarations: Graph

    @property
    def constants(self) -> dict[str, np.ndarray]:
        return self.declarations.constants

    @property
    def sizes(self) -> OpenSizes:
        return self.declarations.sizes

    @cached_property
    def readers(self) -> dict[str, set[Layer | None]]:
        """By tensor. None stands for the caller, who reads the outputs."""
        readers: dict[str, set[Layer | None]] = defaultdict(set, {name: {None} for name in self.outputs})
        for layer in self.layers:
            for name in layer.inputs:
                readers[name].add(layer)
        return readers

    @cached_property
    def makers(self) -> dict[str, Layer]:
        """By tensor. Inputs and constants have none."""
        return {name: layer for layer in self.layers for name in layer.outputs}

    def only_reader(self, layer: Layer) -> Layer | None:
        """The layer that reads this one's output, if nothing else does."""
        readers = {reader for name in layer.outputs for reader in self.readers[name]}
        return readers.pop() if len(readers) == 1 else None

    def onnx_graph(self) -> Graph:
        """The layers' ONNX nodes, from which models for ONNX Runtime are cut."""
        nodes = [node for layer in self.layers for node in layer.nodes]
        return replace(self.declarations, nodes=nodes, types=self.types)


def read_model(module: tvm.IRModule) -> ModelView:
    reader, main = _Reader(module), module["main"]
    inputs, outputs = reader.tensors(main.params), reader.names(returned(main))
    layers = reader.read_layers(main)
    return ModelView(inputs, outputs, reader.types, layers, reader.units, reader.slices, reader.declarations)


class _Reader:
    def __init__(self, module: tvm.IRModule) -> None:
        self._module = module
        self.declarations = DECLARATIONS.of(module)
        self.types = dict(self.declarations.types)
        self.units: list[Unit] = []
        self.slices: list[SliceRecord] = []

    def names(self, variables: Iterable[relax.Var]) -> tuple[str, ...]:
        """Also notes their types."""
        names = []
        for variable in variables:
            names.append(name := str(variable.name))
            if name not in self.types and (tensor := variable_type(variable)):
                self.types[name] = tensor
        return tuple(names)

    def tensors(self, variables: Iterable[relax.Var]) -> tuple[str, ...]:
        return tuple(name for name in self.names(variables) if name not in self.declarations.constants)

    def read_layers(self, function: relax.Function) -> list[Layer]:
        return [layer for call in read_calls(function) for layer in self._read_call(call)]

    def _read_call(self, call: Call) -> list[Layer]:
        inputs, outputs = self.names(call.arguments), self.names(call.results)
        if call.runs_layer:
            return [Layer(str(call.attrs["layer"]), NODES.of(call), inputs, outputs, WORKLOAD.of(call))]
        function, first_unit = self._module[call.callee], len(self.units)
        layers, attributes = self.read_layers(function), function.attrs
        if "Composite" in attributes:
            nodes = tuple(node for layer in layers for node in layer.nodes)
            return [Layer(layers[0].name, nodes, inputs, outputs, WORKLOAD.of(function), tuple(layers))]
        inputs = self.tensors(call.arguments)
        if "processor" in attributes:
            self.slices.append(
                SliceRecord(
                    processor=str(attributes["processor"]),
                    start=first_unit,
                    end=len(self.units),
                    inputs=list(inputs),
                    outputs=list(outputs),
                )
            )
        else:
            self.units.append(Unit(tuple(layers), inputs, outputs, attributes.get("images_at_once")))
        return layers
