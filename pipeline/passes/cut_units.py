"""Cuts the layers into units, the grain of profiling and placement."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Layer, Unit
from slicewright.pipeline.passes.split_batch import batch_to_split, images_at_once
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, MatMul

_MOST_LAYERS = 8
_MOST_JOINED = 12


def cut_units(graph: Graph, layers: Sequence[Layer]) -> list[Unit]:
    """Each heavy layer starts a unit, and the cheap layers after it join it."""
    groups: list[list[Layer]] = []
    for layer in layers:
        if groups and _joins(groups[-1], layer):
            groups[-1].append(layer)
        else:
            groups.append([layer])
    groups = list(_joined_for_batches(graph, groups))
    last_reader = {name: i for i, group in enumerate(groups) for layer in group for name in layer.inputs}
    last_reader.update(dict.fromkeys(graph.outputs, len(groups)))
    units = []
    for i, group in enumerate(groups):
        made = dict.fromkeys(name for layer in group for name in layer.outputs)
        read = dict.fromkeys(name for layer in group for name in layer.inputs)
        inputs = tuple(name for name in read if name not in made and name not in graph.constants)
        units.append(Unit(tuple(group), inputs, tuple(name for name in made if last_reader.get(name, i) > i)))
    return units


def _joined_for_batches(graph: Graph, groups: list[list[Layer]]) -> Iterator[list[Layer]]:
    """Layers whose batch overflows the cache become one unit, which a CPU takes a few images at a time."""
    for batch, run in groupby(groups, key=partial(batch_to_split, graph)):
        members = list(run)
        for start in range(0, len(members), _MOST_JOINED):
            part = members[start : start + _MOST_JOINED]
            layers = [layer for group in part for layer in group]
            yield from [layers] if batch and images_at_once(graph, layers, batch) < batch else part


def _joins(group: list[Layer], layer: Layer) -> bool:
    if group[-1].workload is None or layer.workload is None:
        return group[-1].workload is layer.workload
    return len(group) < _MOST_LAYERS and not isinstance(layer.workload, Conv | ConvTranspose | Dense | MatMul)
