"""What the passes that merge generic layers into others share."""

from collections.abc import Sequence
from dataclasses import replace

from slicewright.pipeline.ir.layers import Layer
from slicewright.schedules.workloads import Operation

MOST_NODES = 12  # in a layer; it bounds the size of a kernel's code


def renumbered(layers: Sequence[Layer], values: Sequence[str]) -> tuple[Operation, ...]:
    """The operation of each of these one-node layers, reading its operands by their positions in `values`."""
    return tuple(
        replace(operation, inputs=tuple(values.index(layer.inputs[i]) for i in operation.inputs))
        for layer in layers
        for operation in layer.operations
    )
