"""A constant scale before a convolution folds into it. So does a shift before a pointwise one."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.graph import Node
from slicewright.pipeline.frontend.rewrites.patterns import along_axis


def absorb_input_scales(builder: Builder, node: Node) -> bool:
    if node.op != "Conv" or (shape := builder.shape(node.inputs[0])) is None:
        return False
    filters, bias = builder.operand(node, 1), builder.operand(node, 2, np.float32(0))
    if filters is None or bias is None:
        return False
    pointwise = set(filters.shape[2:]) == {1} and not any(node.attributes["pads"])
    source, scale, shift = node.inputs[0], np.ones(shape[1], np.float32), np.zeros(shape[1], np.float32)
    while builder.readers[source] == 1 and (earlier := builder.maker(source, "Add", "Sub", "Mul", "Div")):
        affine = along_axis(builder, earlier, 1)
        if affine is None or (affine[2].any() and not pointwise):
            break
        source, scale, shift = affine[0], scale * affine[1], scale * affine[2] + shift
    if source == node.inputs[0]:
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
