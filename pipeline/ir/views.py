"""Layers that only rearrange their input, and the strides that stand for them."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView
from slicewright.schedules.sizes import is_open
from slicewright.schedules.workloads import Operation, Shape, View

_VIEWS = ("Reshape", "Transpose", "Slice")


def is_view(layer: Layer) -> bool:
    """Whether it only rearranges its first input, so that strides may be able to say it."""
    return bool(layer.ops) and set(layer.ops).issubset(_VIEWS)


def reshaped(view: View, shape: Shape) -> View | None:
    if is_open((view, shape)):
        return view.reshaped(shape)
    try:
        array = as_strided(np.zeros(1, np.uint8), view.shape, view.strides).reshape(shape, copy=False)
    except ValueError:
        return None
    return View(shape, array.strides, view.dtype)


def transposed(view: View, order: Shape) -> View:
    return View(tuple(view.shape[i] for i in order), tuple(view.strides[i] for i in order), view.dtype)


def output_as_view(layer: Layer, source: BufferView) -> BufferView | None:
    """Where the output of a layer that `is_view` lies in its input's buffer."""
    place: BufferView | None = source
    for operation in layer.operations:
        place = place and _viewed(place, operation)
    return place


def input_as_view(layer: Layer, shape: Shape, output: BufferView) -> BufferView | None:
    """The other way round, for an input of that `shape`."""
    if not is_view(layer) or "Slice" in layer.ops:
        return None
    shapes = [shape, *(operation.outputs[0].shape for operation in layer.operations[:-1])]
    view: View | None = output.view
    for operation, before in zip(reversed(layer.operations), reversed(shapes), strict=True):
        back = tuple(np.argsort(operation["perm"])) if operation.op == "Transpose" else None
        view = view and (transposed(view, back) if back else reshaped(view, before))
    return output.seen_as(view) if view else None


def _viewed(place: BufferView, operation: Operation) -> BufferView | None:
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
