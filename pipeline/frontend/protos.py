"""Names and scopes in ONNX's protocol buffers."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx

from slicewright.pipeline.frontend.errors import ModelError
from slicewright.pipeline.ir.graph import Origin

FunctionKey = tuple[str, str, str]


def function_key(item: onnx.NodeProto | onnx.FunctionProto) -> FunctionKey:
    return item.domain, item.op_type if isinstance(item, onnx.NodeProto) else item.name, item.overload


def opset_versions(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def origin_of(node: onnx.NodeProto) -> Origin:
    """A node with no name goes by its first output's."""
    op = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    return Origin(node.name or next(filter(None, node.output), node.op_type), op)


def copy_node(node: onnx.NodeProto) -> onnx.NodeProto:
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    return copy


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes and those of their subgraphs, at any depth."""
    for node in nodes:
        yield node
        for subgraph in subgraphs(node):
            yield from all_nodes(subgraph.node)


def defined_names(graph: onnx.GraphProto) -> list[str]:
    names = [value.name for value in graph.input]
    names += [tensor.name for tensor in graph.initializer]
    names += [tensor.values.name for tensor in graph.sparse_initializer]
    return names + [name for node in graph.node for name in node.output if name]


def captured_names(node: onnx.NodeProto) -> list[str]:
    """The tensors of outer scopes that the node's subgraphs read."""
    captured: dict[str, None] = {}
    for subgraph in subgraphs(node):
        local = {"", *defined_names(subgraph)}
        read = [name for inner in subgraph.node for name in (*inner.input, *captured_names(inner))]
        read += [value.name for value in subgraph.output]
        captured.update((name, None) for name in read if name not in local)
    return list(captured)


def rename_reads(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    """Change, in place, what the node and its subgraphs read from the node's scope."""
    node.input[:] = [names.get(name, name) for name in node.input]
    for subgraph in subgraphs(node):
        local = set(defined_names(subgraph))
        visible = {name: names[name] for name in captured_names(node) if name in names and name not in local}
        for inner in subgraph.node:
            rename_reads(inner, visible)
        for value in subgraph.output:
            value.name = visible.get(value.name, value.name)


def in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """A topological order, which is the given one if that is valid. Graph editors often leave it invalid."""
    maker: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in maker:
                raise ModelError(f"The model is broken: tensor {name!r} is written twice. Export it again.")
            maker[name] = index
    readers = defaultdict(list)
    waiting = []
    for index, node in enumerate(nodes):
        sources = {maker[name] for name in (*node.input, *captured_names(node)) if name in maker}
        waiting.append(len(sources))
        for source in sources:
            readers[source].append(index)
    ready = [index for index, count in enumerate(waiting) if count == 0]
    ordered = []
    while ready:
        index = heapq.heappop(ready)
        ordered.append(nodes[index])
        for reader in readers[index]:
            waiting[reader] -= 1
            if waiting[reader] == 0:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        raise ModelError("The model is broken: its nodes form a cycle. Export it again.")
    return ordered


class Names:
    """Makes names that differ from all earlier ones, in constant time each."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._suffixes: dict[str, int] = defaultdict(int)

    def fresh(self, wish: str) -> str:
        name = wish
        while name in self._taken:
            self._suffixes[wish] += 1
            name = f"{wish}_{self._suffixes[wish]}"
        self._taken.add(name)
        return name
