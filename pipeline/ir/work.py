"""Roughly what a unit costs, as a formula of the open sizes. Its times are interpolated along this."""

import math

from slicewright.pipeline.ir.layers import Layer, Unit
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.workloads import Conv, ConvTranspose, Dense, MatMul

_PER_ELEMENT = 8  # reading or writing one takes about as long as this many multiplications


def unit_work(model: ModelView, unit: Unit) -> int:
    """In multiplications."""
    return sum(_products(layer) + _PER_ELEMENT * _elements(model, layer) for layer in unit.layers)


def _elements(model: ModelView, layer: Layer) -> int:
    names = (name for name in (*layer.inputs, *layer.outputs) if name not in model.constants)
    return sum(model.types[name].size for name in names if name in model.types)


def _products(layer: Layer) -> int:
    match workload := layer.workload:
        case Conv():
            return math.prod((*workload.output, *workload.window.size)) * (
                workload.input[1] // workload.groups
            )
        case ConvTranspose():
            return math.prod((*workload.input, *workload.window.size)) * workload.output[1]
        case Dense():
            return math.prod(workload.output) * workload.input[-1]
        case MatMul():
            return math.prod(workload.output) * workload.left[-1]
    return 0
