"""The CPU's rules for the layers whose data say where to read or write."""

from dataclasses import replace

from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import KernelChoice
from slicewright.schedules.cpu.roi_align import RoiAlignKernel
from slicewright.schedules.cpu.scatter import ScatterKernel
from slicewright.schedules.cpu.suppress import SuppressKernel
from slicewright.schedules.cpu.top_k import TopKKernel
from slicewright.schedules.cpu_only import RoiAlign, Scatter, Suppress, TopK


def scatter(lowering: CpuLowering, layer: Layer, workload: Scatter) -> KernelChoice:
    output = lowering.tensors[layer.outputs[0]]
    lowering.copy(layer, layer.inputs[0], output)
    (indices, indices_view), (updates, updates_view) = map(lowering.as_it_lies, layer.inputs[1:])
    kernel = ScatterKernel(workload, indices_view, updates_view, output.view, lowering.spec.isa.lanes)
    lowering.call(layer, kernel, indices, updates, output)
    return KernelChoice("scatter")


def top_k(lowering: CpuLowering, layer: Layer, workload: TopK) -> KernelChoice:
    operands, views = zip(*map(lowering.as_it_lies, (layer.inputs[0], *layer.outputs)), strict=True)
    lowering.call(layer, TopKKernel(workload, views), *operands)
    return KernelChoice("top k")


def suppress(lowering: CpuLowering, layer: Layer, workload: Suppress) -> KernelChoice:
    operands, views = zip(*map(lowering.as_it_lies, layer.inputs), strict=True)
    header = replace(lowering.tensors[layer.outputs[0]], offset=0)
    lowering.call(layer, SuppressKernel(workload, views, lowering.spec.isa.lanes), *operands, header)
    return KernelChoice("suppression")


def roi_align(lowering: CpuLowering, layer: Layer, workload: RoiAlign) -> KernelChoice:
    images, output = lowering.image(layer, layer.inputs[0]), lowering.tensors[layer.outputs[0]]
    (boxes, boxes_view), (numbers, numbers_view) = map(lowering.as_it_lies, layer.inputs[1:])
    lanes = lowering.spec.isa.lanes
    kernel = RoiAlignKernel(workload, images.view, boxes_view, numbers_view, output.view, lanes)
    lowering.call(layer, kernel, images, boxes, numbers, output)
    return KernelChoice("roi align")
