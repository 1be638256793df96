"""Makes composites of the layers of mobile networks between which a wide tensor need not be stored."""

from collections.abc import Iterator, Sequence, Set

import tvm

from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import ModelView, read_model
from slicewright.pipeline.ir.rewrite import make_composites
from slicewright.schedules.composites import Composite, ExpandedDepthwise, GatedConv
from slicewright.schedules.sizes import typical
from slicewright.schedules.workloads import Conv, OperandTypes, Window

_LEAST_BYTES = 1 << 20  # of an expanded image. A smaller one stays in a core's cache anyway
_PIXELS_A_FILTER = 4  # with fewer, scaling the filters saves too little over scaling the image


def fuse_mobile_blocks(module: tvm.IRModule, apart: Set[str] = frozenset()) -> tvm.IRModule:
    """The layers named in `apart` stay as they are."""
    model, taken, composites = read_model(module), set[Layer](), []
    for layer in model.layers:
        for workload, parts in _patterns(model, layer):
            if taken.isdisjoint(parts) and apart.isdisjoint(part.name for part in parts):
                composites.append((workload, parts))
                taken.update(parts)
    return make_composites(module, composites)


def _patterns(model: ModelView, layer: Layer) -> Iterator[tuple[Composite, Sequence[Layer]]]:
    second = _next_conv(model, layer)
    if second is None:
        return
    image = model.types[layer.outputs[0]]
    (batch, channels, height, width), filters = image.shape, model.types[second.outputs[0]].shape[1]
    if _is_pointwise(layer) and _is_depthwise(second):
        large = typical(4 * channels * height * width) >= _LEAST_BYTES
        if large and not _has_residual(layer) and not _has_residual(second):
            third = _next_conv(model, second)
            yield ExpandedDepthwise(), [layer, second, *([third] if third and _is_pointwise(third) else [])]
    elif layer.ops == ["Mul"] and _is_pointwise(second):
        shapes, gate = [model.types[name].shape for name in layer.inputs], (1, channels, 1, 1)
        large = batch == 1 and typical(height * width) >= _PIXELS_A_FILTER * filters
        if large and shapes in ([gate, image.shape], [image.shape, gate]):
            yield GatedConv(shapes.index(image.shape)), [layer, second]


def _next_conv(model: ModelView, layer: Layer) -> Layer | None:
    """The float32 convolution of this layer's output, if nothing else reads that."""
    reader = model.only_reader(layer)
    if reader is None or not isinstance(reader.workload, Conv) or reader.workload.types != OperandTypes():
        return None
    return (
        reader if layer.outputs == reader.inputs[:1] and reader.inputs[0] not in reader.inputs[1:] else None
    )


def _is_pointwise(layer: Layer) -> bool:
    conv = layer.workload
    return isinstance(conv, Conv) and (conv.window, conv.groups, conv.types) == (Window(), 1, OperandTypes())


def _is_depthwise(layer: Layer) -> bool:
    conv = layer.workload
    return isinstance(conv, Conv) and 1 < conv.groups == conv.input[1] == conv.output[1]


def _has_residual(layer: Layer) -> bool:
    return isinstance(layer.workload, Conv) and "full" in layer.workload.epilogue.operands
