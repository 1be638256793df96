"""Changing some results a little, as rounding might, to see what depends on that."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from slicewright.pipeline.frontend.protos import copy_node, subgraphs

# For a node and one of its results: "Add" or "Mul" and its other operand, or None to leave the result alone.
Nudge = Callable[[onnx.NodeProto, str], tuple[str, np.ndarray] | None]


def apply_nudge(body: onnx.GraphProto, nudge: Nudge) -> None:
    """Change the graph and its subgraphs in place."""
    nodes = []
    for node in map(copy_node, body.node):
        nodes.append(node)
        for subgraph in subgraphs(node):
            apply_nudge(subgraph, nudge)
        for position, name in enumerate(node.output):
            if change := nudge(node, name):
                before, amount, typed = (f"{name}/nudge/{part}" for part in ("before", "amount", "typed"))
                node.output[position] = before
                nodes += [
                    helper.make_node("Constant", [], [amount], value=numpy_helper.from_array(change[1])),
                    helper.make_node("CastLike", [amount, before], [typed]),
                    helper.make_node(change[0], [before, typed], [name]),
                ]
    del body.node[:]
    body.node.extend(nodes)
