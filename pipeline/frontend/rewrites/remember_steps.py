"""Notes the 8-bit values of a quantised weight. It is then folded to float32 like any other constant."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.move_quantisation import RESHAPES
from slicewright.pipeline.ir.dequantised import BYTES, Dequantised
from slicewright.pipeline.ir.graph import Node
from slicewright.schedules.sizes import is_open


def remember_steps(builder: Builder, node: Node) -> bool:
    """Takes no node."""
    known = builder.graph.dequantised
    if node.op == "DequantizeLinear" and (found := _dequantised(builder, node)):
        known[node.outputs[0]] = found
    elif node.op == "Transpose" and node.inputs[0] in known:
        known[node.outputs[0]] = known[node.inputs[0]].rearranged(
            lambda array: array.transpose(node.attributes.get("perm"))
        )
    elif node.op in RESHAPES and node.inputs[0] in known:
        shape = builder.shape(node.outputs[0])
        if shape is not None and not is_open(shape):
            known[node.outputs[0]] = known[node.inputs[0]].rearranged(lambda array: array.reshape(shape))
    return False


def _dequantised(builder: Builder, node: Node) -> Dequantised | None:
    steps, scale, zero = builder.operand(node, 0), builder.operand(node, 1), builder.operand(node, 2, 0)
    if steps is None or scale is None or zero is None or node.attributes.get("block_size"):
        return None
    if steps.dtype.name not in BYTES or not steps.size or steps.ndim < 2 or scale.dtype != np.float32:
        return None

    def aligned(parameter: np.ndarray) -> np.ndarray:
        shape = [1] * steps.ndim
        if parameter.size > 1:
            shape[node.attributes["axis"]] = -1
        return parameter.reshape(shape)

    return Dequantised(steps, aligned(zero).astype(np.int16), aligned(scale))
