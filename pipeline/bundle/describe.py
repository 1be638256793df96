"""Turns the compiler's graph, units and exports into the records of the manifest."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.manifest import ChoiceRecord, LayerRecord, ProgramRecord, UnitRecord, Variant
from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Layer, Unit
from slicewright.targets.processor import Kind


def describe_variant(
    graph: Graph, units: Sequence[Unit], exports: Mapping[Kind, Any], folder: Path
) -> Variant:
    """Also writes the outputs that are constants into `folder`."""
    records = [_describe_unit(graph, unit) for unit in units]
    layers = [layer for unit in records for layer in unit.layers]
    named = [*graph.inputs, *graph.outputs, *(name for x in layers for name in (*x.inputs, *x.outputs))]
    constants = [name for name in graph.outputs if name in graph.constants]
    return Variant(
        inputs=list(graph.inputs),
        outputs=list(graph.outputs),
        types={name: graph.types[name] for name in named if name in graph.types},
        constants={name: _write_constant(graph.constants[name], folder) for name in constants},
        units=records,
        programs={kind: _describe_program(export) for kind, export in exports.items()},
    )


def variant_files(variant: Variant) -> list[str]:
    return [
        *variant.constants.values(),
        *(name for program in variant.programs.values() for name in program.files),
    ]


def _describe_unit(graph: Graph, unit: Unit) -> UnitRecord:
    return UnitRecord(
        name=unit.layers[0].name,
        layers=[_describe_layer(graph, layer) for layer in unit.layers],
        inputs=list(unit.inputs),
        outputs=list(unit.outputs),
        native=unit.native,
    )


def _describe_layer(graph: Graph, layer: Layer) -> LayerRecord:
    return LayerRecord(
        name=layer.name,
        nodes=[node.name for node in layer.nodes],
        ops=[node.op for node in layer.nodes],
        inputs=[name for name in dict.fromkeys(layer.inputs) if name not in graph.constants],
        outputs=list(layer.outputs),
    )


def _describe_program(export: Any) -> ProgramRecord:
    return ProgramRecord(
        record=export.record.model_dump(mode="json"),
        files=[path.name for path in export.files()],
        choices={name: ChoiceRecord(**asdict(choice)) for name, choice in export.choices.items()},
    )


def _write_constant(array: np.ndarray, folder: Path) -> str:
    content = io.BytesIO()
    np.save(content, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return write_hashed(folder, "constant", ".npy", [content.getbuffer()])
