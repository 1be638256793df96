"""GELU and hard-swish, spelled out in any order of their factors, become one node that can fuse."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.polynomial import polynomial

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import both_orders, scalar
from slicewright.pipeline.ir.graph import Node

_TANH_SLOPE = math.sqrt(2 / math.pi)


def recognise_activations(builder: Builder, node: Node) -> bool:
    if node.op not in ("Mul", "Div") or builder.dtype(node.outputs[0]) != "float32":
        return False
    result = builder.shape(node.outputs[0])
    for factor, x, gate in _products(builder, node):
        activation = _activation(builder, factor, x, gate)
        if activation and result is not None and builder.shape(x) == result:
            op, attributes = activation
            builder.add(node.name, op, [x], node.outputs[0], **attributes)
            return True
    return False


def _scaled(builder: Builder, node: Node | None) -> Iterator[tuple[float, str]]:
    """(c, x) if the node is `c * x`."""
    for source, constant in both_orders(node):
        value = scalar(builder, constant)
        if node and value and (node.op == "Mul" or source == node.inputs[0]):
            yield (value if node.op == "Mul" else 1 / value), source


def _products(builder: Builder, node: Node) -> Iterator[tuple[float, str, str]]:
    """Each way to read the node as `c * a * b`."""
    for factor, product in _scaled(builder, node):
        for left, right in both_orders(builder.maker(product, "Mul")):
            yield factor, left, right
    for left, right in both_orders(node if node.op == "Mul" else None):
        yield 1.0, left, right
        for factor, source in _scaled(builder, builder.maker(left, "Mul", "Div")):
            yield factor, source, right
            yield factor, right, source


def _activation(builder: Builder, factor: float, x: str, gate: str) -> tuple[str, dict[str, str]] | None:
    """The operator that computes `factor * x * gate`."""

    def reads(node: Node, *coefficients: float) -> bool:
        return _close(_as_polynomial(builder, node.inputs[0], x), coefficients)

    if (hard := builder.maker(gate, "HardSigmoid")) and hard.inputs[0] == x:
        found = (factor, hard.attributes["alpha"], hard.attributes["beta"])
        return ("HardSwish", {}) if _close(found, (1, 1 / 6, 0.5)) else None
    if (clip := builder.maker(gate, "Clip")) and reads(clip, 3, 1):
        bounds = [scalar(builder, name) for name in clip.inputs[1:]]
        return ("HardSwish", {}) if bounds == [0, 6] and _close([factor], [1 / 6]) else None
    for curve, one in both_orders(builder.maker(gate, "Add") if factor == 0.5 else None):
        if scalar(builder, one) != 1:
            continue
        if (erf := builder.maker(curve, "Erf")) and reads(erf, 0, math.sqrt(0.5)):
            return "Gelu", {}
        if (tanh := builder.maker(curve, "Tanh")) and reads(tanh, 0, _TANH_SLOPE, 0, 0.044715 * _TANH_SLOPE):
            return "Gelu", {"approximate": "tanh"}
    return None


def _as_polynomial(builder: Builder, name: str, x: str, depth: int = 6) -> np.ndarray | None:
    """The tensor's coefficients in `x`, lowest power first."""
    if name == x:
        return np.array([0.0, 1.0])
    if (value := scalar(builder, name)) is not None:
        return np.array([value])
    node = builder.maker(name, "Add", "Mul", "Div", "Pow")
    if node is None or depth == 0:
        return None
    left, right = (_as_polynomial(builder, operand, x, depth - 1) for operand in node.inputs)
    if left is None or right is None:
        return None
    if node.op in ("Add", "Mul"):
        return (polynomial.polyadd if node.op == "Add" else polynomial.polymul)(left, right)
    if node.op == "Div":
        return left / right[0] if len(right) == 1 and right[0] else None
    return polynomial.polypow(left, int(right[0])) if right.tolist() in ([2], [3]) else None


def _close(found: Sequence[float] | np.ndarray | None, wanted: Sequence[float]) -> bool:
    return found is not None and len(found) == len(wanted) and np.allclose(found, wanted, rtol=2e-6, atol=0)
