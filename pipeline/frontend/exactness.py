"""The convolutions and products whose sums must be formed as the model writes them.

A direct sum of whole numbers is exact, and so is a sum of zeros. Winograd, or a scale folded into the
weights, keeps neither. Samples seldom show that, as noise has no holes, so it is decided from the graph.
"""

import numpy as np
import onnx

from slicewright.pipeline.ir.graph import Graph, Node

_SUMS = frozenset(("Conv", "ConvTranspose", "MatMul"))
# These pass a rounding error on without magnifying it, and turn zeros into zeros.
_GENTLE = frozenset(
    {"Relu", "LeakyRelu", "PRelu", "Abs", "Neg", "Identity", "Sum", "Mean", "Resize", "Pad", "Concat"}
    | {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather", "Expand", "Tile"}
    | {"DepthToSpace", "SpaceToDepth", "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"}
    | {"ReduceMax", "ReduceMean", "ReduceSum", "ReduceL1", "ReduceL2", "ReduceSumSquare"}
)
_KEEPING_ZEROS = _GENTLE | {"Mul", "Div", "Clip", "Min", "Max", "ReduceMin", "Sqrt", "Pow", "Tanh", "Cast"}
_TELLING_ZEROS = frozenset(("Equal", "Sign", "Floor", "Ceil", "NonZero", "Reciprocal", "Log"))
_COMPARISONS = frozenset(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"))
_NEAR_ZERO = 1e-4  # a smaller constant stands for zero, as in `count + 1e-8`
_FIRST_LOOK = 1024  # weights; learned ones give themselves away within these


def exact_sums(graph: Graph) -> frozenset[str]:
    """Names of the nodes that count for an operator which is not gentle, or whose zeros are looked for."""
    magnified: set[str] = set()  # tensors in which a small error may become a large one
    tested: set[str] = set()  # tensors in which it matters whether a value is exactly zero
    exact = set()
    for node in reversed(graph.nodes):
        is_magnified, is_tested = (not tensors.isdisjoint(node.outputs) for tensors in (magnified, tested))
        weights = graph.constants.get(node.inputs[1]) if node.op in _SUMS else None
        if weights is not None:
            is_magnified = is_magnified and _counts(weights)
            is_tested = is_tested and (len(node.inputs) < 3 or _may_be_zero(graph, node.inputs[2]))
            if is_magnified or is_tested:
                exact.add(node.name)
        elif node.op not in _GENTLE:
            is_magnified, is_tested = True, is_tested and _keeps_zeros(graph, node)
        magnified.update(node.inputs if is_magnified else ())
        tested.update(node.inputs if is_tested else _tested_operands(graph, node))
    return frozenset(exact)


def _counts(weights: np.ndarray) -> bool:
    """Whether they look made by hand: of one sign, of one magnitude, or whole numbers and their halvings."""

    def is_regular(values: np.ndarray) -> bool:
        magnitudes = np.abs(values[values != 0])
        one_sign = (values >= 0).all() or (values <= 0).all()
        return bool(one_sign or (magnitudes == magnitudes[0]).all() or (magnitudes % (1 / 256) == 0).all())

    with np.errstate(invalid="ignore"):
        return is_regular(weights.flat[:_FIRST_LOOK]) and is_regular(weights)


def _may_be_zero(graph: Graph, name: str) -> bool:
    constant = graph.constants.get(name)
    return constant is None or (constant.dtype.kind == "f" and bool((np.abs(constant) < _NEAR_ZERO).all()))


def _keeps_zeros(graph: Graph, node: Node) -> bool:
    if node.op in ("Add", "Sub"):
        return all(_may_be_zero(graph, name) for name in node.inputs)
    return node.op in _KEEPING_ZEROS


def _tested_operands(graph: Graph, node: Node) -> tuple[str, ...]:
    """Those in which the node treats zero quite unlike a value near it."""
    if node.op == "Div":
        return node.inputs[1:]
    if node.op in _COMPARISONS:
        return node.inputs if all(_may_be_zero(graph, name) for name in node.inputs) else ()
    to_bool = node.op == "Cast" and node.attributes["to"] == onnx.TensorProto.BOOL
    return node.inputs if to_bool or node.op in _TELLING_ZEROS else ()
