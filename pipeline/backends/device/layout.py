"""Decides how each tensor lies in a GPU's memory."""

from collections.abc import Mapping

from slicewright.pipeline.ir.layers import Layer, without_composites
from slicewright.pipeline.ir.program import Buffer, BufferView
from slicewright.pipeline.ir.read import ModelView
from slicewright.pipeline.ir.views import input_as_view, is_view, output_as_view
from slicewright.schedules.composites import Attention
from slicewright.schedules.gpu.choose import choose_attention
from slicewright.schedules.gpu.spec import GpuSpec
from slicewright.schedules.workloads import Conv, ConvTranspose, Generic, Pool, TensorType, View

_CHANNELS_LAST = (0, 2, 3, 1)
_ONLY_RESHAPE = {"Reshape", "Identity"}


def place_tensors(model: ModelView, spec: GpuSpec) -> dict[str, BufferView]:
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
        if last and tensor.shape[1] % 4 != 0 and name in (*model.inputs, *model.outputs):
            last = False
        tensors[name] = BufferView(
            Buffer(tensor.nbytes), 0, View.dense(tensor, _CHANNELS_LAST if last else None)
        )
    for layer in layers:
        if _reshapes(model, layer) and all(
            _is_row_major(tensors[x].view) for x in layer.inputs + layer.outputs
        ):
            tensors[layer.outputs[0]] = tensors[layer.inputs[0]].seen_as(tensors[layer.outputs[0]].view)
    for layer in model.layers:
        if isinstance(layer.workload, Attention):
            tensors |= _around_attention(model, layer, layer.workload, tensors, spec)
    return tensors


def row_major_edges(model: ModelView, tensors: Mapping[str, BufferView]) -> dict[str, BufferView]:
    """A second place for each input and output that lies otherwise, so that the host never transposes."""
    names = (
        name for name in (*model.inputs, *model.outputs) if name in tensors and name not in model.constants
    )
    return {
        name: BufferView.new(View.dense(model.types[name]))
        for name in names
        if not _is_row_major(tensors[name].view)
    }


def _around_attention(
    model: ModelView, layer: Layer, workload: Attention, tensors: Mapping[str, BufferView], spec: GpuSpec
) -> dict[str, BufferView]:
    """Attention reads its heads where the projections left them, and writes them side by side."""
    *inputs, output = (tensors[name].view for name in (*layer.inputs, *layer.outputs))
    if not choose_attention(workload, tuple(inputs), (0,) * len(inputs), output, spec, 0):
        return {}
    places = {}
    for name in (layer.inputs[x.position] for x in (workload.queries, workload.keys, workload.values)):
        maker = model.makers.get(name)
        if (
            maker
            and is_view(maker)
            and model.readers[name] == {layer}
            and maker.inputs[0] not in model.constants
        ):
            places[name] = output_as_view(maker, tensors[maker.inputs[0]])
    if (
        (reader := model.only_reader(layer))
        and reader.workload
        and reader.inputs[0] == (name := layer.outputs[0])
    ):
        places[name] = input_as_view(reader, model.types[name].shape, tensors[reader.outputs[0]])
    return {name: place for name, place in places.items() if place}


def _reshapes(model: ModelView, layer: Layer) -> bool:
    return bool(layer.ops) and _ONLY_RESHAPE.issuperset(layer.ops) and layer.inputs[0] not in model.constants


def _is_row_major(view: View) -> bool:
    plain = View.dense(TensorType(view.shape))
    return all(n == 1 or a == b for n, a, b in zip(view.shape, view.strides, plain.strides, strict=True))
