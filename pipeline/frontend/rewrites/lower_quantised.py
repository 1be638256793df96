"""Quantised operators become float ones between DequantizeLinear and QuantizeLinear.

That leaves one form of quantised model, which `passes/fuse_quantised.py` finds the integer kernels in.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto
from onnx.helper import make_node

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import both_orders
from slicewright.pipeline.ir.dequantised import BYTES
from slicewright.pipeline.ir.graph import Node

_CONTRIBUTED = "com.microsoft."


def lower_quantised(builder: Builder, node: Node) -> bool:
    lower = _LOWERINGS.get(node.op)
    return lower is not None and lower(builder, node)


def _real(builder: Builder, node: Node, operands: Sequence[str], axis: int = 1) -> str:
    """`operands` are the steps, their scale and perhaps their zero point."""
    return builder.add(f"{node.name}/dequantise", "DequantizeLinear", operands, axis=axis)


def _finish(builder: Builder, node: Node, real: str, parameters: Sequence[str], like: str) -> bool:
    """Without a zero point, the result has the type of the tensor `like`."""
    scale, zero = (*parameters, "")[:2]
    zero = zero or builder.new_constant(f"{node.name}/zero", np.zeros((), builder.dtype(like)))
    builder.add(f"{node.name}/quantise", "QuantizeLinear", [real, scale, zero], node.outputs[0])
    return True


def _given(node: Node, *left_out: str) -> dict[str, Any]:
    return {x.name: node.attributes[x.name] for x in node.proto.attribute if x.name not in left_out}


def _is_single(builder: Builder, *names: str) -> bool:
    return all(not name or builder.shape(name) in ((), (1,)) for name in names)


def _is_vector(builder: Builder, *names: str) -> bool:
    return all(not name or _is_single(builder, name) or len(builder.shape(name) or ()) == 1 for name in names)


def _bias(builder: Builder, node: Node, steps: str, first: str, second: str) -> str:
    """Its scale is that of the sums."""
    scale = builder.add(f"{node.name}/bias_scale", "Mul", [first, second])
    return _real(builder, node, [steps, scale], axis=-1)


def _convolution(builder: Builder, node: Node) -> bool:
    given = node.inputs
    if node.attributes.get("channels_last"):
        return False
    operands = [_real(builder, node, given[:3]), _real(builder, node, given[3:6], axis=0)]
    operands += [_bias(builder, node, name, given[1], given[4]) for name in given[8:]]
    result = builder.add(node.name, "Conv", operands, **_given(node, "channels_last"))
    return _finish(builder, node, result, given[6:8], given[0])


def _product(builder: Builder, node: Node) -> bool:
    given = node.inputs
    if builder.dtype(given[1]) != "float32" or not _is_single(builder, *given[1:3], *given[6:8]):
        return False
    if not _is_vector(builder, *given[4:6]):
        return False
    operands = [_real(builder, node, given[:3]), _real(builder, node, given[3:6], axis=-1)]
    return _finish(builder, node, builder.add(node.name, "MatMul", operands), given[6:8], given[0])


def _gemm(builder: Builder, node: Node) -> bool:
    given, alpha = (*node.inputs, "", "", ""), node.attributes.get("alpha", 1.0)
    axis = 0 if node.attributes.get("transB") else 1
    operands = [_real(builder, node, given[:3]), _real(builder, node, given[3:6], axis)]
    if given[6]:
        scale = builder.add(f"{node.name}/bias_scale", "Mul", [given[1], given[4]])
        real = builder.add(f"{node.name}/bias_steps", "Cast", [given[6]], to=TensorProto.FLOAT)
        operands.append(builder.add(f"{node.name}/bias_values", "Mul", [real, scale]))
    output = "" if given[7] else node.outputs[0]
    result = builder.add(node.name, "Gemm", operands, output, beta=alpha, **_given(node))
    return not given[7] or _finish(builder, node, result, given[7:9], given[0])


def _plain(builder: Builder, node: Node) -> bool:
    """Three inputs for each operand, then the result's scale and zero point."""
    op, given = node.op.removeprefix(f"{_CONTRIBUTED}QLinear"), node.inputs
    if node.attributes.get("channels_last") or (op == "Softmax" and node.attributes.get("opset", 13) < 13):
        return False
    end = 6 if op in ("Add", "Mul") else 3
    operands = [_real(builder, node, given[start : start + 3]) for start in range(0, end, 3)]
    result = builder.add(node.name, op, operands, **_given(node, "channels_last", "opset"))
    return _finish(builder, node, result, given[end:], given[0])


def _concat(builder: Builder, node: Node) -> bool:
    given = node.inputs
    parts = [_real(builder, node, given[start : start + 3]) for start in range(2, len(given), 3)]
    return _finish(
        builder, node, builder.add(node.name, "Concat", parts, **_given(node)), given[:2], given[2]
    )


def _where(builder: Builder, node: Node) -> bool:
    given = node.inputs
    operands = [given[0], _real(builder, node, given[1:4]), _real(builder, node, given[4:7])]
    return _finish(builder, node, builder.add(node.name, "Where", operands), given[7:], given[1])


def _max_pool(builder: Builder, node: Node) -> bool:
    source = node.inputs[0]
    if builder.dtype(source) not in BYTES or any(node.outputs[1:]):
        return False
    one, pooled = (
        builder.new_constant(f"{node.name}/one", np.ones((), np.float32)),
        builder.names.fresh(node.outputs[0]),
    )
    builder.add_changed(node, [_real(builder, node, [source, one])], [pooled])
    return _finish(builder, node, pooled, [one], source)


def _standard(builder: Builder, node: Node) -> bool:
    builder.add(node.name, node.op.removeprefix(_CONTRIBUTED), node.inputs, node.outputs[0], **_given(node))
    return True


def _scaled_sums(builder: Builder, node: Node) -> bool:
    """Dynamic quantisation ends in `Cast(sums) * (the input's scale * the weights')`."""
    for real, scales in both_orders(node):
        cast = builder.maker(real, "Cast")
        sums = cast and builder.maker(cast.inputs[0], "MatMulInteger", "ConvInteger")
        for first, second in both_orders(builder.maker(scales, "Mul")):
            if sums and builder.dtype(real) == "float32" and _scales_suit(builder, sums, first, second):
                given, op = (*sums.inputs, "", ""), sums.op.removesuffix("Integer")
                image = _real(builder, sums, [given[0], first, given[2]])
                weights = _real(builder, sums, [given[1], second, given[3]], axis=-1)
                builder.add(sums.name, op, [image, weights], node.outputs[0], **_given(sums))
                return True
    return False


def _scales_suit(builder: Builder, sums: Node, first: str, second: str) -> bool:
    weights, zeros = builder.operand(sums, 1), (*sums.inputs, "", "")[2:4]
    if weights is None or second not in builder.graph.constants or not _is_single(builder, first, zeros[0]):
        return False
    by_column = sums.op == "MatMulInteger" and weights.ndim > 1
    shapes = {builder.shape(name) for name in (second, zeros[1]) if name}
    return _is_single(builder, second, zeros[1]) or (by_column and shapes == {weights.shape[-1:]})


def _product_to_float(builder: Builder, node: Node) -> bool:
    given = (*node.inputs, "", "", "")
    if node.op.endswith("DynamicQuantizeMatMul"):
        left, right, bias = [builder.names.fresh(f"{node.name}/{x}") for x in "qsz"], given[1:4], given[4]
    else:
        left, right, bias = list(given[0:6:2]), given[1:6:2], given[6]
    scale, zero = right[1:]
    if builder.dtype(scale) != "float32" or not _is_vector(builder, scale):
        return False
    if zero and builder.shape(zero) != builder.shape(scale):
        return False
    if node.op.endswith("DynamicQuantizeMatMul"):
        builder.add_proto(make_node("DynamicQuantizeLinear", given[:1], left, f"{node.name}/quantise"))
    elif not _is_single(builder, *left[1:]):
        return False
    operands = [_real(builder, node, left), _real(builder, node, right, axis=-1)]
    result = builder.add(node.name, "MatMul", operands, "" if bias else node.outputs[0])
    if bias:
        builder.add(f"{node.name}/bias", "Add", [result, bias], node.outputs[0])
    return True


_PLAIN = ("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "AveragePool", "GlobalAveragePool")
_LOWERINGS: dict[str, Callable[[Builder, Node], bool]] = {
    "QLinearConv": _convolution,
    "QLinearMatMul": _product,
    "MaxPool": _max_pool,
    "Mul": _scaled_sums,
    **{f"{_CONTRIBUTED}QLinear{op}": _plain for op in _PLAIN},
    f"{_CONTRIBUTED}QLinearConv": _convolution,
    f"{_CONTRIBUTED}QLinearConcat": _concat,
    f"{_CONTRIBUTED}QLinearWhere": _where,
    f"{_CONTRIBUTED}QGemm": _gemm,
    f"{_CONTRIBUTED}QuantizeLinear": _standard,
    f"{_CONTRIBUTED}DequantizeLinear": _standard,
    f"{_CONTRIBUTED}DynamicQuantizeMatMul": _product_to_float,
    f"{_CONTRIBUTED}MatMulIntegerToFloat": _product_to_float,
}
