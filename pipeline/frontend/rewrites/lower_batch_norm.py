"""Batch normalisation with constant statistics is a scale and a shift, which can then fold or fuse."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node


def lower_batch_norm(builder: Builder, node: Node) -> bool:
    if node.op != "BatchNormalization" or node.attributes["training_mode"]:
        return False
    source = builder.graph.types.get(node.inputs[0])
    operands = [builder.operand(node, position) for position in range(1, 5)]
    if source is None or any(operand is None for operand in operands):
        return False
    # In ONNX Runtime's order and precision: where the mean is large, the shift's last digit shows.
    precision = np.float64 if source.dtype == "float64" else np.float32
    gain, bias, mean, variance = (operand.astype(precision) for operand in operands)
    with np.errstate(all="ignore"):
        scale = 1 / np.sqrt(variance + node.attributes["epsilon"]) * gain
        shift = bias - mean * scale
    shape = scale.shape + (1,) * (len(source.shape) - 1 - scale.ndim)
    scale_name = builder.new_constant(f"{node.name}/scale", scale.reshape(shape).astype(source.dtype))
    shift_name = builder.new_constant(f"{node.name}/shift", shift.reshape(shape).astype(source.dtype))
    scaled = builder.add(node.name, "Mul", [node.inputs[0], scale_name])
    builder.add(f"{node.name}/shift", "Add", [scaled, shift_name], node.outputs[0])
    return True
