"""Takes a large batch through a unit a few images at a time, so that they stay in the cache."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from slicewright.pipeline.backends.cpu.lowering import CpuLowering
from slicewright.pipeline.ir.layers import Layer, Unit
from slicewright.pipeline.ir.program import Buffer
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.workloads import Conv, ConvTranspose, Generic, Pool, TensorType


def split_unit(lowering: CpuLowering, unit: Unit, count: int) -> Iterator[tuple[CpuLowering, list[Layer]]]:
    """The unit for each `count` images. What never leaves the unit is only held for those."""
    model, tensors = lowering.model, lowering.tensors
    names = {name for layer in unit.layers for name in (*layer.inputs, *layer.outputs) if name in tensors}
    types = {name: _resized(model.types[name], count) for name in names}
    smaller = replace(model, types=model.types | types)
    layers = [_resized_layer(layer, smaller, count) for layer in unit.outer_layers]
    inner = names.difference(unit.inputs, unit.outputs)
    shared = {tensor.buffer for name, tensor in tensors.items() if name not in inner}
    private: dict[Buffer, int] = {}
    for name in inner:
        if (part := tensors[name].along(0, 0, types[name].shape)).buffer not in shared:
            end = part.offset + part.view.span * np.dtype(part.view.dtype).itemsize
            private[part.buffer] = max(private.get(part.buffer, 0), end)
    for first in range(0, model.types[unit.layers[0].outputs[0]].shape[0], count):
        buffers, parts = {buffer: Buffer(size) for buffer, size in private.items()}, {}
        for name in names:
            buffer = tensors[name].buffer
            part = tensors[name].along(0, 0 if buffer in buffers else first, types[name].shape)
            parts[name] = replace(part, buffer=buffers.get(buffer, buffer))
        yield replace(lowering, model=smaller, tensors=parts), layers


def _resized(tensor: TensorType, count: int) -> TensorType:
    return replace(tensor, shape=(count, *tensor.shape[1:]))


def _resized_layer(layer: Layer, model: ModelView, count: int) -> Layer:
    workload = layer.workload
    if layer.parts:
        return replace(layer, parts=tuple(_resized_layer(part, model, count) for part in layer.parts))
    if isinstance(workload, Generic):
        inputs = tuple(model.types[name] for name in layer.inputs)
        operations = tuple(replace(x, outputs=(_resized(x.outputs[0], count),)) for x in workload.operations)
        return replace(layer, workload=replace(workload, inputs=inputs, operations=operations))
    assert isinstance(workload, Conv | ConvTranspose | Pool)
    source, result = (count, *workload.input[1:]), (count, *workload.output[1:])
    return replace(layer, workload=replace(workload, input=source, output=result))
