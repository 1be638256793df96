"""Nodes that pass their input on unchanged, and empty operands that stand for omitted ones."""

import numpy as np

from slicewright.pipeline.frontend.builder import Builder
from slicewright.pipeline.ir.graph import Node

_ONLY_RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile")
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


def remove_no_ops(builder: Builder, node: Node) -> bool:
    if node.op == "Dropout":
        return _remove_dropout(builder, node)
    if node.op == "Resize" and _omit_empty_operands(builder, node):
        return True
    source = _unchanged_input(builder, node)
    if source:
        builder.alias(node.outputs[0], source)
    return bool(source)


def _remove_dropout(builder: Builder, node: Node) -> bool:
    training = builder.operand(node, 2, False)
    if training is None or training.any():
        return False
    builder.alias(node.outputs[0], node.inputs[0])
    if any(node.outputs[1:]):
        shape = builder.add(f"{node.name}/shape", "Shape", node.inputs[:1])
        true = builder.new_constant(f"{node.name}/true", np.array(True))
        builder.add(f"{node.name}/mask", "Expand", [true, shape], node.outputs[1])
    return True


def _omit_empty_operands(builder: Builder, node: Node) -> bool:
    """Opset 11 had no way to omit a Resize's region or scales, so exporters gave empty tensors."""
    operands = ["" if builder.shape(name) == (0,) else name for name in node.inputs[1:]]
    if operands == list(node.inputs[1:]):
        return False
    builder.add_changed(node, [node.inputs[0], *operands])
    return True


def _unchanged_input(builder: Builder, node: Node) -> str | None:
    if node.op == "Identity" or (node.op in ("Concat", "Sum", "Max", "Min") and len(node.inputs) == 1):
        return node.inputs[0]
    types = builder.graph.types
    result = types.get(node.outputs[0]) if node.outputs else None
    if result is None or not node.inputs:
        return None
    if node.op == "Concat":
        return next((name for name in node.inputs if types.get(name) == result), None)
    if node.op in _NEUTRAL:
        for position in (1, 0) if node.op in ("Add", "Mul") else (1,):
            operand, source = builder.operand(node, position), node.inputs[1 - position]
            if operand is not None and types.get(source) == result and np.all(operand == _NEUTRAL[node.op]):
                return source
    same_type = types.get(node.inputs[0]) == result
    return node.inputs[0] if same_type and _keeps_values(builder, node) else None


def _keeps_values(builder: Builder, node: Node) -> bool:
    """Whether a node that keeps its input's shape and type keeps its values too."""

    def operand_is(position: int, value: int) -> bool:
        operand = builder.operand(node, position, value)
        return operand is not None and bool(np.all(operand == value))

    match node.op:
        case "Slice":
            return operand_is(4, 1)
        case "Pad":
            return operand_is(1, 0)
        case "Resize":
            crops = node.attributes["coordinate_transformation_mode"].startswith("tf_")
            return not crops and operand_is(2, 1)
        case "Transpose":
            order = node.attributes.get("perm")
            return order is not None and list(order) == sorted(order)
    return node.op in ("Cast", *_ONLY_RESHAPING)
