"""Copying a function's or a branch's body into the scope of its caller."""

from collections.abc import Iterable, Mapping

import onnx

from slicewright.pipeline.frontend.protos import (
    Names,
    all_nodes,
    copy_node,
    defined_names,
    in_order,
    rename_reads,
    subgraphs,
)


def instantiate(function: onnx.FunctionProto, call: onnx.NodeProto, names: Names) -> list[onnx.NodeProto]:
    """The function's nodes with the call's tensors and attributes."""
    attributes = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    arguments = dict.fromkeys(function.input, "") | dict(zip(function.input, call.input, strict=False))
    body = splice(function.node, arguments, zip(function.output, call.output, strict=False), call.name, names)
    for node in list(all_nodes(body)):
        for attribute in [attribute for attribute in node.attribute if attribute.ref_attr_name]:
            if attribute.ref_attr_name in attributes:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
            else:
                node.attribute.remove(attribute)
    return body


def splice(
    nodes: Iterable[onnx.NodeProto],
    arguments: Mapping[str, str],
    results: Iterable[tuple[str, str]],
    scope: str,
    names: Names,
) -> list[onnx.NodeProto]:
    """Copies of `nodes` that read `arguments`, write fresh names, and end in the (inner, outer) `results`."""
    body = [copy_node(node) for node in in_order(list(nodes))]
    renamed = dict(arguments)
    for node in body:
        node.name = node.name or f"{scope}/{node.op_type}"
        _rename_locals(node, scope, names)
        rename_reads(node, renamed)
        renamed.update((name, names.fresh(f"{scope}/{name}")) for name in node.output if name)
        node.output[:] = [renamed.get(name, name) for name in node.output]
    for inner, outer in results:
        if outer:
            body.append(onnx.helper.make_node("Identity", [renamed.get(inner, inner)], [outer], scope))
    return body


def _rename_locals(node: onnx.NodeProto, scope: str, names: Names) -> None:
    """A subgraph's own names must not hide those of the scope that it moves into."""
    for subgraph in subgraphs(node):
        renamed = {name: names.fresh(f"{scope}/{name}") for name in dict.fromkeys(defined_names(subgraph))}
        for inner in subgraph.node:
            _rename_locals(inner, scope, names)
            rename_reads(inner, renamed)
            inner.output[:] = [renamed.get(name, name) for name in inner.output]
        for value in (*subgraph.input, *subgraph.output, *subgraph.value_info):
            value.name = renamed.get(value.name, value.name)
        for tensor in (*subgraph.initializer, *(sparse.values for sparse in subgraph.sparse_initializer)):
            tensor.name = renamed[tensor.name]
