"""Turns each unit into calls of CPU kernels."""

from collections import Counter
from collections.abc import Sequence

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.fuse_normalisation import find_normalisation
from slicewright.pipeline.passes.layers import KernelOptions, Layer, Unit
from slicewright.pipeline.passes.lower_layer import LoweredCpu, Lowering
from slicewright.pipeline.passes.place_tensors import place_tensors
from slicewright.pipeline.passes.split_batch import batch_to_split, images_at_once, split_unit
from slicewright.schedules.workloads import Conv, Pool, Window
from slicewright.targets.cpu import CpuSpec

_HALVING = Window((2, 2), (2, 2))


def lower_cpu(
    graph: Graph, units: Sequence[Unit], spec: CpuSpec, options: KernelOptions, only: Unit | None = None
) -> LoweredCpu:
    """With `only`, just that unit gets its calls, as they would be in the whole model."""
    layers = [layer for unit in units for layer in unit.layers]
    lowered = LoweredCpu(place_tensors(graph, layers))
    readers = Counter([*(name for layer in layers for name in layer.inputs), *graph.outputs])
    # Weights that fit the last cache beside the images are still there at the next run.
    cached = sum(_weight_bytes(graph, layer) for layer in layers) < spec.l3 // 4

    def lower(graph: Graph, layers: Sequence[Layer], lowered: LoweredCpu) -> LoweredCpu:
        for i, (layer, following) in enumerate(zip(layers, (*layers[1:], None), strict=True)):
            if layer not in lowered.calls:
                lowering = Lowering(graph, lowered, spec, options, layer, cached)
                lowering.normalisation = find_normalisation(graph, layers[i:], readers, lowered.places)
                lowering.run(
                    following if _halves(following, layer) and readers[layer.outputs[0]] == 1 else None
                )
        return lowered

    for unit in [only] if only else units:
        batch = batch_to_split(graph, unit.layers) if len(unit.layers) > 1 else None
        if batch is None or (count := images_at_once(graph, unit.layers, batch)) == batch:
            lower(graph, unit.layers, lowered)
            continue
        splits = split_unit(graph, unit, lowered.places, batch, count)
        parts = [lower(smaller, layers, LoweredCpu(places)) for smaller, layers, places in splits]
        lowered.calls |= {layer: [] for layer in unit.layers}
        lowered.calls[unit.layers[0]] = [
            call for part in parts for calls in part.calls.values() for call in calls
        ]
        lowered.choices |= parts[0].choices
        lowered.problems |= parts[0].problems
    return lowered


def _weight_bytes(graph: Graph, layer: Layer) -> int:
    """An estimate: Winograd's filters are about four times as large as the model's."""
    workload = layer.workload
    transformed = isinstance(workload, Conv) and workload.groups == 1 and workload.window.size != (1, 1)
    stored = sum(graph.constants[name].nbytes for name in layer.inputs if name in graph.constants)
    return stored * (4 if transformed else 1)


def _halves(pool: Layer | None, layer: Layer) -> bool:
    if pool is None or not isinstance(pool.workload, Pool) or pool.inputs != layer.outputs:
        return False
    workload = pool.workload
    halved = tuple(extent // 2 for extent in workload.input[2:])
    return (workload.mode, workload.window, workload.output[2:]) == ("max", _HALVING, halved)
