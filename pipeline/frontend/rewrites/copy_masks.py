"""Each attention gets its own copy of the nodes that spread a mask over all queries and keys.

Models make that mask once for all layers, which takes memory quadratic in the length. A mask that only one
attention reads is computed inside its kernel.
"""

from collections import Counter

from slicewright.pipeline.frontend.builder import Builder, Rewrite
from slicewright.pipeline.ir.graph import Graph, Node
from slicewright.schedules.elementwise import ELEMENTWISE
from slicewright.schedules.workloads import Shape

_OF_MASKS = {*ELEMENTWISE, "Expand", "Reshape", "Trilu"}
_MOST_NODES = 48  # between attention's two products


def copy_masks(graph: Graph) -> Rewrite | None:
    """The rewrite for this graph, which has to look ahead. None if no mask is shared."""
    makers = {node.outputs[0]: node for node in graph.nodes if node.outputs[0] in graph.types}
    products = (node for node in graph.nodes if node.op == "MatMul")
    attentions = list(filter(None, (_weighing(makers, node.inputs[0]) for node in products)))
    uses = Counter(name for names in attentions for name in names)
    shared = {
        x for x in uses if uses[x] > 1 and makers[x].op in _OF_MASKS and _is_matrix(graph.types[x].shape)
    }
    copies: list[dict[str, str]] = [{} for _ in attentions]
    copies_for = {
        x: own for own, names in zip(copies, attentions, strict=True) for x in names if uses[x] == 1
    }

    def copied(builder: Builder, own: dict[str, str], name: str) -> str:
        if name in shared and name not in own:
            own[name], node = builder.names.fresh(name), makers[name]
            builder.add_changed(node, [copied(builder, own, x) for x in node.inputs], [own[name]])
        return own.get(name, name)

    def rewrite(builder: Builder, node: Node) -> bool:
        own = copies_for.get(node.outputs[0])
        if own is None or shared.isdisjoint(node.inputs):
            return False
        builder.add_changed(node, [copied(builder, own, name) for name in node.inputs])
        return True

    return rewrite if shared else None


def _weighing(makers: dict[str, Node], weights: str) -> set[str]:
    """The tensors that lead to `weights` from scores and masks. Empty unless a softmax is among them."""
    found, waiting = set[str](), [weights]
    while waiting and len(found) <= _MOST_NODES:
        node = makers.get(name := waiting.pop())
        if node and name not in found and node.op in (*_OF_MASKS, "Softmax", "ReduceMax"):
            found.add(name)
            waiting += node.inputs
    return found if not waiting and any(makers[name].op == "Softmax" for name in found) else set()


def _is_matrix(shape: Shape) -> bool:
    return len(shape) > 1 and 1 not in shape[-2:]
