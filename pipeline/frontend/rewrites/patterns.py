"""Questions that several rewrites ask about the nodes before the current one."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.schedules.sizes import is_open

# Normalised values are near 1. Their difference from a shift of this size still has all but 5 of its 24 bits.
_LARGEST_SHIFT = 32
_LARGEST_SCALE = 1e15  # times a weight, this or its inverse neither overflows nor is flushed to zero
_MOST_MOVES = 6


def scalar(builder: Builder, name: str) -> float | None:
    array = builder.graph.constants.get(name)
    return float(array.item()) if array is not None and array.size == 1 else None


def readers_of(graph: Graph) -> dict[str, list[Node | None]]:
    """By tensor, for the rewrites that look ahead. None stands for the caller, who reads the outputs."""
    readers: dict[str, list[Node | None]] = defaultdict(list, {name: [None] for name in graph.outputs})
    for node in graph.nodes:
        for name in node.inputs:
            readers[name].append(node)
    return readers


def both_orders(node: Node | None) -> Iterator[tuple[str, str]]:
    if node is not None:
        yield node.inputs[0], node.inputs[1]
        yield node.inputs[1], node.inputs[0]


def is_product(builder: Builder, name: str) -> bool:
    """Whether a product with weights makes this tensor, perhaps with a bias."""
    adder = builder.maker(name, "Add")
    products = [builder.maker(operand, "MatMul") for operand in (adder.inputs if adder else [name])]
    return any(product and product.inputs[1] in builder.graph.constants for product in products)


def moves_before(builder: Builder, name: str) -> list[Node]:
    """The reshapes and transposes that end in this tensor. Empty if a tensor on the way has other readers."""
    moves: list[Node] = []
    while (move := builder.maker(name, "Reshape", "Transpose")) and len(moves) < _MOST_MOVES:
        moves.insert(0, move)
        name = move.inputs[0]
    shared = any(builder.readers[x] != 1 for move in moves for x in (move.inputs[0], move.outputs[0]))
    return [] if shared else moves


def repeat_moves(builder: Builder, moves: list[Node], source: str, output: str) -> None:
    for move in moves:
        moved = output if move is moves[-1] else builder.names.fresh(move.outputs[0])
        builder.add_changed(move, [source, *move.inputs[1:]], [moved])
        source = moved


def reduced_axes(builder: Builder, node: Node) -> list[int] | None:
    """The sorted, non-negative axes that a reduction names."""
    shape, axes = builder.shape(node.inputs[0]), builder.operand(node, 1)
    if not shape or axes is None or axes.size == 0:
        return None
    return sorted({axis % len(shape) for axis in axes.ravel().tolist()})


def is_moderate_scale(scale: np.ndarray) -> bool:
    return bool(1 / _LARGEST_SCALE <= np.abs(scale).max(initial=0) <= _LARGEST_SCALE)


def is_moderate_shift(shift: np.ndarray) -> bool:
    """A larger one is there to cancel a large mean, and would lay bare what a folded scale has rounded."""
    return bool((np.abs(shift) <= _LARGEST_SHIFT).all())


def along_axis(builder: Builder, node: Node, axis: int) -> tuple[str, np.ndarray, np.ndarray] | None:
    """(x, scale, shift) if the node is `x * scale + shift`, with finite float32 constants along one axis."""
    if node.op not in ("Add", "Sub", "Mul", "Div"):
        return None
    position = 1 if node.inputs[1] in builder.graph.constants else 0
    source, operand = node.inputs[1 - position], builder.operand(node, position)
    result = builder.graph.types.get(node.outputs[0])
    if operand is None or result is None or result != builder.graph.types.get(source):
        return None
    if result.dtype != "float32" or len(result.shape) < 2 or (node.op == "Div" and position == 0):
        return None
    extents = (1,) * (len(result.shape) - operand.ndim) + operand.shape
    if operand.size != extents[axis] or is_open(result.shape[axis]):
        return None
    values = np.broadcast_to(operand.ravel(), result.shape[axis])
    ones, zeros = np.ones_like(values), np.zeros_like(values)
    with np.errstate(all="ignore"):
        scale, shift = {
            "Add": (ones, values),
            "Sub": (ones, -values) if position else (-ones, values),
            "Mul": (values, zeros),
            "Div": (1 / values, zeros),
        }[node.op]
    return (source, scale, shift) if np.isfinite(scale).all() and np.isfinite(shift).all() else None
