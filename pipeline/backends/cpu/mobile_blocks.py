"""The CPU's rules for the blocks of mobile networks, whose time goes into moving wide tensors."""

from dataclasses import replace

from slicewright.pipeline.backends.cpu.convolutions import image_call
from slicewright.pipeline.backends.cpu.convolve import ConvCall
from slicewright.pipeline.backends.cpu.lowering import CpuLowering, packed
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView, KernelChoice
from slicewright.schedules.composites import ExpandedDepthwise, GatedConv
from slicewright.schedules.cpu import direct_search
from slicewright.schedules.cpu.direct import DirectConv
from slicewright.schedules.cpu.gate import GateFilters
from slicewright.schedules.cpu.row_chain import RingWindow, RowChain
from slicewright.schedules.cpu.window import WindowKernel
from slicewright.schedules.workloads import View

_PREFETCH = 6  # the image and the output: the filters stay in the cache


def by_rows(lowering: CpuLowering, layer: Layer, workload: ExpandedDepthwise) -> KernelChoice | None:
    expand, depthwise, *after = (image_call(lowering, part) for part in layer.parts)
    window, (batch, channels, height, width) = depthwise.window, depthwise.source.view.shape
    pixel = -(-channels // lowering.spec.isa.lanes) * lowering.spec.isa.lanes
    ring = BufferView.new(View((batch, channels, height, width), (0, 1, width * pixel, pixel)))
    made = BufferView.new(View(depthwise.output.view.shape, (0, 1, 0, pixel))) if after else depthwise.output
    calls = [replace(expand, output=ring), replace(depthwise, source=ring, output=made)]
    calls += [replace(project, source=made) for project in after]
    sliding, choice = calls[1].choose()
    assert isinstance(sliding, WindowKernel)
    rows = (window.size[0] - 1) * window.dilations[0] + 1
    sliding = RingWindow(
        sliding.conv, sliding.mode, sliding.registers, sliding.threads, sliding.config, rows=rows
    )
    chain = RowChain(_for_one_row(calls[0]), sliding, _for_one_row(calls[2]) if after else None)
    operands = [
        operand
        for call, kernel in zip(calls, (chain.expand, chain.window, chain.project), strict=False)
        if kernel
        for operand in (packed(kernel, call.filters), *call.extras)
    ]
    lowering.call(layer, chain, expand.source, *operands, calls[-1].output)
    return replace(choice, algorithm="depthwise block")


def _for_one_row(call: ConvCall) -> DirectConv:
    def row(image: BufferView) -> BufferView:
        _, channels, _, width = image.view.shape
        return image.part((0,) * 4, (1, channels, 1, width))

    extras = tuple(row(x) if isinstance(x, BufferView) else x for x in call.extras)
    problem = replace(
        call, source=row(call.source), extras=extras, output=row(call.output), plain=True
    ).problem()
    problem = replace(problem, spec=replace(problem.spec, threads=1), cached=True)
    best = min((x for x in direct_search.candidates(problem.model) if x.usable), key=lambda x: x.f).config
    return direct_search.kernel(problem, replace(best, pixel_parts=1, panel_parts=1, prefetch=_PREFETCH))


def gated(lowering: CpuLowering, layer: Layer, workload: GatedConv) -> KernelChoice | None:
    """The gate scales the filters, which are fewer values than the image."""
    gate, conv = layer.parts
    call = replace(image_call(lowering, conv, gate.inputs[workload.image]), plain=True)
    kernel, choice = call.choose()
    if not isinstance(kernel, DirectConv) or call.output.buffer is call.source.buffer:
        return None
    factors, view = lowering.as_it_lies(gate.inputs[1 - workload.image])
    sizes = kernel.conv.padded_filters, kernel.config.q, kernel.conv.lanes
    scaling = GateFilters(view.shape[1], view.strides[1], *sizes)
    filters = lowering.call(conv, scaling, factors, packed(kernel, call.filters))
    lowering.call(conv, kernel, call.source, filters, *call.extras, call.output)
    return replace(choice, algorithm="gated pointwise")
