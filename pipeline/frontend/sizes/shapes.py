"""The shapes of outputs where inputs' are open, for the operators that compute a size or compare two.

ONNX's own inference serves those that only pass sizes on. A rule raises `Undecided` where it cannot tell.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import zip_longest
from typing import Any, Literal

import numpy as np

from slicewright.pipeline.frontend.sizes.equations import (
    cause,
    require_at_least,
    require_equal,
    settled,
)
from slicewright.pipeline.frontend.sizes.operands import require_agreement
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.ir.open_sizes import Requirement
from slicewright.schedules.operators.resize import LARGEST_EXTENT
from slicewright.schedules.sizes import (
    Size,
    Symbol,
    Undecided,
    exact_quotient,
    greatest,
    indicator,
    is_open,
    least,
    surely,
)
from slicewright.schedules.sizes.ranges import range_length, slice_range
from slicewright.schedules.workloads import Shape

BROADCASTING = frozenset(
    {
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Pow",
        "Mod",
        "Sum",
        "Mean",
        "Max",
        "Min",
        "Where",
        "PRelu",
        "And",
        "Or",
        "Xor",
    }
    | {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "BitwiseAnd", "BitwiseOr", "BitwiseXor"}
)


def is_symbol(extent: int) -> bool:
    return isinstance(extent, Size) and isinstance(extent.atom, Symbol)


@dataclass(frozen=True)
class _Call:
    graph: Graph
    node: Node

    def shape(self, position: int = 0) -> Shape:
        return self.graph.types[self.node.inputs[position]].shape

    def values(self, position: int, default: Any = None) -> Any:
        """An operand that is a constant, fixed or open, as a flat list."""
        name = self.node.inputs[position] if position < len(self.node.inputs) else ""
        array = self.graph.constants.get(name, self.graph.open_constants.get(name))
        if array is None and (name or default is None):
            raise Undecided(f"{name!r} depends on data")
        return default if array is None else array.ravel().tolist()

    def get(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name) or default

    def equal(self, first: int, *others: int) -> int:
        for other in others:
            require_equal(self.graph, self.node, first, other)
        return first

    def at_least(self, size: int, bound: int) -> int:
        require_at_least(self.graph, self.node, size, bound)
        return size

    def require(self, left: int, relation: Literal["==", ">=", "<="], right: int) -> None:
        """For what tells nothing about shapes."""
        self.graph.sizes.requirements.append(Requirement(left, relation, right, cause(self.node)))

    def broadcast(self, shapes: Sequence[Shape]) -> list[int]:
        """Open extents must be equal. One that depends on data may well be 1, so then there is no telling."""
        result = []
        for extents in zip_longest(*map(reversed, shapes), fillvalue=1):
            distinct = [n for n in dict.fromkeys(settled(self.graph, extents)) if n != 1] or [1]
            if len(distinct) > 1 and self.graph.sizes.wait(tuple(distinct)):
                raise Undecided("a size that depends on data may broadcast")
            result.append(self.equal(*distinct))
        return result[::-1]


def _elementwise(call: _Call) -> Sequence[int]:
    return call.broadcast([call.shape(position) for position in range(len(call.node.inputs))])


def _expand(call: _Call) -> Sequence[int]:
    result = []
    for extent, wanted in zip_longest(reversed(call.shape()), reversed(call.values(1)), fillvalue=1):
        if is_symbol(extent) and wanted not in (1, extent) and not call.graph.sizes.wait((extent, wanted)):
            call.require(extent + (wanted - 1) * indicator(extent <= 1) * extent, "==", wanted)  # or it is 1
            extent = 1
        result += call.broadcast([(extent,), (wanted,)])
    return result[::-1]


def _matmul(call: _Call) -> Sequence[int]:
    left, right = call.shape(0), call.shape(1)
    call.equal(left[-1], right[-min(len(right), 2)])
    return [*call.broadcast([left[:-2], right[:-2]]), *left[-2:-1], *right[max(len(right) - 1, 1) :]]


def _concat(call: _Call) -> Sequence[int]:
    shapes = [call.shape(position) for position in range(len(call.node.inputs))]
    shapes = [shape for shape in shapes if 0 not in shape] or shapes  # ONNX Runtime ignores an empty one
    axis = call.node.attributes["axis"] % len(shapes[0])
    return [sum(n) if i == axis else call.equal(*n) for i, n in enumerate(zip(*shapes, strict=True))]


def _reshape(call: _Call) -> Sequence[int]:
    source, shape = call.shape(), call.values(1)
    if not call.get("allowzero"):
        shape = [source[axis] if extent == 0 else extent for axis, extent in enumerate(shape)]
    for extent in shape:
        if isinstance(extent, Size) and not surely(extent >= 0):
            call.require(extent, ">=", 0)
    # Cutting an axis into windows, as `[h // 7, 7]` does, needs a whole number of them.
    for extent in (n for n in source if isinstance(n, Size) and n not in shape):
        for size in (n for n in shape if not isinstance(n, Size) and n > 1 and extent // n in shape):
            call.equal(extent, extent // size * size)
    total, known = settled(call.graph, (math.prod(source), math.prod(n for n in shape if n != -1)))
    if -1 in shape:
        exact = exact_quotient(total, known)
        shape[shape.index(-1)] = total // known if exact is None else exact
    call.equal(total, math.prod(shape))
    return shape


def _flatten(call: _Call) -> Sequence[int]:
    axis = call.node.attributes["axis"]
    return math.prod(call.shape()[:axis]), math.prod(call.shape()[axis:])


def _squeeze(call: _Call) -> Sequence[int]:
    shape = call.shape()
    if len(call.node.inputs) == 1:  # every axis of 1 goes, so the rank is open unless those are known
        return [extent for extent in shape if extent != 1 and (extent == 0 or extent > 1)]
    axes = {axis % len(shape) for axis in call.values(1)}
    call.equal(1, *(shape[axis] for axis in axes))
    return [extent for axis, extent in enumerate(shape) if axis not in axes]


def _slice(call: _Call) -> Sequence[int]:
    shape, starts = list(call.shape()), call.values(1)
    bounds = zip(starts, call.values(2), call.values(4, [1] * len(starts)), strict=True)
    for axis, (start, end, step) in zip(call.values(3, range(len(starts))), bounds, strict=True):
        shape[axis] = slice_range(shape[axis], start, end, int(step))[1]
    return shape


def _split(call: _Call) -> list[Shape]:
    shape, count = call.shape(), len(call.node.outputs)
    axis = call.node.attributes["axis"] % len(shape)
    part = -(-shape[axis] // count)
    extents = call.values(1, [part] * (count - 1) + [shape[axis] - part * (count - 1)])
    call.equal(shape[axis], sum(extents))
    return [(*shape[:axis], extent, *shape[axis + 1 :]) for extent in extents]


def _pad(call: _Call) -> Sequence[int]:
    shape, pads = list(call.shape()), call.values(1)
    for axis, before, after in zip(
        call.values(3, range(len(shape))), pads, pads[len(pads) // 2 :], strict=False
    ):
        if call.get("mode") != "constant" and not is_open((before, after)) and max(before, after) > 0:
            call.at_least(shape[axis], max(before, after) + 1 if call.get("mode") == "reflect" else 1)
        shape[axis] += before + after
    return shape


def _range(call: _Call) -> Sequence[int]:
    if "int" not in call.graph.types[call.node.inputs[0]].dtype:
        raise Undecided("a range of floats")
    (start,), (end,), (step,) = map(call.values, range(3))
    return [range_length(start, end, int(step))]


def _top_k(call: _Call) -> Sequence[int]:
    shape, axis, (k,) = list(call.shape()), call.node.attributes["axis"], call.values(1)
    for left, right in ((k, 0), (shape[axis], k)):
        if not surely(left >= right):
            if is_open(k):
                call.require(left, ">=", right)
            else:
                call.at_least(left, right)
    shape[axis] = k
    return shape


def _resize(call: _Call) -> Sequence[int]:
    shape = list(call.shape())
    axes, scales, sizes = call.get("axes", range(len(shape))), call.values(2, []), call.values(3, [])
    if call.get("keep_aspect_ratio_policy") != "stretch" or "crop" in call.get(
        "coordinate_transformation_mode"
    ):
        raise Undecided("the size follows from a ratio")
    for axis, given in zip(axes, scales or sizes, strict=True):
        before = shape[axis]
        if not scales:
            shape[axis], exact = given, given
        elif isinstance(before, Size):
            if (ratio := Fraction(given)).numerator > 256:
                raise Undecided("float32 rounds the size")
            shape[axis], exact = before * ratio.numerator // ratio.denominator, before * ratio.numerator
        else:
            shape[axis] = exact = int(np.float32(given) * before)
        if before != shape[axis] and is_open((before, exact)):
            call.at_least(before, 1)
            call.require(greatest(before, exact), "<=", LARGEST_EXTENT)
    return shape


def _windows(call: _Call) -> Sequence[int]:
    (batch, channels, *extents), op = call.shape(), call.node.op.removesuffix("Integer")
    rank, sizes, auto_pad = len(extents), call.get("kernel_shape"), call.get("auto_pad", "NOTSET")
    if op.startswith("Conv"):
        (first, second, *sizes), groups = call.shape(1), call.get("group")
        call.equal(channels, second * groups if op == "Conv" else first)
        channels = first if op == "Conv" else second * groups
    pads, extra = call.get("pads", [0] * 2 * rank), call.get("output_padding", [0] * rank)
    strides, dilations = call.get("strides", [1] * rank), call.get("dilations", [1] * rank)
    if call.get("output_shape") or (auto_pad.startswith("SAME") and op != "Conv" and max(dilations) > 1):
        raise Undecided("ONNX Runtime has rules of its own here")
    result = []
    for axis, (extent, size, stride, dilation) in enumerate(
        zip(extents, sizes, strides, dilations, strict=True)
    ):
        before, after = (pads[axis], pads[rank + axis]) if auto_pad == "NOTSET" else (0, 0)
        reach = (size - 1) * dilation + 1
        room = call.at_least(extent, 1) + before + after - reach
        if op == "ConvTranspose":
            whole = (extent - 1) * stride + reach + extra[axis] - before - after
            count = least(whole, extent * stride) if auto_pad.startswith("SAME") else whole
        elif auto_pad.startswith("SAME"):
            count = -(-extent // stride)
        elif call.get("ceil_mode"):  # a window may not start in the padding
            count = least(-(-room // stride), (extent + before - 1) // stride) + 1
        else:
            count = room // stride + 1
        result.append(call.at_least(count, 1))
    return batch, channels, *result


def _global_pool(call: _Call) -> Sequence[int]:
    return *call.shape()[:2], *(least(call.at_least(extent, 1), 1) for extent in call.shape()[2:])


def _blocks(call: _Call) -> Sequence[int]:
    (batch, channels, *extents), size = call.shape(), call.node.attributes["blocksize"]
    if call.node.op == "DepthToSpace":
        return (
            batch,
            call.equal(channels // size**2 * size**2, channels) // size**2,
            *(n * size for n in extents),
        )
    return batch, channels * size**2, *(call.equal(n // size * size, n) // size for n in extents)


_RULES: dict[str, Callable[[_Call], Sequence[int]]] = {
    **dict.fromkeys(BROADCASTING, _elementwise),
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose", "MaxPool", "AveragePool", "LpPool"], _windows),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool"], _global_pool),
    **dict.fromkeys(["DepthToSpace", "SpaceToDepth"], _blocks),
    "Concat": _concat,
    "ConstantOfShape": lambda call: call.values(0),
    "Expand": _expand,
    "Flatten": _flatten,
    "MatMul": _matmul,
    "MatMulInteger": _matmul,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "TopK": _top_k,
    "Tile": lambda call: [n * times for n, times in zip(call.shape(), call.values(1), strict=True)],
}


def open_shapes(graph: Graph, node: Node) -> list[Shape] | None:
    """One for each output, or None if the operator has no rule. Its inputs all have shapes."""
    if node.op == "Split":
        return [settled(graph, shape) for shape in _split(_Call(graph, node))]
    require_agreement(graph, node)
    rule = _RULES.get(node.op)
    return None if rule is None else [settled(graph, tuple(rule(_Call(graph, node))))] * len(node.outputs)
