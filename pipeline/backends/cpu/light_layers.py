"""The CPU's rules for the layers that mostly move data: pooling, and the generic ones."""

from dataclasses import replace

from slicewright.pipeline.backends.cpu.convolve import is_image
from slicewright.pipeline.backends.cpu.layout import concat_axis, concat_parts, new_tensor
from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.program import BufferView, KernelChoice
from slicewright.pipeline.ir.views import is_view
from slicewright.schedules.composites import NormalisedSum
from slicewright.schedules.cpu.convolution import Convolution
from slicewright.schedules.cpu.generic import generic_kernel
from slicewright.schedules.cpu.integer.window import IntegerWindow
from slicewright.schedules.cpu.padding import CHANNELS_LAST
from slicewright.schedules.cpu.window import WindowKernel
from slicewright.schedules.workloads import Generic, Pool, Ranges, TensorType, Window
from slicewright.targets.micro_kernels import element_bytes


def pool(lowering: CpuLowering, layer: Layer, workload: Pool) -> KernelChoice:
    spec = lowering.spec
    lanes = spec.isa.vector_bytes // element_bytes(workload.dtype)

    def slide(source: BufferView, window: Window, output: BufferView) -> None:
        conv = Convolution(source.view, output.view, lanes, window)
        lowering.call(
            layer, WindowKernel(conv, workload.mode, spec.isa.registers, spec.threads), source, output
        )

    source, window = lowering.image(layer, layer.inputs[0]), workload.window
    batch, channels, height, width = workload.input
    if window == Window((height, width)) and 1 not in (height, width):
        # Row by row first, so that each thread reads the band of the image that it wrote, and only once.
        rows = new_tensor(TensorType((batch, channels, height, 1), workload.dtype), CHANNELS_LAST)
        slide(source, Window((1, width)), rows)
        source, window = rows, Window((height, 1))
    slide(source, window, lowering.tensors[layer.outputs[0]])
    return KernelChoice("pool", integer=workload.dtype != "float32")


def centred_pool(lowering: CpuLowering, layer: Layer, workload: Pool) -> KernelChoice | None:
    if not workload.centred:
        return None
    spec, source, output = (
        lowering.spec,
        lowering.image(layer, layer.inputs[0]),
        lowering.tensors[layer.outputs[0]],
    )
    extras = lowering.epilogue_operands(layer, workload.epilogue, lowering.image)
    residuals = tuple(x.view for x in extras if is_image(x))
    conv = Convolution(
        source.view,
        output.view,
        spec.isa.lanes,
        workload.window,
        1,
        workload.epilogue,
        residuals,
        ranges=Ranges(),
    )
    kernel = IntegerWindow(conv, workload.mode, spec.isa.registers, spec.threads)
    lowering.call(layer, kernel, source, lowering.scalar(layer.inputs[1]), *extras, output)
    return KernelChoice("pool", integer=True)


def concat(lowering: CpuLowering, layer: Layer, workload: Generic) -> KernelChoice | None:
    """Copies only the parts that were not written in place."""
    if (axis := concat_axis(layer)) is None:
        return None
    algorithm, whole = "view", lowering.tensors[layer.outputs[0]]
    for name, start in concat_parts(lowering.model, layer, axis):
        if (part := whole.along(axis, start, lowering.model.types[name].shape)) != lowering.tensors.get(name):
            lowering.copy(layer, name, part)
            algorithm = "copy"
    return KernelChoice(algorithm)


def view(lowering: CpuLowering, layer: Layer, workload: Generic) -> KernelChoice | None:
    source = lowering.tensors.get(layer.inputs[0]) if is_view(layer) else None
    return (
        KernelChoice("view")
        if source and source.buffer is lowering.tensors[layer.outputs[0]].buffer
        else None
    )


def normalised_sum(lowering: CpuLowering, layer: Layer, _: NormalisedSum) -> KernelChoice:
    """One generic kernel for both parts."""
    values, operations = list(layer.inputs), []
    for part in layer.parts:
        own = [*map(values.index, part.inputs), *range(len(values), len(values) + len(part.operations))]
        operations += [replace(x, inputs=tuple(own[i] for i in x.inputs)) for x in part.operations]
        values += [*[""] * (len(part.operations) - 1), *part.outputs]
    inputs = tuple(lowering.model.types[name] for name in layer.inputs)
    return generic(
        lowering, layer, Generic(inputs, tuple(operations), tuple(map(values.index, layer.outputs)))
    )


def generic(lowering: CpuLowering, layer: Layer, workload: Generic) -> KernelChoice:
    outputs, types = [lowering.tensors[name] for name in layer.outputs], lowering.model.types
    image = len(outputs[0].view.shape) == 4 and outputs[0].view.strides[1] == 1
    inputs = [
        lowering.as_it_lies(name, CHANNELS_LAST if image and len(types[name].shape) == 4 else None)
        for name in layer.inputs
    ]
    views = tuple(view for _, view in inputs), tuple(output.view for output in outputs)
    kernel = generic_kernel(workload, *views, lowering.spec)
    lowering.call(layer, kernel, *(operand for operand, _ in inputs), *outputs)
    return KernelChoice("generic")
