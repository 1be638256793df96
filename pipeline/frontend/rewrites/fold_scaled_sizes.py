"""Exporters scale sizes as floats, as in `int(floor(float(height) * 0.5))`. Where that is exact, it folds."""

from fractions import Fraction

import numpy as np
import onnx

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node
from slicewright.schedules.sizes import surely

_LARGEST_TERM = 1 << 10  # of a factor's numerator and denominator
_LONGEST_CHAIN = 8

Scaled = tuple[np.ndarray, np.ndarray]  # numerators, which may be open, and their denominators


def fold_scaled_sizes(builder: Builder, node: Node) -> bool:
    if not builder.graph.open_constants:
        return False
    if node.op == "Range" and builder.dtype(node.inputs[0]) == "float32":
        return _count_in_integers(builder, node)
    dtype = builder.dtype(node.outputs[0]) if node.op == "Cast" else None
    scaled = _scaled(builder, node.inputs[0], rounded=True) if dtype in ("int32", "int64") else None
    if dtype is None or scaled is None or not all(surely(value >= 0) for value in scaled[0].flat):
        return False
    builder.define_sizes(node.outputs[0], np.asarray(scaled[0] // scaled[1], object), dtype)
    return True


def _count_in_integers(builder: Builder, node: Node) -> bool:
    bounds = [_scaled(builder, name) for name in node.inputs]
    whole = [bound[0].item() for bound in bounds if bound is not None and bound[1].item() == 1]
    if len(whole) < 3:
        return False
    names = [builder.names.fresh(f"{node.name}/bound") for _ in whole]
    for name, value in zip(names, whole, strict=True):
        builder.define_sizes(name, np.array(value, object), "int64")
    counted = builder.add(node.name, "Range", names)
    builder.add(f"{node.name}/to_float", "Cast", [counted], node.outputs[0], to=onnx.TensorProto.FLOAT)
    return True


def _scaled(builder: Builder, name: str, rounded: bool = False, depth: int = 0) -> Scaled | None:
    """A float tensor as fractions. Unless it is about to be `rounded`, floats must hold them exactly."""
    if builder.dtype(name) not in ("float32", "float64") or depth > _LONGEST_CHAIN:
        return None
    if (array := builder.graph.constants.get(name)) is not None:
        if array.size > 8 or not np.isfinite(array).all():
            return None
        terms = np.frompyfunc(lambda value: Fraction(float(value)).as_integer_ratio(), 1, 2)(array)
        return _arrays(*terms) if np.abs(np.array(terms, object)).max(initial=0) <= _LARGEST_TERM else None
    node = builder.maker(name, "Cast", "Floor", "Ceil", "Add", "Sub", "Mul", "Div", "Unsqueeze")
    if node and node.op == "Cast" and (sizes := builder.sizes(node.inputs[0])) is not None:
        return _arrays(sizes, 1)
    first = _scaled(builder, node.inputs[0], node.op in ("Floor", "Ceil"), depth + 1) if node else None
    if node is None or first is None:
        return None
    a, b = first
    if node.op in ("Cast", "Unsqueeze"):
        return a.reshape(builder.graph.types[name].shape), b.reshape(builder.graph.types[name].shape)
    if node.op in ("Floor", "Ceil"):
        return _arrays(a // b if node.op == "Floor" else -(-a // b), 1)
    if (second := _scaled(builder, node.inputs[1], depth=depth + 1)) is None:
        return None
    c, d = second
    if node.op == "Div":
        exact = all(type(x) is int and x > 0 and (rounded or x.bit_count() == 1) for x in c.flat)
        return _arrays(a * d, b * c) if exact else None
    return _arrays(a * c if node.op == "Mul" else a * d + c * b * (1 if node.op == "Add" else -1), b * d)


def _arrays(numerators: object, denominators: object) -> Scaled:
    a, b = np.broadcast_arrays(np.asarray(numerators, object), np.asarray(denominators, object))
    return a, b
