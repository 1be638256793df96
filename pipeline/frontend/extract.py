"""Nodes of a graph as an ONNX model of their own."""

from collections.abc import Iterable, Sequence

import onnx
from onnx import helper, numpy_helper

from slicewright.pipeline.ir.graph import Graph, Node


def extract_model(
    graph: Graph, nodes: Iterable[Node], inputs: Sequence[str], outputs: Sequence[str]
) -> onnx.ModelProto:
    """`nodes` must be in order. The constants that they read are copied in, unless among `inputs`."""
    nodes = list(nodes)
    opsets = [helper.make_opsetid(domain, version) for domain, version in graph.opsets.items()]
    model = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
        opset_import=opsets,
        producer_name="slicewright",
    )
    model.graph.name = graph.name or "model"
    model.graph.node.extend(node.proto for node in nodes)
    model.graph.input.extend(_declare(graph, name) for name in dict.fromkeys(inputs))
    model.graph.output.extend(_declare(graph, name) for name in dict.fromkeys(outputs))
    read = [name for node in nodes for name in node.inputs]
    given = set(inputs)
    for name in dict.fromkeys([*read, *outputs]):
        if name in graph.constants and name not in given:
            model.graph.initializer.add().CopyFrom(numpy_helper.from_array(graph.constants[name], name))
    return model


def _declare(graph: Graph, name: str) -> onnx.ValueInfoProto:
    kind = graph.type_proto(name)
    return helper.make_value_info(name, kind) if kind.WhichOneof("value") else onnx.ValueInfoProto(name=name)
