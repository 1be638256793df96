"""Takes a large batch through wide layers a few images at a time, so that they stay in the cache."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Layer, Unit
from slicewright.pipeline.passes.place_tensors import Buffer, Place
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.workloads import Conv, ConvTranspose, Generic, Operation, Pool, Shape, TensorType

_CACHED_BYTES = 1 << 20  # the largest tensor of the images that are taken at once
_SMALL_FILTERS = 1 << 18  # bytes that cost little to read again for each image


def batch_to_split(graph: Graph, layers: Sequence[Layer]) -> int | None:
    """The layers' batch size, if they treat each image by itself and their filters are small."""
    tensors = _tensors(graph, layers)
    sizes = {tensor.shape[0] if tensor and tensor.shape else 1 for tensor in tensors}
    batch = sizes.pop() if len(sizes) == 1 else 1
    return batch if batch > 1 and all(_splits(graph, layer, batch) for layer in layers) else None


def images_at_once(graph: Graph, layers: Sequence[Layer], batch: int) -> int:
    largest = max(tensor.nbytes for tensor in _tensors(graph, layers) if tensor)
    most = min(max(_CACHED_BYTES * batch // largest, 1), batch)
    return max(count for count in range(1, most + 1) if batch % count == 0)


def split_unit(
    graph: Graph, unit: Unit, places: Mapping[str, Place], batch: int, count: int
) -> Iterator[tuple[Graph, list[Layer], dict[str, Place]]]:
    """The unit for each `count` images. What never leaves the unit is only held for those."""
    names = {name for layer in unit.layers for name in (*layer.inputs, *layer.outputs) if name in places}
    types = {name: _resized(graph.types[name], count) for name in names}
    smaller = replace(graph, types=graph.types | types)
    layers = [_resized_layer(layer, smaller, count) for layer in unit.layers]
    inner = names.difference(unit.inputs, unit.outputs)
    shared = {place.buffer for name, place in places.items() if name not in inner}
    private: dict[Buffer, int] = {}
    for name in inner:
        if (place := places[name].along(0, 0, types[name].shape)).buffer not in shared:
            end = place.offset + place.view.span * np.dtype(place.view.dtype).itemsize
            private[place.buffer] = max(private.get(place.buffer, 0), end)
    for first in range(0, batch, count):
        buffers, parts = {buffer: Buffer(size) for buffer, size in private.items()}, {}
        for name in names:
            buffer = places[name].buffer
            part = places[name].along(0, 0 if buffer in buffers else first, types[name].shape)
            parts[name] = replace(part, buffer=buffers.get(buffer, buffer))
        yield smaller, layers, parts


def _tensors(graph: Graph, layers: Sequence[Layer]) -> list[TensorType | None]:
    names = (name for layer in layers for name in (*layer.inputs, *layer.outputs))
    return [graph.types.get(name) for name in names if name not in graph.constants]


def _splits(graph: Graph, layer: Layer, batch: int) -> bool:
    workload = layer.workload
    if isinstance(workload, Conv | ConvTranspose):
        images = graph.types[layer.inputs[0]].nbytes + graph.types[layer.outputs[0]].nbytes
        # Winograd's filters are about four times as large.
        filters = graph.types[layer.inputs[1]].nbytes * (1 if workload.window.size == (1, 1) else 4)
        kinds = zip(workload.epilogue.operands, layer.inputs[2:], strict=True)
        per_image = [layer.inputs[0], *(name for kind, name in kinds if kind == "full")]
        return filters <= max(images // batch, _SMALL_FILTERS) and graph.constants.keys().isdisjoint(
            per_image
        )
    if isinstance(workload, Generic):
        values = [*workload.inputs, *(operation.outputs[0] for operation in workload.operations)]
        fixed = [name in graph.constants for name in layer.inputs] + [False] * len(workload.operations)
        return all(
            _keeps_images(operation, [(values[i].shape, fixed[i]) for i in operation.inputs], batch)
            for operation in workload.operations
        )
    return isinstance(workload, Pool) and graph.constants.keys().isdisjoint(layer.inputs)


def _keeps_images(operation: Operation, operands: Sequence[tuple[Shape, bool]], batch: int) -> bool:
    """`operands` are shapes, each with whether it is a constant's."""
    result = operation.outputs[0].shape
    if len(operation.outputs) > 1 or result[:1] != (batch,):
        return False
    if operation.op in ELEMENTWISE:
        leading = [((1,) * len(result) + shape)[-len(result)] for shape, _ in operands]
        return leading == [1 if constant else batch for _, constant in operands]
    if any(constant or shape[:1] != (batch,) for shape, constant in operands):
        return False
    if operation.op == "Transpose":
        return operation["perm"][0] == 0
    if operation.op == "Slice":
        return operation["steps"][0] == 1
    return operation.op == "Reshape" or (operation.op == "Concat" and operation["axis"] > 0)


def _resized(tensor: TensorType, count: int) -> TensorType:
    return replace(tensor, shape=(count, *tensor.shape[1:]))


def _resized_layer(layer: Layer, graph: Graph, count: int) -> Layer:
    workload = layer.workload
    if isinstance(workload, Generic):
        inputs = tuple(graph.types[name] for name in layer.inputs)
        operations = tuple(replace(x, outputs=(_resized(x.outputs[0], count),)) for x in workload.operations)
        return replace(layer, workload=replace(workload, inputs=inputs, operations=operations))
    assert isinstance(workload, Conv | ConvTranspose | Pool)
    source, result = (count, *workload.input[1:]), (count, *workload.output[1:])
    return replace(layer, workload=replace(workload, input=source, output=result))
