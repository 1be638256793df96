"""Building a graph node by node, offering each node to the rewrites on its way in.

A rewrite sees the types and constants of everything before the node. It adds a replacement, which is
rewritten in turn, and returns True. It never deletes: what nothing reads any more is dropped at the end.
So one pass, in time linear in the nodes, reaches a fixed point. No rewrite changes the value that a name has.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from slicewright.pipeline.frontend.errors import ModelError, brief
from slicewright.pipeline.frontend.infer import describe, infer_types
from slicewright.pipeline.frontend.protos import Names, copy_node, rename_reads
from slicewright.pipeline.frontend.sizes.broadcast import expanded_operands
from slicewright.pipeline.frontend.sizes.equations import settled
from slicewright.pipeline.frontend.sizes.late import late_tensors_in, name_late_sizes, rename_tensors
from slicewright.pipeline.ir.graph import Graph, Node, Origin
from slicewright.schedules.sizes import Undecided, is_open
from slicewright.schedules.workloads import Shape, TensorType

Rewrite = Callable[["Builder", Node], bool]


class Builder:
    def __init__(self, graph: Graph, names: Names, rewrites: Sequence[Rewrite]) -> None:
        """Starts from `graph`'s inputs and constants. Its nodes only tell how often each tensor is read."""
        self.graph = replace(graph, nodes=[])
        self.names = names
        self.readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in node.inputs)])
        self.widened: dict[str, str] = {}  # the float32 twin of a float16 tensor
        self.grown_bytes = 0  # by how much folding has enlarged the constants
        self.exact: frozenset[str] = frozenset()  # nodes into which nothing may fold
        self.origin = Origin("", "")  # of the nodes with new names that are added from now on
        self._origins = {node.name: node.origin for node in graph.nodes}
        self._rewrites = rewrites
        self._makers: dict[str, Node] = {}
        self._aliases: dict[str, str] = {}

    def add_proto(self, proto: onnx.NodeProto) -> None:
        """Check and add a node, which now belongs to the builder."""
        origin = self._origins.setdefault(proto.name, self.origin)
        try:
            while proto.input and not proto.input[-1]:
                proto.input.pop()
            rename_reads(proto, self._aliases)
            if proto.op_type == "Range":  # ONNX Runtime takes any tensor of one element; ONNX does not
                proto.input[:] = [self.reshape(n, n, ()) if self.shape(n) == (1,) else n for n in proto.input]
            node = describe(proto, self.graph.opsets, origin)
            for name in filter(None, node.inputs):
                self._require(name, f"node {origin.name!r} reads")
            if self.graph.sizes.sources and (operands := expanded_operands(self, node)):
                proto.input[:] = operands
                node = describe(proto, self.graph.opsets, origin)
            infer_types(self.graph, node)
            self.add_node(node)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ModelError(
                f"Node {origin} has operands or attributes that do not fit together "
                f"({brief(error)}). Check --input-shape, or export the model again."
            ) from error

    def add_node(self, node: Node) -> None:
        """Add a node whose output types are known."""
        if any(name in self._aliases for name in node.inputs):
            self.add_changed(node)
        elif not any(self._takes(rewrite, node) for rewrite in self._rewrites):
            self.graph.nodes.append(node)
            self._makers.update(dict.fromkeys(node.outputs, node))
            name_late_sizes(self.graph, node)

    def _takes(self, rewrite: Rewrite, node: Node) -> bool:
        unchecked = self.graph.sizes.unchecked
        if any(name in unchecked and name in self.graph.types for name in node.outputs):
            return False
        try:
            return rewrite(self, node)
        except Undecided:  # it would only be right for some requests
            return False

    def add(self, name: str, op: str, inputs: Sequence[str], output: str = "", **attributes: Any) -> str:
        """Add a node with one output, freshly named unless given. Returns the name to read it by."""
        output = output or self.names.fresh(f"{name}:0")
        self.add_proto(onnx.helper.make_node(op, inputs, [output], name, **attributes))
        return self._aliases.get(output, output)

    def add_changed(
        self, node: Node, inputs: Sequence[str] = (), outputs: Sequence[str] = (), **attributes: Any
    ) -> None:
        """Add a copy of `node` with other inputs, outputs or attributes. None removes an attribute."""
        proto = copy_node(node.proto)
        proto.input[:] = inputs or node.proto.input
        proto.output[:] = outputs or node.outputs
        del proto.attribute[:]
        proto.attribute.extend(item for item in node.proto.attribute if item.name not in attributes)
        for name, value in attributes.items():
            if value is not None:
                proto.attribute.append(onnx.helper.make_attribute(name, value))
        self.add_proto(proto)

    def reshape(self, name: str, source: str, shape: Sequence[int], output: str = "") -> str:
        return self.add(
            name,
            "Reshape",
            [source, self.integers(name, shape)],
            output,
            allowzero=int(0 in shape or is_open(tuple(shape))),
        )

    def define(self, name: str, array: np.ndarray) -> None:
        self.graph.constants[name] = array
        self.graph.types[name] = TensorType(array.shape, array.dtype.name)
        self.graph.open_types.pop(name, None)

    def new_constant(self, wish: str, array: np.ndarray) -> str:
        name = self.names.fresh(wish)
        self.define(name, np.asarray(array))
        return name

    def integers(self, owner: str, values: Sequence[int]) -> str:
        name = self.names.fresh(f"{owner}/operand")
        self.define_sizes(name, np.array(values, object), "int64")
        return name

    def define_sizes(self, name: str, array: np.ndarray, dtype: str) -> None:
        """A constant that is open if any of its values is."""
        values = settled(self.graph, tuple(array.flat))
        if is_open(values):
            self.graph.open_constants[name] = np.array(values, object).reshape(array.shape)
            self.graph.types[name] = TensorType(array.shape, dtype)
            self.graph.open_types.pop(name, None)
        else:
            self.define(name, np.array(values, np.int64).astype(dtype).reshape(array.shape))

    def sizes(self, name: str) -> np.ndarray | None:
        """An integer constant, fixed or open, as an array of Python values."""
        array = self.graph.constants.get(name)
        if array is not None and array.dtype.kind in "bi":
            return array.astype(np.int64).astype(object)
        return self.graph.open_constants.get(name)

    def alias(self, name: str, source: str) -> None:
        """Let later nodes read `source` for `name`."""
        source = self._aliases.get(source, source)
        self._aliases[name] = source

    def maker(self, name: str, *ops: str) -> Node | None:
        """The node that writes this tensor, if it is one of `ops` and its shapes are certain."""
        node = self._makers.get(name)
        return node if node and node.op in ops and name not in self.graph.sizes.unchecked else None

    def shape(self, name: str) -> Shape | None:
        return self.graph.types[name].shape if name in self.graph.types else None

    def dtype(self, name: str) -> str | None:
        if name in self.graph.types:
            return self.graph.types[name].dtype
        element = self.graph.type_proto(name).tensor_type.elem_type
        return onnx.helper.tensor_dtype_to_np_dtype(element).name if element else None

    def operand(self, node: Node, position: int, default: Any = None) -> Any:
        """An input's array, `default` if it is omitted, or None if it is only known at run time."""
        if position >= len(node.inputs) or not node.inputs[position]:
            return default if default is None else np.asarray(default)
        return self.graph.constants.get(node.inputs[position])

    def finish(self) -> Graph:
        """The graph, with its outputs under their own names and nothing that they do not need."""
        graph = self.graph
        self._name_outputs()
        live = {*graph.inputs, *late_tensors_in(graph, tuple(graph.sizes.requirements))}
        nodes = []

        def keep(names: Iterable[str]) -> None:
            for name in filter(None, names):
                live.add(name)
                if graph.sizes.sources:
                    values = tuple(graph.open_constants[name].flat) if name in graph.open_constants else ()
                    live.update(late_tensors_in(graph, (graph.types.get(name), values)))

        keep(graph.outputs)
        for node in reversed(graph.nodes):
            if not live.isdisjoint(node.outputs):
                nodes.append(node)
                keep((*node.inputs, *node.outputs))
        names = Names()
        for node in reversed(nodes):
            node.proto.name = names.fresh(node.name)
        return replace(
            graph,
            nodes=[replace(node, name=node.proto.name) for node in reversed(nodes)],
            types={name: kind for name, kind in graph.types.items() if name in live},
            open_types={name: kind for name, kind in graph.open_types.items() if name in live},
            constants={name: array for name, array in graph.constants.items() if name in live},
            open_constants={name: array for name, array in graph.open_constants.items() if name in live},
        )

    def _name_outputs(self) -> None:
        """Renames an aliased output's source to the output, or copies it if the source must keep its name."""
        graph, renamed = self.graph, {}
        fixed = {*graph.inputs, *graph.outputs}
        for output in graph.outputs:
            self._require(output, "its outputs include")
            source = self._aliases.get(output)
            if source is None:
                continue
            if source in graph.constants:
                self.define(output, graph.constants[source])
            elif source in graph.open_constants:
                self.define_sizes(output, graph.open_constants[source], graph.types[source].dtype)
            elif source in fixed or source in renamed:
                copy = onnx.helper.make_node("Identity", [source], [output], output)
                graph.nodes.append(describe(copy, graph.opsets))
            else:
                renamed[source] = output
        rename_tensors(graph, renamed)
        for index, node in enumerate(graph.nodes):
            if any(name in renamed for name in (*node.inputs, *node.outputs)):
                rename_reads(node.proto, renamed)
                node.proto.output[:] = [renamed.get(name, name) for name in node.outputs]
                graph.nodes[index] = describe(node.proto, graph.opsets, node.origin)

    def _require(self, name: str, reader: str) -> None:
        if name not in self.graph.types and name not in self.graph.open_types:
            raise ModelError(
                f"The model is broken: {reader} {name!r}, which nothing defines. Export it again."
            )
