"""Cuts a widely dilated convolution into regions, so that no tap is multiplied by the padding."""

from dataclasses import replace
from itertools import groupby, product
from typing import NamedTuple

from slicewright.pipeline.backends.cpu.convolutions import plain_call
from slicewright.pipeline.backends.cpu.convolve import ConvCall, is_image
from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import KernelChoice
from slicewright.schedules.cpu.choose import least_f
from slicewright.schedules.sizes import is_open
from slicewright.schedules.workloads import Conv, Window

_MOST_REGIONS = 9
_LEAST_GAIN = 1.1  # by f. Each region stores filters of its own.


class _Band(NamedTuple):
    """Outputs along one axis for which the same taps lie inside the image."""

    start: int
    size: int
    taps: range
    source_start: int
    source_size: int


def by_regions(lowering: CpuLowering, layer: Layer, workload: Conv) -> KernelChoice | None:
    if workload.window.dilations == (1, 1) or workload.types.ranges or is_open(workload):
        return None
    bands = list(product(_bands(workload, 0), _bands(workload, 1)))
    if len(bands) > _MOST_REGIONS or not all(y.taps and x.taps for y, x in bands):
        return None
    call = plain_call(lowering, layer, workload)
    regions = [_region(call, y, x) for y, x in bands]
    if _LEAST_GAIN * sum(least_f(region.problem()) for region in regions) < least_f(call.problem()):
        choice, *_ = [region.lower() for region in regions]
        return replace(choice, algorithm=f"{choice.algorithm} by regions")
    return call.lower()


def _bands(workload: Conv, axis: int) -> list[_Band]:
    window, extent = workload.window, workload.input[2 + axis]
    stride, dilation, pad = window.strides[axis], window.dilations[axis], window.pads[axis]

    def inside(output: int) -> range:
        corner = output * stride - pad
        return range(max(-(corner // dilation), 0), min(-((corner - extent) // dilation), window.size[axis]))

    bands = []
    for taps, outputs in groupby(range(workload.output[2 + axis]), inside):
        first, *others = outputs
        reach = len(others) * stride + (len(taps) - 1) * dilation + 1
        bands.append(_Band(first, len(others) + 1, taps, first * stride - pad + taps.start * dilation, reach))
    return bands


def _region(call: ConvCall, y: _Band, x: _Band) -> ConvCall:
    source = (
        (0, 0, y.source_start, x.source_start),
        (*call.source.view.shape[:2], y.source_size, x.source_size),
    )
    output = (0, 0, y.start, x.start), (*call.output.view.shape[:2], y.size, x.size)
    return replace(
        call,
        source=call.source.part(*source),
        filters=call.filters.changed((y.taps, x.taps), lambda filters: filters[:, :, y.taps][..., x.taps]),
        extras=tuple(extra.part(*output) if is_image(extra) else extra for extra in call.extras),
        output=call.output.part(*output),
        window=Window((len(y.taps), len(x.taps)), call.window.strides, call.window.dilations),
    )
