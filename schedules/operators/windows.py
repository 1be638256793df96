"""Sliding windows that have no kernel of their own, written as sums of shifted tensors."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from tvm import tirx

from slicewright.schedules.elementwise import larger
from slicewright.schedules.operators.movement import pad
from slicewright.schedules.operators.rule import FLOAT32, Call, Definition, Matcher, require
from slicewright.schedules.operators.tensors import (
    Fill,
    Tensor,
    along,
    join,
    mapped,
    neutral,
    part,
    replaced,
    reshape,
    stored,
    transpose,
    weighted_sum,
)
from slicewright.schedules.sizes import greatest
from slicewright.schedules.workloads import Operation

_MOST_TAPS = 32  # of a pool along one axis
_MOST_WEIGHTS = 256  # of one channel of a transposed convolution


class Side(NamedTuple):
    """A window along one axis."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int


def _sides(call: Call, sizes: Sequence[int]) -> tuple[Side, ...]:
    count = call.rank - 2
    require(call.get("auto_pad", "NOTSET") == "NOTSET" and len(call.outputs) == 1 and len(sizes) == count)
    pads = call.get("pads") or (0,) * 2 * count
    require(min(pads) >= 0)
    strides, dilations = (call.get(name) or (1,) * count for name in ("strides", "dilations"))
    return tuple(map(Side, sizes, strides, dilations, pads, pads[count:]))


def _match_pool(call: Call) -> Operation:
    call.accept(("float32", "int8", "uint8") if call.op == "MaxPool" else FLOAT32)
    sides = _sides(call, call.get("kernel_shape", ()))
    for side, extent, count in zip(sides, call.type().shape[2:], call.outputs[0].shape[2:], strict=True):
        # Every window must hold a pixel.
        require(side.size <= _MOST_TAPS and side.dilation <= extent)
        require(
            side.before <= (side.size - 1) * side.dilation
            and (count - 1) * side.stride - side.before < extent
        )
    return call.operation(sides=sides, count_padding=bool(call.get("count_include_pad")))


def _taps(x: Tensor, axis: int, side: Side, count: int, outside: float) -> list[Tensor]:
    """`x` already has its leading margin."""
    needed = (count - 1) * side.stride + (side.size - 1) * side.dilation + 1
    x = pad(x, axis, 0, needed - x.shape[axis], value=outside)
    return [part(x, axis, tap * side.dilation, count, side.stride) for tap in range(side.size)]


def _sum(taps: Sequence[Tensor]) -> Tensor:
    return mapped(lambda _, *values: reduce(tirx.Add, values), *taps)


def _define_pool(operation: Operation, x: Tensor) -> Tensor:
    """Both the maximum and the mean of a box can be taken one axis at a time."""
    outside = neutral("max" if operation.op == "MaxPool" else "sum", x.dtype)
    for axis, side in enumerate(operation["sides"], 2):
        count = operation.outputs[0].shape[axis]
        taps = _taps(pad(stored(x), axis, side.before, 0, value=outside), axis, side, count, outside)
        if operation.op == "MaxPool":
            x = mapped(lambda f, *values: reduce(lambda a, b: f.let(larger(a, b)), values), *taps)
        else:
            ones = Fill(replaced((1,) * x.rank, axis, x.shape[axis]), x.dtype, 1)
            counted = pad(ones, axis, side.before, side.after, value=int(operation["count_padding"]))
            x = mapped(lambda _, total, n: total / n, _sum(taps), _sum(_taps(counted, axis, side, count, 0)))
    return x


def _match_depthwise_transpose(call: Call) -> Operation:
    positions = (0, 1, 2) if call.has(2) else (0, 1)
    call.accept(FLOAT32, *positions)
    require(call.rank == 4 and not call.get("output_shape"))
    channels, multiplier, *sizes = call.type(1).shape
    require(call.get("group", 1) == channels and multiplier == 1 and math.prod(sizes) <= _MOST_WEIGHTS)
    sides = _sides(call, sizes)
    require(math.prod(side.stride for side in sides) <= 64)
    return call.operation(positions, sides=sides)


def _phases(side: Side) -> list[list[tuple[int, int]]]:
    """For each output coordinate modulo the stride, the weights that reach it and their shifts."""
    reaches = [
        [phase + side.before - tap * side.dilation for tap in range(side.size)]
        for phase in range(side.stride)
    ]
    return [[(tap, r // side.stride) for tap, r in enumerate(row) if r % side.stride == 0] for row in reaches]


def _define_depthwise_transpose(operation: Operation, x: Tensor, weights: Tensor, *bias: Tensor) -> Tensor:
    """The outputs of one phase are a small convolution of the input; the phases are then woven together."""
    (n, c, *extents), sides = operation.outputs[0].shape, operation["sides"]
    counts = [-(-extent // side.stride) for extent, side in zip(extents, sides, strict=True)]
    margins = [side.size * side.dilation // side.stride for side in sides]
    for axis, side, count, margin in zip((2, 3), sides, counts, margins, strict=True):
        x = pad(x, axis, margin, greatest(count + side.before // side.stride + 1 - x.shape[axis], 0))
    x, weights = stored(x), stored(transpose(weights, (2, 3, 1, 0)))

    def phase(rows: list[tuple[int, int]], columns: list[tuple[int, int]]) -> Tensor:
        terms = []
        for (r, down), (s, right) in itertools.product(rows, columns):
            shifted = part(part(x, 2, margins[0] + down, counts[0]), 3, margins[1] + right, counts[1])
            terms.append((shifted, along(part(part(weights, 0, r, 1), 1, s, 1), 1, 4)))
        shape = (n, c, counts[0], 1, counts[1], 1)
        return reshape(weighted_sum(terms), shape) if terms else Fill(shape, x.dtype, 0)

    lines = [join([phase(rows, columns) for columns in _phases(sides[1])], 5) for rows in _phases(sides[0])]
    woven = reshape(join(lines, 3), (n, c, counts[0] * sides[0].stride, counts[1] * sides[1].stride))
    return _sum([part(part(woven, 2, 0, extents[0]), 3, 0, extents[1]), *(along(b, 1, 4) for b in bias)])


MATCHERS: dict[str, Matcher] = {
    **dict.fromkeys(["MaxPool", "AveragePool"], _match_pool),
    "ConvTranspose": _match_depthwise_transpose,
}
DEFINITIONS: dict[str, Definition] = {
    **dict.fromkeys(["MaxPool", "AveragePool"], _define_pool),
    "ConvTranspose": _define_depthwise_transpose,
}
