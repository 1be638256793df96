"""What operators need of their operands' open extents, and ONNX's inference lets pass."""

from collections.abc import Iterator

from slicewright.pipeline.frontend.sizes.equations import cause, require_at_least, require_equal
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.pipeline.ir.open_sizes import Requirement
from slicewright.schedules.cpu_only import GATES
from slicewright.schedules.sizes import is_open, surely
from slicewright.schedules.workloads import Shape

_RECURRENT = [((0, 1), (4, 0)), ((0, 1), (5, 1)), ((0, 1), (6, 1))]
# Pairs of an operand's position and one of its axes.
_EQUAL = {
    **dict.fromkeys(GATES, _RECURRENT),
    "GridSample": [((0, 0), (1, 0))],
    "NonMaxSuppression": [((0, 0), (1, 0)), ((0, 1), (1, 2))],
    "RoiAlign": [((1, 0), (2, 0))],
}


def require_agreement(graph: Graph, node: Node) -> None:
    """The node's inputs all have shapes."""
    for first, second in _equal_extents(node, _shapes(graph, node)):
        require_equal(graph, node, first, second)
    if node.op in GATES:
        for extent in filter(is_open, graph.types[node.inputs[0]].shape):
            require_at_least(graph, node, extent, 1)  # with none, ONNX Runtime ends the process
    if node.op == "ScatterElements":
        data, indices, _ = _shapes(graph, node).values()
        for axis, extents in enumerate(zip(data, indices, strict=True)):
            if (
                axis != node.attributes["axis"] % len(data)
                and is_open(extents)
                and not surely(extents[0] >= extents[1])
            ):
                graph.sizes.requirements.append(Requirement(extents[0], ">=", extents[1], cause(node)))


def _shapes(graph: Graph, node: Node) -> dict[int, Shape]:
    return {position: graph.types[name].shape for position, name in enumerate(node.inputs) if name}


def _equal_extents(node: Node, shapes: dict[int, Shape]) -> Iterator[tuple[int, int]]:
    if node.op == "ScatterElements":
        yield from zip(shapes[1], shapes[2], strict=True)
    elif node.op == "ScatterND" and not is_open(depth := shapes[1][-1]):
        yield from zip(shapes[1][:-1] + shapes[0][depth:], shapes[2], strict=True)
    elif not node.attributes.get("layout"):
        for (first, axis), (second, other_axis) in _EQUAL.get(node.op, ()):
            if second in shapes:
                yield shapes[first][axis], shapes[second][other_axis]
