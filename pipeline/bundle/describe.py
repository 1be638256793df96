"""Turns the compiler's graph, units and exports into the records of the manifest."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from slicewright.pipeline.bundle.files import write_hashed
from slicewright.pipeline.bundle.integrity import describe_file
from slicewright.pipeline.bundle.manifest import (
    UNLISTED,
    ChoiceRecord,
    LayerRecord,
    Manifest,
    ProgramRecord,
    SliceRecord,
    UnitRecord,
    Variant,
    write_manifest,
)
from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Layer, Unit
from slicewright.pipeline.runtime.loaded import LoadedVariant
from slicewright.targets.processor import Kind


def describe_variant(
    graph: Graph, units: Sequence[Unit], exports: Mapping[Kind, Any], slices: list[SliceRecord], folder: Path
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
        slices=slices,
    )


def seal(folder: Path, name: str, variants: Sequence[LoadedVariant]) -> None:
    """Write the manifest, and delete the drafts that no variant uses."""
    files = {file for loaded in variants for file in _files(loaded.variant)}
    for path in folder.iterdir():
        if path.name not in files and not UNLISTED.fullmatch(path.name):
            path.unlink()
    manifest = Manifest(
        name=name,
        processors=list(dict.fromkeys(processor for loaded in variants for processor in loaded.processors)),
        variants=[loaded.variant for loaded in variants],
        files={file: describe_file(folder / file) for file in sorted(files)},
    )
    write_manifest(folder, manifest)


def _files(variant: Variant) -> list[str]:
    return [*variant.constants.values(), *(name for kind in variant.programs.values() for name in kind.files)]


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
