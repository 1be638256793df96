"""Cuts the layers into units, the grain of profiling and placement. Each becomes a function."""

from collections.abc import Iterator, Set
from functools import partial
from itertools import groupby

import tvm

from slicewright.pipeline.ir.layers import Layer, without_composites
from slicewright.pipeline.ir.read import ModelView, read_model
from slicewright.pipeline.ir.rewrite import Group, outline
from slicewright.pipeline.passes.split_batch import batch_to_split, images_at_once
from slicewright.schedules.composites import NormalisedSum
from slicewright.schedules.workloads import Generic, Pool

_MOST_LAYERS = 8
_MOST_JOINED = 12


def cut_units(module: tvm.IRModule, apart: Set[str] = frozenset()) -> tvm.IRModule:
    """Each heavy layer starts a unit, and the cheap layers after it join it.

    A unit with a layer that is named in `apart` is cut into single layers, so that each one's result shows.
    """
    model = read_model(module)
    runs, late = list[list[Layer]](), model.sizes.late_tensors
    for layer in model.layers:
        # A unit ends with a layer that tells a size, which the next one may need.
        if runs and _joins(runs[-1], layer) and late.isdisjoint(runs[-1][-1].outputs):
            runs[-1].append(layer)
        else:
            runs.append([layer])
    groups, start = list[Group](), 0
    for run in _joined_for_batches(model, runs):
        for layers in [run] if apart.isdisjoint(layer.name for layer in run) else ([one] for one in run):
            count = images_at_once(model, layers)
            attributes = {"unit": len(groups)} | ({"images_at_once": count} if count else {})
            groups.append(Group(f"unit_{len(groups)}", range(start, start + len(layers)), attributes))
            start += len(layers)
    return outline(module, groups)


def _joined_for_batches(model: ModelView, runs: list[list[Layer]]) -> Iterator[list[Layer]]:
    """Layers whose batch overflows the cache become one unit, which a CPU takes a few images at a time."""
    for batch, alike in groupby(runs, key=partial(batch_to_split, model)):
        members = list(alike)
        for start in range(0, len(members), _MOST_JOINED):
            part = members[start : start + _MOST_JOINED]
            layers = [layer for run in part for layer in run]
            yield from [layers] if batch and images_at_once(model, layers) else part


def _joins(run: list[Layer], layer: Layer) -> bool:
    if run[-1].workload is None or layer.workload is None:
        return run[-1].workload is layer.workload
    cheap = isinstance(layer.workload, Generic | Pool | NormalisedSum)
    return cheap and len(without_composites(run)) < _MOST_LAYERS
