"""Rows are selected before the layers that treat each row alike, if nothing needs the other rows.

A classifier reads one token of a transformer, so the last block's products then run for that token alone.
"""

from slicewright.pipeline.frontend.builder import Builder, Rewrite
from slicewright.pipeline.frontend.rewrites.patterns import readers_of
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.sizes import magnitude

_NORMS = ("LayerNormalization", "RMSNormalization")


def hoist_selection(graph: Graph) -> Rewrite | None:
    """The rewrite for this graph, which has to look ahead. None if no product would shrink."""
    readers, hoisted = readers_of(graph), {}
    for position, selection in enumerate(graph.nodes):
        if _selects_rows(graph, selection) and len(readers[selection.inputs[0]]) == 1:
            nodes = _only_for(graph, selection, graph.nodes[:position], readers)
            if any(node.op == "MatMul" for node in nodes):
                hoisted[selection.outputs] = nodes

    def rewrite(builder: Builder, selection: Node) -> bool:
        if (nodes := hoisted.pop(selection.outputs, None)) is None:
            return False
        selected: dict[str, str] = {}
        for node in nodes:
            inputs = list(node.inputs)
            for position, name in _with_rows(graph, node):
                if name not in selected:
                    selected[name] = builder.names.fresh(f"{name}/selected")
                    builder.add_changed(selection, [name, *selection.inputs[1:]], [selected[name]])
                inputs[position] = selected[name]
            (name,) = node.outputs
            selected[name] = selection.outputs[0] if node is nodes[-1] else builder.names.fresh(name)
            builder.add_changed(node, inputs, [selected[name]], **({"axis": -1} if node.op in _NORMS else {}))
        return True

    return rewrite if hoisted else None


def _selects_rows(graph: Graph, node: Node) -> bool:
    if node.op not in ("Gather", "Slice") or not all(map(graph.types.get, (*node.inputs, *node.outputs))):
        return False
    before, after = (graph.types[names[0]] for names in (node.inputs, node.outputs))
    if node.op == "Gather":
        axes = [node.attributes.get("axis", 0)]
    else:
        given = graph.constants.get(node.inputs[3]) if len(node.inputs) > 3 else None
        axes = [-1] if given is None else given.tolist()
    whole_rows = len(after.shape) > 1 and {-1, len(before.shape) - 1}.isdisjoint(axes)
    return whole_rows and magnitude(2 * after.size) <= magnitude(before.size)


def _only_for(
    graph: Graph, selection: Node, earlier: list[Node], readers: dict[str, list[Node | None]]
) -> list[Node]:
    """The nodes, in order, that treat each row alike and serve nothing but the selection."""
    nodes, served, waiting = [], {selection.outputs}, {selection.inputs[0]}
    for node in reversed(earlier):
        if not waiting:
            break
        if not waiting.isdisjoint(node.outputs):
            waiting.difference_update(node.outputs)
            private = all(reader and reader.outputs in served for reader in readers[node.outputs[0]])
            if private and _by_rows(graph, node):
                nodes.append(node)
                served.add(node.outputs)
                waiting.update(name for _, name in _with_rows(graph, node) if name not in graph.constants)
    return nodes[::-1]


def _with_rows(graph: Graph, node: Node) -> list[tuple[int, str]]:
    """The operands that have a row for each of the result's, with their positions."""
    operands = node.inputs[:1] if node.op == "MatMul" else node.inputs
    return [(position, x) for position, x in enumerate(operands) if len(graph.types[x].shape) > 1]


def _by_rows(graph: Graph, node: Node) -> bool:
    """Whether each row of the result needs just that row of each operand, and operands of one row."""
    names = (*node.outputs, *node.inputs)
    if len(node.outputs) > 1 or not all(x in graph.types and x not in graph.sizes.unchecked for x in names):
        return False
    result, *operands = (graph.types[name].shape for name in names)
    if node.op == "MatMul":
        return node.inputs[1] in graph.constants and len(operands[1]) == 2
    over_rows = node.op in _NORMS and node.attributes.get("axis", -1) in (-1, len(result) - 1)
    alike = all(len(shape) < 2 or shape[:-1] == result[:-1] for shape in operands)
    return alike and (over_rows or node.op in ELEMENTWISE)
