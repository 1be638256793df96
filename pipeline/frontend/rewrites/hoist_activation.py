"""Moves GELU before the reshape that follows a flattened product, as GPT-2 has it. There it can fuse."""

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node


def hoist_activation(builder: Builder, node: Node) -> bool:
    reshape = builder.maker(node.inputs[0], "Reshape") if node.op == "Gelu" else None
    if reshape is None or any(builder.readers[name] != 1 for name in (node.inputs[0], reshape.inputs[0])):
        return False
    adder = builder.maker(reshape.inputs[0], "Add")
    if not any(builder.maker(name, "MatMul") for name in (adder.inputs if adder else reshape.inputs[:1])):
        return False
    flat = builder.add(node.name, node.op, reshape.inputs[:1], **node.attributes)
    builder.add_changed(reshape, [flat, *reshape.inputs[1:]], node.outputs)
    return True
