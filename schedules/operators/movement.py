"""Operators that only move elements, in a pattern known when compiling."""

from itertools import accumulate

from slicewright.schedules.operators.rule import STORABLE, Call, Definition, Matcher, require
from slicewright.schedules.operators.tensors import (
    Fill,
    Strided,
    Tensor,
    expand,
    join,
    part,
    replaced,
    reshape,
    transpose,
)
from slicewright.schedules.sizes import greatest, is_open, least, possibly
from slicewright.schedules.sizes.ranges import slice_range
from slicewright.schedules.workloads import Operation, Shape


def _match_reshape(call: Call) -> Operation:
    require(call.type().size == call.outputs[0].size)
    return call.operation(op="Reshape")


def _match_dropout(call: Call) -> Operation:
    require(len(call.outputs) == 1 and call.setting("training_mode", 2, [False]) == [False])
    return _match_reshape(call)


def _match_transpose(call: Call) -> Operation:
    order = call.get("perm") or range(call.rank - 1, -1, -1)
    return call.operation(perm=tuple(call.axis(axis) for axis in order))


def _match_slice(call: Call) -> Operation:
    shape = list(call.type().shape)
    firsts, ends = call.setting("starts", 1, []), call.setting("ends", 2, [])
    axes, strides = call.setting("axes", 3, range(len(firsts))), call.setting("steps", 4, [1] * len(firsts))
    require(len(firsts) == len(ends) == len(axes) == len(strides) and 0 not in strides)
    starts, steps = [0] * call.rank, [1] * call.rank
    for axis, first, end, step in zip(map(call.axis, axes), firsts, ends, strides, strict=True):
        starts[axis], count = slice_range(call.type().shape[axis], first, end, step)
        # The frontend may know an open count in a simpler form, which a later node requires it to equal.
        shape[axis] = call.outputs[0].shape[axis] if is_open(count) else count
        steps[axis] = step if possibly(count > 1) else 1
    require(tuple(shape) == call.outputs[0].shape)
    return call.operation(starts=tuple(starts), steps=tuple(steps))


def _define_slice(operation: Operation, x: Tensor) -> Tensor:
    reads = tuple(zip(range(x.rank), operation["starts"], operation["steps"], strict=True))
    return Strided(operation.outputs[0].shape, x.dtype, x, reads)


def _match_concat(call: Call) -> Operation:
    positions = [position for position in range(len(call.inputs)) if call.type(position).size != 0]
    return call.operation(positions, axis=call.axis(call.get("axis"), len(call.outputs[0].shape)))


def _match_split(call: Call) -> Operation:
    axis = call.axis(call.get("axis", 0))
    extents = [output.shape[axis] for output in call.outputs]
    require(sum(extents) == call.type().shape[axis] and call.setting("split", 1, extents) == extents)
    return call.operation(axis=axis)


def _define_split(operation: Operation, x: Tensor) -> list[Tensor]:
    axis = operation["axis"]
    extents = [output.shape[axis] for output in operation.outputs]
    return [part(x, axis, end - n, n) for n, end in zip(extents, accumulate(extents), strict=True)]


def repeat(x: Tensor, shape: Shape, each: bool) -> Tensor:
    """Fill `shape` by repeating each element, or else the whole of each axis."""
    narrow: list[int] = []
    wide: list[int] = []
    for extent, total in zip(x.shape, shape, strict=True):
        narrow += (extent, 1) if each else (1, extent)
        wide += (extent, total // extent) if each else (total // extent, extent)
    return reshape(expand(reshape(x, narrow), tuple(wide)), shape)


def _match_blocks(call: Call) -> Operation:
    require(call.rank == 4)
    return call.operation(blocksize=call.get("blocksize"), mode=call.get("mode", "DCR"))


def _define_depth_to_space(operation: Operation, x: Tensor) -> Tensor:
    block, shape = operation["blocksize"], operation.outputs[0].shape
    (n, c), (h, w) = shape[:2], x.shape[2:]
    if operation["mode"] == "DCR":
        return reshape(transpose(reshape(x, (n, block, block, c, h, w)), (0, 3, 4, 1, 5, 2)), shape)
    return reshape(transpose(reshape(x, (n, c, block, block, h, w)), (0, 1, 4, 2, 5, 3)), shape)


def _define_space_to_depth(operation: Operation, x: Tensor) -> Tensor:
    block, shape = operation["blocksize"], operation.outputs[0].shape
    (n, c), (h, w) = x.shape[:2], shape[2:]
    order = (0, 3, 5, 1, 2, 4) if operation["mode"] == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(reshape(x, (n, c, h, block, w, block)), order), shape)


def _match_pad(call: Call) -> Operation:
    call.accept(STORABLE - {"float16", "uint64"})
    mode, pads = call.get("mode", "constant"), call.setting("pads", 1, [])
    axes = [call.axis(axis) for axis in call.setting("axes", 3, range(call.rank))]
    require(len(pads) == 2 * len(axes) and mode in ("constant", "edge", "reflect", "wrap"))
    margins = [(0, 0)] * call.rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        margins[axis] = (before, after)
        if margins[axis] == (0, 0):
            continue
        kept = call.type().shape[axis] + least(before, 0) + least(after, 0)
        require(possibly(kept > 0) if mode == "constant" else kept > 0)
        require(greatest(before, after) <= {"reflect": kept - 1, "wrap": kept}.get(mode, 1 << 62))
    (value,) = call.setting("value", 2, [0]) if mode == "constant" else (0,)
    return call.operation(margins=tuple(margins), mode=mode, value=value)


def pad(x: Tensor, axis: int, before: int, after: int, mode: str = "constant", value: float = 0) -> Tensor:
    """A negative margin crops."""
    extent = x.shape[axis] + least(before, 0) + least(after, 0)
    x = part(x, axis, greatest(-before, 0), extent)
    before, after = (margin - least(margin, 0) for margin in (before, after))  # so that open sizes cancel
    if mode == "constant":
        head, tail = (Fill(replaced(x.shape, axis, count), x.dtype, value) for count in (before, after))
        return join([head, x, tail], axis)
    head_start, tail_start, step = {
        "edge": (0, extent - 1, 0),
        "reflect": (before, extent - 2, -1),
        "wrap": (extent - before, 0, 1),
    }[mode]
    return join([part(x, axis, head_start, before, step), x, part(x, axis, tail_start, after, step)], axis)


def _define_pad(operation: Operation, x: Tensor) -> Tensor:
    for axis, (before, after) in reversed(list(enumerate(operation["margins"]))):
        if (before, after) != (0, 0):
            x = pad(x, axis, before, after, operation["mode"], operation["value"])
    return x


MATCHERS: dict[str, Matcher] = {
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity"], _match_reshape),
    "Dropout": _match_dropout,
    "Transpose": _match_transpose,
    "Slice": _match_slice,
    "Concat": _match_concat,
    "Split": _match_split,
    "Expand": Call.operation,
    "Tile": Call.operation,
    "DepthToSpace": _match_blocks,
    "SpaceToDepth": _match_blocks,
    "Pad": _match_pad,
}
DEFINITIONS: dict[str, Definition] = {
    "Reshape": lambda operation, x: reshape(x, operation.outputs[0].shape),
    "Transpose": lambda operation, x: transpose(x, operation["perm"]),
    "Slice": _define_slice,
    "Concat": lambda operation, *xs: join(xs, operation["axis"]),
    "Split": _define_split,
    "Expand": lambda operation, x: expand(x, operation.outputs[0].shape),
    "Tile": lambda operation, x: repeat(x, operation.outputs[0].shape, each=False),
    "DepthToSpace": _define_depth_to_space,
    "SpaceToDepth": _define_space_to_depth,
    "Pad": _define_pad,
}
