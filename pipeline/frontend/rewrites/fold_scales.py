"""Constant scales and shifts after a convolution, product or layer norm fold into its weights."""

from dataclasses import replace

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import along_axis, is_moderate_scale, is_moderate_shift
from slicewright.pipeline.ir.graph import Node


def fold_scales(builder: Builder, node: Node) -> bool:
    for axis, fold in ((1, _into_convolution), (-1, _into_layer_norm), (-1, _into_product)):
        affine = along_axis(builder, node, axis)
        if affine and builder.readers[affine[0]] == 1 and fold(builder, node, *affine):
            return True
    return False


def _is_safe(builder: Builder, layer: Node, bias: np.ndarray, scale: np.ndarray, shift: np.ndarray) -> bool:
    """Whether `(layer + bias) * scale + shift` keeps its digits when it is multiplied out."""
    if (scale == 1).all() and not bias.any():  # the shift only becomes the bias
        return True
    moderate = is_moderate_scale(scale) and is_moderate_shift(bias * scale) and is_moderate_shift(shift)
    return moderate and layer.name not in builder.exact


def _times(builder: Builder, name: str, scale: np.ndarray) -> str:
    if (scale == 1).all():
        return name
    scaled = builder.new_constant(f"{name}/scaled", builder.graph.constants[name] * scale)
    if steps := builder.graph.dequantised.get(name):
        rows = scale[:1] if (scale == scale[:1]).all() else scale
        builder.graph.dequantised[scaled] = replace(steps, scale=steps.scale * rows)
    return scaled


def _into_convolution(
    builder: Builder, node: Node, source: str, scale: np.ndarray, shift: np.ndarray
) -> bool:
    conv = builder.maker(source, "Conv", "ConvTranspose")
    if conv is None:
        return False
    filters, bias = builder.operand(conv, 1), builder.operand(conv, 2, np.float32(0))
    if filters is None or bias is None or not _is_safe(builder, conv, bias, scale, shift):
        return False
    if conv.op == "Conv":
        factors = scale.reshape(-1, 1)
    else:
        groups = conv.attributes["group"]
        factors = scale.reshape(groups, -1).repeat(len(filters) // groups, axis=0)
    weights = _times(builder, conv.inputs[1], factors.reshape(factors.shape + (1,) * (filters.ndim - 2)))
    new_bias = builder.new_constant(f"{conv.name}/bias", bias * scale + shift)
    builder.add_changed(conv, [conv.inputs[0], weights, new_bias], node.outputs)
    return True


def _into_layer_norm(builder: Builder, node: Node, source: str, scale: np.ndarray, shift: np.ndarray) -> bool:
    norm = builder.maker(source, "LayerNormalization")
    if norm is None or any(norm.outputs[1:]):
        return False
    gain, bias = builder.operand(norm, 1), builder.operand(norm, 2, np.float32(0))
    if gain is None or bias is None or not _is_safe(builder, norm, bias, scale, shift):
        return False
    new_gain, new_bias = np.broadcast_arrays(gain * scale, bias * scale + shift)
    operands = [builder.new_constant(f"{norm.name}/affine", array.copy()) for array in (new_gain, new_bias)]
    builder.add_changed(norm, [norm.inputs[0], *operands], node.outputs)
    return True


def _into_product(builder: Builder, node: Node, source: str, scale: np.ndarray, shift: np.ndarray) -> bool:
    """The bias of a MatMul is the Add that follows it."""
    adder = builder.maker(source, "Add")
    if adder is None and node.op == "Add":
        return False
    earlier_bias = np.zeros_like(shift)
    if adder is not None:
        earlier = along_axis(builder, adder, -1)
        if earlier is None or builder.readers[earlier[0]] != 1:
            return False
        source, earlier_bias = earlier[0], earlier[2]
    product = builder.maker(source, "MatMul")
    matrix = builder.operand(product, 1) if product else None
    if product is None or matrix is None or matrix.ndim != 2:
        return False
    if not _is_safe(builder, product, earlier_bias, scale, shift):
        return False
    shift = earlier_bias * scale + shift
    inputs = [product.inputs[0], _times(builder, product.inputs[1], scale)]
    if not shift.any():
        builder.add_changed(product, inputs, node.outputs)
        return True
    unbiased = builder.add(product.name, "MatMul", inputs)
    builder.readers[unbiased] = 1
    bias = builder.new_constant(f"{product.name}/bias", shift)
    builder.add((adder or node).name, "Add", [unbiased, bias], node.outputs[0])
    return True
