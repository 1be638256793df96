"""A constant scale before a convolution folds into it. So does a shift before a pointwise one."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.graph import Node
from slicewright.pipeline.frontend.rewrites.patterns import along_axis


def absorb_input_scales(builder: Builder, node: Node) -> bool:
    if node.op != "Conv" or builder.readers[node.inputs[0]] != 1:
        return False
    earlier = builder.maker(node.inputs[0], "Add", "Sub", "Mul", "Div")
    affine = along_axis(builder, earlier, 1) if earlier else None
    filters, bias = builder.operand(node, 1), builder.operand(node, 2, np.float32(0))
    if affine is None or filters is None or bias is None:
        return False
    source, scale, shift = affine
    pointwise = set(filters.shape[2:]) == {1} and not any(node.attributes["pads"])
    if shift.any() and not pointwise:
        return False

    groups = node.attributes["group"]

    def by_filter(values: np.ndarray) -> np.ndarray:
        spread = values.reshape(groups, -1).repeat(len(filters) // groups, axis=0)
        return spread.reshape(spread.shape + (1,) * (filters.ndim - 2))

    inputs = [source, builder.new_constant(f"{node.inputs[1]}/scaled", filters * by_filter(scale))]
    if shift.any():
        offset = (filters * by_filter(shift)).reshape(len(filters), -1).sum(axis=1, dtype=np.float64)
        inputs.append(builder.new_constant(f"{node.name}/bias", (bias + offset).astype(np.float32)))
    else:
        inputs += node.inputs[2:]
    builder.add_changed(node, inputs)
    return True
