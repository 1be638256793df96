"""From an ONNX file to a normalised graph."""

from collections.abc import Mapping
from pathlib import Path

import onnx

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.errors import ModelError, brief
from slicewright.pipeline.frontend.exactness import exact_sums
from slicewright.pipeline.frontend.infer import record_type
from slicewright.pipeline.frontend.inputs import run_time_inputs, shape_inputs
from slicewright.pipeline.frontend.limits import check_structure
from slicewright.pipeline.frontend.protos import (
    Names,
    all_nodes,
    captured_names,
    defined_names,
    function_key,
    in_order,
    opset_versions,
    origin_of,
    subgraphs,
)
from slicewright.pipeline.frontend.read import TensorReader, read_model
from slicewright.pipeline.frontend.rewrites import FOLDING, LOOKING_AHEAD, NORMALISING
from slicewright.pipeline.frontend.sizes.requests import choose_typical
from slicewright.pipeline.frontend.upgrade import WORKING_OPSET, supported_opset, upgrade
from slicewright.pipeline.ir.graph import Graph
from slicewright.schedules.workloads import Promise, Shape


def load_graph(
    model: Path | onnx.ModelProto,
    input_shapes: Mapping[str, Promise] | None = None,
    sampled: Mapping[str, Shape] | None = None,
) -> Graph:
    """Check and normalise a model. A given `ModelProto` is left as it is.

    `sampled` are the shapes of real inputs, which give the open sizes their typical values.
    """
    path = None if isinstance(model, onnx.ModelProto) else Path(model)
    proto = model if isinstance(model, onnx.ModelProto) else read_model(Path(model))
    try:
        return _fold(_import(proto, TensorReader(path), input_shapes or {}, sampled or {}))
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"The model is broken ({brief(error)}). Export or download it again.") from error


def _fold(first: Builder) -> Graph:
    """These rewrites need to know how many nodes read a tensor, so they get a pass of their own."""
    graph = first.finish()
    builder = Builder(graph, first.names, FOLDING)
    builder.exact = exact_sums(graph)
    graph = _rebuild(graph, builder)
    for rewrite_for in LOOKING_AHEAD:
        if rewrite := rewrite_for(graph):
            graph = _rebuild(graph, Builder(graph, first.names, [rewrite]))
    if graph.sizes.sources:
        choose_typical(graph)
    return graph


def _rebuild(graph: Graph, builder: Builder) -> Graph:
    for node in graph.nodes:
        builder.origin = node.origin
        builder.add_node(node)
    return builder.finish()


def _import(
    model: onnx.ModelProto,
    reader: TensorReader,
    input_shapes: Mapping[str, Promise],
    sampled: Mapping[str, Shape],
) -> Builder:
    source = model.graph
    functions = {function_key(function): function for function in model.functions}
    check_structure(source, functions)
    if not source.output:
        raise ModelError("The model has no outputs. Export it again.")
    if not model.opset_import:
        raise ModelError(
            "The model names no opset, so it is truncated or broken. Export or download it again."
        )
    opsets = opset_versions(entry for item in (*model.functions, model) for entry in item.opset_import)
    version = supported_opset(source.node, opsets.get("", WORKING_OPSET))
    opsets[""] = version if version > WORKING_OPSET + 1 else WORKING_OPSET

    inputs = {value.name: value for value in run_time_inputs(source)}
    shapes, sizes = shape_inputs(list(inputs.values()), input_shapes, sampled)
    outputs = tuple(dict.fromkeys(value.name for value in source.output))
    graph = Graph(source.name, [], tuple(inputs), outputs, {}, {}, opsets, sizes=sizes)
    for name, value in inputs.items():
        record_type(graph, name, value.type, shapes.get(name))

    scopes = [source, *(subgraph for node in all_nodes(source.node) for subgraph in subgraphs(node))]
    builder = Builder(graph, Names(name for scope in scopes for name in defined_names(scope)), NORMALISING)
    for tensor in source.initializer:
        builder.define(tensor.name, reader.array(tensor))
    for sparse in source.sparse_initializer:
        builder.define(sparse.values.name, reader.dense(sparse))
    for original in _needed(source, {*graph.constants, *inputs}):
        builder.origin = origin_of(original)
        for node in upgrade([original], version, functions, builder.names):
            _embed_tensors(node, reader)
            builder.add_proto(node)
    return builder


def _needed(source: onnx.GraphProto, given: set[str]) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, in order."""
    live = {value.name for value in source.output}
    nodes = []
    for node in reversed(in_order(source.node)):
        if twice := given.intersection(node.output):
            raise ModelError(f"The model is broken: tensor {min(twice)!r} is written twice. Export it again.")
        if not live.isdisjoint(node.output):
            nodes.append(node)
            live.update(filter(None, (*node.input, *captured_names(node))))
    return nodes[::-1]


def _embed_tensors(outer: onnx.NodeProto, reader: TensorReader) -> None:
    """No tensor that stays in a node may point at a file."""
    for node in all_nodes([outer]):
        tensors = [tensor for subgraph in subgraphs(node) for tensor in subgraph.initializer]
        sparse = [tensor for subgraph in subgraphs(node) for tensor in subgraph.sparse_initializer]
        for attribute in node.attribute:
            tensors += [attribute.t, *attribute.tensors]
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
        for tensor in (*tensors, *(part for item in sparse for part in (item.values, item.indices))):
            reader.embed(tensor)
