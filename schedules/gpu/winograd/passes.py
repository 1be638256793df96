"""The problem and the kernel for each pass of a stand-alone layer."""

from dataclasses import replace

from slicewright.schedules.gpu.access import Result
from slicewright.schedules.gpu.kernel import Kernel
from slicewright.schedules.gpu.winograd.forward import WinogradKernel
from slicewright.schedules.gpu.winograd.gradient import GradientKernel
from slicewright.schedules.gpu.winograd.normalise import Normalise, scale_and_shift
from slicewright.schedules.gpu.winograd.tiles import Problem, Tiles
from slicewright.schedules.winograd.layer import KernelLayer
from slicewright.schedules.winograd.search import Option
from slicewright.schedules.workloads import Conv, Epilogue, Operation, TensorType, View, Window


def problem_of(layer: KernelLayer) -> Problem:
    if layer.direction == "backward-data":
        # Each input affects the `size` outputs that end at it, which gives this padding. It may be negative.
        top, left = (size - 1 - pad for size, pad in zip(layer.size, layer.pad, strict=True))
        conv = Conv(layer.output, layer.input, Window(layer.size, pads=(top, left, top, left)))
    else:
        conv = Conv(layer.input, layer.output, Window(layer.size, pads=(*layer.pad, *layer.pad)))
    if layer.direction == "backward-weights":
        return Problem(conv, gradient=True)
    if layer.normalise:
        conv = replace(conv, epilogue=scale_and_shift(conv.output))
    elif layer.bias:
        add = Operation("Add", (0, 1), (TensorType(conv.output),))
        conv = replace(conv, epilogue=Epilogue(("channel",), (add,)))
    return Problem(conv, raw_filters=not layer.fixed_filters, normalised=bool(layer.normalise))


def kernel_for(layer: KernelLayer, option: Option) -> Kernel:
    """Its buffers are the layer's arguments."""
    tiles, views = Tiles(problem_of(layer), option.t), [argument.view for argument in layer.arguments]
    source, filters = views[:2]
    if layer.direction == "backward-weights":
        return GradientKernel(source, views[1], tiles, option.config)
    flipped = layer.direction == "backward-data"
    if flipped:
        shape, strides = ((b, a, *rest) for a, b, *rest in (filters.shape, filters.strides))
        filters = View(shape, strides)
    output = sum(argument.role == "input" for argument in layer.arguments)
    first = output - len(tiles.conv.epilogue.operands)
    result = Result(views[output], 1, tiles.conv.epilogue, tuple(views[first:output]), first)
    normalise = Normalise(layer.normalise, layer.epsilon, True, layer.bias) if layer.normalise else None
    return WinogradKernel(source, result, tiles, option.config, filters, flipped, normalise)
