"""Decides which float32 tensors lie in a GPU's memory as float16."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import replace

import numpy as np

from slicewright.pipeline.ir.layers import Layer, without_composites
from slicewright.pipeline.ir.program import Buffer, BufferView
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.composites import Attention
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, MatMul, Pool

# The peaks of weights that lose nothing to float16's range, with room for Winograd's transform.
_LOWEST_PEAK, _HIGHEST_PEAK = 2.0**-11, 2.0**12
_SMALL_TABLE = 1 << 16  # elements


def with_unfit_weights(model: ModelView) -> set[str]:
    """The layers whose weights float16 cannot hold. Unlike an overflow of results, that is known at once."""
    return {
        layer.name
        for layer in (*model.layers, *without_composites(model.layers))
        for name in _halved_operands(model, layer)
        if name in model.constants and not _fits(model.constants[name])
    }


def halved(model: ModelView, tensors: Mapping[str, BufferView], exact: Set[str]) -> dict[str, BufferView]:
    """With float16 for what heavy layers make and multiply, and for large lookup tables.

    Masks, positions and the like stay float32, as do the model's inputs and outputs, and all that the
    layers in `exact` touch.
    """
    wanted, kept = set[str](), {*model.inputs, *model.outputs}
    for layer in (*model.layers, *without_composites(model.layers)):
        if layer.name in exact or layer.workload is None:
            kept.update(layer.inputs, layer.outputs)
        wanted.update(_halved_operands(model, layer))
        if isinstance(layer.workload, Conv | ConvTranspose | Dense | MatMul | Pool):
            wanted.update(layer.outputs)
    chosen = {tensors[name].buffer for name in wanted if tensors[name].view.dtype == "float32"}
    chosen -= {tensors[name].buffer for name in kept if name in tensors}
    buffers = {buffer: Buffer(buffer.nbytes // 2) for buffer in chosen}
    return {
        name: BufferView(buffers[x.buffer], x.offset // 2, replace(x.view, dtype="float16"))
        if x.buffer in chosen
        else x
        for name, x in tensors.items()
    }


def _halved_operands(model: ModelView, layer: Layer) -> Iterator[str]:
    if isinstance(layer.workload, Conv | ConvTranspose | Dense | MatMul):
        yield from layer.inputs[:2]
    if isinstance(workload := layer.workload, Attention):
        yield from (layer.inputs[x.position] for x in (workload.queries, workload.keys, workload.values))
    for operation in layer.operations:
        if operation.op == "Gather" and operation.inputs[0] < len(layer.inputs):
            table = model.constants.get(name := layer.inputs[operation.inputs[0]])
            if table is not None and table.dtype == np.float32 and table.size > _SMALL_TABLE:
                yield name


def _fits(weights: np.ndarray) -> bool:
    peak = max(float(weights.max()), -float(weights.min()))
    return peak == 0 or _LOWEST_PEAK <= peak <= _HIGHEST_PEAK
