"""A branch or loop body that does not fit the fixed shapes must fail only if it runs.

ONNX Runtime checks every subgraph when it loads a node, as far as it knows the shapes. With the file's open
shapes it finds nothing, so the subgraphs get back tensors whose shapes it cannot know.
"""

import numpy as np
import onnx
from onnx import helper

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.evaluate import open_session
from slicewright.pipeline.frontend.extract import extract_model
from slicewright.pipeline.frontend.infer import describe
from slicewright.pipeline.frontend.protos import captured_names, copy_node, rename_reads, subgraphs
from slicewright.pipeline.ir.graph import Graph, Node


def hide_shapes(builder: Builder, node: Node) -> bool:
    graph = builder.graph
    if not any(subgraphs(node.proto)) or _loads(graph, node):
        return False
    # Integer constants may be shapes that were folded. Other constants are weights, too large to copy.
    names = [name for name in captured_names(node.proto) if builder.dtype(name)]
    names = [name for name in names if name not in graph.constants or builder.dtype(name) == "int64"]
    proto = copy_node(node.proto)
    for subgraph in subgraphs(proto):
        hidden = {name: builder.names.fresh(f"{name}/any_shape") for name in names}
        body = [step for name in names for step in _through_sequence(builder, name, hidden[name])]
        for inner in subgraph.node:
            body.append(copy_node(inner))
            rename_reads(body[-1], hidden)
        del subgraph.node[:]
        subgraph.node.extend(body)
    if not _loads(graph, describe(proto, graph.opsets)):
        return False
    builder.add_proto(proto)
    return True


def _loads(graph: Graph, node: Node) -> bool:
    inputs = [name for name in node.inputs if name and name not in graph.constants]
    try:
        model = extract_model(graph, [node], inputs, list(filter(None, node.outputs)))
        open_session(model.SerializeToString(), optimised=True)
    except Exception:  # ONNX Runtime's errors have no common base
        return False
    return True


def _through_sequence(builder: Builder, source: str, result: str) -> list[onnx.NodeProto]:
    """A sequence that starts empty says nothing of its elements' shapes."""
    empty, full, first = (builder.names.fresh(f"{result}/{part}") for part in ("empty", "full", "first"))
    element = helper.np_dtype_to_tensor_dtype(np.dtype(builder.dtype(source)))
    return [
        helper.make_node("SequenceEmpty", [], [empty], dtype=element),
        helper.make_node("SequenceInsert", [empty, source], [full]),
        helper.make_node("Constant", [], [first], value_int=0),
        helper.make_node("SequenceAt", [full, first], [result]),
    ]
