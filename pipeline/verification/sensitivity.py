"""Where two right computations of a model may disagree: after a random draw, or after a jump.

A jump is an operator whose result changes by a whole step when rounding moves its input across a boundary.
"""

from collections.abc import Iterable

from slicewright.pipeline.frontend.protos import all_nodes
from slicewright.pipeline.frontend.rewrites.fold_constants import RANDOM
from slicewright.pipeline.ir.graph import Graph, Node

# Each value of their result is decided by itself, so the number that differ means something.
DECISIONS = frozenset(
    {"ArgMax", "ArgMin", "Hardmax", "Cast", "Ceil", "Floor", "Round", "Sign", "Shrink", "ThresholdedRelu"}
    | {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
)
_JUMPS = (
    (DECISIONS - {"Cast"})
    | {"TopK", "NonMaxSuppression", "NonZero", "Unique", "MaxRoiPool", "Mod", "BitCast"}
    | {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
    | {"TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor", "LinearClassifier", "SVMClassifier"}
)
_FLOATS = ("float16", "float32", "float64")


def jumps(graph: Graph, node: Node) -> bool:
    def is_exact(name: str) -> bool:
        return name in graph.constants or (name in graph.types and graph.types[name].dtype not in _FLOATS)

    if all(is_exact(name) for name in node.inputs if name):
        return False
    if node.op == "Cast":
        return is_exact(node.outputs[0])
    if node.op == "MaxPool":
        return any(node.outputs[1:])
    if node.op == "GridSample":
        return node.attributes["mode"] == "nearest"
    return any(inner.op_type in _JUMPS for inner in all_nodes([node.proto]))


def is_random(node: Node) -> bool:
    """A Dropout that the frontend has kept is one that may be training."""
    inside = (inner.op_type for inner in all_nodes([node.proto]))
    return node.op in RANDOM or any(op in RANDOM and op != "Dropout" for op in inside)


def downstream(graph: Graph, sources: Iterable[Node]) -> set[str]:
    """Every tensor that depends on one of these nodes."""
    reached = {name for node in sources for name in node.outputs if name}
    for node in graph.nodes:
        if not reached.isdisjoint(node.inputs):
            reached.update(filter(None, node.outputs))
    return reached
