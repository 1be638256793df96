"""Moves attention's scaling of queries and keys before the split into heads, where it folds into weights."""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.patterns import is_product, moves_before, repeat_moves, scalar
from slicewright.pipeline.ir.graph import Node


def hoist_scale(builder: Builder, node: Node) -> bool:
    if node.op not in ("Mul", "Div") or scalar(builder, node.inputs[1]) is None:
        return False
    if builder.shape(node.inputs[0]) is None or builder.shape(node.inputs[0]) != builder.shape(
        node.outputs[0]
    ):
        return False
    moves = moves_before(builder, node.inputs[0])
    if not moves or not is_product(builder, moves[0].inputs[0]):
        return False
    factor = builder.new_constant(f"{node.name}/factor", builder.operand(node, 1).reshape(()))
    repeat_moves(
        builder, moves, builder.add(node.name, node.op, [moves[0].inputs[0], factor]), node.outputs[0]
    )
    return True
