"""Decides how each tensor lies in a CPU's memory, and which layers cost nothing because of it.

Images lie channels last. A reshape, a transpose or a slice is another view of its input where strides can
say so, and the parts of a concat are written straight into it.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from numpy.lib.stride_tricks import as_strided

from slicewright.pipeline.frontend.graph import Graph
from slicewright.pipeline.passes.layers import Layer
from slicewright.schedules.cpu.padding import CHANNELS_LAST
from slicewright.schedules.workloads import (
    Conv,
    ConvTranspose,
    Dense,
    Generic,
    Operation,
    Pool,
    Shape,
    TensorType,
    View,
)

VIEWS = ("Reshape", "Transpose", "Slice")


@dataclass(frozen=True, eq=False)
class Buffer:
    nbytes: int


@dataclass(frozen=True)
class Place:
    buffer: Buffer
    offset: int  # bytes
    view: View

    @staticmethod
    def new(tensor: TensorType, order: Shape | None = None, spaced: bool = True) -> "Place":
        """Rows of a multiple of 1 KiB are `spaced` by a cache line, or they would share a few cache sets."""
        size, shape = np.dtype(tensor.dtype).itemsize, list(tensor.shape)
        last = order[-1] if order else -1
        if spaced and shape and shape[last] * size % 1024 == 0 and tensor.size >= 8 * shape[last]:
            shape[last] += 64 // size
        view = View(tensor.shape, View.dense(TensorType(tuple(shape)), order).strides, tensor.dtype)
        return Place(Buffer(view.span * size), 0, view)

    def part(self, starts: Sequence[int], shape: Shape, steps: Sequence[int] | None = None) -> "Place":
        view = self.view
        first = sum(start * stride for start, stride in zip(starts, view.strides, strict=True))
        strides = tuple(a * b for a, b in zip(view.strides, steps or [1] * len(shape), strict=True))
        offset = self.offset + first * np.dtype(view.dtype).itemsize
        return Place(self.buffer, offset, View(shape, strides, view.dtype))

    def along(self, axis: int, start: int, shape: Shape) -> "Place":
        return self.part([start * (i == axis) for i in range(len(shape))], shape)

    def seen_as(self, view: View) -> "Place":
        return Place(self.buffer, self.offset, view)


def reshaped(view: View, shape: Shape) -> View | None:
    try:
        array = as_strided(np.zeros(1, np.uint8), view.shape, view.strides).reshape(shape, copy=False)
    except ValueError:
        return None
    return View(shape, array.strides, view.dtype)


def transposed(view: View, order: Shape) -> View:
    return View(tuple(view.shape[i] for i in order), tuple(view.strides[i] for i in order), view.dtype)


def is_innermost(view: View, axis: int) -> bool:
    return view.shape[axis] == 1 or view.strides[axis] == 1


def concat_axis(layer: Layer) -> int | None:
    workload = layer.workload
    if isinstance(workload, Generic) and [operation.op for operation in workload.operations] == ["Concat"]:
        return workload.operations[0]["axis"]
    return None


def concat_parts(graph: Graph, layer: Layer, axis: int) -> list[tuple[str, int]]:
    """Each part's name, and where it starts along the axis."""
    assert isinstance(layer.workload, Generic)
    names = [layer.inputs[number] for number in layer.workload.operations[0].inputs]
    starts = accumulate((graph.types[name].shape[axis] for name in names), initial=0)
    return list(zip(names, starts, strict=False))


def place_tensors(graph: Graph, layers: Sequence[Layer]) -> dict[str, Place]:
    """For every tensor that a native layer reads or makes, constants left out."""
    return _Placer(graph, layers).places


class _Placer:
    def __init__(self, graph: Graph, every_layer: Sequence[Layer]) -> None:
        self.graph = graph
        self.layers = layers = [layer for layer in every_layer if layer.workload is not None]
        self.places: dict[str, Place] = {}
        self.images = self._images()
        # The caller's arrays and ONNX Runtime's stay as they are, so that handing them over is a plain copy.
        made = {name for layer in layers for name in layer.outputs}
        for name in dict.fromkeys(name for layer in layers for name in layer.inputs):
            if name not in made and name not in graph.constants:
                self.places[name] = Place.new(graph.types[name], spaced=False)
        self.movable = {name for layer in layers if not self._only_views(layer) for name in layer.outputs}
        for layer in reversed(layers):
            if (axis := concat_axis(layer)) is not None and len(graph.types[layer.outputs[0]].shape) <= 4:
                self._place_concat(layer.outputs[0], concat_parts(graph, layer, axis), axis)
        last_reader = {name: i for i, layer in enumerate(every_layer) for name in layer.inputs}
        last_reader.update(dict.fromkeys((*graph.inputs, *graph.outputs), len(every_layer)))
        self.needed_until: dict[Buffer, int] = defaultdict(int)

        def note_use(name: str, time: int) -> None:
            buffer = self.places[name].buffer
            self.needed_until[buffer] = max(self.needed_until[buffer], last_reader.get(name, time))

        for name in self.places:
            note_use(name, len(every_layer))
        for time, layer in enumerate(every_layer):
            for name in layer.outputs if layer.workload else ():
                if name not in self.places:
                    self.places[name] = self._view_of_input(layer) or self._output(name, layer, time)
                    note_use(name, time)

    def _output(self, name: str, layer: Layer, time: int) -> Place:
        """A sum goes over the residual that it ends, which saves fetching a third tensor into the cache."""
        new = self._new(name)
        if isinstance(layer.workload, Conv | Dense):
            source, _, *others = (self.places.get(operand) for operand in layer.inputs)
            buffers = [place.buffer for place in (source, *others) if place]
            for place in filter(None, others):
                alone = buffers.count(place.buffer) == 1 and self.needed_until[place.buffer] <= time
                if alone and place.view == new.view:
                    return place
        return new

    def _images(self) -> set[str]:
        """The tensors that lie channels last: what windows slide over, and generic layers around those."""
        images: set[str] = set()
        for layer in reversed(self.layers):
            if isinstance(layer.workload, Conv | ConvTranspose | Pool):
                images.update(layer.inputs, layer.outputs)
            elif (concat_axis(layer) is not None or self._ops(layer) == {"Slice"}) and layer.outputs[
                0
            ] in images:
                images.update(layer.inputs)
        images.difference_update(self.graph.inputs)
        for layer in self.layers:
            if isinstance(layer.workload, Generic):
                shapes = {self.graph.types[name].shape for name in layer.inputs if name in images}
                if shapes and not self._ops(layer) & {"Transpose", "Reshape"}:
                    images.update(layer.outputs)
        for layer in self.layers:  # a product's rows have unit stride whoever reads them
            if not isinstance(layer.workload, Conv | ConvTranspose | Pool | Generic):
                images.difference_update(layer.outputs)
        return {name for name in images if len(self.graph.types[name].shape) == 4}

    def _ops(self, layer: Layer) -> set[str]:
        return (
            {operation.op for operation in layer.workload.operations}
            if isinstance(layer.workload, Generic)
            else set()
        )

    def _new(self, name: str) -> Place:
        order = CHANNELS_LAST if name in self.images else None
        return Place.new(self.graph.types[name], order, spaced=name not in self.graph.outputs)

    def _place_concat(self, whole: str, parts: list[tuple[str, int]], axis: int) -> None:
        types, places = self.graph.types, self.places
        if whole not in places:
            # Each concat of a dense block is the start of the next one.
            first = places.get(parts[0][0])
            spanning = first and first.along(axis, 0, types[whole].shape)
            lies_there = spanning and all(
                places.get(name) == spanning.along(axis, start, types[name].shape) for name, start in parts
            )
            places[whole] = spanning if spanning and lies_there else self._new(whole)
        for name, start in parts:
            if (
                name in self.movable
                and name not in places
                and (name in self.images) == (whole in self.images)
            ):
                places[name] = places[whole].along(axis, start, types[name].shape)

    def _only_views(self, layer: Layer) -> bool:
        ops = self._ops(layer)
        return bool(ops) and ops.issubset(VIEWS) and layer.inputs[0] not in self.graph.constants

    def _view_of_input(self, layer: Layer) -> Place | None:
        if not self._only_views(layer):
            return None
        assert isinstance(layer.workload, Generic)
        place: Place | None = self.places[layer.inputs[0]]
        for operation in layer.workload.operations:
            place = place and _viewed(place, operation)
        if place and layer.outputs[0] in self.images and not is_innermost(place.view, 1):
            return None
        return place


def _viewed(place: Place, operation: Operation) -> Place | None:
    shape = operation.outputs[0].shape
    if operation.op == "Slice":
        forwards = all(step > 0 for step in operation["steps"])
        return place.part(operation["starts"], shape, operation["steps"]) if forwards else None
    view = (
        transposed(place.view, operation["perm"])
        if operation.op == "Transpose"
        else reshaped(place.view, shape)
    )
    return place.seen_as(view) if view else None
