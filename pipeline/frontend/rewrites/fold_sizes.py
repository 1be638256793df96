"""Traced shape arithmetic on open sizes becomes open constants: small arrays of formulas."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.evaluate import evaluate
from slicewright.pipeline.ir.graph import Node
from slicewright.schedules.sizes import Undecided, greatest, indicator, least, surely

_MOST_VALUES = 256
_DTYPES = ("int64", "int32", "bool")
_MOVING = ("Gather", "Slice", "Unsqueeze", "Squeeze", "Reshape", "Flatten", "Transpose", "Expand", "Tile")


def _divide(a: int, b: int) -> int:
    """Towards zero."""
    return greatest(a, 0) // _divisor(b) - greatest(-a, 0) // b


def _divisor(size: int) -> int:
    if size == 0 or not surely(size >= 0):
        raise Undecided("a divisor may be negative")
    return size


def _equal(a: int, b: int) -> int:
    return indicator(a >= b) * indicator(a <= b)


_ARITHMETIC: dict[str, Callable[..., int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "And": operator.mul,
    "Neg": operator.neg,
    "Abs": abs,
    "Div": _divide,
    "Mod": lambda a, b: a % _divisor(b),
    "Min": lambda *values: reduce(least, values),
    "Max": lambda *values: reduce(greatest, values),
    "Or": greatest,
    "Not": lambda a: 1 - a,
    "Equal": _equal,
    "Less": lambda a, b: indicator(a < b),
    "LessOrEqual": lambda a, b: indicator(a <= b),
    "Greater": lambda a, b: indicator(a > b),
    "GreaterOrEqual": lambda a, b: indicator(a >= b),
    "Where": lambda chosen, a, b: chosen * a + (1 - chosen) * b,
}


def fold_sizes(builder: Builder, node: Node) -> bool:
    graph = builder.graph
    if node.op == "ConstantOfShape" and node.inputs[0] in graph.open_constants:
        value = node.attributes.get("value", np.zeros(1, np.float32)).reshape(())
        operands = [builder.new_constant(f"{node.name}/value", value), node.inputs[0]]
        builder.add(node.name, "Expand", operands, node.outputs[0])
        return True
    result = graph.types.get(node.outputs[0]) if len(node.outputs) == 1 else None
    if result is None or result.dtype not in _DTYPES or not surely(result.size <= _MOST_VALUES):
        return False
    values = _values(builder, node, result.dtype)
    if values is not None:
        builder.define_sizes(node.outputs[0], np.array(values, object).reshape(result.shape), result.dtype)
    return values is not None


def _values(builder: Builder, node: Node, dtype: str) -> object | None:
    graph = builder.graph
    if node.op in ("Shape", "Size") and (shape := builder.shape(node.inputs[0])) is not None:
        return (
            shape[node.attributes.get("start") : node.attributes.get("end")]
            if node.op == "Shape"
            else math.prod(shape)
        )
    names = list(filter(None, node.inputs))
    if graph.open_constants.keys().isdisjoint(names) or any(builder.sizes(name) is None for name in names):
        return None
    first, *others = (np.asarray(builder.sizes(name)) for name in names)
    if node.op == "Cast":
        return np.frompyfunc(lambda a: 1 - _equal(a, 0), 1, 1)(first) if dtype == "bool" else first
    if node.op in _ARITHMETIC and not node.attributes.get("fmod"):
        return np.frompyfunc(_ARITHMETIC[node.op], len(names), 1)(first, *others)
    if node.op == "Concat":
        return np.concatenate([first, *others], node.attributes["axis"])
    if node.op in ("ReduceProd", "ReduceSum") and graph.types[node.outputs[0]].size == 1:
        return (math.prod if node.op == "ReduceProd" else sum)(first.flat)
    if node.op in _MOVING and all(name in graph.constants for name in names[1:]):
        # ONNX Runtime moves the elements' numbers in their place.
        numbers = {
            **{name: graph.constants[name] for name in names[1:]},
            names[0]: np.arange(first.size).reshape(first.shape),
        }
        moved = evaluate(replace(graph, constants=numbers), node)
        return moved and first.ravel()[moved[0]]
    return None
