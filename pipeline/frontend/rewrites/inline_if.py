"""An If whose condition is constant becomes the branch that it takes."""

from onnx import helper

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.frontend.functions import splice
from slicewright.pipeline.ir.graph import Node


def inline_if(builder: Builder, node: Node) -> bool:
    condition = builder.operand(node, 0) if node.op == "If" else None
    if condition is None:
        return False
    branch = node.attributes["then_branch" if condition.item() else "else_branch"]
    weights = [helper.make_node("Constant", [], [item.name], value=item) for item in branch.initializer]
    for item in branch.sparse_initializer:
        weights.append(helper.make_node("Constant", [], [item.values.name], sparse_value=item))
    results = zip((value.name for value in branch.output), node.outputs, strict=True)
    for proto in splice([*weights, *branch.node], {}, results, node.name, builder.names):
        builder.add_proto(proto)
    return True
