"""Groups nodes into layers: a heavy operator with its elementwise epilogue, or a run of cheap operators."""

import heapq
import math
from collections import defaultdict
from dataclasses import replace
from typing import Literal

from slicewright.pipeline.frontend.graph import Graph, Node
from slicewright.pipeline.passes.describe_nodes import Heavy, describe_node
from slicewright.pipeline.passes.layers import Layer
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.operators.match import INJECTIVE
from slicewright.schedules.workloads import (
    Conv,
    ConvTranspose,
    Epilogue,
    Generic,
    Operation,
    Pool,
    TensorType,
)

_MOST_NODES = 12  # in a layer; it bounds the size of a kernel's code
_TAKES_PROLOGUE = ("Softmax", "LayerNormalization")


def fuse_layers(graph: Graph, on_ort: frozenset[str] = frozenset()) -> list[Layer]:
    """The graph's layers in topological order. The nodes named in `on_ort` are left to ONNX Runtime."""
    return _Fuser(graph, on_ort).layers()


class _Fuser:
    def __init__(self, graph: Graph, on_ort: frozenset[str]) -> None:
        self.graph = graph
        self.position = {node: i for i, node in enumerate(graph.nodes)}
        self.operations: dict[Node, Operation] = {}
        self.heavy: dict[Node, Heavy] = {}
        self.readers: dict[str, set[Node]] = defaultdict(set)
        for node in graph.nodes:
            description = None if node.name in on_ort else describe_node(graph, node)
            if isinstance(description, Operation):
                self.operations[node] = description
            elif description is not None:
                self.heavy[node] = description
            for name in node.inputs:
                self.readers[name].add(node)

    def layers(self) -> list[Layer]:
        layers: list[Layer] = []
        taken: set[Node] = set()
        for node, workload in self.heavy.items():
            layers.append(self._heavy_layer(node, workload, taken))
            taken.update(layers[-1].nodes)
        groups: dict[str, list[Node]] = {}  # by the tensor that each ends in
        for node in self.graph.nodes:
            if node in taken:
                continue
            if node not in self.operations:
                inputs, outputs = (tuple(filter(None, names)) for names in (node.inputs, node.outputs))
                layers.append(Layer(node.name, (node,), inputs, outputs, None))
                continue
            group = [node]
            for name in self._operands(node):
                if (
                    name in groups
                    and len(group) + len(groups[name]) <= _MOST_NODES
                    and self._joins(groups[name], node)
                ):
                    group = groups.pop(name) + group
            groups[node.outputs[0]] = group
        layers += [self._generic_layer(group) for group in groups.values()]
        # Only a layer's last node is read from outside, so that node's place is a valid place for the layer.
        return sorted(layers, key=lambda layer: self.position[layer.nodes[-1]])

    def _operands(self, node: Node) -> list[str]:
        return [node.inputs[position] for position in self.operations[node].inputs]

    def _stays_within(self, name: str, nodes: set[Node]) -> bool:
        return self.readers[name] <= nodes and name not in self.graph.outputs

    def _joins(self, group: list[Node], reader: Node) -> bool:
        last, operation = self.operations[group[-1]], self.operations[reader]
        if last.op not in INJECTIVE or not self._stays_within(group[-1].outputs[0], {reader}):
            return False
        if "Concat" in (last.op, operation.op):
            # A concat alone costs nothing on a CPU. One that is reshuffled has to be copied anyway.
            return operation.op in ("Reshape", "Transpose")
        if operation.outputs[0].size > last.outputs[0].size:
            return False  # each value would be computed many times
        if operation.op in _TAKES_PROLOGUE:
            elementwise = all(self.operations[node].op in ELEMENTWISE for node in group)
            return elementwise and group[-1].outputs[0] == reader.inputs[0]
        return operation.op in INJECTIVE

    def _generic_layer(self, nodes: list[Node]) -> Layer:
        made = [name for node in nodes for name in node.outputs if name]
        inputs = list(
            dict.fromkeys(name for node in nodes for name in self._operands(node) if name not in made)
        )
        outputs = tuple(filter(None, nodes[-1].outputs))
        values = inputs + made
        workload = Generic(
            tuple(self.graph.types[name] for name in inputs),
            self._numbered(nodes, values),
            tuple(map(values.index, outputs)),
        )
        return Layer(nodes[-1].name, tuple(nodes), tuple(inputs), outputs, workload)

    def _numbered(self, nodes: list[Node], values: list[str]) -> tuple[Operation, ...]:
        return tuple(
            replace(self.operations[node], inputs=tuple(map(values.index, self._operands(node))))
            for node in nodes
        )

    def _heavy_layer(self, anchor: Node, workload: Heavy, taken: set[Node]) -> Layer:
        result = anchor.outputs[0]
        if isinstance(workload, Pool):
            return Layer(anchor.name, (anchor,), anchor.inputs[:1], (result,), workload)
        tail = self._epilogue_nodes(anchor, workload, taken)
        made = [result, *(node.outputs[0] for node in tail)]
        others = dict.fromkeys(name for node in tail for name in self._operands(node) if name not in made)
        bias = [name for name in anchor.inputs[2:] if name]
        operands = [*["channel"] * len(bias), *(self._operand_kind(name, workload) for name in others)]
        # With a bias, the anchor's own output is the value after the first operation.
        values = ["", "", *others, *made] if bias else [result, *others, *made[1:]]
        add_bias = (Operation("Add", (0, 1), (self.graph.types[result],)),) * len(bias)
        epilogue = Epilogue(tuple(operands), add_bias + self._numbered(tail, values))  # type: ignore[arg-type]
        inputs = (*anchor.inputs[:2], *bias, *others)
        return Layer(anchor.name, (anchor, *tail), inputs, (made[-1],), replace(workload, epilogue=epilogue))

    def _epilogue_nodes(self, anchor: Node, workload: Heavy, taken: set[Node]) -> list[Node]:
        """The longest run of elementwise readers of which only the last value is needed elsewhere."""
        nodes, made, best = [anchor], {anchor.outputs[0]}, 1
        waiting = sorted(self.position[reader] for reader in self.readers[anchor.outputs[0]])
        while waiting and len(nodes) < _MOST_NODES:
            node = self.graph.nodes[heapq.heappop(waiting)]
            if node in nodes:
                continue
            operation = self.operations.get(node)
            if (
                node in taken
                or operation is None
                or operation.op not in ELEMENTWISE
                or operation.outputs != (TensorType(workload.output),)
                or any(
                    self._operand_kind(name, workload) is None
                    for name in self._operands(node)
                    if name not in made
                )
            ):
                break
            nodes.append(node)
            if all(self._stays_within(name, set(nodes)) for name in made):
                best = len(nodes)
            made.add(node.outputs[0])
            for reader in self.readers[node.outputs[0]]:
                heapq.heappush(waiting, self.position[reader])
        return nodes[1:best]

    def _operand_kind(self, name: str, workload: Heavy) -> float | Literal["channel", "full"] | None:
        tensor, shape = self.graph.types[name], workload.output
        if tensor.dtype != "float32":
            return None
        if name in self.graph.constants:
            if tensor.size == 1 and math.isfinite(number := self.graph.constants[name].item()):
                return number
            axis = -3 if isinstance(workload, Conv | ConvTranspose) else -1
            if len(tensor.shape) >= -axis and tensor.shape[axis] == tensor.size == shape[axis]:
                return "channel"
        return "full" if tensor.shape == shape else None
