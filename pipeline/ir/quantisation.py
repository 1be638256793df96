"""Reads the operands of quantising layers."""

from typing import NamedTuple

from slicewright.pipeline.ir.dequantised import BYTES
from slicewright.pipeline.ir.layers import Layer
from slicewright.pipeline.ir.read import ModelView
from slicewright.schedules.workloads import Conv

QUANTISERS = ("QuantizeLinear", "DequantizeLinear")


class Steps(NamedTuple):
    """The operands of a QuantizeLinear or a DequantizeLinear, by name."""

    tensor: str
    scale: str
    zero: str = ""


def read_steps(layer: Layer) -> Steps:
    return Steps(*(layer.inputs[number] for number in layer.operations[0].inputs))


def constant_steps(model: ModelView, layer: Layer) -> tuple[float, int] | None:
    """Its scale and zero point, if it has one constant of each, for bytes, and the scale is a usual one."""
    given = read_steps(layer)
    steps = layer.outputs[0] if layer.ops == ["QuantizeLinear"] else given.tensor
    arrays = [model.constants.get(name) for name in given[1:] if name]
    values = [array.item() for array in arrays if array is not None and array.size == 1]
    if model.types[steps].dtype not in BYTES or len(values) < len(arrays) or not 1e-18 < values[0] < 1e18:
        return None
    return values[0], values[1] if given.zero else 0


def filter_axis(layer: Layer) -> int:
    """The axis of its weights that counts the output's channels."""
    return 0 if isinstance(layer.workload, Conv) else 1
