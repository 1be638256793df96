"""Decides how each tensor lies in a CPU's memory, and which layers cost nothing because of it.

Images lie channels last. A reshape, a transpose or a slice is another view of its input where strides can
say so, and the parts of a concat are written straight into it.
"""

from collections import defaultdict
from itertools import accumulate

import numpy as np

from slicewright.pipeline.ir.layers import Layer, without_composites
from slicewright.pipeline.ir.program import Buffer, BufferView
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.ir.views import input_as_view, is_view, output_as_view
from slicewright.schedules.composites import Attention, ExpandedDepthwise
from slicewright.schedules.cpu.suppress import HEADER
from slicewright.schedules.cpu_only import RoiAlign, Suppress, VolumeConv
from slicewright.schedules.sizes import possibly
from slicewright.schedules.workloads import (
    Conv,
    ConvTranspose,
    Dense,
    Generic,
    Pool,
    Shape,
    TensorType,
    View,
)

_ON_IMAGES = Conv | ConvTranspose | Pool | RoiAlign | VolumeConv


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def new_tensor(
    tensor: TensorType, order: Shape | None = None, spaced: bool = True, period: int = 1024
) -> BufferView:
    """Rows of a multiple of `period` bytes are `spaced` by a cache line, or they would share a few sets."""
    size, shape = np.dtype(tensor.dtype).itemsize, list(tensor.shape)
    last = order[-1] if order else -1
    if spaced and shape and shape[last] * size % period == 0 and possibly(tensor.size >= 8 * shape[last]):
        shape[last] += 64 // size
    return BufferView.new(
        View(tensor.shape, View.dense(TensorType(tuple(shape)), order).strides, tensor.dtype)
    )


def is_innermost(view: View, axis: int) -> bool:
    return view.shape[axis] == 1 or view.strides[axis] == 1


def concat_axis(layer: Layer) -> int | None:
    return layer.operations[0]["axis"] if layer.ops == ["Concat"] else None


def concat_parts(model: ModelView, layer: Layer, axis: int) -> list[tuple[str, int]]:
    """Each part's name, and where it starts along the axis."""
    names = [layer.inputs[number] for number in layer.operations[0].inputs]
    starts = accumulate((model.types[name].shape[axis] for name in names), initial=0)
    return list(zip(names, starts, strict=False))


def place_tensors(model: ModelView) -> dict[str, BufferView]:
    """For every tensor that a native layer reads or makes, constants left out."""
    return _Placer(model).places


class _Placer:
    def __init__(self, model: ModelView) -> None:
        every_layer = without_composites(model.layers)
        self.model = model
        self.layers = layers = [layer for layer in every_layer if layer.workload is not None]
        self.places: dict[str, BufferView] = {}
        # These are written while other threads still read the rows around them in the residual.
        self.by_rows = {x.outputs[0] for x in model.layers if isinstance(x.workload, ExpandedDepthwise)}
        self.images, self.scanned = self._images(), self._scanned()
        # The caller's arrays and ONNX Runtime's stay as they are, so that handing them over is a plain copy.
        made = {name for layer in layers for name in layer.outputs}
        for name in dict.fromkeys(name for layer in layers for name in layer.inputs):
            if name not in made and name not in model.constants:
                self.places[name] = new_tensor(model.types[name], spaced=False)
        for layer in layers:
            if isinstance(layer.workload, Suppress):
                self.places[layer.outputs[0]] = _counted_rows(model, layer, layer.workload)
        self.movable = {name for layer in layers if not self._only_views(layer) for name in layer.outputs}
        for layer in reversed(layers):
            if (axis := concat_axis(layer)) is not None and len(model.types[layer.outputs[0]].shape) <= 5:
                self._place_concat(layer.outputs[0], concat_parts(model, layer, axis), axis)
        for layer in model.layers:
            if isinstance(layer.workload, Attention):
                self._place_for_reader(layer)
        last_reader = {name: i for i, layer in enumerate(every_layer) for name in layer.inputs}
        last_reader.update(dict.fromkeys((*model.inputs, *model.outputs), len(every_layer)))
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

    def _output(self, name: str, layer: Layer, time: int) -> BufferView:
        """A sum overwrites its residual if nothing needs that later, so one tensor less is in the cache."""
        new = self._new(name)
        if isinstance(layer.workload, Conv | Dense) and name not in self.by_rows:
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
            if isinstance(layer.workload, _ON_IMAGES):
                images.update(layer.inputs, layer.outputs)
            elif layer.outputs[0] in images and (layer.ops == ["Concat"] or set(layer.ops) == {"Slice"}):
                images.update(layer.inputs)
        images.difference_update(self.model.inputs)
        for layer in self.layers:
            if isinstance(layer.workload, Generic):
                shapes = {self.model.types[name].shape for name in layer.inputs if name in images}
                if shapes and {"Transpose", "Reshape"}.isdisjoint(layer.ops):
                    images.update(layer.outputs)
        for layer in self.layers:  # a product's rows have unit stride whoever reads them
            if not isinstance(layer.workload, _ON_IMAGES | Generic):
                images.difference_update(layer.outputs)
        return {name for name in images if len(self.model.types[name].shape) in (4, 5)}

    def _scanned(self) -> set[str]:
        """The products of which attention reads a narrow strip again and again: its keys and values."""
        found, makers = set[str](), self.model.makers
        for layer in self.model.layers:
            if isinstance(layer.workload, Attention):
                for operand in (layer.workload.keys, layer.workload.values):
                    maker = makers.get(layer.inputs[operand.position])
                    while maker and is_view(maker):
                        maker = makers.get(maker.inputs[0])
                    found.update(maker.outputs if maker and isinstance(maker.workload, Dense) else ())
        return found

    def _new(self, name: str) -> BufferView:
        order = channels_last(len(self.model.types[name].shape)) if name in self.images else None
        period = 128 if name in self.scanned else 1024
        return new_tensor(self.model.types[name], order, name not in self.model.outputs, period)

    def _place_concat(self, whole: str, parts: list[tuple[str, int]], axis: int) -> None:
        types, places = self.model.types, self.places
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
                and self.model.sizes.wait(places[whole].view) == self.model.sizes.wait(types[name])
                and (name in self.images) == (whole in self.images)
            ):
                places[name] = places[whole].along(axis, start, types[name].shape)

    def _place_for_reader(self, layer: Layer) -> None:
        """Attention writes its heads side by side, so that the transpose after it is a view."""
        reader, (name,) = self.model.only_reader(layer), layer.outputs
        if name not in self.places and reader and is_view(reader):
            place = input_as_view(reader, self.model.types[name].shape, self._new(reader.outputs[0]))
            if place and is_innermost(place.view, -1):
                self.places[name] = place

    def _only_views(self, layer: Layer) -> bool:
        return is_view(layer) and layer.inputs[0] not in self.model.constants

    def _view_of_input(self, layer: Layer) -> BufferView | None:
        if not self._only_views(layer):
            return None
        place = output_as_view(layer, self.places[layer.inputs[0]])
        if place and layer.outputs[0] in self.images and not is_innermost(place.view, 1):
            return None
        return place


def _counted_rows(model: ModelView, layer: Layer, workload: Suppress) -> BufferView:
    """Room for as many as there can be, after a header in which the kernel says how many there are."""
    images, classes, _ = model.types[layer.inputs[1]].shape
    buffer = Buffer(8 * (HEADER + 3 * images * classes * workload.most))
    return BufferView(buffer, 8 * HEADER, View.dense(model.types[layer.outputs[0]]))
