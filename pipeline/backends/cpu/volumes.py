"""The CPU's rule for 3-D convolutions. Each slice of the output is an image of a 2-D one's batch."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from slicewright.pipeline.backends.cpu.convolutions import lower_phases, merged_groups
from slicewright.pipeline.backends.cpu.convolve import ConvCall
from slicewright.pipeline.backends.cpu.layout import channels_last, is_innermost, new_tensor
from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView, KernelChoice, Operand
from slicewright.pipeline.ir.views import transposed
from slicewright.schedules.cpu.filters import phases
from slicewright.schedules.cpu.generic import generic_kernel
from slicewright.schedules.cpu.winograd.volume import reading_in_place
from slicewright.schedules.cpu_only import Slices, VolumeConv
from slicewright.schedules.sizes import greatest, surely
from slicewright.schedules.workloads import ConvTranspose, Generic, Operation, TensorType, View

_SLICES_FIRST = (0, 2, 1, 3, 4)


def volume(lowering: CpuLowering, layer: Layer, workload: VolumeConv) -> KernelChoice:
    depth, count = workload.depth, workload.output[2]
    if not workload.transposed:
        slices = Slices(count, depth.size[0], depth.strides[0], depth.dilations[0], depth.pads[0])
        return _convolve(lowering, layer, workload, slices, range(slices.taps), 0, 1)
    for phase in phases(ConvTranspose(workload.input, (*workload.output[:3], 1), depth)):
        window = phase.window
        slices = Slices(phase.size[0], window.size[0], 1, window.dilations[0], window.pads[0])
        choice = _convolve(lowering, layer, workload, slices, phase.taps[0], phase.start[0], depth.strides[0])
    return choice


def _convolve(
    lowering: CpuLowering,
    layer: Layer,
    workload: VolumeConv,
    slices: Slices,
    taps: Sequence[int],
    start: int,
    step: int,
) -> KernelChoice:
    """Writes the output's slices from `start` on, `step` apart, with these `taps` of the filters' depth."""
    batch, channels, _, *size = workload.input
    shape = (*workload.output[:2], slices.count, *workload.output[3:])

    def written(whole: BufferView) -> BufferView:
        return whole.part((0, 0, start, 0, 0), shape, (1, 1, step, 1, 1))

    def residual(operand: Operand) -> Operand:
        if not isinstance(operand, BufferView):
            return operand
        images = _as_images(part := written(operand))
        if images is None:
            images, whole = _new_images(shape)
            lowering.copy_view(layer, part, part.view, whole)
        return images

    source, target = lowering.as_it_lies(layer.inputs[0]), written(lowering.tensors[layer.outputs[0]])
    output, made = (images, target) if (images := _as_images(target)) else _new_images(shape)
    stacked, stack = _new_images((batch, slices.taps * channels, slices.count, *size))
    in_place = _single_slices(source[0], slices)
    call = ConvCall(
        lowering,
        layer,
        in_place or stacked,
        lowering.constant(layer.inputs[1]).changed(
            (tuple(taps), workload.transposed), partial(_stacked_filters, taps, workload.transposed)
        ),
        tuple(map(residual, lowering.epilogue_operands(layer, workload.epilogue, lowering.image))),
        output,
        workload.epilogue,
        workload.window,
        workload.groups,
        workload.types,
    )
    if workload.transposed:
        if not in_place:
            _stack(lowering, layer, source, slices, 1, stack)
        choice = lower_phases(call, ConvTranspose(call.source.view.shape, output.view.shape, workload.window))
    else:
        call = merged_groups(call)
        kernel, choice = call.choose()
        reader = reading_in_place(kernel, source[1], slices) if workload.groups == 1 else None
        if reader and isinstance(source[0], BufferView):
            kernel, call = reader, replace(call, source=source[0])
        elif not in_place:
            _stack(lowering, layer, source, slices, workload.groups, stack)
        call.emit(kernel)
    if made is not target:
        lowering.copy_view(layer, made, made.view, target)
    return choice


def _stacked_filters(taps: Sequence[int], transposed: bool, filters: np.ndarray) -> np.ndarray:
    """2-D filters whose input channels are [tap][channel]. With no taps, one of zeros."""
    filters = filters.swapaxes(0, 1) if transposed else filters
    chosen = filters[:, :, list(taps)] if taps else np.zeros_like(filters[:, :, :1])
    stacked = chosen.swapaxes(1, 2).reshape(len(filters), -1, *filters.shape[3:])
    return stacked.swapaxes(0, 1) if transposed else stacked


def _new_images(shape: Sequence[int]) -> tuple[BufferView, BufferView]:
    """One new tensor, as a batch of images and as volumes."""
    volumes = new_tensor(TensorType(tuple(shape)), channels_last(5))
    images = _as_images(volumes)
    assert images is not None
    return images, volumes


def _as_images(volumes: BufferView) -> BufferView | None:
    """If strides can say that, with the channels innermost."""
    batch, channels, depth, *size = volumes.view.shape
    view = transposed(volumes.view, _SLICES_FIRST).reshaped((batch * depth, channels, *size))
    return volumes.seen_as(view) if view and is_innermost(view, 1) else None


def _single_slices(source: Operand, slices: Slices) -> BufferView | None:
    """The images to convolve, if each is one slice of the source as it lies."""
    if not isinstance(source, BufferView) or (slices.taps, slices.pad) != (1, 0):
        return None
    batch, channels, depth, *size = source.view.shape
    if not surely((slices.count - 1) * slices.stride < depth):
        return None
    return _as_images(
        source.part((0,) * 5, (batch, channels, slices.count, *size), (1, 1, slices.stride, 1, 1))
    )


def _stack(
    lowering: CpuLowering,
    layer: Layer,
    source: tuple[Operand, View],
    slices: Slices,
    groups: int,
    stack: BufferView,
) -> None:
    """Copies the slices under the filter next to each other, so that channels are [group][tap][channel]."""

    def by_group(view: View) -> View:
        (batch, channels, *extents), (image, channel, *strides) = view.shape, view.strides
        each = channels // groups
        return View((batch, groups, each, *extents), (image, each * channel, channel, *strides))

    given, made = by_group(source[1]), by_group(stack.view)
    depth = given.shape[3]

    def deep(extent: int) -> tuple[TensorType]:
        return (TensorType((*given.shape[:3], extent, *given.shape[4:])),)

    reach = (slices.count - 1) * slices.stride + (slices.taps - 1) * slices.dilation + 1
    before, after = max(slices.pad, 0), greatest(reach - slices.pad - depth, 0)
    margins = ((0, 0),) * 3 + ((before, after),) + ((0, 0),) * 2
    padding = ("margins", margins), ("mode", "constant"), ("value", 0)
    operations = [Operation("Pad", (0,), deep(before + depth + after), padding)]
    for tap in range(slices.taps):
        first = tap * slices.dilation + before - slices.pad
        bounds = ("starts", (0, 0, 0, first, 0, 0)), ("steps", (1, 1, 1, slices.stride, 1, 1))
        operations.append(Operation("Slice", (1,), deep(slices.count), bounds))
    parts = tuple(range(2, 2 + slices.taps))
    operations.append(Operation("Concat", parts, (TensorType(made.shape),), (("axis", 2),)))
    generic = Generic((TensorType(given.shape),), tuple(operations), (len(operations),))
    lowering.call(layer, generic_kernel(generic, (given,), (made,), lowering.spec), source[0], stack)
