"""Moves attention's scaling of queries and keys before the split into heads, where it folds into weights."""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import scalar
from slicewright.pipeline.ir.graph import Node

_LONGEST_CHAIN = 6


def hoist_scale(builder: Builder, node: Node) -> bool:
    if node.op not in ("Mul", "Div") or scalar(builder, node.inputs[1]) is None:
        return False
    source = node.inputs[0]
    chain: list[Node] = []
    if builder.shape(source) is None or builder.shape(source) != builder.shape(node.outputs[0]):
        return False
    while (move := builder.maker(source, "Reshape", "Transpose")) and len(chain) < _LONGEST_CHAIN:
        if builder.readers[source] != 1:
            return False
        chain.insert(0, move)
        source = move.inputs[0]
    adder = builder.maker(source, "Add")
    products = [builder.maker(name, "MatMul") for name in (adder.inputs if adder else [source])]
    has_weights = any(product and product.inputs[1] in builder.graph.constants for product in products)
    if not chain or not has_weights or builder.readers[source] != 1:
        return False

    factor = builder.new_constant(f"{node.name}/factor", builder.operand(node, 1).reshape(()))
    value = builder.add(node.name, node.op, [source, factor])
    for move in chain:
        moved = node.outputs[0] if move is chain[-1] else builder.names.fresh(f"{move.outputs[0]}/scaled")
        builder.add_changed(move, [value, *move.inputs[1:]], [moved])
        value = moved
    return True
