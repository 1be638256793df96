"""Cuts the layers into units, the grain of profiling and placement."""

from collections.abc import Sequence

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Layer, Unit
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, MatMul

_MOST_LAYERS = 8


def cut_units(graph: Graph, layers: Sequence[Layer]) -> list[Unit]:
    """Each heavy layer starts a unit, and the cheap layers after it join it."""
    groups: list[list[Layer]] = []
    for layer in layers:
        if groups and _joins(groups[-1], layer):
            groups[-1].append(layer)
        else:
            groups.append([layer])
    last_reader = {name: i for i, group in enumerate(groups) for layer in group for name in layer.inputs}
    last_reader.update(dict.fromkeys(graph.outputs, len(groups)))
    units = []
    for i, group in enumerate(groups):
        made = dict.fromkeys(name for layer in group for name in layer.outputs)
        read = dict.fromkeys(name for layer in group for name in layer.inputs)
        inputs = tuple(name for name in read if name not in made and name not in graph.constants)
        units.append(Unit(tuple(group), inputs, tuple(name for name in made if last_reader.get(name, i) > i)))
    return units


def _joins(group: list[Layer], layer: Layer) -> bool:
    if group[-1].workload is None or layer.workload is None:
        return group[-1].workload is layer.workload
    return len(group) < _MOST_LAYERS and not isinstance(layer.workload, Conv | ConvTranspose | Dense | MatMul)
