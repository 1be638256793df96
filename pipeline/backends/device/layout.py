"""Decides how each tensor lies in a GPU's memory."""

from slicewright.pipeline.ir.layers import Layer, without_composites
from slicewright.pipeline.ir.program import BufferView
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.workloads import Conv, ConvTranspose, Generic, Pool, TensorType, View

_CHANNELS_LAST = (0, 2, 3, 1)
_ONLY_RESHAPE = {"Reshape", "Identity"}


def place_tensors(model: ModelView) -> dict[str, BufferView]:
    """Constants included. Images lie channels last, so that neighbouring threads read whole lines."""
    layers = [layer for layer in without_composites(model.layers) if layer.workload is not None]
    images: set[str] = set()
    for layer in layers:
        if isinstance(layer.workload, Conv | ConvTranspose | Pool):
            images.update(layer.inputs, layer.outputs)
    for layer in layers:
        if isinstance(layer.workload, Generic) and not images.isdisjoint(layer.inputs):
            images.update(layer.outputs)
    tensors = {}
    for name in dict.fromkeys(name for layer in layers for name in (*layer.inputs, *layer.outputs)):
        tensor = model.types[name]
        last = name in images and len(tensor.shape) == 4
        # The caller's three-channel images gain nothing from it that would pay for transposing them.
        if last and tensor.shape[1] % 4 and name in (*model.inputs, *model.outputs):
            last = False
        tensors[name] = BufferView.new(View.dense(tensor, _CHANNELS_LAST if last else None))
    for layer in layers:
        if _reshapes(model, layer) and all(
            _is_row_major(tensors[x].view) for x in layer.inputs + layer.outputs
        ):
            tensors[layer.outputs[0]] = tensors[layer.inputs[0]].seen_as(tensors[layer.outputs[0]].view)
    return tensors


def _reshapes(model: ModelView, layer: Layer) -> bool:
    return bool(layer.ops) and _ONLY_RESHAPE.issuperset(layer.ops) and layer.inputs[0] not in model.constants


def _is_row_major(view: View) -> bool:
    plain = View.dense(TensorType(view.shape))
    return all(n == 1 or a == b for n, a, b in zip(view.shape, view.strides, plain.strides, strict=True))
