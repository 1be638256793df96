"""A Gather of one fixed position is a slice, which needs no copy."""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.rewrites.spelling import Spelling
from slicewright.pipeline.ir.graph import Node
from slicewright.schedules.sizes import is_open


def lower_gather(builder: Builder, node: Node) -> bool:
    position = builder.operand(node, 1) if node.op == "Gather" else None
    if position is None or position.ndim:
        return False
    before, after, axis = (
        builder.shape(node.inputs[0]),
        builder.shape(node.outputs[0]),
        node.attributes.get("axis", 0),
    )
    if not before or not after or is_open(before[axis]) or not -before[axis] <= position < before[axis]:
        return False
    s, start = Spelling(builder, node), int(position) % before[axis]
    builder.reshape(node.name, s.part(s.input(0), axis, start, start + 1), after, node.outputs[0])
    return True
