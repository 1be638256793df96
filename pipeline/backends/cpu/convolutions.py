"""The CPU's rules for convolutions, alone and with what follows them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from slicewright.pipeline.backends.cpu.convolve import ConvCall, is_image
from slicewright.pipeline.backends.cpu.layout import is_innermost
from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView, KernelChoice, Operand, Weight
from slicewright.schedules.composites import NormalisedConv, PooledConv
from slicewright.schedules.cpu.choose import default_config
from slicewright.schedules.cpu.direct import DirectConfig
from slicewright.schedules.cpu.filters import groups_to_merge, merge_groups, phases
from slicewright.schedules.cpu.integer.window import EXACT_FLOAT_BITS
from slicewright.schedules.cpu.padding import CHANNELS_LAST
from slicewright.schedules.cpu.winograd.forward import WinogradConv
from slicewright.schedules.cpu.winograd.moments import measured
from slicewright.schedules.cpu.winograd.normalise import Normalise
from slicewright.schedules.sizes import is_open, typical
from slicewright.schedules.workloads import Conv, ConvTranspose, Epilogue

_WORTH_A_CALL = 1 << 19  # multiplications for each thread


def pooled(lowering: CpuLowering, layer: Layer, workload: PooledConv) -> KernelChoice | None:
    conv, pool = layer.parts
    call = _single_call(lowering, conv)
    if call is None or call.convolution.residuals:
        return None
    halved = lowering.tensors[pool.outputs[0]]
    kernel, choice = call.choose(halved)
    if isinstance(kernel, WinogradConv) and kernel.pooled:
        replace(call, output=halved).emit(kernel)
    else:
        call.emit(kernel)
        lowering.lower_layer(pool)
    return choice


def normalised(lowering: CpuLowering, layer: Layer, workload: NormalisedConv) -> KernelChoice | None:
    """Winograd measures each channel while it writes it, and a second kernel normalises in place."""
    conv, norm, *after = layer.parts
    innermost = [lowering.tensors[part.outputs[0]].view.strides[1] == 1 for part in (norm, *after)]
    parameters = [norm.inputs[number] for number in workload.parameters]
    constant = all(name in lowering.model.constants for name in parameters)
    call = _single_call(lowering, conv) if constant and innermost[0] and not is_open(conv.workload) else None
    if call is None:
        return None
    kernel, choice = call.choose()
    if not isinstance(kernel, WinogradConv) or call.window.dilations != (1, 1):
        return None
    last, activation = (layer, workload.activation) if all(innermost) else (norm, Epilogue())
    output, epilogue = lowering.tensors[last.outputs[0]], call.epilogue
    if epilogue.operands == ("channel",) and [one.op for one in epilogue.operations] == ["Add"]:
        epilogue = replace(epilogue, operations=())  # subtracting the mean would remove the bias again
    kernel = replace(kernel, conv=replace(kernel.conv, output=output.view, epilogue=epilogue))
    normalise = Normalise(measured(kernel, each_image=True), workload.epsilon, activation)
    moments = replace(call, output=output).emit(normalise.source)
    lowering.call(conv, normalise, moments, *map(lowering.constant, parameters), output)
    if not all(innermost):
        lowering.lower_layer(*after)
    return choice


def depthwise(lowering: CpuLowering, layer: Layer, workload: Conv) -> KernelChoice | None:
    return image_call(lowering, layer).lower() if _is_depthwise(workload) else None


def group_by_group(lowering: CpuLowering, layer: Layer, workload: Conv) -> KernelChoice | None:
    call = plain_call(lowering, layer, workload)
    if not _suits_winograd_by_groups(call, workload):
        return None
    return [_group(call, group).lower() for group in range(call.groups)][-1]


def convolution(lowering: CpuLowering, layer: Layer, workload: Conv) -> KernelChoice:
    return plain_call(lowering, layer, workload).lower()


def transposed(lowering: CpuLowering, layer: Layer, workload: ConvTranspose) -> KernelChoice:
    return lower_phases(image_call(lowering, layer), workload)


def lower_phases(call: ConvCall, workload: ConvTranspose) -> KernelChoice:
    """One plain convolution for each phase of the stride."""
    for number, phase in enumerate(phases(workload)):
        bounds = (0, 0, *phase.start), (*workload.output[:2], *phase.size), (1, 1, *workload.window.strides)
        choice = replace(
            call,
            filters=call.filters.changed((workload.window, number), phase.filters),
            extras=tuple(x.part(*bounds) if is_image(x) else x for x in call.extras),
            output=call.output.part(*bounds),
            window=phase.window,
        ).lower()
    return replace(choice, algorithm=f"transposed {choice.algorithm}")


def _is_depthwise(workload: Conv) -> bool:
    exact = workload.types.ranges is None or workload.types.ranges.sum_bits <= EXACT_FLOAT_BITS
    return exact and 1 < workload.groups == workload.input[1] == workload.output[1]


def _call(
    lowering: CpuLowering, layer: Layer, workload: Conv | ConvTranspose, source: BufferView
) -> ConvCall:
    extras = lowering.epilogue_operands(layer, workload.epilogue, lowering.image)
    extras = (lowering.scalar(layer.inputs[2]), *extras) if workload.types.ranges else extras
    filters, output = lowering.constant(layer.inputs[1]), lowering.tensors[layer.outputs[0]]
    groups = workload.groups if isinstance(workload, Conv) else 1
    return ConvCall(
        lowering,
        layer,
        source,
        filters,
        extras,
        output,
        workload.epilogue,
        workload.window,
        groups,
        workload.types,
    )


def image_call(lowering: CpuLowering, layer: Layer, source: str = "") -> ConvCall:
    """Of a convolution's own input, or of `source` in its place, with the channels innermost."""
    assert isinstance(layer.workload, Conv | ConvTranspose)
    return _call(lowering, layer, layer.workload, lowering.image(layer, source or layer.inputs[0]))


def plain_call(lowering: CpuLowering, layer: Layer, workload: Conv) -> ConvCall:
    few = workload.input[1] < 8 and not workload.types.ranges  # too few channels to pay for transposing them
    source = lowering.fitting(
        layer,
        layer.inputs[0],
        lambda view: is_innermost(view, 1) or (few and view.strides[3] == 1),
        CHANNELS_LAST,
    )
    return merged_groups(_call(lowering, layer, workload, source))


def merged_groups(call: ConvCall) -> ConvCall:
    """Small groups are merged, with zeros in their filters, until they fill a vector."""
    groups = call.groups
    # A NaN spreads over merged groups as it does over a Winograd tile, so one option turns off both.
    count = groups_to_merge(call.output.view.shape[1], groups, call.lowering.spec.isa.lanes)
    count = count if call.problem().largest_tile else 1
    filters = call.filters.changed((groups, count), partial(merge_groups, groups=groups, count=count))
    return replace(call, filters=filters, groups=groups // count)


def _single_call(lowering: CpuLowering, layer: Layer) -> ConvCall | None:
    """What the rule `convolution` would call, if no rule before it takes the layer."""
    workload = layer.workload
    if not isinstance(workload, Conv) or _is_depthwise(workload):
        return None
    call = plain_call(lowering, layer, workload)
    return None if _suits_winograd_by_groups(call, workload) else call


def _suits_winograd_by_groups(call: ConvCall, workload: Conv) -> bool:
    """Winograd's kernels take one group, so each group must be worth a call of its own."""
    products = (
        typical(math.prod((*workload.output, workload.input[1], *workload.window.size))) / call.groups**2
    )
    if call.groups == 1 or call.integer or products < _WORTH_A_CALL * call.lowering.spec.threads:
        return False
    problem = _group(call, 0).problem()
    return problem.largest_tile > 0 and not isinstance(default_config(problem), DirectConfig)


def _group(call: ConvCall, group: int) -> ConvCall:
    groups = call.groups

    def channels(image: BufferView) -> BufferView:
        batch, count, *size = image.view.shape
        return image.along(1, group * count // groups, (batch, count // groups, *size))

    def extra(operand: Operand) -> Operand:
        if isinstance(operand, Weight):
            return operand.changed((group, groups), lambda values: values.reshape(groups, -1)[group])
        return channels(operand)

    return replace(
        call,
        source=channels(call.source),
        filters=call.filters.changed((group, groups), lambda filters: np.split(filters, groups)[group]),
        extras=tuple(map(extra, call.extras)),
        output=channels(call.output),
        groups=1,
    )
